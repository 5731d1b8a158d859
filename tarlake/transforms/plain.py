"""A transform's arguments as JSON values, and back. What JSON lacks is a dict of one tag, as `$tuple`."""

import base64
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tarlake.errors import InputError
from tarlake.tensors import copy_to_array, is_tensor, to_tensors


def to_plain(value: Any, other: Callable[[Any], Any]) -> Any:
    """`other` gives the tagged dict of a value of any other type, or raises."""

    def each(values: Any) -> list[Any]:
        return [to_plain(one, other) for one in values]

    if is_tensor(value):
        return {"$tensor": to_plain(copy_to_array(value), other)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tag = "$array" if isinstance(value, np.ndarray) else "$number"
        return {tag: [value.dtype.name, list(value.shape), value.ravel().tolist()]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, np.dtype):
        return {"$dtype": value.str}
    if isinstance(value, range):
        return {"$range": [value.start, value.stop, value.step]}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"$tuple": each(value)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: to_plain(value[key], other) for key in value}
        return {"$pairs": [each([key, value[key]]) for key in value]}
    return other(value)


def from_plain(value: Any, other: Callable[[str, Any], Any]) -> Any:
    """`other` gives the value of any other tag."""
    if isinstance(value, list):
        return [from_plain(one, other) for one in value]
    if not isinstance(value, dict):
        return value
    tag = next(iter(value), "")
    if not tag.startswith("$"):
        return {key: from_plain(one, other) for key, one in value.items()}
    content = from_plain(value[tag], other)
    if tag in _READERS:
        return _READERS[tag](content)
    return other(tag, content)


def _array(content: list[Any]) -> Any:
    dtype, shape, values = content
    if np.dtype(dtype).kind not in "biuf":
        raise InputError(f"An array of {dtype} is not numbers.")
    return np.array(values, dtype).reshape(shape)


_READERS: dict[str, Callable[[Any], Any]] = {
    "$array": _array,
    "$number": lambda content: _array(content)[()],
    "$tensor": lambda array: to_tensors({"": array})[""],
    "$bytes": base64.b64decode,
    "$dtype": np.dtype,
    "$range": lambda ends: range(*ends),
    "$tuple": tuple,
    "$pairs": dict,
}
