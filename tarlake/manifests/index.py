"""Reading a shard's index: the footer, then the row groups that are needed, each checked against its hash."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tarlake.errors import MissingFileError
from tarlake.manifests import versions
from tarlake.manifests.model import IndexFile
from tarlake.manifests.schema import ColumnType
from tarlake.runs import Ints, boundaries
from tarlake.shards.checksums import file_hash
from tarlake.storage.store import Store

FOOTER_KEY = "tarlake.row_groups"
COLUMNS_KEY = "tarlake.column_checksums"
SEQUENCE, ROWS = "__sequence", "__rows"
OFFSET, SIZE, SHAPE, CHECKSUMS, FRAMES = "__offset.", "__size.", "__shape.", "__checksums.", "__frames."
ABSENT = -1  # the offset of a field that a record lacks

_WHOLE_FILE_BYTES = 256 << 10  # a second request costs more than this many bytes do


class RowGroup(msgspec.Struct, frozen=True, gc=False):
    offset: int
    size: int
    hash: str
    records: int
    rows: int


@dataclass(frozen=True)
class Index:
    """A shard's index, opened. `first_records` and `first_rows` are each row group's, then the totals."""

    store: Store
    file: IndexFile
    groups: list[RowGroup]
    first_records: Ints
    first_rows: Ints
    parquet: Any
    content: bytes | None  # all of a small file

    @classmethod
    def open(cls, store: Store, file: IndexFile) -> "Index":
        if file.size <= _WHOLE_FILE_BYTES:
            content = _read(store, file, 0, file.size, file.hash)
            footer = content[-file.footer_size :]
        else:
            content, footer = (
                None,
                _read(store, file, file.size - file.footer_size, file.size, file.footer_hash),
            )
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(footer))
        parquet = reader.metadata
        groups = msgspec.json.decode(parquet.metadata[FOOTER_KEY.encode()], type=list[RowGroup])
        records, rows = boundaries([g.records for g in groups]), boundaries([g.rows for g in groups])
        return cls(store, file, groups, records, rows, parquet, content)

    def read_groups(self, numbers: range, columns: Sequence[str]) -> dict[str, Any]:
        """Those of the columns that this shard has, as Arrow arrays."""
        content: Any = self.content
        if content is None:
            # Arrow seeks to the groups' places in the file and touches nothing else.
            groups = self.groups[numbers.start : numbers.stop]
            start = groups[0].offset
            content = np.empty(groups[-1].offset + groups[-1].size, np.uint8)
            together = b""
            with suppress(MissingFileError):  # `_read` words it
                together = self.store.read_range(self.file.path, start, len(content))
            for group in groups:
                stop = group.offset + group.size
                data: Any = memoryview(together)[group.offset - start : stop - start]
                if file_hash(data) != group.hash:
                    data = _read(self.store, self.file, group.offset, stop, group.hash)
                content.data[group.offset : stop] = data
        return decode(content, self.parquet, list(numbers), columns)


def read_columns(store: Store, file: IndexFile, columns: Sequence[str] | None = None) -> dict[str, Any]:
    """Those of the columns that a shard has, for all of its records. By default, every column."""
    return decode(_read(store, file, 0, file.size, file.hash), None, None, columns)


def arrow_type(kind: ColumnType) -> Any:
    return pa.type_for_alias("string" if kind == "text" else kind)


def numbers(column: Any, dtype: type[np.generic] = np.int64) -> NDArray[Any]:
    """A column of 64-bit numbers without nulls. Arrow's own `to_numpy` would import pandas."""
    return np.frombuffer(column.buffers()[1] or b"", dtype, len(column), column.offset * 8)


def list_starts(column: Any) -> Ints:
    """Where each list of a list column starts in `column.values`, and where the last ends."""
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, column.offset * 4).astype(np.int64)


def decode(
    content: Any, parquet: Any, groups: list[int] | None, names: Sequence[str] | None
) -> dict[str, Any]:
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(pa.py_buffer(content)), metadata=parquet, pre_buffer=False)
    # By position, because Arrow would read the dots in a name as a path into a struct.
    wanted = [at for at, path in enumerate(reader.column_paths) if names is None or path[0] in names]
    groups = list(range(reader.num_row_groups)) if groups is None else groups
    table = reader.read_row_groups(groups, column_indices=wanted, use_threads=False)
    return {
        name: column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)
        for name, column in zip(table.column_names, table.columns)
    }


def _read(store: Store, file: IndexFile, start: int, stop: int, expected: str) -> bytes:
    return versions.checked(store, file.path, expected, lambda: store.read_range(file.path, start, stop))
