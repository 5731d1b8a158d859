"""The memory that a transform draws a batch's pictures into."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.transforms.context import Context
from tarlake.transforms.pictures.picture import ANY_FILE, Shape


class Results:
    """One array if all results have one shape, and else a list.

    `sizes_of` gives the shape of a result, and `common` is what is known of all the pictures' shapes. If
    those tell the whole array it `is_reserved`, and nothing is copied.
    """

    def __init__(
        self,
        context: Context,
        dtype: np.dtype[Any],
        sizes_of: Callable[[Shape], tuple[Any, ...]],
        common: Shape | None,
    ) -> None:
        self._context = context
        self._dtype = dtype
        self._sizes_of = sizes_of
        self._each: list[NDArray[Any] | None] = [None] * context.size
        self._is_clip = np.zeros(context.size, bool)
        self._stacked = None if common is None else self._array(sizes_of(common))
        self.is_reserved = self._stacked is not None

    def place(self, row: int, given: Shape) -> NDArray[Any]:
        """Where to draw a picture of this shape, with axes for time and channels even if it has none."""
        result = np.empty(self._sizes_of(given), self._dtype) if self._stacked is None else self._stacked[row]
        self._each[row] = result
        self._is_clip[row] = bool(given.time)
        return result.reshape(-1, *self._sizes_of(Shape((), given.height, given.width, (given.depth,))))

    def finished(self, damaged: list[int]) -> Any:
        """A row with no picture is zeros, or in a list has no pixels. A damaged one copies a readable one."""
        for row in damaged:
            self._each[row] = None
        readable = [one for one in self._each if one is not None]
        stacked = self._stacked if self.is_reserved else self._stack(readable)
        if stacked is None:
            nothing = np.zeros(self._sizes_of(Shape((), 0, 0, (3,))), self._dtype)
            column: Any = [nothing if one is None else one for one in self._each]
        else:
            stacked[[one is None for one in self._each]] = 0
            column = stacked
        if readable:
            for row in damaged:
                column[row] = readable[0].copy()
        return column

    def lengths(self, before: NDArray[Any]) -> NDArray[Any]:
        """The size of each result's first axis, less any padding. A clip keeps its own."""
        sizes = np.array([0 if one is None else len(one) for one in self._each], np.int64)
        return np.where(self._is_clip, before, sizes)

    def _stack(self, readable: list[NDArray[Any]]) -> NDArray[Any] | None:
        shapes = {one.shape for one in readable} or {self._sizes_of(ANY_FILE)}
        stacked = self._array(shapes.pop()) if len(shapes) == 1 else None
        if stacked is not None:
            for place, result in zip(stacked, self._each):
                if result is not None:
                    place[...] = result
        return stacked

    def _array(self, sizes: tuple[Any, ...]) -> NDArray[Any] | None:
        return None if None in sizes else self._context.empty((len(self._each), *sizes), self._dtype)
