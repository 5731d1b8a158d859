"""A set of records, held as sorted runs so that a large plain one takes no memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tarlake.runs import Ints, boundaries, containing, ints, merge, unroll


@dataclass(frozen=True, eq=False)
class Selection:
    """The runs are not empty and do not touch. A place is a record's number within the selection."""

    starts: Ints
    stops: Ints

    @classmethod
    def of_runs(cls, starts: ArrayLike, stops: ArrayLike) -> "Selection":
        first, last = ints(starts), ints(stops)
        return cls(*merge(first[first < last], last[first < last]))

    @cached_property
    def _places(self) -> Ints:
        return boundaries(self.stops - self.starts)

    @cached_property
    def _length(self) -> int:
        return (int(self.stops.sum()) - int(self.starts.sum())) % 2**64  # the sums may wrap

    def __len__(self) -> int:
        return self._length

    def at(self, places: Ints) -> Ints:
        """The records at these places."""
        if len(self.starts) == 1:
            return places + int(self.starts[0])
        if len(self.starts) == len(self):
            return self.starts[places]
        run = containing(self._places, places)
        return self.starts[run] + places - self._places[run]

    def count_below(self, records: Ints) -> Ints:
        """How many selected records come before each of these: the place, for one that is selected."""
        if not len(self.starts):
            return np.zeros_like(records)
        if len(self.starts) == len(self):
            return ints(self.starts.searchsorted(records))
        run = np.maximum(containing(self.starts, records), 0)
        return self._places[run] + np.clip(records, self.starts[run], self.stops[run]) - self.starts[run]

    def within(self, start: int, stop: int) -> "Selection":
        """The selected records from `start` to `stop`."""
        runs = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        if start >= stop:
            return Selection.of_runs([], [])
        return Selection(np.maximum(self.starts[runs], start), np.minimum(self.stops[runs], stop))

    def sliced(self, places: range) -> "Selection":
        """The records at these ascending places."""
        if not places:
            return Selection.of_runs([], [])
        if places.step > 1:
            records = self.at(np.arange(places.start, places.stop, places.step))
            return Selection(records, records + 1)
        first, last = self.at(ints([places[0], places[-1]])).tolist()
        return self.within(first, last + 1)

    def where(self, keep: NDArray[np.bool_]) -> "Selection":
        """The records at the places where `keep` is true."""
        goes_on = np.append(False, keep[:-1] & keep[1:])  # whether a place is in the run of the one before
        goes_on[self._places[1:-1]] = False
        firsts = np.flatnonzero(keep & ~goes_on)
        lasts = np.flatnonzero(keep & ~np.append(goes_on[1:], False))
        return Selection(self.at(firsts), self.at(lasts) + 1)

    def without(self, other: "Selection") -> "Selection":
        if not len(other.starts):
            return self
        cuts = np.sort(np.concatenate([self.starts, self.stops, other.starts, other.stops]), kind="stable")
        is_kept = (np.diff(self.count_below(cuts)) > 0) & (np.diff(other.count_below(cuts)) == 0)
        return Selection.of_runs(cuts[:-1][is_kept], cuts[1:][is_kept])

    def common(self, other: "Selection") -> "Selection":
        return self.without(self.without(other))

    def joined(self, other: "Selection") -> "Selection":
        return Selection(*merge(np.append(self.starts, other.starts), np.append(self.stops, other.stops)))

    def has(self, records: Ints) -> NDArray[np.bool_]:
        return self.count_below(records + 1) > self.count_below(records)

    def flags(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Whether each of these records is selected."""
        own = self.within(start, stop)
        edges = np.zeros(stop - start + 1, np.int8)
        edges[own.starts - start] = 1
        edges[own.stops - start] = -1
        return np.cumsum(edges[:-1], dtype=np.int8).view(bool)

    def records(self) -> Ints:
        run, place = unroll(self.stops - self.starts)
        return self.starts[run] + place

    def touched(self, firsts: Ints) -> list[int]:
        """Of the runs that start at `firsts`, such as shards, those with a selected record."""
        touched: list[int] = np.flatnonzero(np.diff(self.count_below(firsts))).tolist()
        return touched
