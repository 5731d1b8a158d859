"""Arrays as `.npy` members: little-endian, in C order, and never pickled."""

import ast
import io
import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError

NUMBERS = frozenset(np.dtype("<" + code) for code in "?bBhHiIqQefdFD")  # these need no conversion

_MAGIC = b"\x93NUMPY\x01\x00"
_ALIGNMENT = 64
_DEFINED_ELSEWHERE = 2  # `isbuiltin` of a dtype that another package adds, such as bfloat16
_NARROW_FLOAT = re.compile("bfloat16|float8")
_MAX_HEADER_BYTES = 10_000  # `numpy.load` refuses a longer one


def as_array(value: Any) -> NDArray[Any]:
    """An array, a tensor, nested lists, a number or the bytes of an `.npy` file, ready to be stored."""
    if np.ma.isMaskedArray(value):
        raise InputError("is a masked array, whose mask would be lost. Store the mask as a field of its own")
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            value = _from_file(io.BytesIO(value))
        array = np.asarray(_without_tensors(value), order="C")
    except Exception as error:  # torch, NumPy's header parser and `__array__` each have their own
        raise InputError(f"cannot be made an array ({error}). Pass a NumPy array") from None
    if array.dtype.hasobject or not array.dtype.itemsize:
        raise InputError("holds Python objects, which need pickle. Pass numbers, or store it as '.json'")
    if array.dtype.isbuiltin == _DEFINED_ELSEWHERE:
        if _NARROW_FLOAT.search(array.dtype.name):
            return array.astype(np.float32)
        raise InputError(f"is {array.dtype}, which an '.npy' cannot name. Convert it, or view it as integers")
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _without_tensors(value: Any) -> Any:
    """A float that NumPy lacks, such as bfloat16, becomes float32, which holds each of its values."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return [_without_tensors(item) for item in value]
    if not hasattr(value, "detach"):
        return value
    if _NARROW_FLOAT.search(str(value.dtype)):
        value = value.float()
    return value.detach().cpu().numpy()


def _from_file(file: io.BytesIO) -> NDArray[Any]:
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("more bytes follow the array in this .npy file")
    return array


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
