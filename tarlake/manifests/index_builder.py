"""Collects one shard's index while the shard is written, and encodes it as Parquet."""

import io
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tarlake.manifests import index
from tarlake.manifests.model import IndexFile
from tarlake.manifests.schema import ColumnType, MetaValue, Schema
from tarlake.runs import Ints, boundaries, ints
from tarlake.shards.checksums import PIECE, file_hash

GROUP_RECORDS = 4096  # about one block of the smallest records


@dataclass
class Members:
    """One field's members, in the order written."""

    places: list[int] = field(default_factory=list)  # record, offset and size of each
    checksums: list[int] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    frame_ends: list[list[int]] = field(default_factory=list)


@dataclass
class IndexBuilder:
    keys: dict[str, str | None] = field(default_factory=dict)  # each key, and the name of its sequence
    rows: list[int] = field(default_factory=list)
    sequence_starts: list[int] = field(default_factory=list)
    metadata: dict[int, dict[str, MetaValue]] = field(default_factory=dict)  # by record
    members: dict[str, Members] = field(default_factory=dict)

    def encode(self, path: str, schema: Schema) -> tuple[bytes, IndexFile]:
        table = self._table(schema)
        sink = io.BytesIO()
        ascending = [name for name in table.column_names if name.startswith((index.OFFSET, index.SEQUENCE))]
        with pq.ParquetWriter(
            sink,
            table.schema,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            column_encoding=dict.fromkeys(ascending, "DELTA_BINARY_PACKED"),
            store_schema=False,
        ) as writer:
            groups = []
            for first in range(0, len(table), GROUP_RECORDS):
                start, rows = sink.tell(), self.rows[first : first + GROUP_RECORDS]
                writer.write_table(table.slice(first, GROUP_RECORDS))
                written = sink.getbuffer()[start:].tobytes()
                groups.append(index.RowGroup(start, len(written), file_hash(written), len(rows), sum(rows)))
            writer.add_key_value_metadata({index.FOOTER_KEY: msgspec.json.encode(groups)})
        data = sink.getvalue()
        footer = data[groups[-1].offset + groups[-1].size :]
        return data, IndexFile(path, len(data), file_hash(data), len(footer), file_hash(footer))

    def _table(self, schema: Schema) -> Any:
        count = len(self.keys)
        columns = {"key": _texts(list(self.keys)), "sequence": _column(list(self.keys.values()), "text")}
        for name in dict.fromkeys(chain.from_iterable(self.metadata.values())):
            values = [self.metadata.get(record, {}).get(name) for record in range(count)]
            columns[name] = _column(values, schema.metadata[name].type)
        lengths = np.diff(ints([*self.sequence_starts, count]))
        columns[index.SEQUENCE] = _numbers(np.repeat(np.arange(len(lengths)), lengths))
        columns[index.ROWS] = _numbers(ints(self.rows))
        for name, members in self.members.items():
            records, offsets, sizes = ints(members.places).reshape(-1, 3).T

            def spread(values: Any, absent: int = 0, records: Ints = records) -> Ints:
                result = np.full(count, absent, np.int64)
                result[records] = values
                return result

            columns[index.OFFSET + name] = _numbers(spread(offsets, index.ABSENT))
            columns[index.SIZE + name] = _numbers(spread(sizes))
            columns[index.CHECKSUMS + name] = _lists(
                spread(-(-sizes // PIECE)), np.array(members.checksums, np.uint64)
            )
            for prefix, lists in ((index.SHAPE, members.shapes), (index.FRAMES, members.frame_ends)):
                if lists:
                    flat = np.fromiter(chain.from_iterable(lists), np.int64)
                    columns[prefix + name] = _lists(spread(list(map(len, lists))), flat)
        return pa.Table.from_arrays(list(columns.values()), list(columns))


# Columns are built from buffers because `pyarrow.array` imports pandas, which takes half a second.


def _column(values: list[Any], kind: ColumnType) -> Any:
    if values.count(None) == len(values):
        return pa.nulls(len(values), index.arrow_type(kind))
    present = _bits([value is not None for value in values])
    if kind == "text":
        return _texts([value or "" for value in values], present)
    filled = [0 if value is None else value for value in values]
    data = _bits(filled) if kind == "bool" else pa.py_buffer(np.array(filled, kind))
    return pa.Array.from_buffers(index.arrow_type(kind), len(values), [present, data])


def _bits(flags: list[Any]) -> Any:
    return pa.py_buffer(np.packbits(np.array(flags, bool), bitorder="little"))


def _texts(texts: list[str], present: Any = None) -> Any:
    encoded = list(map(str.encode, texts))
    starts = boundaries(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    buffers = [present, pa.py_buffer(starts), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def _numbers(values: NDArray[Any]) -> Any:
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _lists(lengths: Ints, values: NDArray[Any]) -> Any:
    items, starts = _numbers(values), pa.py_buffer(boundaries(lengths))
    return pa.Array.from_buffers(pa.large_list(items.type), len(lengths), [None, starts], children=[items])
