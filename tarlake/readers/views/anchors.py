"""Anchors: the record or the row at which each example stands, in numbers that several versions share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests import index
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, boundaries, containing, grouped


@dataclass(frozen=True, eq=False)
class Anchors:
    """Examples stand at every `spacing`-th number of these sorted runs, and each covers those up to the next.

    The numbers are those of records, or of rows. `ends` has where each example stops, if a deletion can make
    another example of its later part.
    """

    starts: Ints
    stops: Ints
    spacing: int = 1
    in_rows: bool = False
    ends: Ints | None = None

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @cached_property
    def _firsts(self) -> Ints:
        return boundaries(-((self.starts - self.stops) // self.spacing))

    @cached_property
    def cover(self) -> Selection:
        return Selection.of_runs(self.starts, self.stops)

    def at(self, examples: Ints) -> Ints:
        run = containing(self._firsts[:-1], examples)
        return self.starts[run] + (examples - self._firsts[run]) * self.spacing

    def count_below(self, numbers: Ints) -> Ints:
        """How many examples stand before each of these numbers."""
        if not len(self.starts):
            return np.zeros_like(numbers)
        run = np.maximum(containing(self.starts, numbers), 0)
        inside = np.clip(numbers, self.starts[run], self.stops[run]) - self.starts[run]
        return self._firsts[run] - (-inside // self.spacing)

    def has(self, numbers: Ints) -> NDArray[np.bool_]:
        return self.count_below(numbers + 1) > self.count_below(numbers)

    def among(self, numbers: Selection) -> Selection:
        """The examples that stand at any of these numbers."""
        return Selection.of_runs(self.count_below(numbers.starts), self.count_below(numbers.stops))

    def covered_by(self, examples: Selection) -> Selection:
        if not len(examples):
            return examples
        stops = np.where(examples.stops < len(self), self.at(examples.stops), self.stops[-1])
        return self.cover.common(Selection.of_runs(self.at(examples.starts), stops))

    def tails(self, examples: Ints) -> Selection:
        """The numbers that these examples hold after their anchors, up to their `ends`."""
        assert self.ends is not None
        return Selection.of_runs(self.at(examples) + 1, self.ends[examples])

    def lasting(self, snapshot: Snapshot, rows: Selection | None) -> "Anchors":
        """From a snapshot's own numbers, to ids or to the numbers that `shared_rows` gave it."""
        ends = self.ends
        if ends is not None:
            ends = (snapshot.ids if rows is None else rows).at(ends - 1) + 1
        if rows is None:
            ids = snapshot.ids_of(self.cover)
            return Anchors(ids.starts, ids.stops, ends=ends)
        starts = rows.at(self.starts)  # no run of rows crosses a gap that a deletion left
        return replace(self, starts=starts, stops=starts + (self.stops - self.starts), ends=ends)


def shared_rows(snapshots: Sequence[Snapshot]) -> list[Selection]:
    """Each one's rows, among the rows that any of these versions of a dataset holds."""
    cuts = np.unique(
        np.concatenate([edges for one in snapshots for edges in (one.ids.starts, one.ids.stops)])
    )
    sizes = np.full(
        max(len(cuts) - 1, 0), -1
    )  # the rows between two cuts, which a version has all or none of
    held = []
    for snapshot in snapshots:
        records = snapshot.ids.count_below(cuts)
        held.append(np.diff(records) > 0)
        new = np.flatnonzero(held[-1] & (sizes < 0))
        starts, stops = np.split(_first_rows(snapshot, np.append(records[new], records[new + 1])), 2)
        sizes[new] = stops - starts
    edges = boundaries(sizes.clip(0))
    return [Selection.of_runs(edges[:-1][own], edges[1:][own]) for own in held]


def _first_rows(snapshot: Snapshot, records: Ints) -> Ints:
    """Reads the indexes of only those shards that have one of these records after their first."""
    shards = containing(snapshot.first_records, records)
    later = records - snapshot.first_records[shards]
    rows = snapshot.first_rows[shards]
    inner = np.flatnonzero(later)
    wanted = {shard: inner[places] for shard, places in grouped(shards[inner])}

    def add(shard: int, columns: dict[str, Any]) -> None:
        rows[wanted[shard]] += boundaries(index.numbers(columns[index.ROWS]))[later[wanted[shard]]]

    snapshot.scan(list(wanted), [index.ROWS], add)
    return rows
