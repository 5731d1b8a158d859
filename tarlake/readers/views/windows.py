"""Examples that are windows of rows. They are numbered by sequence and then by start, without a list."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import Field
from tarlake.readers.views.kind import Excerpts, Kind, Located, Wanted
from tarlake.readers.views.scope import GAP_BYTES, Scope, share
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, boundaries, containing, ints, unroll
from tarlake.storage.store import Store

log = logging.getLogger("tarlake")

_BLOCK_REACHES = 4  # windows overlap the next block, so a block is at least this many windows long


@dataclass(frozen=True, eq=False)
class Windows(Kind):
    """`rows` names the fields that get a time axis. Other timed fields give the first row alone."""

    rows: Mapping[str, int]
    stride: int
    step: int
    pad: bool
    kept: range | None = None  # what a slice has left of their numbers

    noun = "window"

    @classmethod
    def of(cls, scope: Scope, n: int | Mapping[str, int], stride: int, step: int, pad: bool) -> Kind:
        """From the arguments of `Dataset.windows`."""
        snapshot = scope.snapshot
        timed = [name for name, field in snapshot.manifest.fields.items() if field.timed]
        if not timed:
            raise InputError(
                f"Cannot take windows of {snapshot}: it has no timed field. Write it with `timed=[...]`."
            )
        rows = dict(n) if isinstance(n, Mapping) else dict.fromkeys(timed, n)
        if not rows or not rows.keys() <= set(timed):
            raise InputError(
                f"Cannot take windows of {listing(rows)}. The timed fields are {listing(timed)}."
            )
        rows = {name: whole_number("A window's length", count, 1, 2**31) for name, count in rows.items()}
        stride = whole_number("stride", stride, 1, 2**62)
        step = whole_number("step", step, 1, 2**31)
        return cls(scope, rows, stride, step, bool(pad)).within(scope)

    def __len__(self) -> int:
        return len(self._numbers)

    def within(self, scope: Scope) -> Kind:
        if self.kept is not None:
            raise InputError("A slice of windows cannot be filtered. Call `where` first, and slice after it.")
        windows = replace(self, scope=scope)
        counts = np.diff(windows._firsts)
        if len(counts) and not len(windows):
            longest = (scope.spans.stop_row - scope.spans.first_row).max()
            what, remedy = ("this part", ", fewer parts") if scope.rows else ("the longest sequence", "")
            raise InputError(
                f"A window covers {self._extent:,} rows, but {what} has only {longest:,} in "
                f"{scope.snapshot}. Ask for shorter windows{remedy}, or pass pad=True."
            )
        if short := np.count_nonzero(counts == 0):
            log.warning(
                "%d of %d sequences in %s are shorter than a window of %d rows, and give no examples. "
                "With pad=True they would.",
                *(short, len(counts), scope.snapshot, self._extent),
            )
        return windows

    def sliced(self, indices: range) -> Kind:
        return replace(self, kept=self._numbers[indices.start : indices.stop : indices.step])

    def partition(self, index: int, count: int) -> Kind:
        if self.kept is None:
            return super().partition(index, count)
        return self.sliced(share(range(len(self)), index, count, "windows"))

    def time_axis(self, name: str, stored: int | None) -> tuple[int | None, ...]:
        return (self.rows[name],) if name in self.rows else ()

    def example_bytes(self, fields: Iterable[Field]) -> int:
        snapshot = self.scope.snapshot
        untimed = 0 if all(field.timed for field in fields) else snapshot.size // snapshot.records
        return snapshot.size * self._extent // snapshot.rows + untimed

    @property
    def size(self) -> int:
        return self.scope.size * len(self) * self._numbers.step // max(int(self._firsts[-1]), 1)

    @property
    def least_block(self) -> int:
        return _BLOCK_REACHES * (self._extent - 1) // self._spacing

    @property
    def identity(self) -> list[int]:
        numbers = self._numbers
        return [self._extent, self.stride, self.step, self.pad, numbers.start, numbers.step, len(numbers)]

    def padded_rows(self, name: str) -> range | None:
        return range(0, self._reach(name), self.step) if self.pad and name in self.rows else None

    def locate(self, table: Table, store: Store, indices: Ints) -> Located:
        numbers = self._numbers.start + indices * self._numbers.step
        span = containing(self._firsts, numbers)
        starts = self.scope.spans.first_row[span] + (numbers - self._firsts[span]) * self.stride
        return Located(table, store, table.of_rows(store, starts), starts, self.scope.spans.stop_row[span])

    def wanted(self, name: str, located: Located, free_rows: int) -> Wanted:
        table, store, _, starts, ends = located
        count = self.rows.get(name, 1)
        if count > 1 and self.step > max(free_rows, 1):
            window, place = unroll(np.full(len(starts), count))
            rows = np.minimum(starts[window] + place * self.step, ends[window] - 1)
            return Wanted(
                Excerpts.of_runs(table, store, rows, rows + 1)._replace(example=window, row=place), count
            )

        def pick(rows: NDArray[Any], own: slice) -> NDArray[Any]:
            """Every `step`-th row, with a sequence's last one repeated."""
            lasts = ends[own] - starts[own] - 1
            picks = np.minimum(np.arange(count) * self.step, lasts[:, None])
            return rows[np.arange(len(rows))[:, None], picks]

        reach = self._reach(name)
        excerpts = Excerpts.of_runs(table, store, starts, np.minimum(starts + reach, ends))
        if name not in self.rows:
            return Wanted(excerpts, 1, lambda rows, own: rows[:, 0])
        return Wanted(excerpts, reach, pick if count > 1 and (self.step > 1 or self.pad) else None)

    def runs(self, name: str, low: int, high: int) -> tuple[Ints, Ints] | None:
        snapshot = self.scope.snapshot
        if self._spacing * snapshot.size >= GAP_BYTES * snapshot.rows:
            return None
        numbers = self._numbers[low:high]
        first, last = containing(self._firsts, ints([numbers[0], numbers[-1]]))
        span = first + np.flatnonzero(np.diff(self._firsts[first : last + 2]))

        def start_of(number: int) -> Ints:
            """Of the window in each span that is nearest to this one."""
            own = np.clip(number, self._firsts[span], self._firsts[span + 1] - 1) - self._firsts[span]
            return ints(self.scope.spans.first_row[span] + own * self.stride)

        stops = np.minimum(start_of(numbers[-1]) + self._reach(name), self.scope.spans.stop_row[span])
        return start_of(numbers[0]), stops

    def _reach(self, name: str) -> int:
        """The rows from a window's first to its last, in one field."""
        return (self.rows.get(name, 1) - 1) * self.step + 1

    @property
    def _extent(self) -> int:
        return max(map(self._reach, self.rows))

    @cached_property
    def _firsts(self) -> Ints:
        """The number of each span's first window, and then the total."""
        spans = self.scope.spans
        needed = 1 if self.pad else self._extent
        return boundaries(((spans.stop_row - spans.first_row - needed) // self.stride + 1).clip(0))

    @property
    def _numbers(self) -> range:
        return range(self._firsts[-1]) if self.kept is None else self.kept

    @property
    def _spacing(self) -> int:
        """The rows from one window's start to the next one's."""
        return self.stride * self._numbers.step
