"""One shard being written: its tar, and beside it its index."""

from abc import ABC, abstractmethod

import numpy as np

from tarlake.manifests.index_builder import GROUP_RECORDS, Group, IndexBuilder, Packed, encode
from tarlake.manifests.model import Shard
from tarlake.manifests.schema import Schema
from tarlake.shards import tar
from tarlake.storage.outputs import write_file
from tarlake.storage.store import Store
from tarlake.writers.packing.records import Record
from tarlake.writers.packing.tar_file import TarFile

_PLAIN_GROUPS = 64  # later ones are compressed, so that memory hardly grows with a shard of tiny records


class ShardWriter(ABC):
    """What the two layouts share. Records wait, and are then laid out together, which takes far less Python.

    The index is sealed into compact arrays a row group at a time, which takes far less memory.
    """

    is_grouped = False

    def __init__(self, store: Store, name: str, limit: int) -> None:
        self.paths = f"shards/{name}.tar", f"_index/{name}.parquet"
        self.greatest_key = ""
        self._keys: set[str] | None = None  # not needed while they only rise
        self._store = store
        self._room = limit - len(tar.END)
        self._tar = TarFile(store, self.paths[0])
        self._taken = 0  # the tar's bytes, with those of the waiting records
        self._index = IndexBuilder()
        self._sealed: list[Group | Packed] = []
        self._waiting: list[Record] = []

    @abstractmethod
    def add(self, record: Record) -> bool:
        """Add the record, unless that would take a shard that is not empty past its limit."""

    @abstractmethod
    def _lay_out(self) -> None:
        """Put all that waits into the tar and the index."""

    def has(self, key: str) -> bool:
        if self._keys is None:
            self._keys = {*self._index.keys, *(record.key for record in self._waiting)}
            self._keys.update(*(group.unpacked().keys.to_pylist() for group in self._sealed))
        return key in self._keys

    def finish(self, schema: Schema, forget: bool) -> Shard:
        """Store the tar and its index. The shard must have a record. `forget` is as for `TarFile`."""
        self._lay_out()
        tar_hash = self._tar.finish(forget)
        groups = self._sealed + ([self._index.sealed()] if self._index.rows else [])
        data, index_file = encode(self.paths[1], groups, schema)
        write_file(self._store, index_file.path, data)
        rows = np.concatenate([group.rows for group in groups])
        begins = np.concatenate([group.begins for group in groups])
        head = int(np.append(begins[1:], True).argmax()) + 1
        return Shard(
            self.paths[0],
            self._tar.size,
            tar_hash,
            index_file,
            records=len(rows),
            rows=int(rows.sum()),
            sequences=int(begins[1:].sum()) + 1,
            head_records=head,
            head_rows=int(rows[:head].sum()),
            continues=not begins[0],
            grouped=self.is_grouped,
        )

    def abandon(self) -> None:
        self._tar.abandon()

    def _list(self, records: list[Record]) -> None:
        """Put all but the fields of these records into the index."""
        index = self._index
        index.keys += [record.key for record in records]
        index.rows += [record.rows for record in records]
        index.continues += [record.continues for record in records]
        index.metadata += [record.metadata for record in records]
        index.sequences += [None if record.sequence is None else record.sequence.name for record in records]

    def _seal_if_full(self) -> None:
        if len(self._index.keys) == GROUP_RECORDS:
            group = self._index.sealed()
            self._sealed.append(group if len(self._sealed) < _PLAIN_GROUPS else group.packed())
            self._index = IndexBuilder()
