"""One shard being written: its tar, and beside it its index."""

from tarlake.manifests.index_builder import IndexBuilder, Members
from tarlake.manifests.model import Shard
from tarlake.manifests.schema import Schema
from tarlake.shards import tar
from tarlake.shards.checksums import PIECE, FileHasher, piece_checksums
from tarlake.storage.outputs import Output, write_file
from tarlake.storage.store import Store
from tarlake.writers.records import Record

_BUFFER_BYTES = 256 << 10  # small enough to stay in the processor's cache for hashing


class ShardWriter:
    def __init__(self, store: Store, name: str, limit: int) -> None:
        self.paths = f"shards/{name}.tar", f"_index/{name}.parquet"
        self.index = IndexBuilder()
        self._store, self._room = store, limit - len(tar.END)
        self._output: Output | None = None
        self._hasher = FileHasher()
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._size = 0
        self._continues = False

    def add(self, record: Record) -> bool:
        """Add the record, unless that would take a shard that is not empty past its limit."""
        index = self.index
        number = len(index.rows)
        if self._size + record.size > self._room and number:
            return False

        for slot, header, payload, size in record.members:
            head, body, padding = payload.head, payload.body, tar.PADDING[size % tar.BLOCK]
            members = index.members.get(slot.name) or index.members.setdefault(slot.name, Members())
            members.places += (number, self._size + len(header), size)
            members.checksums += piece_checksums(head, body)
            if payload.shape is not None:
                members.shapes.append(payload.shape)
            if payload.frame_ends is not None:
                members.frame_ends.append(payload.frame_ends)
            if size <= PIECE:
                self._append(b"".join((header, head, body, padding)))
            else:
                for part in (header + head, body, padding):
                    self._append(part)

        if not number:
            self._continues = record.continues
        if not number or not record.continues:
            index.sequence_starts.append(number)
        if record.metadata:
            index.metadata[number] = record.metadata
        index.keys[record.key] = record.sequence.name if record.sequence else None
        index.rows.append(record.rows)
        return True

    def finish(self, schema: Schema) -> Shard:
        """Store the tar and its index. The shard must have a record."""
        self._append(tar.END)
        self._emit(self._buffer[: self._size % _BUFFER_BYTES]).finish()
        data, index_file = self.index.encode(self.paths[1], schema)
        write_file(self._store, index_file.path, data)
        rows, starts = self.index.rows, self.index.sequence_starts
        head = starts[1] if len(starts) > 1 else len(rows)
        return Shard(
            self.paths[0],
            self._size,
            self._hasher.hexdigest(),
            index_file,
            records=len(rows),
            rows=sum(rows),
            sequences=len(starts),
            head_records=head,
            head_rows=sum(rows[:head]),
            continues=self._continues,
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
