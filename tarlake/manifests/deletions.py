"""Which records are deleted. They are named by their ids, which no compaction changes.

A record's id is its place among all that were written since the last overwrite. Its number is its place among
those that the shards still hold.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import DamageError
from tarlake.manifests.model import Deletion, Manifest, Written
from tarlake.runs import Ints, boundaries, containing, ints, merge, unroll


class Runs(NamedTuple):
    """Sorted, and none overlaps another."""

    starts: Ints
    stops: Ints

    def count_below(self, points: Ints) -> Ints:
        if not len(self.starts):
            return np.zeros_like(points)
        run = np.maximum(containing(self.starts, points), 0)
        inside = np.clip(points, self.starts[run], self.stops[run]) - self.starts[run]
        return ints(boundaries(self.stops - self.starts)[run] + inside)

    def within(self, first: int, count: int) -> "Runs":
        """Among `count` numbers from `first` on, and counted from there."""
        own = slice(self.stops.searchsorted(first, "right"), self.starts.searchsorted(first + count))
        return Runs(np.maximum(self.starts[own] - first, 0), np.minimum(self.stops[own] - first, count))

    def mask(self, first: int, count: int) -> NDArray[np.bool_]:
        """Whether each of those numbers lies in a run."""
        starts, stops = self.within(first, count)
        run, place = unroll(stops - starts)
        found = np.zeros(count, bool)
        found[starts[run] + place] = True
        return found


def encode(runs: Runs) -> bytes:
    edges = np.stack(runs, axis=1).ravel()
    return zlib.compress(np.diff(edges, prepend=0).astype("<i8").tobytes())


def encode_cuts(ids: Ints, rows: Ints) -> bytes:
    if not len(ids):
        return b""
    return zlib.compress(np.stack([np.diff(ids, prepend=0), rows], axis=1).astype("<i8").tobytes())


def rows_dropped_before(manifest: Manifest, ids: Ints) -> Ints:
    """For records that begin a sequence: how many rows of it they followed, before a compaction cut it."""
    found = np.zeros_like(ids)
    for deletion in manifest.deletions:
        if deletion.cuts:
            steps, rows = _pairs(manifest, deletion.cuts, deletion.records).T
            own = np.cumsum(steps)
            at = np.minimum(own.searchsorted(ids), len(own) - 1)
            found += rows[at] * (own[at] == ids)
    return found


def deleted_ids(manifest: Manifest) -> Runs:
    return _union(manifest, manifest.deletions)


def dropped_ids(manifest: Manifest) -> Runs:
    """Of the deleted records that no shard holds any more."""
    return _union(manifest, [deletion for deletion in manifest.deletions if deletion.compacted])


def deleted_numbers(manifest: Manifest) -> Runs:
    """Of the deleted records that the shards still hold."""
    held = _union(manifest, manifest.pending)
    if not len(held.starts):
        return held
    dropped = dropped_ids(manifest)
    starts = held.starts - dropped.count_below(held.starts)
    return Runs(*merge(starts, held.stops - dropped.count_below(held.stops)))


def survivors(manifest: Manifest) -> list[tuple[Written, int]]:
    """Each shard that was ever written, and how many of its records are not deleted."""
    shards = manifest.written_shards
    firsts = boundaries([shard.records for shard in shards])
    left = np.diff(firsts - deleted_ids(manifest).count_below(firsts))
    return list(zip(shards, left.tolist()))


def holds_deleted(old: Manifest, latest: Manifest, deleted: Runs) -> bool:
    """Whether the shards of `old` have a record that is among the `deleted` ids of `latest`."""
    shared = 0
    for one, other in zip(old.written_shards, latest.written_shards):
        if one != other:
            break
        shared += one.records
    dropped = dropped_ids(old)
    starts = np.minimum(deleted.starts, shared)
    stops = np.minimum(deleted.stops, shared)
    return bool((stops - starts > dropped.count_below(stops) - dropped.count_below(starts)).any())


def _union(manifest: Manifest, deletions: Iterable[Deletion]) -> Runs:
    found = [np.empty((0, 2), np.int64)]
    expected = 0
    for deletion in deletions:
        found.append(np.cumsum(_pairs(manifest, deletion.runs, deletion.records)).reshape(-1, 2))
        expected += deletion.records
    edges = np.concatenate(found)
    if not expected:
        return Runs(edges[:, 0], edges[:, 1])
    runs = Runs(*merge(edges[:, 0], edges[:, 1]))
    is_possible = ((edges >= 0) & (edges <= manifest.written)).all() and (edges[:, 0] < edges[:, 1]).all()
    if not is_possible or (runs.stops - runs.starts).sum() != expected:
        raise _damaged(manifest)
    return runs


def _pairs(manifest: Manifest, data: bytes, most: int) -> Ints:
    try:
        pairs = np.frombuffer(zlib.decompressobj().decompress(data, 16 * most), "<i8").reshape(-1, 2)
    except (zlib.error, ValueError, OverflowError):
        raise _damaged(manifest) from None
    if not len(pairs):
        raise _damaged(manifest)
    return pairs


def _damaged(manifest: Manifest) -> DamageError:
    return DamageError(
        f"The manifest of version {manifest.version} is damaged: its deletions contradict its counts. "
        "Go back to an earlier version with `tarlake restore`."
    )
