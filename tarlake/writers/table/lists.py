"""The values of a column, with its lists of numbers as arrays."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarlake.runs import boundaries
from tarlake.text.messages import parsed
from tarlake.writers.rows.batches import ArrowRows, Rows


def plain_values(rows: Rows, column: str) -> list[Any]:
    """With None for a missing one. A cell that spells a list or an object is that."""
    if rows.delimiter is None:
        return [None if value != value else value for value in rows.column(column)]
    return [parsed(cell) if cell.startswith(("[", "{")) else cell or None for cell in rows.column(column)]


def with_arrays(rows: Rows, column: str) -> list[Any]:
    """As `plain_values`. A list stays one unless it is regular, and of numbers or of booleans alone."""
    dtype = None
    if isinstance(rows, ArrowRows) and column in rows.schema.names:
        stored = rows.batch.column(column)
        if isinstance(stored.type, pa.FixedShapeTensorType) and not stored.null_count:
            return list(stored.to_numpy_ndarray())
        dtype = _dtype_inside(stored.type)
        if dtype is not None and not _is_list(stored.type.value_type) and not stored.flatten().null_count:
            return _of_flat_lists(stored)
    return [_array(value, dtype) if type(value) is list else value for value in plain_values(rows, column)]


def _is_list(kind: pa.DataType) -> bool:
    if pa.types.is_map(kind):  # Arrow counts it as a list of pairs
        return False
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _dtype_inside(kind: pa.DataType) -> np.dtype[Any] | None:
    """That of lists of numbers, however deep."""
    if not _is_list(kind):
        return None
    while _is_list(kind):
        kind = kind.value_type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        dtype: np.dtype[Any] = np.dtype(kind.to_pandas_dtype())
        return dtype
    return None


def _of_flat_lists(stored: pa.Array) -> list[Any]:
    """Without a Python object for each number."""
    numbers = stored.flatten().to_numpy(zero_copy_only=False)
    lengths = pc.list_value_length(stored).to_pylist()
    ranges = pairwise(boundaries([length or 0 for length in lengths]).tolist())
    return [None if length is None else numbers[start:stop] for length, (start, stop) in zip(lengths, ranges)]


def _array(values: list[Any], dtype: np.dtype[Any] | None) -> Any:
    first: Any = values
    while type(first) is list and first:
        first = first[0]
    if not isinstance(first, list | int | float):
        return values
    try:
        array = np.array(values)
    except ValueError:  # its lists differ in length
        return values
    if array.dtype.kind not in "biuf" or (type(first) is int and is_rounded(array)):
        return values
    return array if dtype is None else array.astype(dtype)


def is_rounded(array: Any) -> bool:
    """Whether whole numbers may have lost digits, as those beside a float or past 63 bits do."""
    return bool(array.dtype.kind == "f" and (np.abs(array) >= 2**53).any())
