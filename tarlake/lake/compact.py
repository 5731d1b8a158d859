"""`compact`: small shards are joined, and the bytes of deleted records are left behind."""

from collections.abc import Callable
from dataclasses import replace as changed
from functools import partial

from msgspec.structs import replace

from tarlake.lake.measuring import Measurement
from tarlake.lake.operation import Attempt, Options, Outcome, Url, require, run, writable
from tarlake.lake.rewriting import Rewriting, all_dropped
from tarlake.manifests.model import CLOSED, Manifest, Shard
from tarlake.readers.views.selection import Selection
from tarlake.sizes import parse_size
from tarlake.writers.packing.packer import remove
from tarlake.writers.transaction import files_of


def compact(url: Url, shard_size: int | str = "256MB", *, storage_options: Options = None) -> int:
    """Join small shards and drop the bytes of deleted records, and give the new version.

    The records keep their order, so saved states resume. With nothing to do, nothing is committed.
    The old shards stay until `tarlake gc --keep N` has expired the versions that use them.

    Args:
        url: A folder, or any fsspec URL.
        shard_size: The most bytes in a new shard. Neighbours of under half as many are joined.
        storage_options: Passed to fsspec.
    """
    return perform(url, shard_size, storage_options).version()


def perform(
    url: Url,
    shard_size: int | str,
    options: Options,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    size = parse_size("shard_size", shard_size)
    return run(writable(url, options), partial(_compact, size, progress))


def _compact(shard_size: int, progress: Callable[[int, int], None], attempt: Attempt) -> Outcome:
    base = attempt.base
    snapshot = attempt.snapshot
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        progress(done, snapshot.size)

    rewriting = Rewriting(snapshot, snapshot.live, base.schema, attempt.store, shard_size, advance)
    shards = _shards(attempt, rewriting)
    if not base.pending and len(shards) == len(base.shards):
        return attempt.unchanged(f"There is nothing to join or drop in {snapshot}, so nothing was committed.")
    old = {shard.index.path for shard in base.shards}
    new = [shard for shard in shards if shard.index.path not in old]
    staying = {shard.path for shard in shards}
    released = [shard.path for shard in base.shards if shard.adopted and shard.path not in staying]
    facts = {
        "shards_before": len(base.shards),
        "shards_after": len(shards),
        "dropped": snapshot.records - base.records,
    }
    dropped = all_dropped(snapshot)
    # Readers must still show the names of sequences, even if none is left with more than one record.
    closed = CLOSED if base.pending and snapshot.sequences < snapshot.records else None
    measurement = Measurement()
    measured = base.shards
    if base.pending:
        measurement.add(snapshot, snapshot.live, base.stats)

    def follow(latest: Manifest) -> Manifest:
        nonlocal measured
        require(latest.shards[: len(measured)] == measured)
        require(latest.deletions[: len(base.deletions)] == base.deletions)
        stats = latest.stats
        if base.pending:
            now = changed(snapshot, manifest=latest)
            measurement.add(now, Selection.of_runs([now.first_records[len(measured)]], [now.records]), stats)
            measured = latest.shards
            stats = measurement.stored()
        return replace(
            attempt.following(latest, "compact", sum(shard.records for shard in new), facts),
            stats=stats,
            last_sequence=latest.last_sequence or closed,
            shards=(*shards, *latest.shards[len(base.shards) :]),
            deletions=dropped + latest.deletions[len(base.deletions) :],
            lineage=latest.written_shards,
            released=(*latest.released, *released),
        )

    return Outcome(attempt.commit(follow, files_of(new)), True)


def _shards(attempt: Attempt, rewriting: Rewriting) -> list[Shard]:
    """Those that take the place of the base's, with the new ones stored."""
    old = attempt.base.shards

    def stays(number: int) -> bool:
        is_small = 2 * old[number].size <= rewriting.shard_size and not old[number].adopted
        return rewriting.is_whole(number) and not is_small

    shards: list[Shard] = []
    for is_staying, numbers in rewriting.runs(stays):
        is_whole = all(map(rewriting.is_whole, numbers))
        if is_staying or (is_whole and len(numbers) == 1):
            shards += map(rewriting.kept, numbers)
            rewriting.advance(sum(old[number].size for number in numbers))
            continue
        new = rewriting.write(numbers, f"{attempt.id}-{numbers[0]:06d}")
        if is_whole and len(new) >= len(numbers):  # they repeat each other's keys
            remove(attempt.store, [file.path for file in files_of(new)])
            new = list(map(rewriting.kept, numbers))
        shards += new
    return shards
