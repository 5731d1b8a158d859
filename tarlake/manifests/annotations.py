"""Metadata columns in files beside a shard's index. They take the place of the index's own."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tarlake.manifests import index
from tarlake.manifests.model import Annotation, IndexFile, Shard
from tarlake.shards.checksums import file_hash
from tarlake.storage.store import Store


def files_for(shard: Shard, names: Sequence[str]) -> Iterator[tuple[IndexFile, Sequence[str]]]:
    """The files that these columns are taken from, each with its own of them."""
    annotated = {name for annotation in shard.annotations for name in annotation.columns}
    if rest := [name for name in names if name not in annotated]:
        yield shard.index, rest
    for annotation in shard.annotations:
        if own := [name for name in annotation.columns if name in names]:
            yield annotation, own


def read_columns(store: Store, shard: Shard) -> dict[str, Any]:
    """All columns of its index and its annotations."""
    columns = index.read_columns(store, shard.index)
    for annotation in shard.annotations:
        columns |= index.read_columns(store, annotation, annotation.columns)
    return columns


def encode(path: str, table: Any, groups: list[index.RowGroup]) -> tuple[bytes, Annotation]:
    """A file with a row for each record of a shard, in the row groups that its index has."""
    sink = io.BytesIO()
    entries = []
    first = 0
    texts = [column.name for column in table.schema if pa.types.is_large_string(column.type)]
    options = {"compression": "zstd", "write_statistics": False, "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, use_dictionary=texts, **options) as writer:
        for group in groups:
            start = sink.tell()
            writer.write_table(table.slice(first, group.records), row_group_size=group.records)
            written = sink.getbuffer()[start:].tobytes()
            entries.append(index.RowGroup(start, len(written), file_hash(written), group.records, group.rows))
            first += group.records
        writer.add_key_value_metadata({index.FOOTER_KEY: msgspec.json.encode(entries)})
    data = sink.getvalue()
    footer = data[entries[-1].offset + entries[-1].size :]
    names = tuple(table.column_names)
    return data, Annotation(path, len(data), file_hash(data), len(footer), file_hash(footer), names)


def added(shard: Shard, new: Annotation) -> Shard:
    """A column is listed for one file alone, and a file that is left without any goes."""
    kept = []
    for old in shard.annotations:
        if columns := tuple(name for name in old.columns if name not in new.columns):
            kept.append(msgspec.structs.replace(old, columns=columns))
    return msgspec.structs.replace(shard, annotations=(*kept, new))
