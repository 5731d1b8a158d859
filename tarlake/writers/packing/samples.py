"""The usual layout of a shard: each record is a WebDataset sample."""

from tarlake.manifests.index_builder import GROUP_RECORDS
from tarlake.shards import picture_files, tar
from tarlake.shards.checksums import checksum, piece_checksums
from tarlake.shards.codecs import COPIED_BYTES, Encoded
from tarlake.storage.store import Store
from tarlake.writers.packing.records import Record
from tarlake.writers.packing.shard import ShardWriter

_WAITING_BYTES = 256 << 10  # so few records that they stay in the processor's cache


class SampleShard(ShardWriter):
    """A shard with a member for each field of each record."""

    def __init__(self, store: Store, name: str, limit: int) -> None:
        super().__init__(store, name, limit)
        self._most_waiting = GROUP_RECORDS

    def add(self, record: Record) -> bool:
        key = record.key
        size = record.size
        waiting = self._waiting
        if (taken := self._taken + size) > self._room and self._taken:
            return False
        self._taken = taken
        waiting.append(record)
        if key > self.greatest_key:
            self.greatest_key = key
        if self._keys is not None:
            self._keys.add(key)
        is_full = taken - self._tar.size >= _WAITING_BYTES or len(waiting) == self._most_waiting
        # A large record cannot wait, as its arrays are still the caller's.
        if is_full or size > COPIED_BYTES:
            self._lay_out()
        return True

    def _lay_out(self) -> None:
        records = self._waiting
        if not records:
            return
        self._waiting = []
        first = len(self._index.keys)
        members = self._index.members
        payloads = [payload for record in records for payload in record.payloads]
        members.fields += [slot.name for record in records for slot in record.slots]
        members.records += [at for at, record in enumerate(records, first) for _ in record.slots]
        members.shapes += [payload.shape for payload in payloads]
        members.frame_ends += [payload.frame_ends for payload in payloads]
        names = [f"{record.key}.{slot.extension}" for record in records for slot in record.slots]
        for at, name in enumerate(names):
            if name.endswith(picture_files.ANY):
                names[at] = picture_files.true_name(name, payloads[at].body)
        self._write(names, payloads)
        self._list(records)
        self._seal_if_full()
        self._most_waiting = GROUP_RECORDS - len(self._index.keys)

    def _write(self, names: list[str], payloads: list[Encoded]) -> None:
        members = self._index.members
        sizes = [payload.size for payload in payloads]
        members.sizes += sizes
        if max(sizes) <= COPIED_BYTES and tar.are_plain(names):  # a copy costs less than handling the parts
            contents = [payload.head + payload.body for payload in payloads]
            data, offsets = tar.joined(names, contents, self._tar.size)
            members.offsets += offsets
            members.checksums += map(checksum, filter(None, contents))
            self._tar.append(data)
            return
        for name, payload, size in zip(names, payloads, sizes):
            header = tar.header(name, size)
            members.offsets.append(self._tar.size + len(header))
            members.checksums += piece_checksums(payload.head, payload.body)
            for part in (header + payload.head, payload.body, tar.PADDING[size % tar.BLOCK]):
                self._tar.append(part)
