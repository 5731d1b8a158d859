"""Collects one shard's index while the shard is written, and encodes it as Parquet."""

import io
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tarlake.manifests import arrays, index, index_columns
from tarlake.manifests.model import IndexFile
from tarlake.manifests.schema import ColumnType, MetaValue, Schema
from tarlake.runs import Ints, boundaries, grouped, ints, unroll
from tarlake.shards.checksums import PIECE, file_hash

GROUP_RECORDS = 4096  # about one block of the smallest records


class Places(NamedTuple):
    """Where some `records` have one field. The lists are empty for a field that has no such column."""

    records: Ints
    offsets: Ints
    sizes: Ints
    checksums: NDArray[np.uint64]  # of all their pieces
    shapes: list[tuple[int, ...]]
    frame_ends: list[list[int]]

    def followed_by(self, later: "Places") -> "Places":
        return Places(
            np.append(self.records, later.records),
            np.append(self.offsets, later.offsets),
            np.append(self.sizes, later.sizes),
            np.append(self.checksums, later.checksums),
            self.shapes + later.shapes,
            self.frame_ends + later.frame_ends,
        )

    def columns(self, name: str, count: int) -> dict[str, Any]:
        """The field's, for `count` records."""

        def spread(values: Ints, absent: int = 0) -> Ints:
            if len(values) == count:
                return values
            result = np.full(count, absent, np.int64)
            result[self.records] = values
            return result

        pieces = (self.sizes + (PIECE - 1)) // PIECE
        columns = {
            index.OFFSET + name: arrays.of_numbers(spread(self.offsets, index.ABSENT)),
            index.SIZE + name: arrays.of_numbers(spread(self.sizes)),
            index.CHECKSUMS + name: arrays.of_lists(spread(pieces), self.checksums),
        }
        for prefix, lists in ((index.SHAPE, self.shapes), (index.FRAMES, self.frame_ends)):
            if lists:
                lengths, flat = _flattened(lists)
                columns[prefix + name] = arrays.of_lists(spread(lengths), flat)
        return columns


