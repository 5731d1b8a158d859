"""One foreign member: its checksums, and whether its payload is what its extension says."""

import io
import zlib
from typing import Any, NamedTuple

import msgspec

from tarlake.extras import require
from tarlake.manifests.schema import Field, filled_in
from tarlake.shards import bombs, codecs, foreign_arrays, npy
from tarlake.shards.checksums import PIECE, checksum
from tarlake.shards.names import codec_suffix
from tarlake.shards.scan import Scanner

CHECKED_BYTES = 64 << 20  # a larger payload is not held in memory, so it is first decoded when it is read

_ARRAYS = (codecs.NPY.name, codecs.NPY_FILE.name)
_PICTURES = ("jpg", "jpeg", "png", "webp")
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")  # a download may be named wrongly
_BAD_DATA = (ValueError, RecursionError, msgspec.DecodeError)


class Payload(NamedTuple):
    """`field` describes this member alone, and has the codec `bytes` if there is a `fault`."""

    checksums: list[int]
    field: Field
    value: Any = None
    fault: str | None = None
    expanded: int = 0  # the size of a `.gz` member's content
    is_lost: bool = False  # it cannot even be read as bytes, because its gzip is bad


class _Pieces(io.RawIOBase):
    """A payload as it passes, with the checksum of each piece."""

    def __init__(self, scanner: Scanner, size: int) -> None:
        self.checksums: list[int] = []
        self._scanner, self._left, self._rest = scanner, size, b""

    def take(self) -> bytes:
        """The next piece, or nothing at the end."""
        piece = self._scanner.read(min(PIECE, self._left))
        self._left -= len(piece)
        self.checksums += [checksum(piece)] if piece else []
        return piece

    def finish(self) -> list[int]:
        while self._left:
            self.take()
        return self.checksums

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._rest or self.take()
        count = min(len(buffer), len(data))
        buffer[:count], self._rest = data[:count], data[count:]
        return count


def examine(scanner: Scanner, size: int, plain: Field, checks_pictures: bool) -> Payload:
    """Read a member's payload. `plain` has its extension and that one's codec. Raises `Bomb`."""
    codec = codecs.BY_NAME[plain.codec]
    is_picture = checks_pictures and codec_suffix(plain.extension) in _PICTURES and size <= CHECKED_BYTES
    expanded = 0
    if plain.extension.endswith(".gz"):
        pieces, blocks = _Pieces(scanner, size), []
        try:
            for block in bombs.gunzipped(io.BufferedReader(pieces), size):
                if (expanded := expanded + len(block)) <= CHECKED_BYTES:
                    blocks.append(block)
        except (OSError, EOFError, zlib.error) as error:
            return Payload(pieces.finish(), plain, fault=str(error), is_lost=True)
        content, size, checksums = b"".join(blocks), expanded, pieces.finish()
    elif size <= PIECE:
        content = scanner.read(size)
        checksums = [checksum(content)] if size else []
    else:
        pieces = _Pieces(scanner, size)
        is_needed = is_picture or (size <= CHECKED_BYTES and codec is not codecs.BYTES and not codec.is_raw)
        content = b"".join(iter(pieces.take, b"")) if is_needed else pieces.take()
        checksums = pieces.finish()
    if codec is codecs.BYTES:
        fault = _picture_fault(content) if is_picture and len(content) == size else None
        return Payload(checksums, plain, None, fault, expanded)
    try:
        return Payload(checksums, *_decoded(content, size, plain), None, expanded)
    except bombs.Bomb:
        raise
    except _BAD_DATA as error:
        fault = None if isinstance(error, foreign_arrays.Pickled) else str(error)[:200]
        return Payload(checksums, Field(plain.extension, codecs.BYTES.name), None, fault, expanded)


def _picture_fault(content: bytes) -> str | None:
    image = require("PIL.Image", "images", "Checking pictures for --skip-undecodable")
    image.init()
    formats = [name for name in _PICTURE_FORMATS if name in image.OPEN]
    try:
        with image.open(io.BytesIO(content), formats=formats) as picture:
            picture.draft(None, (1, 1))  # a JPEG is read to its end, but at an eighth of its size
            picture.load()
    except (OSError, SyntaxError, ValueError, EOFError, image.DecompressionBombError) as error:
        return str(error)
    return None


def _decoded(content: bytes, size: int, plain: Field) -> tuple[Field, Any]:
    codec = codecs.BY_NAME[plain.codec]
    if codec.is_raw:
        header = foreign_arrays.describe_npy(content, size)
        if not header.dtype.itemsize:
            return Field(plain.extension, codecs.NPY_FILE.name), None
        codec = codec if header.is_plain else codecs.NPY_FILE
        return Field(plain.extension, codec.name, npy.dtype_name(header.dtype), header.shape), None
    if len(content) < size:
        return plain, None
    value = codec.decode(content)
    if codec.is_number and value not in codecs.INT64:
        raise ValueError("the number does not fit in 64 bits")
    return plain, value


def widest(old: Field, new: Field) -> Field:
    """The most exact description that fits the members of both."""
    codec = old.codec
    dtype = shape = None
    if old.codec == new.codec == codecs.NPY.name:
        new = filled_in(new, old)
        old = filled_in(old, new)
    if old.codec in _ARRAYS and new.codec in _ARRAYS:
        if (
            old.shape is None
            or new.shape is None
            or (old.dtype, len(old.shape)) != (new.dtype, len(new.shape))
        ):
            codec = codecs.NPY_FILE.name
        else:
            codec = old.codec if old.codec == new.codec else codecs.NPY_FILE.name
            dtype = old.dtype
            shape = tuple(a if a == b else None for a, b in zip(old.shape, new.shape))
    elif old.codec != new.codec:
        codec = codecs.BYTES.name
    return Field(old.extension, codec, dtype, shape, False, old.optional or new.optional)
