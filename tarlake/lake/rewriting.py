"""New shards from the selected records of old ones, in the same order and with the same sequences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from msgspec.structs import replace

from tarlake.errors import InputError
from tarlake.lake import stored
from tarlake.manifests import deletions
from tarlake.manifests.model import Deletion, Shard
from tarlake.manifests.schema import Schema
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.storage.store import Store
from tarlake.writers.packing.batches import Block
from tarlake.writers.packing.groups import GroupedShard
from tarlake.writers.packing.samples import SampleShard
from tarlake.writers.packing.stored import Repacker


@dataclass(frozen=True, eq=False)
class Rewriting:
    """Writes the `selection` of a snapshot to `store`, with the fields of `schema`."""

    snapshot: Snapshot
    selection: Selection
    schema: Schema
    store: Store
    shard_size: int
    advance: Callable[[int], None]  # is told the size of each old shard that is done

    @cached_property
    def counts(self) -> list[int]:
        """The selected records of each old shard."""
        return list(np.diff(self.selection.count_below(self.snapshot.first_records)).tolist())

    def is_whole(self, number: int) -> bool:
        return self.counts[number] == self.snapshot.manifest.shards[number].records

    def runs(self, stays: Callable[[int], bool]) -> Iterator[tuple[bool, list[int]]]:
        """The shards that have a selected record, in runs that all stay, or else have one layout."""
        shards = self.snapshot.manifest.shards
        touched = self.selection.touched(self.snapshot.first_records)
        for (is_staying, _), run in groupby(touched, lambda number: (stays(number), shards[number].grouped)):
            yield is_staying, list(run)

    def kept(self, number: int) -> Shard:
        """The entry of a shard that stays. Its first sequence cannot go on from a record that does not."""
        shard = self.snapshot.manifest.shards[number]
        first = int(self.snapshot.first_records[number])
        return replace(shard, continues=shard.continues and len(self.selection.within(first - 1, first)) > 0)

    def write(self, run: list[int], prefix: str) -> list[Shard]:
        """Join old shards of one layout into new ones, whose names start with `prefix`."""
        old = self.snapshot.manifest.shards
        joiner = _Joiner(self, GroupedShard if old[run[0]].grouped else SampleShard, prefix)
        try:
            for number in run:
                for chunk in stored.chunks(self.snapshot, self.selection, number, list(self.schema)):
                    joiner.add(chunk)
                self.advance(old[number].size)
            return [*joiner.shards, joiner.writer.finish(self.schema, forget=False)]
        except BaseException:
            joiner.writer.abandon()
            raise


class _Joiner:
    """Fills one shard after another. A key that comes again begins one, as none may have it twice."""

    def __init__(self, rewriting: Rewriting, layout: type[GroupedShard | SampleShard], prefix: str) -> None:
        self.shards: list[Shard] = []
        self._rewriting = rewriting
        self._layout = layout
        self._prefix = prefix
        self._repacker = Repacker(rewriting.schema)
        self.writer = self._open()

    def add(self, chunk: stored.Chunk) -> None:
        if block := chunk.block(self._repacker):
            self._add_block(block)
            return
        for found in chunk.records():
            if not found.fields:
                raise InputError(
                    f"The record {found.key!r} has none of the selected fields. Add one of its own."
                )
            record = self._repacker.record(*found)
            if self._has(found.key) or not self.writer.add(record):
                self._turn()
                self.writer.add(record)

    def _add_block(self, block: Block) -> None:
        """Its keys are those of one old shard, so they differ."""
        if min(block.keys) <= self.writer.greatest_key and any(map(self._has, block.keys)):
            self._turn()
        start = 0
        while start < len(block.keys):
            assert isinstance(self.writer, GroupedShard)
            count = self.writer.add_block(block, start)
            if not count:
                self._turn()
            start += count

    def _has(self, key: str) -> bool:
        return key <= self.writer.greatest_key and self.writer.has(key)

    def _turn(self) -> None:
        self.shards.append(self.writer.finish(self._rewriting.schema, forget=True))
        self.writer = self._open()

    def _open(self) -> GroupedShard | SampleShard:
        name = f"{self._prefix}-{len(self.shards):06d}"
        return self._layout(self._rewriting.store, name, self._rewriting.shard_size)


def all_dropped(snapshot: Snapshot) -> tuple[Deletion, ...]:
    """Its deletions, once no shard holds their records."""
    manifest = snapshot.manifest
    if not manifest.pending:
        return manifest.deletions
    cuts = b""
    if manifest.rows:
        scope = Scope.whole(snapshot)
        rows = scope.spans.first_row - scope.sequence_starts()
        cuts = deletions.encode_cuts(snapshot.ids.at(scope.spans.first_record[rows > 0]), rows[rows > 0])
    runs = deletions.encode(deletions.deleted_ids(manifest))
    return (Deletion(runs, manifest.written - manifest.records, compacted=True, cuts=cuts),)