@dataclass
class Members:
    """An entry for each member, and in `checksums` for each piece. A field's are in their records' order."""

    fields: list[str] = field(default_factory=list)
    records: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    shapes: list[tuple[int, ...] | None] = field(default_factory=list)
    frame_ends: list[list[int] | None] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)

    def add(
        self,
        name: str,
        record: int,
        offset: int,
        size: int,
        shape: tuple[int, ...] | None,
        checksums: list[int],
    ) -> None:
        self.fields.append(name)
        self.records.append(record)
        self.offsets.append(offset)
        self.sizes.append(size)
        self.shapes.append(shape)
        self.frame_ends.append(None)
        self.checksums += checksums

    def by_field(self) -> Iterator[tuple[str, Places]]:
        names = {name: number for number, name in enumerate(dict.fromkeys(self.fields))}
        fields = np.zeros(len(self.fields), np.int64)
        if len(names) > 1:
            fields = np.fromiter(map(names.__getitem__, self.fields), np.int64)
        records = np.fromiter(self.records, np.int64)
        offsets = np.fromiter(self.offsets, np.int64)
        sizes = np.fromiter(self.sizes, np.int64)
        checksums = np.fromiter(self.checksums, np.uint64)
        pieces = -(-sizes // PIECE)
        firsts = boundaries(pieces)

        def taken(lists: list[Any], own: Ints) -> list[Any]:
            if lists[own[0]] is None:
                return []
            return lists if len(names) == 1 else [lists[at] for at in own.tolist()]

        for name, (_, own) in zip(names, grouped(fields)):
            member, piece = unroll(pieces[own])
            own_checksums = checksums[firsts[own][member] + piece]
            shapes = taken(self.shapes, own)
            frame_ends = taken(self.frame_ends, own)
            yield name, Places(records[own], offsets[own], sizes[own], own_checksums, shapes, frame_ends)


@dataclass
class IndexBuilder:
    """An entry for each record. One that `continues` is in the same sequence as the record before."""

    keys: list[str] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    continues: list[bool] = field(default_factory=list)
    sequences: list[str | None] = field(default_factory=list)
    metadata: list[dict[str, MetaValue] | None] = field(default_factory=list)
    members: Members = field(default_factory=Members)
    _places: dict[str, Places] = field(default_factory=dict)  # of the fields that are not in `members`
    _columns: list[tuple[int, str, list[MetaValue]]] = field(default_factory=list)  # from which record on

    def add(self, key: str, metadata: dict[str, MetaValue]) -> None:
        """Add a record that has no rows and is a sequence of its own."""
        self.keys.append(key)
        self.rows.append(0)
        self.continues.append(False)
        self.sequences.append(None)
        self.metadata.append(metadata or None)

    def add_many(self, keys: list[str], rows: list[int], metadata: dict[str, list[MetaValue]]) -> None:
        """Add records that are sequences of their own."""
        self._columns += [(len(self.keys), name, values) for name, values in metadata.items()]
        self.keys += keys
        self.rows += rows
        self.continues += [False] * len(keys)
        self.sequences += [None] * len(keys)
        self.metadata += [None] * len(keys)

    def add_places(self, name: str, places: Places) -> None:
        self._places[name] = self._places[name].followed_by(places) if name in self._places else places

    def encode(self, path: str, schema: Schema) -> tuple[bytes, IndexFile]:
        return encode(path, [self.sealed()], schema)

    def sealed(self) -> "Group":
        columns: dict[str, list[Any]] = {"sequence": self.sequences}
        rows = [row or {} for row in self.metadata] if any(self.metadata) else []
        for name in dict.fromkeys(chain.from_iterable(rows)):
            columns[name] = list(map(dict.get, rows, repeat(name)))
        for first, name, values in self._columns:
            if name not in columns:
                columns[name] = [None] * len(self.keys)
            columns[name][first : first + len(values)] = values
        metadata = {name: _column(values) for name, values in columns.items()}
        places: dict[str, Any] = {}
        for name, own in chain(self.members.by_field(), self._places.items()):
            places |= own.columns(name, len(self.keys))
        rows_of_records = np.zeros(len(self.rows), np.int64)
        if self.rows.count(0) < len(self.rows):
            rows_of_records = np.fromiter(self.rows, np.int64)
        begins = ~np.frombuffer(bytes(self.continues), bool)
        return Group(arrays.of_texts(self.keys), metadata, places, rows_of_records, begins)


class Group(NamedTuple):
    """Some records' part of an index, as compact arrays. `begins` marks those that begin a sequence."""

    keys: Any
    metadata: dict[str, Any]
    places: dict[str, Any]
    rows: Ints
    begins: NDArray[np.bool_]

    def packed(self) -> "Packed":
        columns = [self.keys, *self.metadata.values(), *self.places.values()]
        batch, sink = pa.RecordBatch.from_arrays(columns, [""] * len(columns)), io.BytesIO()
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
            writer.write_batch(batch)
        return Packed(sink.getvalue(), list(self.metadata), list(self.places), self.rows, self.begins)

    def unpacked(self) -> "Group":
        return self


class Packed(NamedTuple):
    """A group with its columns compressed in `stream`, and just their names beside it."""

    stream: bytes
    metadata: list[str]
    places: list[str]
    rows: Ints
    begins: NDArray[np.bool_]

    def unpacked(self) -> Group:
        reader = pa.ipc.open_stream(self.stream, options=pa.ipc.IpcReadOptions(use_threads=False))
        keys, *columns = reader.read_next_batch().columns
        places = dict(zip(self.places, columns[len(self.metadata) :]))
        return Group(keys, dict(zip(self.metadata, columns)), places, self.rows, self.begins)


def encode(path: str, groups: list[Group | Packed], schema: Schema) -> tuple[bytes, IndexFile]:
    """The index of a shard's groups, each with the columns and types that the whole shard has."""
    kinds: dict[str, ColumnType] = {name: column.type for name, column in schema.metadata.items()}
    kinds["sequence"] = "text"
    metadata = {name: index.arrow_type(kinds[name]) for group in groups for name in group.metadata}
    places = dict.fromkeys(name for group in groups for name in group.places)
    sink, entries, sequence = io.BytesIO(), [], -int(groups[0].begins[0])
    with ExitStack() as stack:
        writer = None
        for group in (one.unpacked() for one in groups):
            count, sequences = len(group.rows), sequence + np.cumsum(group.begins)
            columns = {"key": group.keys}
            columns |= {
                name: _as_type(group.metadata.get(name), kind, count) for name, kind in metadata.items()
            }
            columns |= {
                index.SEQUENCE: arrays.of_numbers(sequences),
                index.ROWS: arrays.of_numbers(group.rows),
            }
            columns |= {name: group.places.get(name) or _absent(name, count) for name in places}
            table, sequence = pa.Table.from_arrays(list(columns.values()), list(columns)), sequences[-1]
            writer = writer or stack.enter_context(_parquet_writer(sink, table.schema))
            for first in range(0, count, GROUP_RECORDS):
                start, rows = sink.tell(), group.rows[first : first + GROUP_RECORDS]
                writer.write_table(table.slice(first, GROUP_RECORDS))
                written = sink.getbuffer()[start:].tobytes()
                entries.append(
                    index.RowGroup(start, len(written), file_hash(written), len(rows), int(rows.sum()))
                )
        assert writer is not None
        blank = index_columns.blank_checksums(len(entries), table.num_columns)
        writer.add_key_value_metadata({index.FOOTER_KEY: msgspec.json.encode(entries), **blank})
    data = index_columns.with_checksums(sink.getvalue())
    footer = data[entries[-1].offset + entries[-1].size :]
    return data, IndexFile(path, len(data), file_hash(data), len(footer), file_hash(footer))


def _column(values: list[Any]) -> Any:
    is_empty = values[0] is None and values.count(None) == len(values)  # as most sequences' names are
    return pa.nulls(len(values)) if is_empty else arrays.of_values(values)


def _parquet_writer(sink: io.BytesIO, columns: Any) -> Any:
    ascending = [name for name in columns.names if name.startswith((index.OFFSET, index.SEQUENCE))]
    return pq.ParquetWriter(
        sink,
        columns,
        compression="zstd",
        use_dictionary=False,
        write_statistics=False,
        column_encoding=dict.fromkeys(ascending, "DELTA_BINARY_PACKED"),
        store_schema=False,
    )


def _as_type(column: Any, kind: Any, count: int) -> Any:
    kind = pa.large_string() if kind == pa.string() else kind
    if column is None or column.null_count == count:
        return pa.nulls(count, kind)
    return column if column.type == kind else column.cast(kind)  # integers, in what became a float column


def _absent(name: str, count: int) -> Any:
    """A column of a field that none of these records has."""
    if name.startswith((index.OFFSET, index.SIZE)):
        return arrays.of_numbers(np.full(count, index.ABSENT if name.startswith(index.OFFSET) else 0))
    return arrays.of_lists(
        np.zeros(count, np.int64), np.empty(0, np.uint64 if name.startswith(index.CHECKSUMS) else np.int64)
    )


def _flattened(lists: list[Any]) -> tuple[Ints, Ints]:
    """The length of each list, and all their values."""
    if lists.count(lists[0]) == len(lists):
        return np.full(len(lists), len(lists[0])), np.tile(ints(lists[0]), len(lists))
    return ints(list(map(len, lists))), np.fromiter(chain.from_iterable(lists), np.int64)
