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
        layout = GroupedShard if old[run[0]].grouped else SampleShard
        repacker = Repacker(self.schema)
        shards: list[Shard] = []
        writer = layout(self.store, f"{prefix}-000000", self.shard_size)
        try:
            for number in run:
                for found in stored.records(self.snapshot, self.selection, number, list(self.schema)):
                    if not found.fields:
                        raise InputError(
                            f"The record {found.key!r} has none of the selected fields. Add one of its own."
                        )
                    record = repacker.record(*found)
                    # Readers of plain tars would take two records of one key for one.
                    is_repeated = found.key <= writer.greatest_key and writer.has(found.key)
                    if is_repeated or not writer.add(record):
                        shards.append(writer.finish(self.schema, forget=True))
                        writer = layout(self.store, f"{prefix}-{len(shards):06d}", self.shard_size)
                        writer.add(record)
                self.advance(old[number].size)
            shards.append(writer.finish(self.schema, forget=False))
        except BaseException:
            writer.abandon()
            raise
        return shards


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
