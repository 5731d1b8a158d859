"""One shard being written: its tar, and beside it its index."""

import numpy as np

from tarlake.manifests.index_builder import GROUP_RECORDS, Group, IndexBuilder, Members, encode
from tarlake.manifests.model import Shard
from tarlake.manifests.schema import Schema
from tarlake.shards import tar
from tarlake.shards.checksums import FileHasher, checksum, piece_checksums
from tarlake.storage.outputs import Output, write_file
from tarlake.storage.store import Store
from tarlake.writers.packing.records import Record

_BUFFER_BYTES = 256 << 10  # small enough to stay in the processor's cache for hashing
_SMALL_BYTES = 16 << 10  # copying this much costs less than handling its parts


class ShardWriter:
    """The index is sealed into compact arrays a row group at a time, which takes far less memory."""

    def __init__(self, store: Store, name: str, limit: int) -> None:
        self.paths = f"shards/{name}.tar", f"_index/{name}.parquet"
        self.greatest_key = ""
        self._keys: set[str] | None = None  # not needed while they only rise
        self._store, self._room = store, limit - len(tar.END)
        self._output: Output | None = None
        self._hasher = FileHasher()
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._size = 0
        self._index, self._sealed = IndexBuilder(), list[Group]()

    def has(self, key: str) -> bool:
        if self._keys is None:
            self._keys = {
                *self._index.keys,
                *(one for group in self._sealed for one in group.keys.to_pylist()),
            }
        return key in self._keys

    def add(self, record: Record) -> bool:
        """Add the record, unless that would take a shard that is not empty past its limit."""
        index, at = self._index, self._size
        if at + record.size > self._room and at:
            return False

        # This runs for every record, so what a small one needs is done here and not in further calls.
        number = len(index.rows)
        for slot, header, payload, size in record.members:
            members = index.members.get(slot.name) or index.members.setdefault(slot.name, Members())
            members.places += (number, at + len(header), size)
            if payload.shape is not None:
                members.shapes.append(payload.shape)
                if payload.frame_ends is not None:
                    members.frame_ends.append(payload.frame_ends)
            padding = tar.PADDING[size % tar.BLOCK]
            if 0 < size <= _SMALL_BYTES:
                members.checksums.append(checksum(content := payload.head + payload.body))
                member, filled = header + content + padding, at % _BUFFER_BYTES
                if (end := filled + len(member)) < _BUFFER_BYTES:
                    self._buffer[filled:end] = member
                    self._size = at = at + end - filled
                    continue
                self._append(member)
            else:
                members.checksums += piece_checksums(payload.head, payload.body)
                for part in (header + payload.head, payload.body, padding):
                    self._append(part)
            at = self._size

        if not record.continues:
            index.sequence_starts.append(number)
        if record.metadata:
            index.metadata[number] = record.metadata
        index.keys[record.key] = None if record.sequence is None else record.sequence.name
        index.rows.append(record.rows)
        if record.key > self.greatest_key:
            self.greatest_key = record.key
        if self._keys is not None:
            self._keys.add(record.key)
        if number == GROUP_RECORDS - 1:
            self._sealed.append(index.sealed())
            self._index = IndexBuilder()
        return True

    def finish(self, schema: Schema, is_last: bool) -> Shard:
        """Store the tar and its index. The shard must have a record."""
        self._append(tar.END)
        # A long write would otherwise push all else out of the page cache, and keep needing fresh pages.
        self._emit(self._buffer[: self._size % _BUFFER_BYTES]).finish(forget=not is_last)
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
