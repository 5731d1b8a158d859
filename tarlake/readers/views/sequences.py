"""Examples that are whole sequences, or as much of each as a scope has without a gap."""

from collections.abc import Iterable

import numpy as np

from tarlake.manifests.schema import Field
from tarlake.readers.views.anchors import Anchors
from tarlake.readers.views.kind import Excerpts, Kind, Located, Wanted
from tarlake.readers.views.scope import Scope, share
from tarlake.readers.views.stretches import Stretches, with_spans
from tarlake.readers.views.table import Table
from tarlake.runs import Ints
from tarlake.storage.store import Store


class Sequences(Kind):
    noun = "sequence"

    def __len__(self) -> int:
        return len(self.scope.spans.first_row)

    def within(self, scope: Scope) -> Kind:
        return Sequences(scope)

    def sliced(self, indices: range) -> Kind:
        return Sequences(with_spans(self.scope, indices))

    def partition(self, index: int, count: int) -> Kind:
        return self.sliced(share(range(len(self)), index, count, "sequences"))

    def time_axis(self, name: str, stored: int | None) -> tuple[int | None, ...]:
        return (None,)

    def example_bytes(self, fields: Iterable[Field]) -> int:
        return self.scope.size // max(len(self), 1)

    @property
    def identity(self) -> list[int]:
        return [-1]  # no other kind's has a negative number

    def anchors(self) -> Anchors:
        spans = self.scope.spans
        if isinstance(self.scope, Stretches):  # a record may have several
            return Anchors(spans.first_row, spans.first_row + 1, in_rows=True, ends=spans.stop_row)
        return Anchors(spans.first_record, spans.first_record + 1, ends=spans.stop_record)

    def locate(self, table: Table, store: Store, indices: Ints) -> Located:
        spans = self.scope.spans
        slots = table.of_records(store, spans.first_record[indices])
        return Located(table, store, slots, spans.first_row[indices], spans.stop_row[indices])

    def wanted(self, name: str, located: Located, free_rows: int) -> Wanted:
        filled = np.flatnonzero(located.ends > located.starts)
        excerpts = Excerpts.of_runs(
            located.table, located.store, located.starts[filled], located.ends[filled]
        )
        return Wanted(excerpts._replace(example=filled[excerpts.example]), None)
