"""One field's statistics as users get them: NumPy arrays, in a dict that `json.dumps` can write."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray


class Summary(dict[str, NDArray[Any]]):
    """Its values are arrays. `json` reads `items`, which gives each as a list or number that acts as one."""

    def items(self) -> Any:
        return {name: _writable(value) for name, value in super().items()}.items()

    def __reduce__(self) -> tuple[Any, ...]:
        return Summary, (dict(super().items()),)


class _Values(NDArrayOperatorsMixin, list[Any]):
    """A list to `json`, and an array to arithmetic, indexing and NumPy."""

    def __init__(self, array: NDArray[Any]) -> None:
        super().__init__(array.tolist())
        self._array = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_unwrapped, options["out"]))
        return getattr(ufunc, method)(*map(_unwrapped, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._array, name)

    def __getitem__(self, which: Any) -> Any:
        return self._array[which]

    def __setitem__(self, which: Any, value: Any) -> None:
        self._array[which] = value
        super().__setitem__(slice(None), self._array.tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self._array,)

    def copy(self) -> Any:
        return self._array.copy()


class _Count(int):
    """A whole number to `json`, with the attributes of an array that has no axis."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.array(int(self)), name)


def _writable(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim:
        return _Values(value)
    if value.dtype.kind in "iu":
        return _Count(value)
    return np.float64(value)  # which is a Python float too


def _unwrapped(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, _Values) else value
