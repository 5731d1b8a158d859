"""The grouped layout of a shard: many records share a WebDataset sample, so each takes only its own bytes."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from tarlake.manifests.index_builder import GROUP_RECORDS, Places
from tarlake.runs import boundaries, ints
from tarlake.shards import groups, tar
from tarlake.shards.checksums import PIECE, checksum, piece_checksums
from tarlake.shards.codecs import Encoded
from tarlake.storage.store import Store
from tarlake.writers.packing.batches import Block
from tarlake.writers.packing.records import Record, Slot
from tarlake.writers.packing.shard import ShardWriter

GROUP_BYTES = 1 << 20

# The most that a group takes besides its records' bytes. A shard's limit is kept by these.
_TABLE_BYTES = 3 * tar.BLOCK
_NAME_BYTES = 3 * tar.BLOCK  # a member's headers, with a PAX header
_NUMBER_BYTES = 8  # of a number in the table
_SHORT_EXTENSION = 70  # its member needs no PAX header


@dataclass(slots=True)
class _Field:
    """One field of the open group."""

    gathered: groups.Gathered
    checksums: "array[int]" = field(default_factory=lambda: array("Q"))
    frame_ends: list[list[int]] = field(default_factory=list)


class GroupedShard(ShardWriter):
    """A shard of groups. One ends at `GROUP_BYTES`, and where a row group of the index does."""

    is_grouped = True

    def __init__(self, store: Store, name: str, limit: int) -> None:
        super().__init__(store, name, limit)
        self._fields: dict[str, _Field] = {}
        self._first = 0  # the open group's place in the index's open row group
        self._count = 0  # of its records
        self._bytes = 0  # of its values
        self._entry_bytes = 0  # what each of them may take in the table, besides its key

    def add(self, record: Record) -> bool:
        key = record.key
        size = 0
        for payload in record.payloads:
            size += len(payload.body)
        if size >= GROUP_BYTES:
            self._lay_out()  # alone in its group, it need not be copied
        if not self._reserve(record, size + len(key.encode()), 1):
            return False
        for slot, payload in zip(record.slots, record.payloads):
            own = self._fields[slot.name]
            body = payload.body if size >= GROUP_BYTES else bytes(payload.body)
            gathered = own.gathered
            gathered.parts.append(body)
            gathered.records.append(self._count)
            gathered.sizes.append(len(body))
            gathered.shapes.append(payload.shape)
            if payload.frame_ends is not None:
                own.frame_ends.append(payload.frame_ends)
            if 0 < len(body) <= PIECE:
                own.checksums.append(checksum(body))
            else:
                own.checksums.extend(piece_checksums(b"", body))
            if payload.head and payload.shape != (0,):  # an empty list has no dtype of its own
                gathered.dtype = payload.dtype
        self._waiting.append(record)
        if key > self.greatest_key:
            self.greatest_key = key
        if self._keys is not None:
            self._keys.add(key)
        self._added(1, size)
        return True

    def add_block(self, block: Block, start: int) -> int:
        """As `add` for the records from `start` on, until the group or the shard is full. Gives how many."""
        ends = block.starts[start + 1 : start + 1 + GROUP_RECORDS - self._first - self._count]
        sizes = ends - block.starts[start]  # of one record, of two, and so on
        count = min(int(sizes.searchsorted(GROUP_BYTES - self._bytes)) + 1, len(sizes))
        keys = block.keys[start : start + count]
        while not self._reserve(block.first, int(sizes[count - 1]) + len("".join(keys).encode()), count):
            count //= 2
            keys = keys[:count]
            if not count:
                return 0
        stop = start + count
        for slot, column in zip(block.first.slots, block.columns):
            own = self._fields[slot.name]
            gathered = own.gathered
            gathered.dtype = column.dtype
            gathered.parts.append(column.data[column.starts[start] : column.starts[stop]])
            gathered.records.frombytes(np.arange(self._count, self._count + count).tobytes())
            gathered.sizes.frombytes(np.diff(column.starts[start : stop + 1]).tobytes())
            gathered.shapes += column.shapes[start:stop]
            checksums = np.fromiter(map(checksum, column.payloads(start, stop)), np.uint64, count)
            own.checksums.frombytes(checksums.tobytes())
        self._list_waiting()
        columns = {name: values[start:stop] for name, values in block.metadata.items()}
        self._index.add_many(keys, block.rows[start:stop], columns)
        self.greatest_key = max(self.greatest_key, keys[-1] if block.rises else max(keys))
        if self._keys is not None:
            self._keys.update(keys)
        self._added(count, int(sizes[count - 1]))
        for slot in block.first.slots if self._count else ():  # these wait, and the arrays are the caller's
            parts = self._fields[slot.name].gathered.parts
            parts[-1] = bytes(parts[-1])
        return count

    def _reserve(self, record: Record, size: int, count: int) -> bool:
        """Make room for `count` records like this one, whose keys and values have `size` bytes in all."""
        entry_bytes = self._entry_bytes
        new = []
        for slot, payload in zip(record.slots, record.payloads):
            if slot.name not in self._fields:
                new.append((slot, payload))
                size += _member_bytes(slot, payload)
                entry_bytes += _NUMBER_BYTES * (1 + len(payload.shape or ()))
        if not self._count:
            size += _TABLE_BYTES
        taken = self._taken + size + count * entry_bytes + self._count * (entry_bytes - self._entry_bytes)
        if taken > self._room and (self._taken or count > 1):
            return False
        self._taken = taken
        self._entry_bytes = entry_bytes
        for slot, payload in new:
            dtype = payload.dtype if payload.head else None
            self._fields[slot.name] = _Field(groups.Gathered(slot.extension, dtype))
        return True

    def _added(self, count: int, size: int) -> None:
        self._count += count
        self._bytes += size
        if self._bytes >= GROUP_BYTES or self._first + self._count == GROUP_RECORDS:
            self._lay_out()

    def _list_waiting(self) -> None:
        self._list(self._waiting)
        self._waiting = []

    def _lay_out(self) -> None:
        if not self._count:
            return
        self._list_waiting()
        keys = self._index.keys[self._first :]
        *members, table = groups.members(keys, [own.gathered for own in self._fields.values()])
        for (name, own), member in zip(self._fields.items(), members):
            gathered = own.gathered
            sizes = ints(gathered.sizes)
            offsets = boundaries(sizes)
            offsets += self._write(member, int(offsets[-1]))
            records = self._first + ints(gathered.records)
            shapes = [] if gathered.shapes[0] is None else gathered.shapes
            checksums = np.array(own.checksums, np.uint64)
            self._index.add_places(
                name, Places(records, offsets[:-1], sizes, checksums, shapes, own.frame_ends)
            )
        self._write(table, len(table.parts[0]))
        self._seal_if_full()
        self._fields = {}
        self._first = len(self._index.keys)
        self._count = self._bytes = self._entry_bytes = 0
        self._taken = self._tar.size

    def _write(self, member: groups.Member, size: int) -> int:
        """Append a member whose parts have `size` bytes, and give where they start."""
        size += len(member.head)
        self._tar.append(tar.header(member.name, size) + member.head)
        start = self._tar.size
        self._tar.append(member.parts[0] if len(member.parts) == 1 else b"".join(member.parts))
        self._tar.append(tar.PADDING[size % tar.BLOCK])
        return start


def _member_bytes(slot: Slot, payload: Encoded) -> int:
    """The most that a field adds to a group, apart from its values and their numbers in the table."""
    is_short = len(slot.extension) <= _SHORT_EXTENSION and slot.extension.isascii()
    headers = tar.BLOCK if is_short else _NAME_BYTES
    return headers + 2 * len(payload.head) + tar.BLOCK + 3 * len(slot.extension.encode())
