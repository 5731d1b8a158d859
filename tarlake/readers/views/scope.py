"""Which records of a snapshot a view has, before it is decided what counts as an example."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests import deletions
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.spans import Spans, find_spans
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, containing, ints
from tarlake.shards.checksums import FileHasher

GAP_BYTES = 1 << 20  # fewer unselected bytes than this cost less to fetch than to skip


@dataclass(frozen=True, eq=False)
class Scope:
    """Some records. `rows` is set where a partition cuts through the records of a single sequence."""

    snapshot: Snapshot
    selection: Selection
    rows: range | None = None

    @classmethod
    def whole(cls, snapshot: Snapshot) -> "Scope":
        return cls(snapshot, snapshot.live)

    def fingerprint(self, identity: list[int]) -> str:
        """A hash of these records, and of the `identity` of the kind of example that is made of them."""
        hasher = FileHasher(self.snapshot.digest.encode())
        bounds = self._row_bounds() + identity
        ids = self.snapshot.ids_of(self.selection)
        for numbers in ([len(bounds), *bounds], ids.starts, ids.stops):
            hasher.update(np.ascontiguousarray(numbers, "<i8").data)
        return hasher.hexdigest()

    def _row_bounds(self) -> list[int]:
        """Dropping deleted records moves rows, so where there are any they count from the first record's."""
        if self.rows is None:
            return []
        origin = 0
        if self.snapshot.manifest.deletions and len(self.selection):
            table = Table(self.snapshot)
            origin = int(table.rows(table.of_records(self.snapshot.store, self.selection.starts[:1]))[0][0])
        return [self.rows.start - origin, self.rows.stop - origin]

    @cached_property
    def size(self) -> int:
        """About how many bytes of shards the records lie in, with the gaps that are not worth skipping."""
        snapshot = self.snapshot
        if not len(self.selection):
            return 0
        gaps = self.selection.starts[1:] - self.selection.stops[:-1]
        small = int(gaps.sum(where=gaps <= GAP_BYTES * snapshot.records // snapshot.size))
        return (len(self.selection) + small) * snapshot.size // snapshot.records

    @cached_property
    def spans(self) -> Spans:
        spans = find_spans(self.snapshot, self.selection)
        return spans._replace(first_row=self.clipped(spans.first_row), stop_row=self.clipped(spans.stop_row))

    def sequence_starts(self) -> Ints:
        """The row at which each span's sequence began as it was written, even if that row is gone."""
        snapshot = self.snapshot
        whole = Scope(snapshot, Selection.of_runs([0], [snapshot.records])).spans
        own = containing(whole.first_record, self.spans.first_record)
        ids = snapshot.ids.at(whole.first_record[own])
        return whole.first_row[own] - deletions.rows_dropped_before(snapshot.manifest, ids)

    def clipped(self, rows: Ints) -> Ints:
        return rows if self.rows is None else np.clip(rows, self.rows.start, self.rows.stop)

    def keeping(self, selection: Selection) -> "Scope":
        return replace(self, selection=selection)

    def partition(self, index: int, count: int) -> "Scope":
        """Rows of a single sequence, or else whole sequences."""
        snapshot = self.snapshot
        selection = self.selection
        if snapshot.sequences == snapshot.records and len(selection) != 1:
            return self.keeping(selection.sliced(share(range(len(selection)), index, count, "records")))
        spans = self.spans
        if len(spans.first_row) == 1 and spans.stop_row[0] > spans.first_row[0]:
            rows = share(range(spans.first_row[0], spans.stop_row[0]), index, count, "rows")
            table = Table(snapshot)
            first, last = table.records(table.of_rows(snapshot.store, ints([rows[0], rows[-1]]))).tolist()
            return Scope(snapshot, selection.within(first, last + 1), rows)
        own = share(range(len(spans.first_row)), index, count, "sequences")
        return self.keeping(selection.within(spans.first_record[own[0]], spans.stop_record[own[-1]]))


def share(whole: range, index: int, count: int, unit: str) -> range:
    """One of `count` equal stretches. The last takes the remainder."""
    if len(whole) < count:
        raise InputError(f"Cannot cut {len(whole):,} {unit} into {count:,} parts. Ask for fewer parts.")
    each = len(whole) // count
    return whole[index * each : None if index == count - 1 else (index + 1) * each]
