"""Where the streams of a media file lie, and whether they are whole.

Decoders accept a cut file in silence, and of files that were joined end to end they read only the first.
"""

import re
import zlib
from collections.abc import Callable
from typing import IO, Literal, NamedTuple, TypeAlias

from tarlake.errors import InputError
from tarlake.media import mp3
from tarlake.media.files import File
from tarlake.media.mp3 import Broken

_MP4_BOX = re.compile(rb"moov|mdat|free|wide|skip|styp|moof|mfra|sidx|uuid|meta|udta")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")
_FLAC = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_OGG_HEADER = 27
_OGG_FIRST_PAGE = 2
_OGG_LAST_PAGE = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_GAP = 4096  # the most padding and unknown tags between two joined files
_BLOCK = 1 << 20
_MAGIC_BYTES = 12


class _End(NamedTuple):
    """Where a stream ends, and where the decoder must stop if it cannot pass over what follows."""

    place: int
    used: int | None = None


_EndOf: TypeAlias = Callable[[IO[bytes], int, int], _End]  # takes a stream's start, and the file's size


def streams(source: File) -> list[range]:
    """The bytes of each of the files that were joined into this one. Raises if it is cut.

    A container that states no length passes, as one stream.
    """
    with source.open() as file:
        try:
            return _streams(file, source.size, source.suffix)
        except Broken as error:
            raise InputError(f"{source} {error}. Copy it again.") from None


def _streams(file: IO[bytes], size: int, suffix: str) -> list[range]:
    start = mp3.after_tags(file, 0)
    head = _at(file, start, _MAGIC_BYTES)
    for magic, end_of in _KINDS:
        if magic.match(head):
            return _joined(file, start, size, magic, end_of)
    if suffix == ".mp3" or mp3.begins(file, start, size):
        return mp3.streams(file, size) or [range(size)]
    return [range(size)]


def _joined(file: IO[bytes], start: int, size: int, magic: re.Pattern[bytes], end_of: _EndOf) -> list[range]:
    spans = []
    while True:
        end, used = end_of(file, start, size)
        if end > size:
            raise Broken(f"is cut: it ends after {size:,} bytes, in the middle of its data")
        end = mp3.after_tags(file, end)
        following = magic.search(_at(file, end, _GAP))
        stop = end + following.start() if following else size
        spans.append(range(start, used or stop))
        if not following:
            return spans
        start = stop


def _at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(min(offset, 2**62))
    return file.read(size)


def _number(file: IO[bytes], offset: int, size: int, order: Literal["little", "big"] = "little") -> int:
    return int.from_bytes(_at(file, offset, size), order)


def _is_placeholder(length: int) -> bool:
    """A program that writes to a pipe cannot go back, and puts about the largest length that fits."""
    return 0x7F000000 <= length <= 0x80100000 or 0xFFF00000 <= length <= 0xFFFFFFFF


def _wave(file: IO[bytes], start: int, size: int) -> _End:
    """The decoder is given nothing after the samples, so that it need not trust their stated length."""
    at = start + 12
    large = 0
    while not (name := _at(file, at, 8)).startswith(b"data"):
        if len(name) < 8 or not any(name):
            return _End(at + 8)
        if name.startswith(b"ds64"):
            large = _number(file, at + 16, 8)
        at = _chunk_end(file, at)
    length = large or _number(file, at + 4, 4)
    stop = at + 8 + length
    if stop > size:
        is_filled = start + 8 + _number(file, start + 4, 4) == size
        if not large and (is_filled or _is_placeholder(length)):
            return _End(size)
        return _End(stop)
    end = stop + length % 2
    while _is_chunk(file, end, size):
        end = _chunk_end(file, end)
    end = min(end, size)
    rest = _at(file, end, _GAP + 1)
    if end > stop + 1 or rest.startswith((b"RIFF", b"RF64", b"ID3", b"TAG")):
        return _End(end, stop)
    if not length or _is_placeholder(length):
        return _End(size)
    if len(rest) > _GAP and any(rest) and b"WAVEfmt" not in rest:
        raise Broken(f"is damaged: its header states {length:,} bytes of samples, but more follow them")
    return _End(end, stop)


def _is_chunk(file: IO[bytes], at: int, size: int) -> bool:
    name = _at(file, at, 4)
    if name in (b"RIFF", b"RF64") or not _CHUNK_NAME.match(name):
        return False
    return _chunk_end(file, at) <= size + 1


