"""The row groups of the index that a reader has needed, laid end to end so that a look-up is one gather."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests import annotations, index
from tarlake.manifests.index import Index
from tarlake.manifests.schema import Column, Field
from tarlake.readers.views import strings
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, containing, grouped, ints
from tarlake.shards import codecs
from tarlake.storage.store import Store
from tarlake.workers import each

RECORDS, ROWS = 0, 1  # the two ways to address a record
_GROUPS_AT_ONCE = 16  # neighbours, which one request fetches and one call decodes
_MOST_THREADS = 20  # they run beside those that fetch shards
_OPEN_INDEX_BYTES = 20_000  # about what Arrow keeps of a footer


class Growing:
    """An array that is only appended to, so that earlier views of it stay true."""

    def __init__(self, dtype: Any, start: int = 0) -> None:
        self._data = np.zeros(start, dtype)
        self._size = start

    @property
    def values(self) -> NDArray[Any]:
        return self._data[: self._size]

    def extend(self, values: NDArray[Any]) -> None:
        size = self._size + len(values)
        if size > len(self._data):
            grown = np.empty(2 * size, self._data.dtype)
            grown[: self._size] = self.values
            self._data = grown
        self._data[self._size : size] = values
        self._size = size


class Table:
    """The keys, these fields' places and these metadata columns of the records that were asked for.

    A slot is a record's place here. Slots stay valid as more row groups are loaded. What a shard lacks, or
    holds as null, is zero or empty, and false in `valid`.
    """

    def __init__(
        self, snapshot: Snapshot, fields: Mapping[str, Field] = {}, metadata: Mapping[str, Column] = {}
    ) -> None:
        self._snapshot = snapshot
        self._plain: dict[str, Growing] = {}
        self._lists = {"key": Growing(np.uint8)}
        for name, field in fields.items():
            self._plain[index.OFFSET + name] = Growing(np.int64)
            self._plain[index.SIZE + name] = Growing(np.int64)
            self._lists[index.CHECKSUMS + name] = Growing(np.uint64)
            if codecs.BY_NAME[field.codec].has_frames:
                self._lists[index.FRAMES + name] = Growing(np.int64)
            elif not field.timed and None in (field.shape or ()):
                self._lists[index.SHAPE + name] = Growing(np.int64)
        for name, column in metadata.items():
            if column.is_text:
                self._lists[name] = Growing(np.uint8)
            else:
                self._plain[name] = Growing(column.type)
        self._list_starts = {name: Growing(np.int64, 1) for name in self._lists}
        self._valid = {name: Growing(bool) for name in metadata}
        self._group_of = Growing(np.int32)
        self._row_starts = Growing(np.int64, 1)  # rows are numbered in slot order here
        # For each loaded run of groups: its shard; then by record and by row, its first, stop and shift.
        self._groups = np.empty((0, 7), np.int64)
        self._sorted = self._groups.T
        self._indexes: dict[str, Index] = {}  # by path, with annotations

    def __len__(self) -> int:
        return len(self._group_of.values)

    @property
    def size(self) -> int:
        """About the bytes of memory in use."""
        columns = [self._plain, self._lists, self._list_starts, self._valid]
        arrays = [self._group_of, self._row_starts, *(array for kind in columns for array in kind.values())]
        indexes = sum(len(opened.content or b"") + _OPEN_INDEX_BYTES for opened in self._indexes.values())
        return sum(array.values.nbytes for array in arrays) + indexes

    def of_records(self, store: Store, records: Ints) -> Ints:
        return self._find(store, records, RECORDS)

    def of_rows(self, store: Store, rows: Ints) -> Ints:
        """The slots of the records that hold these rows."""
        own_rows = self._find(store, rows, ROWS)  # first, as it may add to the starts
        return containing(self._row_starts.values, own_rows)

    def shards(self, slots: Ints) -> Ints:
        return self._of_group(0, slots)

    def records(self, slots: Ints) -> Ints:
        return slots - self._of_group(3, slots)

    def rows(self, slots: Ints) -> tuple[Ints, Ints]:
        """Each record's first row, and its stop."""
        if not self._snapshot.rows:
            return np.zeros_like(slots), np.zeros_like(slots)
        shift = self._of_group(6, slots)
        starts = self._row_starts.values
        return starts.take(slots) - shift, starts[1:].take(slots) - shift

    def column(self, name: str) -> NDArray[Any]:
        return self._plain[name].values

    def lists(self, name: str) -> tuple[NDArray[Any], Ints]:
        """The values of all lists, and where each slot's list starts."""
        return self._lists[name].values, self._list_starts[name].values

    def valid(self, name: str) -> NDArray[np.bool_]:
        return self._valid[name].values

    def has(self, field: str, slots: Ints) -> NDArray[np.bool_]:
        return self.column(index.OFFSET + field).take(slots) > index.ABSENT

    def texts(self, name: str, slots: Ints) -> list[str]:
        return strings.maker(*self.lists(name))(np.ascontiguousarray(slots))

    def values(self, name: str, slots: Ints) -> list[Any]:
        """Of a metadata column, as Python values."""
        found = self.texts(name, slots) if name in self._lists else self.column(name)[slots].tolist()
        return [value if known else None for value, known in zip(found, self.valid(name)[slots].tolist())]

    def _of_group(self, column: int, slots: Ints) -> Ints:
        values = self._groups[:, column]
        if len(values) and values.min() == values.max():
            return np.full(len(slots), values[0])
        return values.take(self._group_of.values.take(slots))

    def _find(self, store: Store, numbers: Ints, unit: int) -> Ints:
        while True:
            firsts, stops, shifts = self._sorted[1 + 3 * unit : 4 + 3 * unit]
            group = containing(firsts, numbers)
            absent = (group < 0) | (numbers >= stops[group]) if len(firsts) else group < 0
            if not absent.any():
                return ints(numbers + shifts[group])
            self._load(store, numbers[absent], unit)

    def _load(self, store: Store, numbers: Ints, unit: int) -> None:
        snapshot = self._snapshot
        threads = min(store.threads, _MOST_THREADS)
        bases = snapshot.first_records, snapshot.first_rows
        wanted = dict(grouped(containing(bases[unit], numbers)))
        names = [*self._plain, *self._lists]
        if snapshot.rows:
            names.append(index.ROWS)
        files = {
            shard: list(annotations.files_for(snapshot.manifest.shards[shard], names)) for shard in wanted
        }
        new = [file for own in files.values() for file, _ in own if file.path not in self._indexes]
        opened = dict(zip([file.path for file in new], each(partial(Index.open, store), new, threads)))
        by_path = self._indexes | opened
        indexes = {shard: by_path[snapshot.manifest.shards[shard].index.path] for shard in wanted}
        groups = []
        for shard, places in wanted.items():
            firsts = indexes[shard].first_rows if unit == ROWS else indexes[shard].first_records
            own = np.flatnonzero(np.bincount(containing(firsts, numbers[places] - bases[unit][shard])))
            groups += [(shard, run) for run in _runs(own.tolist())]

        def read(shard: int, run: range) -> dict[str, Any]:
            columns: dict[str, Any] = {}
            for file, own in files[shard]:
                columns |= replace(by_path[file.path], store=store).read_groups(run, own)
            return columns

        loaded = each(lambda at: read(*at), groups, threads)

        entries: list[tuple[Any, ...]] = []
        for (shard, run), columns in zip(groups, loaded):
            record, stop_record = indexes[shard].first_records[[run.start, run.stop]] + bases[RECORDS][shard]
            row, stop_row = indexes[shard].first_rows[[run.start, run.stop]] + bases[ROWS][shard]
            slot = len(self)
            own_row = self._row_starts.values[-1]
            self._append(columns, len(self._groups) + len(entries))
            entries.append((shard, record, stop_record, slot - record, row, stop_row, own_row - row))
        self._groups = np.concatenate([self._groups, entries])
        self._sorted = self._groups[np.argsort(self._groups[:, 1])].T.copy()
        # Without its store, whose watch belongs to one loop.
        self._indexes |= {
            path: replace(one, store=snapshot.store) for path, one in opened.items() if len(one.groups) > 1
        }

    def _append(self, columns: dict[str, Any], group: int) -> None:
        count = len(columns["key"])
        self._group_of.extend(np.broadcast_to(group, count))
        if index.ROWS in columns:
            self._row_starts.extend(index.numbers(columns[index.ROWS]).cumsum() + self._row_starts.values[-1])
        for name, valid in self._valid.items():
            valid.extend(validity(columns.get(name), count))
        for name, plain in self._plain.items():
            absent = index.ABSENT if name.startswith(index.OFFSET) else 0
            plain.extend(_numbers(columns.get(name), count, absent))
        for name, lists in self._lists.items():
            values, starts = _lists(columns.get(name), count, lists.values.dtype)
            values = values[starts[0] : starts[-1]]
            starts += len(lists.values) - starts[0]
            self._list_starts[name].extend(starts[1:])
            lists.extend(values)


