"""Records into shards: the part of a write that can run anywhere, with no lease and no commit."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tarlake.errors import InputError, MissingFileError, StorageError, whole_number
from tarlake.manifests.commit import Change
from tarlake.manifests.statistics import Moments
from tarlake.shards.names import plain_text
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing.keys import StoredKeys
from tarlake.writers.packing.records import Intake, Record
from tarlake.writers.packing.shard import ShardWriter


class Packer:
    """Adds to `change`, whose id starts its shards' names. `is_broken` once one may hold half a record."""

    def __init__(self, store: Store, change: Change, shard_size: int, intake: Intake) -> None:
        self.intake = intake
        self.change = change
        self.is_broken = False
        self._store = store
        self._shard_size = shard_size
        self._paths: list[str] = []
        self._stored = StoredKeys(store, change.shards)
        self.open_shard = self._next_shard()

    def write(self, key: str, fields: Mapping[str, Any], meta: Any, sequence: Any) -> None:
        if isinstance(key, str):
            if type(key) is not str:
                key = plain_text(key)
            is_in_open_shard = key <= self.open_shard.greatest_key and self.open_shard.has(key)
            if is_in_open_shard or (key <= self._stored.greatest and self._is_stored(key)):
                raise InputError(f"The key {key!r} was written already. Give each record its own key.")
        record = self.intake.accept(key, fields, meta, sequence)
        try:
            if not self.open_shard.add(record):
                self.change.shards.append(self.open_shard.finish(self.intake.schema, forget=True))
                self._stored.greatest = max(self._stored.greatest, self.open_shard.greatest_key)
                self.open_shard = self._next_shard()
                self.open_shard.add(record)
            if self.intake.measured:
                self._measure(record)
        except BaseException:
            self.is_broken = True
            raise

    def skip(self, reason: str, count: int = 1) -> None:
        if number := whole_number("count", count, 0):
            self.change.skipped[str(reason).encode(errors="backslashreplace").decode()] += number

    def finish(self, forget: bool = False) -> None:
        """With `forget` the last shard leaves the page cache, as those before it have."""
        if self.open_shard.greatest_key:
            self.change.shards.append(self.open_shard.finish(self.intake.schema, forget))
        self.change.schema = self.intake.schema
        self.change.first_sequence = self.intake.first_sequence
        self.change.last_sequence = self.intake.sequence

    def discard(self) -> None:
        self.open_shard.abandon()
        remove(self._store, self._paths)

    def _is_stored(self, key: str) -> bool:
        try:
            return self._stored.has(key)
        except BaseException:  # the store has failed, or has lost one of this write's files
            self.is_broken = True
            raise

    def _next_shard(self) -> ShardWriter:
        shard = ShardWriter(self._store, f"{self.change.id}-{len(self.change.shards):06d}", self._shard_size)
        self._paths += shard.paths
        return shard

    def _measure(self, record: Record) -> None:
        for slot, payload in zip(record.slots, record.payloads):
            if payload.array is not None:
                moments = self.change.moments
                moments[slot.name] = joined(moments.get(slot.name), Moments.of(payload.array, slot.timed))
                payload.array = None  # the record may wait, and the caller's array must not


def joined(old: Moments | None, new: Moments) -> Moments:
    """Of a field that fits its schema, so that their shapes differ only if one is of empty lists alone."""
    if old is None:
        return new
    if old.count.shape != new.count.shape:
        return old if old.count.ndim else new
    return old.merged(new)


def remove(store: Store, paths: list[str]) -> None:
    """As far as the store allows. What is left is harmless, and `gc` finds it."""

    def remove_one(path: str) -> None:
        with suppress(MissingFileError):
            store.remove(path)

    with suppress(StorageError):
        each(remove_one, paths, store.threads)
