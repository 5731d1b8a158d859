"""Reads a tar that any tool wrote (V7, ustar, GNU or PAX) once, front to back, in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tarlake.errors import InputError
from tarlake.shards.tar import BLOCK

MAX_EXTENDED_BYTES = 1 << 20  # of a PAX header or a long name
MAX_NAME_BYTES = 4096

_FILES, _LINKS, _FOLDER, _DEVICES = b"0\x007", b"12", ord("5"), b"346"
_PAX, _LONG_NAME, _IGNORED_HEADERS, _SPARSE = b"xX", ord("L"), b"gKV", ord("S")
_EMPTY = bytes(BLOCK)
_AGAIN = "Copy or download it again."


class TarFault(InputError):
    """Its message follows the name of the tar."""


class Member(NamedTuple):
    """A regular file. Bytes of its name that are not UTF-8 are surrogates."""

    name: str
    offset: int
    size: int


class Scanner:
    """Gives the regular files of a tar that comes in blocks. Whoever takes one may `read` its payload.

    It reads on past an end marker if another tar follows, as after `cat`.

    Attributes:
        position: The bytes read so far.
        skipped: Counts of `link` and `special_file`.
        tars: How many have begun.
        is_closed: Whether the last of them had its end marker.
        stray: Where data starts that follows an end marker and is no tar, if there is any.
    """

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.position = 0
        self.skipped: Counter[str] = Counter()
        self.tars = 1
        self.is_closed = False
        self.stray: int | None = None
        self._blocks = blocks
        self._block = b""
        self._at = 0
        self._inside = "a header"

    def __iter__(self) -> Iterator[Member]:
        extended: dict[bytes, bytes] = {}
        while extended or self._at < len(self._block) or self._next_block():
            self._inside = "a header"
            header = self.read(BLOCK)
            if header == _EMPTY and not extended and not (header := self._next_tar()):
                return
            start = self.position - BLOCK
            size = _checked_size(header, start)
            kind = header[156]
            if kind in _PAX or kind == _LONG_NAME:
                extended |= self._extension(kind, size, start)
                continue
            if kind in _IGNORED_HEADERS:
                self._skip_to(self.position + size + -size % BLOCK)
                continue
            name = _name(header, extended, start)
            if kind == _SPARSE or b"sparse" in extended:
                raise TarFault(
                    f"holds {name!r} as a sparse file, whose bytes do not lie in one run. "
                    "Pack it again without --sparse."
                )
            if b"size" in extended:
                size = _decimal(extended[b"size"], start)
            extended = {}
            if kind == _FOLDER or (kind == 0 and name.endswith("/")):
                continue
            if kind in _LINKS or kind in _DEVICES:  # no payload follows, whatever their size says
                self.skipped["link" if kind in _LINKS else "special_file"] += 1
                continue
            self._inside, stop = name, self.position + size + -size % BLOCK
            if kind in _FILES:
                yield Member(name, self.position, size)
            else:
                self.skipped["special_file"] += 1
            self._skip_to(stop)

    def read(self, size: int) -> bytes:
        """Exactly so many bytes."""
        start, self._at = self._at, self._at + size
        data = self._block[start : self._at]
        if (lacking := size - len(data)) > 0:
            parts = [data]
            while lacking:
                if not self._next_block():
                    raise self._cut(self.position + size - lacking)
                parts.append(self._block[:lacking])
                self._at = len(parts[-1])
                lacking -= self._at
            data = b"".join(parts)
        self.position += size
        return data

    def _skip_to(self, stop: int) -> None:
        while stop - self.position > len(self._block) - self._at:
            self.position += len(self._block) - self._at
            if not self._next_block():
                raise self._cut(self.position)
        self._at, self.position = self._at + stop - self.position, stop

    def _next_block(self) -> bool:
        self._block, self._at = next(self._blocks, b""), 0
        return bool(self._block)

    def _next_tar(self) -> bytes:
        """After an end marker, the first header of another tar. If there is none, the file is read out."""
        self.is_closed = True
        block = b""
        while self._at < len(self._block) or self._next_block():
            block += self.read(min(BLOCK - len(block), len(self._block) - self._at))
            if block == _EMPTY:
                block = b""
            elif len(block) == BLOCK:
                break
        if len(block) == BLOCK and _has_right_checksum(block):
            self.is_closed = False
            self.tars += 1
            return block
        if any(block):
            self.stray = self.position - len(block)
        while self._at < len(self._block) or self._next_block():
            self._skip_to(self.position + len(self._block) - self._at)
        return b""

    def _extension(self, kind: int, size: int, start: int) -> dict[bytes, bytes]:
        """What a PAX header or a GNU long name says of the next member. It is never empty."""
        if size > MAX_EXTENDED_BYTES:
            raise _bad(start, f"its extension has {size:,} bytes, and the limit is {MAX_EXTENDED_BYTES:,}")
        data = self.read(size + -size % BLOCK)[:size]
        if kind == _LONG_NAME:
            return {b"path": data.partition(b"\0")[0]}
        found, at = {b"": b""}, 0
        while at < size and data[at]:
            digits = data[at : at + 20].partition(b" ")[0]
            stop = at + _decimal(digits, start)
            key, equals, value = data[at + len(digits) + 1 : stop].partition(b"=")
            if stop > size or not equals or not value.endswith(b"\n"):
                raise _bad(start, "an entry of its PAX extension is malformed")
            if key.startswith(b"GNU.sparse."):
                found[b"sparse"], key = b"", b"path" if key == b"GNU.sparse.name" else key
            if key in (b"path", b"size"):
                found[key] = value[:-1]
            at = stop
        return found

    def _cut(self, size: int) -> TarFault:
        if size < BLOCK:
            return TarFault(f"is not a tar: it has only {size} bytes. Check the file.")
        inside = self._inside if self._inside == "a header" else repr(self._inside)
        return TarFault(f"is cut short: it ends at byte {size:,}, in the middle of {inside}. {_AGAIN}")


def _has_right_checksum(header: bytes) -> bool:
    stored = _number(header[148:156])
    total = sum(header) - sum(header[148:156]) + 8 * ord(" ")
    # Some old tools summed signed bytes.
    return stored == total or stored == total - 256 * sum(byte > 127 for byte in header)


def _checked_size(header: bytes, start: int) -> int:
    if not _has_right_checksum(header):
        if not start:
            raise TarFault("is not a tar, plain or compressed with gzip, zstd, bzip2 or xz. Check the file.")
        raise _bad(start, "its checksum does not match")
    if (size := _number(header[124:136])) is None:
        raise _bad(start, "its size is not a number")
    return size


def _number(field: bytes) -> int | None:
    if field[0] == 0x80:  # GNU's base 256, for 8 GB and more
        return int.from_bytes(field[1:])
    digits = field.partition(b"\0")[0].strip(b" ")
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def _decimal(digits: bytes, start: int) -> int:
    if not digits.isdigit() or len(digits) > 19:
        raise _bad(start, "a number in its PAX extension is malformed")
    return int(digits)


def _name(header: bytes, extended: dict[bytes, bytes], start: int) -> str:
    name = extended.get(b"path")
    if not name:
        name = header[:100].partition(b"\0")[0]
        if header[345] and header[257:263] == b"ustar\0":
            name = header[345:500].partition(b"\0")[0] + b"/" + name
    if len(name) > MAX_NAME_BYTES:
        raise _bad(start, f"its name has {len(name):,} bytes, and the limit is {MAX_NAME_BYTES:,}")
    return name.decode(errors="surrogateescape")


def _bad(start: int, reason: str) -> TarFault:
    return TarFault(f"has a bad header at byte {start:,}: {reason}. {_AGAIN}")
