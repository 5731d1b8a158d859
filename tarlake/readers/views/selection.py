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

    def __len__(self) -> int:
        return int(self._places[-1])

    def at(self, places: Ints) -> Ints:
        """The records at these places."""
        if len(self.starts) == 1:
            return places + int(self.starts[0])
        run = containing(self._places, places)
        return self.starts[run] + places - self._places[run]

    def count_below(self, records: Ints) -> Ints:
        """How many selected records come before each of these: the place, for one that is selected."""
        if not len(self.starts):
            return np.zeros_like(records)
        run = np.maximum(containing(self.starts, records), 0)
        return self._places[run] + np.clip(records, self.starts[run], self.stops[run]) - self.starts[run]

    def within(self, start: int, stop: int) -> "Selection":
        """The selected records from `start` to `stop`."""
        runs = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        return Selection.of_runs(np.maximum(self.starts[runs], start), np.minimum(self.stops[runs], stop))

    def sliced(self, places: range) -> "Selection":
        """The records at these ascending places."""
        if not places:
            return Selection.of_runs([], [])
        if places.step > 1:
            records = self.at(np.arange(places.start, places.stop, places.step))
            return Selection.of_runs(records, records + 1)
        first, last = self.at(ints([places[0], places[-1]])).tolist()
        return self.within(first, last + 1)

    def where(self, keep: NDArray[np.bool_]) -> "Selection":
        """The records at the places where `keep` is true."""
        edges = np.flatnonzero(np.diff(keep, prepend=False, append=False))
        cuts = np.union1d(edges, self._places)
        kept = keep[cuts[:-1]]
        starts = self.at(cuts[:-1][kept])
        return Selection.of_runs(starts, starts + np.diff(cuts)[kept])

    def records(self) -> Ints:
        run, place = unroll(self.stops - self.starts)
        return self.starts[run] + place

    def touched(self, firsts: Ints) -> list[int]:
        """Of the runs that start at `firsts`, such as shards, those with a selected record."""
        touched: list[int] = np.flatnonzero(np.diff(self.count_below(firsts))).tolist()
        return touched
