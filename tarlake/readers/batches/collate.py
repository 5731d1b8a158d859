"""From a batch to its examples, and from examples to a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import LENGTH
from tarlake.tensors import is_tensor
from tarlake.transforms.layout import Key, Layout

_NUMBERS = (bool, int, float, complex)


def stack_padded(values: Sequence[Any], dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> NDArray[Any]:
    """Arrays of `shape` as one, with zeros after a short one and in place of None."""
    sizes: Any = shape
    if shape[:1] == (None,):
        sizes = (max((len(value) for value in values if value is not None), default=0), *shape[1:])
    stacked = np.zeros((len(values), *sizes), dtype)
    for at, value in enumerate(values):
        if value is not None:
            stacked[(at, slice(len(value))) if shape else at] = value
    return stacked


def split(columns: Mapping[str, Any], absent: Mapping[str, Any], layout: Layout) -> list[dict[str, Any]]:
    """Each example as NumPy arrays and Python values, with no padding and no field that it lacks."""
    examples: list[dict[str, Any]] = [{"__key__": key} for key in columns["__key__"]]
    padded = {name for name, key in layout.keys.items() if key.padded and name + LENGTH in columns}
    for name, column in columns.items():
        if name.startswith("__") or (name.endswith(LENGTH) and name.removesuffix(LENGTH) in padded):
            continue
        if not hasattr(column, "__len__") or len(column) != len(examples):
            raise InputError(
                f"The batch's {name!r} has no entry for each example, so a plain function cannot be mapped "
                "over it. Map that function earlier, or use `map_batch`."
            )
        values = column
        if isinstance(column, np.ndarray) and column.ndim == 1:
            is_number = name in layout.keys and layout.keys[name].number
            values = column.tolist() if is_number else [column[at, ...] for at in range(len(column))]
        elif name in padded and not isinstance(column, list):
            values = [row[:length] for row, length in zip(column, columns[name + LENGTH].tolist())]
        lacking = absent[name].tolist() if name in absent else [False] * len(examples)
        for example, value, lacks in zip(examples, values, lacking):
            if not lacks:
                example[name] = value
    return examples


def join(
    examples: list[Mapping[str, Any]], before: Mapping[str, Any], layout: Layout
) -> tuple[dict[str, Any], dict[str, NDArray[np.bool_]]]:
    """The columns of examples that a function made of those in `before`, and who lacks which optional one."""
    optional = [name for name, key in layout.keys.items() if key.optional and name in before]
    names = dict.fromkeys([name for example in examples for name in example] + optional)
    columns, absent = {}, {}
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A mapped function gave the key {name!r}. An example's keys are text.")
        if name.startswith("__") and name in before:
            continue
        key = layout.keys.get(name, Key())
        values: list[Any] = [example.get(name) for example in examples]
        lacks = np.array([name not in example for example in examples])
        if key.optional:
            absent[name] = lacks
        elif lacks.any():
            raise InputError(
                f"A mapped function gave {name!r} for some examples, but not for "
                f"{before['__key__'][int(lacks.argmax())]!r}. Return the same keys for every example."
            )
        old = before.get(name)
        is_unchanged = isinstance(old, list) and all(a is b for a, b in zip(old, values))
        columns[name] = old if is_unchanged else _column(name, values, key, before["__key__"])
        if key.padded and name + LENGTH not in names:
            lengths = [len(value) if getattr(value, "ndim", 0) else 1 for value in values]
            columns[name + LENGTH] = np.array(lengths, np.int64) * ~lacks
    return columns, absent


def _column(name: str, values: list[Any], key: Key, record_keys: Sequence[str]) -> Any:
    given = [value for value in values if value is not None]
    if not given and key.dtype is not None and key.optional:
        return stack_padded(values, key.dtype, key.shape or ())
    is_whole = key.optional or len(given) == len(values)
    if not (given and is_whole and all(_is_array(value) or isinstance(value, _NUMBERS) for value in given)):
        return values
    if all(isinstance(value, _NUMBERS) for value in given):
        return np.array([False if value is None else value for value in values])
    if key.dtype is None and key.ragged:
        return values

    first, free = given[0], 1 if key.padded else 0  # how many leading axes may differ
    for value, record in zip(values, record_keys):
        alike = value is None or (np.ndim(value), np.shape(value)[free:]) == (
            np.ndim(first),
            np.shape(first)[free:],
        )
        if not alike:
            raise InputError(
                f"A mapped function gave {name!r} the shape {list(np.shape(value))} for {record!r}, but "
                f"{list(np.shape(first))} for another example, so they cannot be stacked. Pad them to one "
                "shape there, or return a list."
            )
    shape = tuple(np.shape(first))
    if all(map(is_tensor, given)):
        import torch

        if len(given) == len(values) and all(value.shape == shape for value in given):
            return torch.stack(given)
    arrays = [None if value is None else np.asarray(value) for value in values]
    dtype = np.result_type(*{array.dtype for array in arrays if array is not None})
    is_fixed = (
        not key.padded or not shape or (key.shape == shape and all(len(one) == shape[0] for one in given))
    )
    return stack_padded(arrays, dtype, shape if is_fixed else (None, *shape[1:]))


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.number | np.bool_) or is_tensor(value)
