"""A scope of runs of rows, which may begin and end inside records."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tarlake.readers.views.scope import GAP_BYTES, Scope, share
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.spans import Spans
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, ints, unroll
from tarlake.shards.checksums import checksum


@dataclass(frozen=True, eq=False, kw_only=True)
class Stretches(Scope):
    """The selected records' rows from each of `starts` to its stop. The runs are sorted, and not empty."""

    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, scope: Scope, starts: Ints, stops: Ints) -> "Stretches":
        """These rows of a scope, with just the records that hold them."""
        table = Table(scope.snapshot)
        first = table.records(table.of_rows(scope.snapshot.store, starts))
        last = table.records(table.of_rows(scope.snapshot.store, stops - 1))
        return cls(scope.snapshot, Selection.of_runs(first, last + 1), starts=starts, stops=stops)

    def fingerprint(self, identity: list[int]) -> str:
        # Rows are counted from their record's first, which no compaction changes.
        spans = self.spans
        table = Table(self.snapshot)
        record_starts, _ = table.rows(table.of_records(self.snapshot.store, spans.first_record))
        places = self.selection.count_below(spans.first_record)
        runs = np.stack([places, spans.first_row - record_starts, spans.stop_row - record_starts])
        return super().fingerprint([*identity, checksum(runs.astype("<i8").tobytes()) >> 1])

    @cached_property
    def size(self) -> int:
        snapshot = self.snapshot
        spans = self.spans
        gaps = spans.first_row[1:] - spans.stop_row[:-1]
        small = gaps[gaps <= GAP_BYTES * snapshot.rows // snapshot.size]
        rows = (spans.stop_row - spans.first_row).sum() + small.sum()
        return int(rows) * snapshot.size // snapshot.rows

    @cached_property
    def spans(self) -> Spans:
        whole = Scope(self.snapshot, self.selection).spans
        first_run = self.stops.searchsorted(whole.first_row, "right")
        counts = self.starts.searchsorted(whole.stop_row) - first_run
        span, later = unroll(counts * (whole.stop_row > whole.first_row))
        run = first_run[span] + later
        starts = np.maximum(self.starts[run], whole.first_row[span])
        stops = np.minimum(self.stops[run], whole.stop_row[span])
        table = Table(self.snapshot)
        first = table.records(table.of_rows(self.snapshot.store, starts))
        last = table.records(table.of_rows(self.snapshot.store, stops - 1))
        return Spans(first, last + 1, starts, stops)

    def partition(self, index: int, count: int) -> Scope:
        return with_spans(self, share(range(len(self.spans.first_row)), index, count, "stretches"))


def with_spans(scope: Scope, numbers: range) -> Scope:
    """A scope of just these of its spans."""
    spans = Spans(*(column[ints(numbers)] for column in scope.spans))
    if isinstance(scope, Stretches):
        return Stretches.of(scope, spans.first_row, spans.stop_row)
    return scope.keeping(Selection.of_runs(spans.first_record, spans.stop_record))
