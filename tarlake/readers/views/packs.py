"""Examples that are packs: `n` rows, filled with the rows of several records or sequences."""

import logging
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.manifests import index
from tarlake.manifests.schema import Field
from tarlake.readers.views import packing
from tarlake.readers.views.kind import Contents, Excerpts, Kind, Located, Wanted
from tarlake.readers.views.scope import Scope, share
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.stretches import Stretches
from tarlake.readers.views.table import Growing, Table, validity
from tarlake.runs import Ints, boundaries, containing, grouped, ints, unroll
from tarlake.storage.store import Store

log = logging.getLogger("tarlake")

_SHARDS_AT_ONCE = 16
_RECORDS_AT_ONCE = 16_384


@dataclass(frozen=True, eq=False)
class Packs(Kind):
    """The rows of `blanked` records are served as padding, and all others stay in their places."""

    n: int
    fits: bool  # or cuts
    field: str | None  # which all its records have
    groups: packing.Groups
    kept: range | None = None  # what a slice has left of their numbers
    blanked: Selection | None = None

    noun = "pack"

    @classmethod
    def of(cls, scope: Scope, n: int, strategy: str, field: str | None) -> "Packs":
        """From the arguments of `Dataset.pack`."""
        n = whole_number("A pack's length", n, 1, packing.MOST_ROWS)
        if strategy not in ("fit", "cut"):
            raise InputError(f"strategy is {strategy!r}. Pass 'fit' or 'cut'.")
        if field is not None and not (has := _have(scope, field)).all():
            log.warning("%d records of %s lack %r, and are not packed.", (~has).sum(), scope.snapshot, field)
            scope = scope.keeping(scope.selection.where(has))
        fits = strategy == "fit"
        return cls(scope, n, fits, field, packing.plan(_lengths(scope), n, fits))

    def __len__(self) -> int:
        return len(self._numbers)

    def within(self, scope: Scope) -> Kind:
        if self.kept is not None:
            raise InputError("A slice of packs cannot be filtered. Call `where` first, and slice after it.")
        return replace(self, scope=scope, groups=packing.plan(_lengths(scope), self.n, self.fits))

    def sliced(self, indices: range) -> Kind:
        return replace(self, kept=self._numbers[indices.start : indices.stop : indices.step])

    def partition(self, index: int, count: int) -> Kind:
        if self.kept is None:
            return super().partition(index, count)
        return self.sliced(share(range(len(self)), index, count, "packs"))

    def check(self, names: Mapping[str, str]) -> None:
        snapshot = self.scope.snapshot
        for name, label in names.items():
            if name not in snapshot.manifest.fields or not snapshot.manifest.fields[name].timed:
                raise InputError(
                    f"A pack holds many records, so it has timed fields only, and {label!r} is not one. "
                    "Leave it out of `select`: `__keys__` names a pack's records, and `index()` has their "
                    "metadata."
                )
            if name != self.field and not (has := _have(self.scope, name)).all():
                raise InputError(
                    f"Cannot pack {label!r}: {(~has).sum():,} of these records of {snapshot} lack it. Pass "
                    f"field={label!r} to pack only the others, or leave it out with `select`."
                )

    def time_axis(self, name: str, stored: int | None) -> tuple[int | None, ...]:
        return (self.n,)

    def example_bytes(self, fields: Iterable[Field]) -> int:
        return self.scope.snapshot.size * self.n // max(self.scope.snapshot.rows, 1)

    @property
    def packed_rows(self) -> int:
        return self.n

    @property
    def example_records(self) -> int:
        return max(len(self.scope.selection) // max(int(self.groups.pack[-1]), 1), 1)

    @property
    def size(self) -> int:
        return self.scope.size * len(self) * self._numbers.step // max(int(self.groups.pack[-1]), 1)

    @property
    def least_block(self) -> int:
        """A block's first and last groups are also fetched for its neighbours."""
        return 2 * packing.group_packs(self.n) // self._numbers.step if self.fits else 1

    @property
    def identity(self) -> list[int]:
        numbers = self._numbers
        return [-2, self.n, self.fits, numbers.start, numbers.step, len(numbers)]

    def neighbourhoods(self, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Whole groups: a pack's records lie all over its group."""
        if not self.fits or not runs:
            return runs
        numbers = self._numbers
        ends = ints([(numbers[low], numbers[high - 1]) for low, high in runs])
        firsts, lasts = containing(self.groups.pack, ends).T
        run, later = unroll(lasts + 1 - firsts)
        edges = self.groups.pack[firsts[run] + later + [[0], [1]]]
        lows, highs = (-((numbers.start - edges) // numbers.step)).clip(0, len(self)).tolist()
        return [(low, high) for low, high in dict.fromkeys(zip(lows, highs)) if low < high]

    def locate(self, table: Table, store: Store, indices: Ints) -> Located:
        numbers = self._numbers.start + indices * self._numbers.step
        group = containing(self.groups.pack, numbers)
        laid = _laid.get(table)
        if laid is None or laid.groups is not self.groups or laid.blanked is not self.blanked:
            laid = _laid[table] = _Laid(self.groups, self.blanked)
        if len(new := np.unique(group[laid.bases[group] < 0])):
            for some in self._in_turns(table, store, new):
                laid.add(some, *self._lay_out(table, store, some))
        packs = laid.bases[group] + numbers - self.groups.pack[group]
        firsts = laid.firsts.values[packs]
        example, later = unroll(laid.firsts.values[packs + 1] - firsts)
        excerpts = laid.excerpts.values.view(_EXCERPT)
        found = excerpts.take(firsts[example] + later)
        slots = ints(excerpts["slot"][firsts])
        if self.blanked is not None:
            example = example[found["rows"] > 0]
            found = found[found["rows"] > 0]
        row, slot, first, rows, segment, position = (ints(found[name]) for name in _EXCERPT.names or ())
        contents = Contents(Excerpts(example, row, slot, first, rows), segment, position)
        return Located(table, store, slots, np.zeros_like(slots), np.full_like(slots, self.n), contents)

    def wanted(self, name: str, located: Located, free_rows: int) -> Wanted:
        assert located.contents is not None
        return Wanted(located.contents.excerpts, self.n, has_gaps=True)

    def _in_turns(self, table: Table, store: Store, numbers: Ints) -> list[Ints]:
        """These groups, a few at a time, as laying out takes hundreds of bytes for each record."""
        if not _is_of_records(self.scope):
            return [numbers]
        firsts = self.groups.span[numbers]
        lasts = self.groups.span[numbers + 1]
        ends = self.scope.selection.at(np.append(firsts, lasts))
        table.of_records(store, ends)  # so that the row groups of all load side by side
        return [numbers[own] for _, own in grouped(np.cumsum(lasts - firsts) // _RECORDS_AT_ONCE)]

    def _lay_out(self, table: Table, store: Store, numbers: Ints) -> tuple[NDArray[Any], Ints]:
        """The excerpts of all packs of these groups, and how many each pack has."""
        own, spans = packing.spans_of(self.groups, numbers)
        if _is_of_records(self.scope):
            slots = table.of_records(store, self.scope.selection.at(spans))
            starts, stops = table.rows(slots)
        else:
            starts = self.scope.spans.first_row[spans]
            stops = self.scope.spans.stop_row[spans]
        pieces = packing.pieces_of(self.groups, numbers, own, stops - starts, self.n, self.fits)
        if _is_of_records(self.scope):
            each = np.arange(len(pieces.pack))
            excerpts = Excerpts(each, np.zeros_like(each), slots[pieces.span], pieces.first, pieces.rows)
        else:
            starts = starts[pieces.span] + pieces.first
            excerpts = Excerpts.of_runs(table, store, starts, starts + pieces.rows)

        heads = np.flatnonzero(np.diff(pieces.pack[excerpts.example], prepend=-1))
        counts = np.diff(heads, append=len(excerpts.rows))
        head = np.repeat(heads, counts)
        edges = boundaries(excerpts.rows)[:-1]
        is_blank = np.zeros(len(edges), bool)
        if self.blanked is not None:
            is_blank = self.blanked.has(table.records(excerpts.slot))
        begins = ((excerpts.row == 0) | np.append(False, is_blank[:-1])) & ~is_blank
        begun = boundaries(begins)
        laid = np.empty(len(edges), _EXCERPT)
        laid["row"] = edges - edges[head]
        laid["slot"] = excerpts.slot
        laid["first"] = excerpts.first
        laid["rows"] = excerpts.rows * ~is_blank
        laid["segment"] = begun[1:] - begun[head]
        laid["position"] = edges - np.maximum.accumulate(edges * begins)
        if is_blank.any():  # they go last, as a pack's key is that of its first
            laid = laid[np.lexsort((is_blank, head))]
        return laid, counts

    @property
    def _numbers(self) -> range:
        return range(self.groups.pack[-1]) if self.kept is None else self.kept


_EXCERPT = np.dtype(
    [("row", "i4"), ("slot", "i4"), ("first", "i8"), ("rows", "i4"), ("segment", "i4"), ("position", "i4")]
)
_EXCERPT_BYTES = np.dtype((np.void, _EXCERPT.itemsize))  # NumPy copies named fields one by one


class _Laid:
    """The groups whose packs have been laid out for one table. A shuffle comes back to each many times."""

    def __init__(self, groups: packing.Groups, blanked: Selection | None) -> None:
        self.groups = groups
        self.blanked = blanked
        self.bases = np.full(len(groups.pack), -1)  # where each group's packs start in `firsts`
        self.firsts = Growing(np.int64, 1)  # each pack's first excerpt
        self.excerpts = Growing(_EXCERPT_BYTES)

    def add(self, numbers: Ints, excerpts: NDArray[Any], counts: Ints) -> None:
        packs = self.groups.pack[numbers + 1] - self.groups.pack[numbers]
        self.bases[numbers] = boundaries(packs)[:-1] + len(self.firsts.values) - 1
        self.firsts.extend(boundaries(counts)[1:] + len(self.excerpts.values))
        self.excerpts.extend(excerpts.view(_EXCERPT_BYTES))


_laid: weakref.WeakKeyDictionary[Table, _Laid] = weakref.WeakKeyDictionary()


def _is_of_records(scope: Scope) -> bool:
    """Whether each span is one whole record, so that the spans need not be listed."""
    is_whole = scope.rows is None and not isinstance(scope, Stretches)
    return is_whole and scope.snapshot.sequences == scope.snapshot.records


def _lengths(scope: Scope) -> Iterator[Ints]:
    if _is_of_records(scope):
        yield from _selected(scope, index.ROWS, lambda column, count: index.numbers(column))
    else:
        yield scope.spans.stop_row - scope.spans.first_row


def _have(scope: Scope, name: str) -> NDArray[np.bool_]:
    """Whether each selected record has this field."""
    if not scope.snapshot.manifest.fields[name].optional:
        return np.broadcast_to(True, len(scope.selection))
    return np.concatenate([np.zeros(0, bool), *_selected(scope, index.OFFSET + name, _are_present)])


def _are_present(offsets: Any, count: int) -> NDArray[np.bool_]:
    valid = validity(offsets, count)
    return valid & (index.numbers(offsets) != index.ABSENT) if valid.any() else valid


def _selected(scope: Scope, column: str, convert: Any) -> Iterator[NDArray[Any]]:
    """`convert(a shard's column, its records)` for the selected records, a shard at a time."""
    firsts = scope.snapshot.first_records.tolist()

    def pick(shard: int, columns: dict[str, Any]) -> Any:
        first, stop = firsts[shard : shard + 2]
        return convert(columns.get(column), stop - first)[scope.selection.flags(first, stop)]

    shards = scope.selection.touched(scope.snapshot.first_records)
    for at in range(0, len(shards), _SHARDS_AT_ONCE):
        yield from scope.snapshot.scan(shards[at : at + _SHARDS_AT_ONCE], [column], pick)
