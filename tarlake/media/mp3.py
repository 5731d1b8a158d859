"""Where the streams of an mp3 file lie, by a walk over its frames. Such a file need not state its length."""

import functools
import re
from typing import IO, NamedTuple

_HEADER = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff][\x10-\xef].", re.DOTALL)
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_MPEG_1 = 3
_RATES = (44_100, 48_000, 32_000, 0)  # of MPEG-1
_RATE_DIVISORS = {_MPEG_1: 1, 2: 2, 0: 4}
_LOW_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KILOBITS = {  # by whether it is MPEG-1, and the layer
    (True, 1): (0, 32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (0, 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KILOBITS,
    (False, 3): _LOW_KILOBITS,
}
_FRAME_START = 48  # bytes that hold a frame's header, and a Xing header's count of frames
_PROOF = 3  # frames in a row, which other data does not hold by chance
_BLOCK = 64 << 10


class Broken(Exception):
    """What is wrong with a file, as the rest of a sentence that starts with its name."""


class _Frame(NamedTuple):
    size: int
    sound: tuple[int, int, bool]  # the layer, the rate, and whether it is mono
    xing: int  # where in it a Xing header would be


def after_tags(file: IO[bytes], at: int) -> int:
    """The place that follows the ID3v2 tags at `at`, if there are any."""
    while len(tag := _at(file, at, 10)) == 10 and tag.startswith(b"ID3"):
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
        has_footer = bool(tag[5] & 0x10)
        at += 10 + size + 10 * has_footer
    return at


def begins(file: IO[bytes], at: int, size: int) -> bool:
    """Whether a run of frames begins here."""
    for _ in range(_PROOF):
        frame = _frame(_at(file, at, 4))
        if frame is None:
            return False
        at += frame.size
        if at == size:
            break
    return True


def streams(file: IO[bytes], size: int) -> list[range]:
    """The bytes of each stream, without tags. There are none if it has no frames that state their size."""
    spans = []
    start = _search(file, after_tags(file, 0), size)
    while start is not None:
        stop = _stream_end(file, start, size)
        spans.append(range(start, stop))
        start = _search(file, after_tags(file, stop), size)
        if start not in (None, stop) and not _at(file, stop, _FRAME_START).startswith(_TAGS):
            raise Broken(f"is damaged: its frames break off at byte {stop:,}, and go on later")
    return spans


def _stream_end(file: IO[bytes], start: int, size: int) -> int:
    """A stream goes on until something else comes: a tag, a Xing header, or frames of another kind."""
    at = start
    first = None
    stated = count = 0
    while frame := _frame((head := _at(file, at, _FRAME_START))[:4]):
        xing = head[frame.xing :]
        has_xing = xing.startswith((b"Xing", b"Info"))
        if first is None:
            first = frame
            if has_xing and int.from_bytes(xing[4:8], "big") & 1:
                stated = int.from_bytes(xing[8:12], "big")
        elif has_xing or frame.sound != first.sound:
            break
        at += frame.size
        count += 1
    if at > size or (len(head) < 4 and head.startswith(b"\xff")):
        raise Broken(f"is cut: it ends after {size:,} bytes, in the middle of a frame")
    if count < stated:
        raise Broken(f"is cut or damaged: it has {count:,} of {stated:,} frames up to byte {at:,}")
    return at


def _search(file: IO[bytes], at: int, size: int) -> int | None:
    """Where the next run of frames begins."""
    for start in range(at, size, _BLOCK):
        for match in _HEADER.finditer(_at(file, start, _BLOCK + 3)):
            if begins(file, start + match.start(), size):
                return start + match.start()
    return None


@functools.lru_cache(maxsize=1024)
def _frame(header: bytes) -> _Frame | None:
    if not _HEADER.match(header):
        return None
    version = header[1] >> 3 & 3
    layer = 4 - (header[1] >> 1 & 3)
    rate = _RATES[header[2] >> 2 & 3] // _RATE_DIVISORS[version]
    if not rate:
        return None
    is_first_version = version == _MPEG_1
    bits = 1000 * _KILOBITS[is_first_version, layer][header[2] >> 4]
    padding = header[2] >> 1 & 1
    if layer == 1:
        size = 4 * (12 * bits // rate + padding)
    elif layer == 3 and not is_first_version:
        size = 72 * bits // rate + padding
    else:
        size = 144 * bits // rate + padding
    is_mono = header[3] >> 6 == 3
    side_information = ((17, 9), (32, 17))[is_first_version][is_mono]
    return _Frame(size, (layer, rate, is_mono), 4 + side_information)


def _at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
