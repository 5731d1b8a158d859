"""Arrays as `.npy` members: little-endian, in C order, and never pickled."""

import ast
import io
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError

_MAGIC = b"\x93NUMPY\x01\x00"
_ALIGNMENT = 64
_MAX_HEADER_BYTES = 10_000  # `numpy.load` refuses a longer one


def as_array(value: Any) -> NDArray[Any]:
    """An array, a tensor, nested lists, a number or the bytes of an `.npy` file, ready to be stored."""
    if np.ma.isMaskedArray(value):
        raise InputError("is a masked array, whose mask would be lost. Store the mask as a field of its own")
    try:
        if isinstance(value, bytes):
            value = np.lib.format.read_array(io.BytesIO(value), allow_pickle=False)
        elif hasattr(value, "detach"):
            value = value.detach().cpu().numpy()
        array = np.asarray(value, order="C")
    except (TypeError, ValueError, EOFError) as error:
        raise InputError(f"cannot be made an array ({error}). Pass a NumPy array") from None
    if array.dtype.hasobject or not array.dtype.itemsize:
        raise InputError("holds Python objects, which need pickle. Pass numbers, or store it as '.json'")
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def dtype_name(dtype: np.dtype[Any]) -> str:
    """How the schema writes a dtype: `float32` for numbers, else the `descr` of an `.npy` header."""
    return dtype.name if dtype.kind in "biufc" else ascii(np.lib.format.dtype_to_descr(dtype))


@lru_cache(maxsize=256)
def parse_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(name) if name.isalnum() else np.lib.format.descr_to_dtype(ast.literal_eval(name))


@lru_cache(maxsize=4096)
def header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """What precedes the values. Written here so that its bytes do not change with NumPy's release."""
    text = f"{{'descr': {np.lib.format.dtype_to_descr(dtype)!a}, 'fortran_order': False, 'shape': {shape}, }}"
    text += " " * (-(len(_MAGIC) + 2 + len(text) + 1) % _ALIGNMENT) + "\n"
    if len(text) > _MAX_HEADER_BYTES:
        raise InputError("has a dtype with too many columns for `numpy.load`. Split it into several fields")
    return _MAGIC + len(text).to_bytes(2, "little") + text.encode()


def values(array: NDArray[Any]) -> bytes | memoryview:
    """The bytes of a C-ordered array. A large one is not copied."""
    return array.tobytes() if array.nbytes <= 16 << 10 else array.reshape(-1).view(np.uint8).data
