"""A kind of example, such as a record or a window: how many there are, and which rows each one has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests.schema import Field
from tarlake.readers.views.anchors import Anchors
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, unroll
from tarlake.storage.store import Store

PACK_IDS = ("segment_ids", "position_ids")  # both are int32

_EVERY_ROW = range(2**62)


class Located(NamedTuple):
    """Examples, found in a table that loads from `store`. `slots` are those of their first records."""

    table: Table
    store: Store
    slots: Ints
    starts: Ints  # each example's own row, which is its first unless it has offsets
    ends: Ints  # the row that it cannot reach: the end of its record, or of its sequence
    contents: "Contents | None" = None  # of packs, whose `starts` and `ends` are no rows of the dataset


class Excerpts(NamedTuple):
    """`rows` rows of a record, from its row `first`, which become an example's rows from `row` on."""

    example: Ints
    row: Ints
    slot: Ints
    first: Ints
    rows: Ints

    @classmethod
    def of_runs(cls, table: Table, store: Store, starts: Ints, stops: Ints) -> "Excerpts":
        """Runs of rows, none of them empty, cut where records end. Each run counts as an example."""
        example = np.arange(len(starts))
        slots = table.of_rows(store, starts)
        low, high = table.rows(slots)
        if len(longer := np.flatnonzero(stops > high)):
            first = table.records(slots)
            counts = np.ones(len(starts), np.int64)
            counts[longer] += table.records(table.of_rows(store, stops[longer] - 1)) - first[longer]
            example, later = unroll(counts)
            slots = table.of_records(store, first[example] + later)
            low, high = table.rows(slots)
            starts = starts[example]
            stops = stops[example]
        begin = np.maximum(low, starts)
        return cls(example, begin - starts, slots, begin - low, np.minimum(high, stops) - begin)


class Contents(NamedTuple):
    """The excerpts of some packs, each with the number of its piece and its first row's position there."""

    excerpts: Excerpts
    segment: Ints
    position: Ints


class Wanted(NamedTuple):
    """The rows of a timed field to read into `[examples, width]`. A width of None is the longest's."""

    excerpts: Excerpts
    width: int | None
    # From those of a slice of the examples, to their column of a batch.
    arrange: Callable[[NDArray[Any], slice], NDArray[Any]] | None = None
    has_gaps: bool = False  # rows that no excerpt fills, although the width is fixed


@dataclass(frozen=True, eq=False)
class Kind(ABC):
    """The examples of this kind that a scope has, numbered from 0."""

    scope: Scope

    noun: ClassVar[str]
    is_record: ClassVar[bool] = False  # each has a key of its own

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def within(self, scope: Scope) -> "Kind":
        """The same kind, of fewer records."""

    @abstractmethod
    def sliced(self, indices: range) -> "Kind": ...

    @abstractmethod
    def time_axis(self, name: str, stored: int | None) -> tuple[int | None, ...]:
        """What an example has in place of a timed field's stored first axis."""

    @abstractmethod
    def example_bytes(self, fields: Iterable[Field]) -> int:
        """About how many bytes of shards one example reads."""

    @abstractmethod
    def locate(self, table: Table, store: Store, indices: Ints) -> Located: ...

    @abstractmethod
    def wanted(self, name: str, located: Located, free_rows: int) -> Wanted:
        """A gap of up to `free_rows` rows of this field costs less to read than to skip."""

    def partition(self, index: int, count: int) -> "Kind":
        return self.within(self.scope.partition(index, count))

    def anchors(self) -> Anchors:
        """What tells each example from all others, also in another version. By default, its record."""
        return Anchors(self.scope.selection.starts, self.scope.selection.stops)

    def dense(self) -> "Kind":
        """With an example at every anchor that could have one."""
        return self

    def check(self, names: Mapping[str, str]) -> None:  # noqa: B027
        """Raises `InputError` if examples cannot have one of these stored names, given with their labels."""

    def neighbourhoods(self, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Runs of examples that cover these, and whose bytes are best fetched together."""
        return runs

    @property
    def packed_rows(self) -> int:
        """The rows of an example that holds many records, and else 0."""
        return 0

    @property
    def example_records(self) -> int:
        """About how many records an example holds. Each is planned by itself."""
        return 1

    @property
    def size(self) -> int:
        """About how many bytes of shards all examples lie in."""
        return self.scope.size

    @property
    def least_block(self) -> int:
        """The fewest examples that a block of the order should hold."""
        return 1

    @property
    def identity(self) -> list[int]:
        """What the examples and their numbers depend on, besides the scope. Saved states hold its hash."""
        return []

    def offsets(self, name: str) -> Sequence[int]:
        """How far each row of a timed field lies from the example's own. Empty where it has no time axis."""
        return _EVERY_ROW

    def padded_rows(self, name: str) -> Sequence[int] | None:
        """A field's `offsets`, if its rows may lie outside the sequence."""
        return None

    def outside(self, name: str, located: Located) -> NDArray[np.bool_]:
        """For each example, which of the field's `padded_rows` do."""
        return np.zeros((len(located.slots), 0), bool)

    def runs(self, name: str, low: int, high: int) -> tuple[Ints, Ints] | None:
        """The runs of a field's rows that examples `low` to `high` read, if those are too many to list."""
        return None