def _runs(groups: list[int]) -> list[range]:
    runs: list[range] = []
    for group in groups:
        if runs and runs[-1].stop == group and len(runs[-1]) < _GROUPS_AT_ONCE:
            runs[-1] = range(runs[-1].start, group + 1)
        else:
            runs.append(range(group, group + 1))
    return runs


# Arrow's buffers are read directly, because its `to_numpy` imports pandas.


def _bits(column: Any, buffer: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(column.buffers()[buffer], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def validity(column: Any, count: int) -> NDArray[np.bool_]:
    if column is None or column.null_count == count:
        return np.zeros(count, bool)
    return _bits(column, 0) if column.null_count else np.ones(count, bool)


def _numbers(column: Any, count: int, absent: int) -> NDArray[Any]:
    if column is None or column.null_count == count:
        return np.full(count, absent)
    kind = str(column.type)
    values = _bits(column, 1) if kind == "bool" else index.numbers(column, np.dtype(kind).type)
    return np.where(_bits(column, 0), values, False) if column.null_count else values


def _lists(column: Any, count: int, dtype: np.dtype[Any]) -> tuple[NDArray[Any], Ints]:
    if column is None or column.null_count == count:
        return np.empty(0, dtype), np.zeros(count + 1, np.int64)
    if dtype == np.uint8:
        return np.frombuffer(column.buffers()[2] or b"", dtype), index.list_starts(column)
    return index.numbers(column.values, dtype.type), index.list_starts(column)
