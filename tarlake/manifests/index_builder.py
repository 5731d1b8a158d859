"""Collects one shard's index while the shard is written, and encodes it as Parquet."""

import io
from array import array
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tarlake.manifests import index
from tarlake.manifests.model import IndexFile
from tarlake.manifests.schema import MetaValue, Schema
from tarlake.runs import Ints, boundaries, ints
from tarlake.shards.checksums import PIECE, file_hash

GROUP_RECORDS = 4096  # about one block of the smallest records


@dataclass
class Members:
    """One field's members, in the order written."""

    places: "array[int]" = field(default_factory=lambda: array("q"))  # record, offset and size of each
    checksums: "array[int]" = field(default_factory=lambda: array("Q"))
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
        columns = {
            "key": pa.array(list(self.keys), pa.string()),
            "sequence": pa.array(list(self.keys.values()), pa.string()),
        }
        for name in dict.fromkeys(chain.from_iterable(self.metadata.values())):
            values = [self.metadata.get(record, {}).get(name) for record in range(count)]
            columns[name] = pa.array(values, index.arrow_type(schema.metadata[name].type))
        lengths = np.diff(ints([*self.sequence_starts, count]))
        columns[index.SEQUENCE] = pa.array(np.repeat(np.arange(len(lengths)), lengths))
        columns[index.ROWS] = pa.array(ints(self.rows))
        for name, members in self.members.items():
            records, offsets, sizes = ints(members.places).reshape(-1, 3).T

            def spread(values: Any, absent: int = 0, records: Ints = records) -> Ints:
                result = np.full(count, absent, np.int64)
                result[records] = values
                return result

            columns[index.OFFSET + name] = pa.array(spread(offsets, index.ABSENT))
            columns[index.SIZE + name] = pa.array(spread(sizes))
            columns[index.CHECKSUMS + name] = _lists(
                spread(-(-sizes // PIECE)), np.asarray(members.checksums)
            )
            for prefix, lists in ((index.SHAPE, members.shapes), (index.FRAMES, members.frame_ends)):
                if lists:
                    flat = np.fromiter(chain.from_iterable(lists), np.int64)
                    columns[prefix + name] = _lists(spread(list(map(len, lists))), flat)
        return pa.table(columns)


def _lists(lengths: Ints, values: Any) -> Any:
    return pa.ListArray.from_arrays(pa.array(boundaries(lengths).astype(np.int32)), pa.array(values))