def _chunk_end(file: IO[bytes], at: int) -> int:
    length = _number(file, at + 4, 4)
    return at + 8 + length + length % 2


def _aiff(file: IO[bytes], start: int, size: int) -> _End:
    length = _number(file, start + 4, 4, "big")
    if not length or _is_placeholder(length):
        return _End(size)
    return _End(start + 7 + length)  # some writers count a last byte of padding and leave it out


def _avi(file: IO[bytes], at: int, size: int) -> _End:
    while not _is_placeholder(length := _number(file, at + 4, 4)):
        at += 8 + length
        if _at(file, at + 8, 4) != b"AVIX":  # which continues a file of over 1 GB
            return _End(at)
    return _End(size)


def _mp4(file: IO[bytes], start: int, size: int) -> _End:
    at = start
    name = b""
    while _MP4_BOX.match(following := _at(file, at + 4, 4)) or at == start:
        name = following
        length = _number(file, at, 4, "big")
        if length == 1:
            length = _number(file, at + 8, 8, "big")
        if length < 8:  # 0 stands for all the rest
            return _End(size)
        at += length
    return _End(at + 8 * (name == b"moof"))  # a fragment's header is followed by its data


def _matroska(file: IO[bytes], at: int, size: int) -> _End:
    while (name := _at(file, at, 4)) in (_MATROSKA, _SEGMENT):
        width = min(9 - _number(file, at + 4, 1).bit_length(), 8)
        unknown = (1 << 7 * width) - 1
        length = _number(file, at + 4, width, "big") & unknown
        if length == unknown:
            return _End(size)
        at += 4 + width + length
        if name == _SEGMENT:
            break
    return _End(at)


def _gif(file: IO[bytes], start: int, size: int) -> _End:
    def colours(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = start + 13 + colours(_number(file, start + 10, 1))
    while (kind := _at(file, at, 1)) in (b"!", b","):
        at += 2 if kind == b"!" else 11 + colours(_number(file, at + 9, 1))
        while length := _number(file, at, 1):
            at += 1 + length
        at += 1
    return _End(at + 1)


def _ogg(file: IO[bytes], start: int, size: int) -> _End:
    """Every page is checked, since FFmpeg passes over a damaged one."""
    at = start
    flags = _OGG_FIRST_PAGE
    while len(header := _at(file, at, _OGG_HEADER)) == _OGG_HEADER and header.startswith(b"OggS"):
        if header[5] & _OGG_FIRST_PAGE and not flags & _OGG_FIRST_PAGE:
            return _End(at, at)
        flags = header[5]
        lengths = file.read(header[-1])
        body = file.read(sum(lengths))
        if len(lengths) < header[-1] or len(body) < sum(lengths):
            return _End(size + 1)
        if _ogg_checksum(header[:22] + bytes(4) + header[26:] + lengths + body) != header[22:26]:
            raise Broken(f"is damaged: its page at byte {at:,} fails its checksum")
        at += _OGG_HEADER + len(lengths) + len(body)
    if not flags & _OGG_LAST_PAGE or header[:1] == b"O":
        raise Broken(f"is cut or damaged: its pages break off at byte {at:,}")
    return _End(at, at)


def _ogg_checksum(page: bytes) -> bytes:
    """zlib's CRC, with every bit in the opposite order and without its inversions."""
    mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_MIRRORED)


def _flac(file: IO[bytes], start: int, size: int) -> _End:
    """It states no length in bytes, so it ends where another begins."""
    for at in range(start + 1, size, _BLOCK):
        if match := _FLAC.search(_at(file, at, _BLOCK + _MAGIC_BYTES)):
            return _End(at + match.start())
    return _End(size)


_KINDS: list[tuple[re.Pattern[bytes], _EndOf]] = [
    (re.compile(magic, re.DOTALL), end_of)
    for magic, end_of in [
        (rb"GIF8[79]a", _gif),
        (rb"(RIFF|RF64|BW64)....WAVE", _wave),
        (rb"RIFF....AVI ", _avi),
        (rb"FORM....AIF[FC]", _aiff),
        (_MATROSKA, _matroska),
        (rb"OggS\0", _ogg),
        (_FLAC.pattern, _flac),
        (rb"....ftyp", _mp4),
        (rb"\A....(moov|mdat|free|wide|skip|styp)", _mp4),  # old QuickTime, and a fragment by itself
    ]
]
