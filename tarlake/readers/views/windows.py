"""Examples that are windows of rows. They are numbered by sequence and then by start, without a list."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.manifests.schema import Field
from tarlake.readers.views.anchors import Anchors
from tarlake.readers.views.kind import Excerpts, Kind, Located, Wanted
from tarlake.readers.views.scope import GAP_BYTES, Scope, share
from tarlake.readers.views.stretches import Stretches
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, boundaries, containing, ints
from tarlake.storage.store import Store

log = logging.getLogger("tarlake")

Rows: TypeAlias = int | Sequence[int]  # a count of rows, or their offsets from the example's own

_FURTHEST = 2**31
_BLOCK_REACHES = 4  # windows overlap the next block, so a block is at least this many windows long


@dataclass(frozen=True, eq=False)
class Windows(Kind):
    """`rows` has the offsets of the fields with a time axis. Other timed fields give the own row alone."""

    rows: Mapping[str, Sequence[int]]
    stride: int
    step: int
    pad: bool
    kept: range | None = None  # what a slice has left of their numbers

    noun = "window"

    @classmethod
    def of(cls, scope: Scope, rows: Mapping[str, Rows], stride: int, step: int, pad: bool) -> Kind:
        """From the arguments of `Dataset.windows`."""
        stride = whole_number("stride", stride, 1, 2**62)
        step = whole_number("step", step, 1, 2**31)
        offsets = {name: _offsets(given, step) for name, given in rows.items()}
        return cls(scope, offsets, stride, step, bool(pad)).within(scope)

    def __len__(self) -> int:
        return len(self._numbers)

    def within(self, scope: Scope) -> Kind:
        if self.kept is not None:
            raise InputError("A slice of windows cannot be filtered. Call `where` first, and slice after it.")
        windows = replace(self, scope=scope)
        counts = np.diff(windows._firsts)
        if len(counts) and not len(windows):
            longest = (scope.spans.stop_row - scope.spans.first_row).max()
            what = "the longest sequence"
            remedy = ""
            if isinstance(scope, Stretches):
                what = "the longest stretch"
                remedy = ", split with more `rows`"
            elif scope.rows:
                what = "this part"
                remedy = ", fewer parts"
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
        return (len(self.rows[name]),) if name in self.rows else ()

    def example_bytes(self, fields: Iterable[Field]) -> int:
        snapshot = self.scope.snapshot
        untimed = 0 if all(field.timed for field in fields) else snapshot.size // max(snapshot.records, 1)
        return snapshot.size * self._extent // max(snapshot.rows, 1) + untimed

    @property
    def size(self) -> int:
        return self.scope.size * len(self) * self._numbers.step // max(int(self._firsts[-1]), 1)

    @property
    def least_block(self) -> int:
        return _BLOCK_REACHES * (self._extent - 1) // self._spacing

    @property
    def identity(self) -> list[int]:
        numbers = self._numbers
        identity = [self._extent, self.stride, self.step, self.pad, numbers.start, numbers.step, len(numbers)]
        if self._before:
            identity.append(self._before)
        return identity

    def anchors(self) -> Anchors:
        """Each window's own row."""
        numbers = self._numbers
        edges = (-((numbers.start - self._firsts) // numbers.step)).clip(0, len(numbers))
        span = np.flatnonzero(np.diff(edges))
        skipped = numbers.start + edges[span] * numbers.step - self._firsts[span]
        starts = self._first_starts[span] + skipped * self.stride
        stops = np.minimum(starts + np.diff(edges)[span] * self._spacing, self.scope.spans.stop_row[span])
        return Anchors(starts, stops, self._spacing, in_rows=True)

    def dense(self) -> Kind:
        if self._spacing == 1 or not len(self):
            return self
        dense = replace(self, stride=1, kept=None)
        if self.kept is None:
            return dense
        anchors = self.anchors()
        first, stop = dense.anchors().count_below(np.append(anchors.starts[:1], anchors.stops[-1:])).tolist()
        return dense.sliced(range(first, stop))

    def offsets(self, name: str) -> Sequence[int]:
        return self.rows.get(name, ())

    def padded_rows(self, name: str) -> Sequence[int] | None:
        return self.rows.get(name) if self.pad else None

    def outside(self, name: str, located: Located) -> NDArray[np.bool_]:
        offsets = _as_array(self.rows[name])
        outside = offsets >= (located.ends - located.starts)[:, None]
        if self._before:
            outside |= offsets < (self._beginnings(located) - located.starts)[:, None]
        return outside

    def locate(self, table: Table, store: Store, indices: Ints) -> Located:
        numbers = self._numbers.start + indices * self._numbers.step
        span = containing(self._firsts, numbers)
        starts = self._first_starts[span] + (numbers - self._firsts[span]) * self.stride
        return Located(table, store, table.of_rows(store, starts), starts, self.scope.spans.stop_row[span])

    def wanted(self, name: str, located: Located, free_rows: int) -> Wanted:
        table, store, _, starts, _, _ = located
        if name not in self.rows:
            return Wanted(Excerpts.of_runs(table, store, starts, starts + 1), 1, lambda rows, own: rows[:, 0])
        offsets = _as_array(self.rows[name])
        if np.diff(np.sort(offsets)).max(initial=0) > max(free_rows, 1):
            return self._apart(offsets, located)
        return self._together(offsets, located)

    def _apart(self, offsets: Ints, located: Located) -> Wanted:
        """Each run of adjacent rows is read by itself, into its place."""
        rows = self._clamped(offsets, located)
        is_head = np.ones(rows.shape, bool)
        is_head[:, 1:] = np.diff(rows) != 1
        heads = np.flatnonzero(is_head)
        starts = rows.ravel()[heads]
        stops = starts + np.diff(heads, append=rows.size)
        excerpts = Excerpts.of_runs(located.table, located.store, starts, stops)
        window, place = np.divmod(heads[excerpts.example], len(offsets))
        return Wanted(excerpts._replace(example=window, row=place + excerpts.row), len(offsets))

    def _together(self, offsets: Ints, located: Located) -> Wanted:
        """One run is read, from the earliest row to the latest, and the rows are picked from it."""
        low = int(offsets.min())
        high = int(offsets.max())
        firsts, lasts = self._clamped(ints([low, high]), located).T
        excerpts = Excerpts.of_runs(located.table, located.store, firsts, lasts + 1)
        width = high + 1 - low
        if not self.pad or width == len(offsets) == 1:
            if np.array_equal(offsets, np.arange(low, high + 1)):
                return Wanted(excerpts, width)
            places = offsets - low
            return Wanted(excerpts, width, lambda rows, own: rows.take(places, axis=1))
        own_places = (located.starts - firsts)[:, None]
        last_places = (lasts - firsts)[:, None]

        def pick(rows: NDArray[Any], own: slice) -> NDArray[Any]:
            picks = np.minimum(np.maximum(own_places[own] + offsets, 0), last_places[own])
            picked: NDArray[Any] = rows[np.arange(len(rows))[:, None], picks]
            return picked

        return Wanted(excerpts, width, pick)

    def _clamped(self, offsets: Ints, located: Located) -> Ints:
        """`[examples, offsets]`: the rows at these offsets, or the nearest in the sequence."""
        rows = located.starts[:, None] + offsets
        if self.pad:
            rows = np.minimum(rows, located.ends[:, None] - 1)
            if self._before:
                rows = np.maximum(rows, self._beginnings(located)[:, None])
        return rows

    def _beginnings(self, located: Located) -> Ints:
        """The first row of each example's span."""
        first_rows = self.scope.spans.first_row
        return first_rows[containing(first_rows, located.starts)]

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
            return ints(self._first_starts[span] + own * self.stride)

        earliest, latest = _ends(self.rows.get(name, (0,)))
        bounds = self.scope.spans.first_row[span], self.scope.spans.stop_row[span] - 1
        starts = np.clip(start_of(numbers[0]) + earliest, *bounds)
        return starts, np.clip(start_of(numbers[-1]) + latest, *bounds) + 1

    @cached_property
    def _before(self) -> int:
        """The rows that a window has before its own."""
        return max(0, *(-_ends(offsets)[0] for offsets in self.rows.values()))

    @cached_property
    def _extent(self) -> int:
        """The rows from a window's earliest to its latest, its own among them."""
        after = max(0, *(_ends(offsets)[1] for offsets in self.rows.values()))
        return self._before + 1 + after

    @cached_property
    def _first_starts(self) -> Ints:
        """The own row of each span's first window."""
        if self.pad or not self._before:
            return self.scope.spans.first_row
        return self.scope.spans.first_row + self._before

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


def _offsets(given: Any, step: int) -> Sequence[int]:
    """As a range wherever they rise evenly, so that equal offsets compare as equal."""
    if hasattr(given, "tolist"):
        given = given.tolist()
    if not isinstance(given, list | tuple | range):
        count = whole_number("A window's length", given, 1, _FURTHEST)
        return range(0, count * step, step)
    if not given:
        raise InputError("A window's list of offsets is empty. Give it some, such as [-1, 0].")
    for end in (given[0], given[-1]):
        whole_number("An offset in rows", end, -_FURTHEST, _FURTHEST)
    if isinstance(given, range):
        return given
    offsets = tuple(whole_number("An offset in rows", one, -_FURTHEST, _FURTHEST) for one in given)
    gap = offsets[1] - offsets[0] if len(offsets) > 1 else 1
    even = range(offsets[0], offsets[-1] + 1, max(gap, 1))
    if len(even) == len(offsets) and tuple(even) == offsets:
        return even
    return offsets


def _ends(offsets: Sequence[int]) -> tuple[int, int]:
    """The least and the greatest."""
    if isinstance(offsets, range):
        offsets = (offsets[0], offsets[-1])
    return min(offsets), max(offsets)


def _as_array(offsets: Sequence[int]) -> Ints:
    if isinstance(offsets, range):
        return np.arange(offsets.start, offsets.stop, offsets.step)
    return ints(offsets)
