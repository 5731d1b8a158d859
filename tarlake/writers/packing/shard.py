"""One shard being written: its tar, and beside it its index."""

import numpy as np

from tarlake.manifests.index_builder import GROUP_RECORDS, Group, IndexBuilder, Packed, encode
from tarlake.manifests.model import Shard
from tarlake.manifests.schema import Schema
from tarlake.shards import tar
from tarlake.shards.checksums import FileHasher, checksum, piece_checksums
from tarlake.shards.codecs import COPIED_BYTES, Encoded
from tarlake.storage.outputs import Output, write_file
from tarlake.storage.store import Store
from tarlake.writers.packing.records import Record

_BUFFER_BYTES = 1 << 20
_WAITING_BYTES = 256 << 10  # so few records that they stay in the processor's cache
_PLAIN_GROUPS = 16  # later ones are compressed, so that memory hardly grows with a shard of tiny records


class ShardWriter:
    """Small records wait, and are then laid out together, which takes far less Python.

    The index is sealed into compact arrays a row group at a time, which takes far less memory.
    """

    def __init__(self, store: Store, name: str, limit: int) -> None:
        self.paths = f"shards/{name}.tar", f"_index/{name}.parquet"
        self.greatest_key = ""
        self._keys: set[str] | None = None  # not needed while they only rise
        self._store, self._room = store, limit - len(tar.END)
        self._output: Output | None = None
        self._hasher = FileHasher()
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._size = self._taken = 0  # the bytes that are laid out, and those with the waiting records'
        self._waiting: list[Record] = []
        self._most_waiting = GROUP_RECORDS
        self._index, self._sealed = IndexBuilder(), list[Group | Packed]()

    def has(self, key: str) -> bool:
        if self._keys is None:
            self._keys = {*self._index.keys, *(record.key for record in self._waiting)}
            self._keys.update(*(group.unpacked().keys.to_pylist() for group in self._sealed))
        return key in self._keys

    def add(self, record: Record) -> bool:
        """Add the record, unless that would take a shard that is not empty past its limit."""
        key, size, waiting = record.key, record.size, self._waiting
        if (taken := self._taken + size) > self._room and self._taken:
            return False
        self._taken = taken
        waiting.append(record)
        if key > self.greatest_key:
            self.greatest_key = key
        if self._keys is not None:
            self._keys.add(key)
        # A large record cannot wait, as its arrays are still the caller's.
        if size > COPIED_BYTES or taken - self._size >= _WAITING_BYTES or len(waiting) == self._most_waiting:
            self._lay_out()
        return True

    def finish(self, schema: Schema, forget: bool) -> Shard:
        """Store the tar and its index. The shard must have a record.

        Unless it `forget`s, a long write pushes all else out of the page cache and keeps needing fresh pages.
        """
        if self._waiting:
            self._lay_out()
        self._append(tar.END)
        self._emit(self._buffer[: self._size % _BUFFER_BYTES]).finish(forget)
        groups = self._sealed + ([self._index.sealed()] if self._index.rows else [])
        data, index_file = encode(self.paths[1], groups, schema)
        write_file(self._store, index_file.path, data)
        rows = np.concatenate([group.rows for group in groups])
        begins = np.concatenate([group.begins for group in groups])
        head = int(np.append(begins[1:], True).argmax()) + 1
        return Shard(
            self.paths[0],
            self._size,
            self._hasher.hexdigest(),
            index_file,
            records=len(rows),
            rows=int(rows.sum()),
            sequences=int(begins[1:].sum()) + 1,
            head_records=head,
            head_rows=int(rows[:head].sum()),
            continues=not begins[0],
        )

    def abandon(self) -> None:
        if self._output is not None:
            self._output.abandon()

    def _lay_out(self) -> None:
        """Put the waiting records into the tar and the index."""
        records, self._waiting, index = self._waiting, [], self._index
        members = index.members
        payloads = [payload for record in records for payload in record.payloads]
        members.fields += [slot.name for record in records for slot in record.slots]
        members.records += [at for at, record in enumerate(records, len(index.keys)) for _ in record.slots]
        members.shapes += [payload.shape for payload in payloads]
        members.frame_ends += [payload.frame_ends for payload in payloads]
        names = [f"{record.key}.{slot.extension}" for record in records for slot in record.slots]
        self._write(names, payloads)
        index.keys += [record.key for record in records]
        index.rows += [record.rows for record in records]
        index.continues += [record.continues for record in records]
        index.metadata += [record.metadata for record in records]
        index.sequences += [None if record.sequence is None else record.sequence.name for record in records]
        if len(index.keys) == GROUP_RECORDS:
            group = index.sealed()
            self._sealed.append(group if len(self._sealed) < _PLAIN_GROUPS else group.packed())
            self._index = IndexBuilder()
        self._most_waiting = GROUP_RECORDS - len(self._index.keys)

    def _write(self, names: list[str], payloads: list[Encoded]) -> None:
        members, sizes = self._index.members, [payload.size for payload in payloads]
        members.sizes += sizes
        if max(sizes) <= COPIED_BYTES and tar.are_plain(names):  # a copy costs less than handling the parts
            contents = [payload.head + payload.body for payload in payloads]
            data, offsets = tar.joined(names, contents, self._size)
            members.offsets += offsets
            members.checksums += map(checksum, filter(None, contents))
            self._append(data)
            return
        for name, payload, size in zip(names, payloads, sizes):
            header = tar.header(name, size)
            members.offsets.append(self._size + len(header))
            members.checksums += piece_checksums(payload.head, payload.body)
            for part in (header + payload.head, payload.body, tar.PADDING[size % tar.BLOCK]):
                self._append(part)

    def _append(self, data: bytes | memoryview) -> None:
        """The file is written in whole, aligned buffers, which the kernel takes fastest."""
        filled = self._size % _BUFFER_BYTES
        self._size += len(data)
        if (end := filled + len(data)) < _BUFFER_BYTES:
            self._buffer[filled:end] = data
            return
        view, head = memoryview(data), _BUFFER_BYTES - filled
        tail = self._size % _BUFFER_BYTES
        self._buffer[filled:] = view[:head]
        self._emit(self._buffer)
        for start in range(head, len(view) - tail, _BUFFER_BYTES):
            self._emit(view[start : start + _BUFFER_BYTES])
        self._buffer[:tail] = view[len(view) - tail :]

    def _emit(self, data: memoryview) -> Output:
        if self._output is None:
            self._output = Output(self._store, self.paths[0])
        self._hasher.update(data)
        self._output.write(data)
        return self._output
