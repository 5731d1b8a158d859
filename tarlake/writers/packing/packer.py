"""Records into shards: the part of a write that can run anywhere, with no lease and no commit."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tarlake.errors import InputError, MissingFileError, StorageError, whole_number
from tarlake.manifests.commit import Change
from tarlake.manifests.statistics import Moments
from tarlake.shards.names import plain_text
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing import batches
from tarlake.writers.packing.batches import Batch, Block, Column
from tarlake.writers.packing.groups import GroupedShard
from tarlake.writers.packing.keys import StoredKeys
from tarlake.writers.packing.records import Intake, Record, Slot
from tarlake.writers.packing.samples import SampleShard
from tarlake.writers.packing.shard import ShardWriter

GROUPED = "grouped"  # the feature that a manifest requires for a shard of groups


class Packer:
    """Adds to `change`, whose id starts its shards' names. `is_broken` once one may hold half a record."""

    def __init__(self, store: Store, change: Change, shard_size: int, intake: Intake, grouped: bool) -> None:
        self.intake = intake
        self.change = change
        self.is_broken = False
        self._store = store
        self._shard_size = shard_size
        self._grouped = grouped
        self._paths: list[str] = []
        self._stored = StoredKeys(store, change.shards)
        self.open_shard = self._next_shard()

    def write(self, key: str, fields: Mapping[str, Any], meta: Any, sequence: Any) -> None:
        if isinstance(key, str):
            if type(key) is not str:
                key = plain_text(key)
            if key <= self.open_shard.greatest_key or key <= self._stored.greatest:
                self._check_new(key)
        record = self.intake.accept(key, fields, meta, sequence)
        try:
            if not self.open_shard.add(record):
                self._change_shard()
                self.open_shard.add(record)
            if self.intake.measured:
                self._measure(record)
        except BaseException:
            self.is_broken = True
            raise

    def write_batch(self, batch: Batch) -> None:
        """Write all its records or, if one is refused, none."""
        if not batch.keys:
            return
        self._check_all_new(batch)
        with self.intake.all_or_none():
            block = batches.accept_block(self.intake, batch) if self._grouped else None
            records = [] if block else batches.accept_each(self.intake, batch, range(len(batch.keys)))
        try:
            if block:
                self._add_block(block)
            for record in records:
                if not self.open_shard.add(record):
                    self._change_shard()
                    self.open_shard.add(record)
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
        if self._grouped and self.change.shards:
            self.change.requires.add(GROUPED)
        self.change.schema = self.intake.schema
        self.change.first_sequence = self.intake.first_sequence
        self.change.last_sequence = self.intake.sequence

    def discard(self) -> None:
        self.open_shard.abandon()
        remove(self._store, self._paths)

    def _check_new(self, key: str) -> None:
        is_in_open_shard = key <= self.open_shard.greatest_key and self.open_shard.has(key)
        if is_in_open_shard or (key <= self._stored.greatest and self._is_stored(key)):
            raise InputError(f"The key {key!r} was written already. Give each record its own key.")

    def _check_all_new(self, batch: Batch) -> None:
        if batch.rises and batch.keys[0] > max(self.open_shard.greatest_key, self._stored.greatest):
            return
        seen: set[str] = set()
        for key in batch.keys:
            if key in seen:
                raise InputError(f"The key {key!r} comes twice in this batch. Give each record its own key.")
            seen.add(key)
            self._check_new(key)

    def _add_block(self, block: Block) -> None:
        start = 0
        while start < len(block.keys):
            assert isinstance(self.open_shard, GroupedShard)
            count = self.open_shard.add_block(block, start)
            if not count:
                self._change_shard()
            start += count
        for slot, column in zip(block.first.slots, block.columns):
            if slot.name in self.intake.measured:
                self._measure_column(slot, column)

    def _change_shard(self) -> None:
        self.change.shards.append(self.open_shard.finish(self.intake.schema, forget=True))
        self._stored.greatest = max(self._stored.greatest, self.open_shard.greatest_key)
        self.open_shard = self._next_shard()

    def _is_stored(self, key: str) -> bool:
        try:
            return self._stored.has(key)
        except BaseException:  # the store has failed, or has lost one of this write's files
            self.is_broken = True
            raise

    def _next_shard(self) -> ShardWriter:
        layout = GroupedShard if self._grouped else SampleShard
        shard = layout(self._store, f"{self.change.id}-{len(self.change.shards):06d}", self._shard_size)
        self._paths += shard.paths
        return shard

    def _measure(self, record: Record) -> None:
        for slot, payload in zip(record.slots, record.payloads):
            if payload.array is not None:
                self._count(slot, Moments.of(payload.array, slot.timed))
                payload.array = None  # the record may wait, and the caller's array must not

    def _measure_column(self, slot: Slot, column: Column) -> None:
        """As `_measure` of each array. They are joined along a first axis, which is then like time."""
        values = np.frombuffer(column.data, column.dtype)
        shape = column.shapes[0]
        if not slot.timed and len(shape) < 2:
            self._count(slot, Moments.of(values.reshape(-1, *shape), True))
        elif all(other[1:] == shape[1:] for other in set(column.shapes)):
            self._count(slot, Moments.of(values.reshape(-1, *shape[1:]), True))
        else:
            for own, shape in zip(np.split(values, column.starts[1:-1] // values.itemsize), column.shapes):
                self._count(slot, Moments.of(own.reshape(shape), False))

    def _count(self, slot: Slot, moments: Moments) -> None:
        self.change.moments[slot.name] = joined(self.change.moments.get(slot.name), moments)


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
