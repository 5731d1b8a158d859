"""Reads a source that may be compressed. Its first bytes say how, whatever its name is."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Generator
from typing import IO, Any

import pyarrow as pa

from tarlake.errors import InputError
from tarlake.writers.inputs.sources import Source

BLOCK = 1 << 20

_STORED_BLOCK = 64 << 10
_PADDING = b"\0"  # xz allows it between streams
_MAGIC_BYTES = 10
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd begins with a skippable frame
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}


class _Streams(io.RawIOBase):
    """Joined bzip2 or xz streams. `bz2.open` and `lzma.open` stop silently at a later one that is damaged."""

    def __init__(self, file: IO[bytes], kind: type[bz2.BZ2Decompressor | lzma.LZMADecompressor]) -> None:
        self._file, self._kind, self._stream = file, kind, kind()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            stored = b""
            if self._stream.eof:
                stored = self._stream.unused_data.lstrip(_PADDING)
                while not stored:
                    if not (more := self._file.read(_STORED_BLOCK)):
                        return 0
                    stored = more.lstrip(_PADDING)
                self._stream = self._kind()
            elif self._stream.needs_input and not (stored := self._file.read(_STORED_BLOCK)):
                raise EOFError
            data = self._stream.decompress(stored, len(buffer))
        buffer[: len(data)] = data
        return len(data)


_OPENERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
    "bzip2": lambda file: io.BufferedReader(_Streams(file, bz2.BZ2Decompressor)),
    "xz": lambda file: io.BufferedReader(_Streams(file, lzma.LZMADecompressor)),
}


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def blocks(
    source: Source, on_read: Callable[[int], None] = lambda size: None
) -> Generator[bytes, None, None]:
    """The content in blocks of `BLOCK` bytes, the last shorter. Cut or damaged data is an error."""
    return _blocks(source, source.open(on_read), BLOCK)


def first_blocks(source: Source, size: int) -> Generator[bytes, None, None]:
    """As `blocks`, of `size` bytes, for a look at the start: little more than is taken is fetched."""
    return _blocks(source, source.open(ahead=False), size)


def _blocks(source: Source, stored: io.BufferedReader, size: int) -> Generator[bytes, None, None]:
    with stored:
        kind = compression_of(stored.peek(_MAGIC_BYTES))
        done = 0
        try:
            with _OPENERS[kind](stored) if kind else stored as file:
                while block := file.read(size):
                    done += len(block)
                    yield block
        except (EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            cut = isinstance(error, EOFError) or "Truncated" in str(error)
            fault = f"ends in the middle of its {kind} data" if cut else f"has bad {kind} data ({error})"
            place = f", after {done:,} good bytes" if done else ""
            remedy = "Download or compress it again."
            if "too much memory" in str(error):
                remedy = "Decompress it first, with `zstd -d --long=31`."
            raise InputError(f"{source} {fault}{place}. {remedy}") from None
