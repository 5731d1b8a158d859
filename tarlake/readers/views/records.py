"""Examples that are records."""

from collections.abc import Iterable

import numpy as np

from tarlake.manifests.schema import Field
from tarlake.readers.views.kind import Excerpts, Kind, Located, Wanted
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.table import Table
from tarlake.runs import Ints
from tarlake.storage.store import Store


class Records(Kind):
    noun = "record"
    is_record = True

    def __len__(self) -> int:
        return len(self.scope.selection)

    def within(self, scope: Scope) -> Kind:
        return Records(scope)

    def sliced(self, indices: range) -> Kind:
        return Records(self.scope.keeping(self.scope.selection.sliced(indices)))

    def time_axis(self, name: str, stored: int | None) -> tuple[int | None, ...]:
        return (stored if self.scope.rows is None else None,)

    def example_bytes(self, fields: Iterable[Field]) -> int:
        return self.scope.snapshot.size // max(self.scope.snapshot.records, 1)

    def locate(self, table: Table, store: Store, indices: Ints) -> Located:
        slots = table.of_records(store, self.scope.selection.at(indices))
        starts, ends = map(self.scope.clipped, table.rows(slots))
        return Located(table, store, slots, starts, ends)

    def wanted(self, name: str, located: Located, free_rows: int) -> Wanted:
        table, _, slots, starts, ends, _ = located
        first = starts - table.rows(slots)[0]
        excerpts = Excerpts(np.arange(len(slots)), np.zeros_like(slots), slots, first, ends - starts)
        stored = self.scope.snapshot.manifest.fields[name].shape or (None,)
        return Wanted(excerpts, self.time_axis(name, stored[0])[0])
