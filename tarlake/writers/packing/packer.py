"""Records into shards: the part of a write that can run anywhere, with no lease and no commit."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tarlake.errors import InputError, MissingFileError, StorageError, whole_number
from tarlake.manifests.model import Shard
from tarlake.manifests.statistics import Moments
from tarlake.shards.names import plain_text
from tarlake.storage.store import Store
from tarlake.writers.packing.records import Intake, Record
from tarlake.writers.packing.shard import ShardWriter


class Packer:
    """Its shards are named `<name>-000000` and so on. `is_broken` once a shard may hold half a record."""

    def __init__(self, store: Store, name: str, shard_size: int, intake: Intake) -> None:
        self.intake = intake
        self.shards: list[Shard] = []
        self.moments: dict[str, Moments] = {}
        self.skipped: Counter[str] = Counter()
        self.is_broken = False
        self._store, self._name, self._shard_size = store, name, shard_size
        self._paths: list[str] = []
        self.open_shard = self._next_shard()

    def write(self, key: str, fields: Mapping[str, Any], meta: Any, sequence: Any) -> None:
        if isinstance(key, str):
            if type(key) is not str:
                key = plain_text(key)
            if key <= self.open_shard.greatest_key and self.open_shard.has(key):
                raise InputError(f"The key {key!r} was written already. Give each record its own key.")
        record = self.intake.accept(key, fields, meta, sequence)
        try:
            if not self.open_shard.add(record):
                self.shards.append(self.open_shard.finish(self.intake.schema, forget=True))
                self.open_shard = self._next_shard()
                self.open_shard.add(record)
            if self.intake.measured:
                self._measure(record)
        except BaseException:
            self.is_broken = True
            raise

    def skip(self, reason: str, count: int = 1) -> None:
        if number := whole_number("count", count, 0):
            self.skipped[str(reason).encode(errors="backslashreplace").decode()] += number

    def finish(self, forget: bool = False) -> None:
        """With `forget` the last shard leaves the page cache, as those before it have."""
        if self.open_shard.greatest_key:
            self.shards.append(self.open_shard.finish(self.intake.schema, forget))

    def discard(self) -> None:
        self.open_shard.abandon()
        remove(self._store, self._paths)

    def _next_shard(self) -> ShardWriter:
        shard = ShardWriter(self._store, f"{self._name}-{len(self.shards):06d}", self._shard_size)
        self._paths += shard.paths
        return shard

    def _measure(self, record: Record) -> None:
        for slot, payload in zip(record.slots, record.payloads):
            if payload.array is not None:
                new, old = Moments.of(payload.array, slot.timed), self.moments.get(slot.name)
                self.moments[slot.name] = new if old is None else old.merged(new)
                payload.array = None  # the record may wait, and the caller's array must not


def remove(store: Store, paths: list[str]) -> None:
    """As far as the store allows. What is left is harmless, and `gc` finds it."""
    with suppress(StorageError):
        for path in paths:
            with suppress(MissingFileError):
                store.remove(path)
