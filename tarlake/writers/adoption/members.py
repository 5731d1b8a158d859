"""One foreign member: its checksums, and whether its payload is what its extension says."""

import zlib
from typing import Any, NamedTuple

import msgspec

from tarlake.manifests.schema import Field
from tarlake.shards import bombs, codecs, foreign_arrays, npy
from tarlake.shards.checksums import PIECE, checksum
from tarlake.shards.scan import Scanner

CHECKED_BYTES = 64 << 20  # a larger payload is not held in memory, so it is first decoded when it is read

_ARRAYS = (codecs.NPY, codecs.NPY_FILE)
_BAD_DATA = (ValueError, RecursionError, msgspec.DecodeError)


class Payload(NamedTuple):
    """`field` describes this member alone, and has the codec `bytes` if there is a `fault`."""

    checksums: list[int]
    field: Field
    value: Any = None
    fault: str | None = None
    expanded: int = 0  # the size of a `.gz` member's content
    is_lost: bool = False  # it cannot even be read as bytes, because its gzip is bad


class _BadGzip(ValueError):
    pass


def examine(scanner: Scanner, size: int, plain: Field) -> Payload:
    """Read a member's payload. `plain` has its extension and that one's codec. Raises `Bomb`."""
    is_gzip = plain.extension.endswith(".gz")
    is_held = size <= CHECKED_BYTES and (is_gzip or plain.codec not in (codecs.BYTES, codecs.NPY))
    if size <= PIECE:
        content = scanner.read(size)
        checksums = [checksum(content)] if size else []
    else:
        pieces, checksums = list[bytes](), []
        for start in range(0, size, PIECE):
            checksums.append(checksum(piece := scanner.read(min(PIECE, size - start))))
            if is_held or not start:
                pieces.append(piece)
        content = b"".join(pieces)
    if not is_gzip and plain.codec == codecs.BYTES:
        return Payload(checksums, plain)
    expanded = 0
    try:
        if is_gzip and not is_held:
            return Payload(
                checksums, Field(plain.extension, codecs.NPY_FILE) if plain.codec in _ARRAYS else plain
            )
        if is_gzip:
            content, size = _gunzipped(content)
            expanded = size
        return Payload(checksums, *_decoded(content, size, plain), None, expanded)
    except bombs.Bomb:
        raise
    except foreign_arrays.Pickled:
        return Payload(checksums, Field(plain.extension, codecs.BYTES), None, None, expanded)
    except _BAD_DATA as error:
        as_bytes, is_lost = Field(plain.extension, codecs.BYTES), isinstance(error, _BadGzip)
        return Payload(checksums, as_bytes, None, str(error)[:200], expanded, is_lost)


def _gunzipped(payload: bytes) -> tuple[bytes, int]:
    """The content, or its start if it is large, and its size."""
    blocks, size = [], 0
    try:
        for block in bombs.gunzipped(payload):
            if (size := size + len(block)) <= CHECKED_BYTES:
                blocks.append(block)
    except (OSError, EOFError, zlib.error) as error:
        raise _BadGzip(error) from None
    return b"".join(blocks), size


def _decoded(content: bytes, size: int, plain: Field) -> tuple[Field, Any]:
    if plain.codec == codecs.NPY:
        header = foreign_arrays.describe_npy(content, size)
        if not header.dtype.itemsize:
            return Field(plain.extension, codecs.NPY_FILE), None
        codec = codecs.NPY if header.is_plain else codecs.NPY_FILE
        return Field(plain.extension, codec, npy.dtype_name(header.dtype), header.shape), None
    if len(content) < size:
        return plain, None
    value = codecs.DECODERS[plain.codec](content)
    if plain.codec == codecs.INT and value not in codecs.INT64:
        raise ValueError("the number does not fit in 64 bits")
    return plain, value


def widest(old: Field, new: Field) -> Field:
    """The most exact description that fits the members of both."""
    codec, dtype, shape = old.codec, None, None
    if old.codec in _ARRAYS and new.codec in _ARRAYS:
        if (
            old.shape is None
            or new.shape is None
            or (old.dtype, len(old.shape)) != (new.dtype, len(new.shape))
        ):
            codec = codecs.NPY_FILE
        else:
            codec = old.codec if old.codec == new.codec else codecs.NPY_FILE
            dtype, shape = old.dtype, tuple(a if a == b else None for a, b in zip(old.shape, new.shape))
    elif old.codec != new.codec:
        codec = codecs.BYTES
    return Field(old.extension, codec, dtype, shape, False, old.optional or new.optional)
