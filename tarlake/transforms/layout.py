"""What a batch holds at one point of a pipeline, and its columns as arrays or as tensors."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tarlake.manifests.schema import Schema

_TORCH_DTYPES = frozenset(
    map(np.dtype, ["?", "b", "B", "h", "H", "i", "I", "l", "L", "q", "Q", "e", "f", "d", "F", "D"])
)


class Key(NamedTuple):
    """One key of a batch. `dtype` and `shape` are an example's, and None for a list or where unknown."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int | None, ...] | None = None  # None for an axis that is padded to the batch's longest
    padded: bool = False  # it has `<key>_length`
    optional: bool = False
    ragged: bool = False  # a list of arrays that no padding of the first axis could stack
    number: bool = False  # an example has it as a Python number
    loss_mask: bool = False
    parts: tuple[str, ...] = ()  # the keys that it was joined from
    normalized: str = ""  # by which method, or "given" if not by the dataset's own statistics
    widened: bool = False  # zeros were added to its last axis


@dataclass(frozen=True)
class Layout:
    """After a user's own function it is not `certain`: keys may have come, gone or changed."""

    keys: Mapping[str, Key]
    certain: bool = True

    def loosened(self) -> "Layout":
        return Layout(self.keys, False)

    def adding(self, keys: Mapping[str, Key]) -> "Layout":
        return Layout({**self.keys, **keys}, self.certain)


@dataclass(frozen=True)
class Context:
    """What a transform may bind to. A mix has no dataset, and so only `keys`."""

    schema: Schema = field(default_factory=Schema)
    stats: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    assets: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    url: str = ""
    keys: Mapping[str, Key] = field(default_factory=dict)  # of the batches it will get, in a mix too


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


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


def to_tensors(columns: Mapping[str, Any]) -> dict[str, Any]:
    """With arrays as tensors of the same memory, but for dtypes that torch lacks."""
    from_numpy, result = _from_numpy(), dict(columns)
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
