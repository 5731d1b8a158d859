"""Arrays as other tools store them: any `.npy`, an `.npz`, and WebDataset's `.ten`. Nothing is unpickled.

Every function raises `ValueError` for bytes that are not what they should be.
"""

import io
import math
import struct
import zipfile
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.shards import bombs

_NPY_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000  # as for `numpy.load`
_TEN_MAGIC = b"~TenBin~"
_TEN_ALIGNMENT = 64
_TEN_DTYPES = {code.encode(): np.dtype("<" + code) for code in "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8".split()}  # noqa: SIM905


class Pickled(ValueError):
    """The array holds Python objects."""


class Header(NamedTuple):
    """`dtype` is little-endian. With `is_plain` the file's last bytes are its values, in C order."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_plain: bool


def describe_npy(start: bytes, size: int) -> Header:
    """From the first bytes of an `.npy` file, and its whole size."""
    if not start.startswith(_NPY_MAGIC) or len(start) < 12:
        raise ValueError("it is not an .npy file")
    width = 2 if start[6] == 1 else 4
    length = int.from_bytes(start[8 : 8 + width], "little")
    if length > _MAX_HEADER_BYTES:
        raise ValueError("its .npy header is too long")
    header, values = _parse_header(start[: 8 + width + length])
    spare = size - 8 - width - length - values
    if spare < 0:
        raise ValueError("its array is cut short")
    return header._replace(is_plain=False) if spare else header


@lru_cache(maxsize=4096)
def _parse_header(data: bytes) -> tuple[Header, int]:
    """With the size of the values."""
    text = data[8:]
    if data[6] == 3:  # the same as version 2, but in UTF-8
        escaped = text[4:].decode().encode("ascii", "backslashreplace")
        text = len(escaped).to_bytes(4, "little") + escaped
    read = np.lib.format.read_array_header_1_0 if data[6] == 1 else np.lib.format.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read(io.BytesIO(text))
    except Exception as error:  # NumPy hands the header to Python's parser, which raises many kinds
        raise ValueError(f"its .npy header is bad: {error}") from None
    if dtype.hasobject:
        raise Pickled("it holds pickled objects")
    sizes = [max(size, 1) for size in shape]
    if data[6] > 3 or dtype.subdtype or min(shape, default=0) < 0 or math.prod(sizes) >= 2**48:
        raise ValueError("its .npy header is bad")
    little = dtype.newbyteorder("<")
    header = Header(little, shape, dtype == little and not is_fortran and dtype.itemsize > 0)
    return header, dtype.itemsize * math.prod(shape)


def decode_npy(payload: bytes) -> NDArray[Any]:
    header = describe_npy(payload, len(payload))  # first, as NumPy allocates whatever a header claims
    array = np.lib.format.read_array(io.BytesIO(payload), allow_pickle=False)
    return np.asarray(array, header.dtype, order="C")


def decode_npz(payload: bytes) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(io.BytesIO(payload)) as archive:
            entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > bombs.limit(len(payload)):
                raise bombs.Bomb(len(payload))
            if any(
                entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries
            ):
                raise ValueError("it is compressed in a way that NumPy does not use")
            return {
                entry.filename.removesuffix(".npy"): decode_npy(archive.open(entry).read(entry.file_size))
                for entry in entries
            }
    except ValueError:
        raise
    except Exception as error:  # zipfile has no common base for them
        raise ValueError(f"it is not an .npz file: {error}") from None


def decode_ten(payload: bytes) -> list[NDArray[Any]]:
    """Chunks alternate: a header (dtype, a note, rank, shape, in 8 bytes each), and then the values."""
    chunks, at = [], 0
    while at < len(payload):
        size = int.from_bytes(payload[at + 8 : at + 16], "little")
        if payload[at : at + 8] != _TEN_MAGIC or at + 16 + size > len(payload):
            raise ValueError("it is not a whole .ten file")
        chunks.append(payload[at + 16 : at + 16 + size])
        at += 16 + size + -size % _TEN_ALIGNMENT
    arrays = []
    for header, values in zip(chunks[::2], chunks[1::2], strict=True):
        dtype, rank = _TEN_DTYPES.get(header[:8].rstrip(b"\0")), int.from_bytes(header[16:24], "little")
        if dtype is None or len(header) < 24 + 8 * rank:
            raise ValueError("its .ten header is bad")
        arrays.append(
            np.frombuffer(values, dtype).reshape(struct.unpack_from(f"<{rank}q", header, 24)).copy()
        )
    return arrays
