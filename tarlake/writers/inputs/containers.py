"""Whether a media file is as long as its container says. Decoders accept a cut one in silence."""

from typing import IO, Literal

from tarlake.errors import InputError
from tarlake.writers.inputs.sources import Source

_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"styp")
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# What programs that write to a pipe, and so cannot go back, put for a size: FFmpeg, arecord and SoX.
_UNKNOWN_SIZES = (0xFFFFFFFF, 0x80000000, 0x7FFFFFFF, 0x7FFFF000)
_OGG_HEADER, _OGG_LAST_PAGE, _OGG_LONGEST_PAGE = 27, 4, 65_307


def check_whole(source: Source, file: IO[bytes]) -> None:
    """Raises if the file is cut, and else rewinds it. A container that states no length passes."""
    head = _at(file, 0, 12)
    if head.startswith(b"GIF8"):
        needed = _gif_end(file)
    elif head.startswith((b"RIFF", b"RF64")):
        needed = _wave_end(file) if head[8:] == b"WAVE" else _avi_end(file)
    elif head.startswith(b"FORM"):
        needed = 7 + _number(file, 4, 4, "big")  # some writers count a last byte of padding and leave it out
    elif head.startswith(_MATROSKA):
        needed = _matroska_end(file)
    elif head.startswith(b"OggS"):
        needed = source.size + (not _ogg_is_closed(file, source.size))
    else:
        needed = _mp4_end(file) if head[4:8] in _MP4_BOXES else 0
    if source.size < needed:
        raise InputError(
            f"{source} is cut: it ends after {source.size:,} bytes, in the middle of its data. Copy it again."
        )
    file.seek(0)


def _at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(min(offset, 2**62))
    return file.read(size)


def _number(file: IO[bytes], offset: int, size: int, order: Literal["little", "big"] = "little") -> int:
    return int.from_bytes(_at(file, offset, size), order)


def _wave_end(file: IO[bytes]) -> int:
    at, large = 12, 0
    while len(name := _at(file, at, 8)) == 8 and any(name):
        size = int.from_bytes(name[4:], "little")
        if name.startswith(b"ds64"):
            large = _number(file, at + 16, 8)
        elif name.startswith(b"data"):
            return at + 8 + (large if size in _UNKNOWN_SIZES else size)
        at += 8 + size + size % 2
    return at + 8


def _avi_end(file: IO[bytes]) -> int:
    at = 0
    while _at(file, at, 4) == b"RIFF" and (size := _number(file, at + 4, 4)) not in _UNKNOWN_SIZES:
        at += 8 + size
    return at


def _mp4_end(file: IO[bytes]) -> int:
    at, name = 0, b""
    while (following := _at(file, at + 4, 4)) in (*_MP4_BOXES, b"moof", b"sidx", b"uuid", b"meta"):
        name, size = following, _number(file, at, 4, "big")
        size = _number(file, at + 8, 8, "big") if size == 1 else size
        if size < 8:  # 0 stands for all the rest
            return at
        at += size
    return at + 8 * (name == b"moof")  # a fragment's header is followed by its data


def _matroska_end(file: IO[bytes]) -> int:
    at = 0
    while (name := _at(file, at, 4)) in (_MATROSKA, _SEGMENT):
        length = min(9 - _number(file, at + 4, 1).bit_length(), 8)
        unknown = (1 << 7 * length) - 1
        size = _number(file, at + 4, length, "big") & unknown
        at += 4 + length + (size if size != unknown else 0)
        if name == _SEGMENT:
            break
    return at


def _gif_end(file: IO[bytes]) -> int:
    def colours(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + colours(_number(file, 10, 1))
    while (kind := _at(file, at, 1)) in (b"!", b","):
        at += 2 if kind == b"!" else 11 + colours(_number(file, at + 9, 1))
        while size := _number(file, at, 1):
            at += 1 + size
        at += 1
    return at + 1


def _ogg_is_closed(file: IO[bytes], size: int) -> bool:
    tail = _at(file, max(size - _OGG_LONGEST_PAGE, 0), _OGG_LONGEST_PAGE)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < _OGG_HEADER:
        return False
    body = _OGG_HEADER + page[_OGG_HEADER - 1]
    return bool(page[5] & _OGG_LAST_PAGE) and len(page) >= body + sum(page[_OGG_HEADER:body])
