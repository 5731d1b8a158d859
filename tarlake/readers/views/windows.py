"""The windows of a view, numbered by sequence and then by start, without a list of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tarlake.runs import Ints, boundaries, containing, ints, unroll


@dataclass(frozen=True)
class Shape:
    """`rows` names the fields that get a time axis. Other timed fields give the first row alone."""

    rows: Mapping[str, int]
    stride: int
    step: int
    pad: bool

    def reach(self, name: str) -> int:
        """The rows from a window's first to its last, in one field."""
        return (self.rows.get(name, 1) - 1) * self.step + 1

    @property
    def extent(self) -> int:
        return max(map(self.reach, self.rows))


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows over spans of rows. `kept` is what a slice has left of their numbers."""

    shape: Shape
    first_rows: Ints
    stop_rows: Ints
    kept: range | None = None

    @cached_property
    def counts(self) -> Ints:
        """The windows in each span."""
        needed = 1 if self.shape.pad else self.shape.extent
        return ints((self.stop_rows - self.first_rows - needed) // self.shape.stride + 1).clip(0)

    @cached_property
    def _firsts(self) -> Ints:
        return boundaries(self.counts)

    @property
    def total(self) -> int:
        return int(self._firsts[-1])

    @property
    def numbers(self) -> range:
        return range(self.total) if self.kept is None else self.kept

    @property
    def spacing(self) -> int:
        """The rows from one window's start to the next one's."""
        return self.shape.stride * self.numbers.step

    def locate(self, indices: Ints) -> tuple[Ints, Ints]:
        """Each window's first row, and the row at which its sequence ends."""
        numbers = self.numbers.start + indices * self.numbers.step
        span = containing(self._firsts, numbers)
        return self.first_rows[span] + (numbers - self._firsts[span]) * self.shape.stride, self.stop_rows[
            span
        ]

    def cover(self, low: int, high: int) -> tuple[Ints, Ints, Ints]:
        """For each span that windows `low` to `high` lie in: their first start, their last, and its end."""
        numbers = self.numbers[low:high]
        first, last = containing(self._firsts, np.array([numbers[0], numbers[-1]]))
        span = first + np.flatnonzero(self.counts[first : last + 1])
        starts = (
            self.first_rows[span]
            + np.clip(number - self._firsts[span], 0, self.counts[span] - 1) * self.shape.stride
            for number in (numbers[0], numbers[-1])
        )
        return next(starts), next(starts), self.stop_rows[span]


def single_rows(starts: Ints, ends: Ints, count: int, step: int) -> tuple[Ints, Ints, Ints]:
    """Every row of these windows: its window, its place there, and its number. The last row repeats."""
    window, place = unroll(np.full(len(starts), count))
    return window, place, np.minimum(starts[window] + place * step, ends[window] - 1)
