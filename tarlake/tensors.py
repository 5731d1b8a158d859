"""A batch's values as NumPy arrays or as tensors. torch is imported only to make a tensor."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

if TYPE_CHECKING:
    import torch

_TORCH_DTYPES = frozenset(
    map(np.dtype, ["?", "b", "B", "h", "H", "i", "I", "l", "L", "q", "Q", "e", "f", "d", "F", "D"])
)


def is_tensor(value: Any) -> "TypeGuard[torch.Tensor]":
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_array(column: Any) -> Any:
    """A tensor that NumPy can stand for as an array with the same memory, and anything else as it is."""
    if is_tensor(column):
        try:
            return column.numpy()
        except (TypeError, RuntimeError):  # bfloat16, on a GPU, or with a gradient
            return column
    if type(column) is list and any(map(is_tensor, column)):
        return [to_array(value) for value in column]
    return column


def to_arrays(columns: Mapping[str, Any]) -> dict[str, Any]:
    return {name: to_array(column) for name, column in columns.items()}


def copy_to_array(value: Any) -> Any:
    """A tensor as an array wherever it lies, and anything else as it is."""
    if not is_tensor(value):
        return value
    if str(value.dtype) == "torch.bfloat16":  # NumPy lacks it
        value = value.float()
    return value.detach().cpu().numpy()


def like(array: Any, given: Any) -> Any:
    """An array as a tensor on the device of `given`, if that is one."""
    if not is_tensor(given):
        return array
    return _from_numpy()(np.require(array, requirements="C")).to(given.device)


def to_tensors(columns: Mapping[str, Any]) -> dict[str, Any]:
    """With arrays as tensors of the same memory, but for dtypes that torch lacks."""
    from_numpy = _from_numpy()
    result = dict(columns)
    for name, column in columns.items():
        if type(column) is np.ndarray:
            if column.dtype in _TORCH_DTYPES:
                result[name] = from_numpy(column)
        elif type(column) is list and np.ndarray in map(type, column):
            result[name] = [from_numpy(one.copy()) if _is_torch_array(one) else one for one in column]
    return result


@cache
def _from_numpy() -> Callable[[Any], Any]:
    from torch import from_numpy

    return from_numpy


def _is_torch_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype in _TORCH_DTYPES
