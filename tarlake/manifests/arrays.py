"""Arrow arrays, built from buffers: `pyarrow.array` imports pandas, which takes half a second."""

from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarlake.manifests import index
from tarlake.manifests.schema import ColumnType
from tarlake.runs import Ints, boundaries

_KINDS: dict[type, ColumnType] = {str: "text", float: "float64", int: "int64", bool: "bool"}


def of_values(values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds == {NoneType}:
        return pa.nulls(len(values))
    kind = next(name for own, name in _KINDS.items() if own in kinds)
    present, filled, blank = None, values, "" if kind == "text" else 0
    if NoneType in kinds:
        present = _bits([value is not None for value in values])
        filled = [blank if value is None else value for value in values]
    if kind == "text":
        return of_texts(filled, present)
    data = _bits(filled) if kind == "bool" else pa.py_buffer(np.fromiter(filled, kind, len(filled)))
    return pa.Array.from_buffers(index.arrow_type(kind), len(values), [present, data])


def _bits(flags: list[Any]) -> Any:
    return pa.py_buffer(np.packbits(np.array(flags, bool), bitorder="little"))


def of_texts(texts: list[str], present: Any = None) -> Any:
    joined = "".join(texts)
    sizes = map(len, texts if joined.isascii() else map(str.encode, texts))
    starts = boundaries(np.fromiter(sizes, np.int64, len(texts)))
    buffers = [present, pa.py_buffer(starts), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def of_numbers(values: NDArray[Any]) -> Any:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def of_lists(lengths: Ints, values: NDArray[Any]) -> Any:
    items, starts = of_numbers(values), pa.py_buffer(boundaries(lengths))
    return pa.Array.from_buffers(pa.large_list(items.type), len(lengths), [None, starts], children=[items])
