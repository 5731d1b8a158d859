"""Where a loop's bytes come from: shards on disk, ranges fetched into memory, or blocks in the cache."""

import os
from collections import OrderedDict
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tarlake.manifests.model import Shard
from tarlake.readers.fetch.columns import Chunk
from tarlake.readers.fetch.copying import Opened
from tarlake.readers.fetch.covering import Extents, Segments, cover
from tarlake.readers.views.scope import GAP_BYTES
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, containing, grouped, ints, merge
from tarlake.shards.checksums import file_hash
from tarlake.storage.cache import REQUEST_BYTES
from tarlake.storage.failures import explained
from tarlake.storage.store import REMOTE_REQUESTS, Store
from tarlake.storage.watch import Watch
from tarlake.workers import Share

_SHARD_BITS = 41  # an address is a shard's number, then this many bits of offset
_OFFSET_MASK = (1 << _SHARD_BITS) - 1
_SPLIT_BITS = 23  # a long run of reads is fetched as requests of about 8 MB, side by side
_DIRECT_GAP_BYTES = 16 << 10, 128 << 10  # the least and the most that are fetched to save a request
_LARGEST_BLOCK = 16 << 20
_PAGE = 4096  # blocks end on multiples of this, so that neighbours leave no tar header between them
_REMEMBERED = 16_384


class Range(NamedTuple):
    """Bytes of a shard."""

    shard: int
    start: int
    stop: int


class Supply(Protocol):
    store: Store

    def assign(self, needed: Extents, chunk: Chunk, segments: Segments) -> tuple[list[Range], Ints]:
        """The ranges to open for a chunk's bytes, and for each run the number of the range that holds it.

        `segments` are the runs of examples around the chunk's own that will be read soon.
        """

    def open(self, wanted: Range) -> Opened:
        """Raises `MissingFileError` if the shard is gone."""

    def forget(self, wanted: Range) -> bool:
        """Drop any copy of the range, and say whether opening it again could give other bytes."""

    def close(self) -> None: ...


class Shards:
    """Shards on a local file system."""

    def __init__(self, snapshot: Snapshot, watch: Watch) -> None:
        self._shards = snapshot.manifest.shards
        self.store = snapshot.store.watched(watch)

    def assign(self, needed: Extents, chunk: Chunk, segments: Segments) -> tuple[list[Range], Ints]:
        return _whole_shards(chunk.view.snapshot, needed)

    def open(self, wanted: Range) -> Opened:
        url = self.store.url_of(self._shards[wanted.shard].path)
        with explained("read", url):
            return Opened(os.open(url, os.O_RDONLY), 0)

    def forget(self, wanted: Range) -> bool:
        return False

    def close(self) -> None:
        """Nothing runs in the background."""


class Ranges:
    """Just the bytes that a chunk needs, fetched into memory."""

    def __init__(self, snapshot: Snapshot, watch: Watch) -> None:
        self._shards = snapshot.manifest.shards
        self._watch = watch
        self.store = snapshot.store.watched(watch)
        self._pool = Share("fetch", REMOTE_REQUESTS, watch.cancel)
        self._coming: dict[Range, Future[bytes]] = {}
        self._planned: set[Range] = set()  # those of the last chunk, which is read while the next is fetched

    def assign(self, needed: Extents, chunk: Chunk, segments: Segments) -> tuple[list[Range], Ints]:
        starts, stops = _addresses(needed)
        order = np.argsort(starts)
        first = starts[order]
        reach = np.maximum.accumulate(stops[order])
        gap = np.clip(2 * int((stops - starts).mean()), *_DIRECT_GAP_BYTES)
        apart = (first[1:] > reach[:-1] + gap) | (np.diff(first >> _SPLIT_BITS) > 0)
        heads = np.append(0, np.flatnonzero(apart) + 1)
        ranges, places = _holding(first[heads], np.maximum.reduceat(stops[order], heads), starts)
        self._coming = {wanted: coming for wanted, coming in self._coming.items() if wanted in self._planned}
        self._planned = set(ranges)
        for wanted in ranges:
            if wanted not in self._coming or self._coming[wanted].cancelled():
                self._coming[wanted] = self._pool.submit(partial(_fetch, self.store, self._shards, wanted))
        return ranges, places

    def open(self, wanted: Range) -> Opened:
        coming = self._coming.get(wanted)
        if coming is None or coming.cancel():  # which it does if it is still behind others' fetches
            return Opened(_fetch(self.store, self._shards, wanted), -wanted.start)
        return Opened(self._watch.result(coming), -wanted.start)

    def forget(self, wanted: Range) -> bool:
        self._coming.pop(wanted, None)
        self._watch.count("retries")
        return True

    def close(self) -> None:
        self._pool.close()


class Blocks:
    """Whole segments of the order, fetched into the node's cache before the first of their examples is read.

    With `whole_shards` those are fetched instead, for a dataset whose segments are too small to ask for.
    """

    def __init__(self, snapshot: Snapshot, watch: Watch, whole_shards: bool) -> None:
        self._snapshot = snapshot
        self._watch = watch
        self._whole_shards = whole_shards
        self.store = snapshot.store.watched(watch)
        self._pool = Share("fetch", REMOTE_REQUESTS, watch.cancel)
        self._coming: dict[Range, Future[Any]] = {}
        self._segments: OrderedDict[tuple[int, int], tuple[Ints, Ints]] = OrderedDict()
        self._announced: OrderedDict[Range, None] = OrderedDict()

    def assign(self, needed: Extents, chunk: Chunk, segments: Segments) -> tuple[list[Range], Ints]:
        if self._whole_shards:
            ranges, places = _whole_shards(self._snapshot, needed)
        else:
            ranges, places = _holding(*self._bytes_of(chunk, segments), _addresses(needed)[0])
        self._coming = {wanted: coming for wanted, coming in self._coming.items() if not _is_over(coming)}
        for wanted in ranges:
            if wanted not in self._announced:
                self._coming[wanted] = self._pool.submit(partial(self._fill, wanted, wait=False))
            self._announced[wanted] = None
            self._announced.move_to_end(wanted)
        _trim(self._announced, len(ranges))
        return ranges, places

    def open(self, wanted: Range) -> Opened:
        if wanted in self._coming and not self._coming[wanted].cancel():
            self._watch.result(self._coming[wanted])
        shards = self._snapshot.manifest.shards
        return self._fill(wanted, wait=True) or Opened(_fetch(self.store, shards, wanted), -wanted.start)

    def forget(self, wanted: Range) -> bool:
        self._snapshot.cache.forget(self._name(wanted), wanted.start, wanted.stop)
        self._coming.pop(wanted, None)
        self._watch.count("retries")
        return True

    def close(self) -> None:
        self._pool.close()

    def _bytes_of(self, chunk: Chunk, segments: Segments) -> tuple[Ints, Ints]:
        segments = chunk.view.kind.neighbourhoods(segments)
        new = [segment for segment in segments if segment not in self._segments]
        edges = self._snapshot.first_bytes
        for segment, (shard, start, stop) in zip(
            new, cover(chunk.view, chunk.located.table, self.store, new)
        ):
            stop = np.minimum((stop + _PAGE - 1) & -_PAGE, edges[shard + 1] - edges[shard])
            self._segments[segment] = _blocks(*_addresses(Extents(shard, start & -_PAGE, stop)))
        for segment in segments:
            self._segments.move_to_end(segment)
        _trim(self._segments, len(segments))
        starts, stops = zip(*(self._segments[segment] for segment in segments))
        return np.concatenate(starts), np.concatenate(stops)

    def _fill(self, wanted: Range, wait: bool) -> Opened | None:
        """Without `wait` it only fetches ahead, and opens nothing."""
        fetched = []

        def fetch(start: int, stop: int) -> memoryview | bytes:
            fetched.append(start)
            return self.store.read_range(self._snapshot.manifest.shards[wanted.shard].path, start, stop)

        entry = self._snapshot.cache.fill(
            self._name(wanted), wanted.start, wanted.stop, fetch, self._watch, wait
        )
        if entry is None:
            return None
        if wait:
            return Opened(entry.descriptor, -entry.start)
        os.close(entry.descriptor)
        self._watch.count("cache_hits", not fetched)
        return None

    def _name(self, wanted: Range) -> str:
        shard = self._snapshot.manifest.shards[wanted.shard]
        return file_hash(f"{shard.hash} {shard.path}".encode())


def _fetch(store: Store, shards: tuple[Shard, ...], wanted: Range) -> bytes:
    path = shards[wanted.shard].path
    starts = range(wanted.start, wanted.stop, REQUEST_BYTES)
    return b"".join([store.read_range(path, at, min(at + REQUEST_BYTES, wanted.stop)) for at in starts])


def _whole_shards(snapshot: Snapshot, needed: Extents) -> tuple[list[Range], Ints]:
    is_used = np.bincount(needed.shard) > 0
    ranges = [Range(at, 0, snapshot.manifest.shards[at].size) for at in np.flatnonzero(is_used).tolist()]
    return ranges, (np.cumsum(is_used) - 1)[needed.shard]


def _addresses(extents: Extents) -> tuple[Ints, Ints]:
    base = extents.shard << _SHARD_BITS
    return base + extents.start, base + extents.stop


def _blocks(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """What to fetch for a segment. Segments go by the mean example, so one of large examples is cut up."""
    firsts, lasts = merge(starts, stops, GAP_BYTES - 1)
    if (lasts - firsts).sum() <= _LARGEST_BLOCK:
        return firsts, lasts
    blocks = [
        merge(starts[own], stops[own], GAP_BYTES - 1) for _, own in grouped(starts // (_LARGEST_BLOCK // 4))
    ]
    firsts, lasts = map(np.concatenate, zip(*blocks))
    return firsts, lasts


def _holding(starts: Ints, stops: Ints, addresses: Ints) -> tuple[list[Range], Ints]:
    """For each address, the furthest-going range that starts at or before it. In order of first use."""
    order = np.lexsort((stops, starts))
    starts, stops = starts[order], stops[order]
    is_furthest = stops == np.maximum.accumulate(stops)
    starts, stops = starts[is_furthest], stops[is_furthest]
    used, first_use, places = np.unique(containing(starts, addresses), return_index=True, return_inverse=True)
    order = np.argsort(first_use)
    starts, stops = starts[used[order]], stops[used[order]]
    bounds = np.stack([starts >> _SHARD_BITS, starts & _OFFSET_MASK, stops & _OFFSET_MASK], axis=1)
    return list(map(Range._make, bounds.tolist())), ints(np.argsort(order))[places]


def _is_over(future: Future[Any]) -> bool:
    return future.cancelled() or (future.done() and future.exception() is None)


def _trim(memory: OrderedDict[Any, Any], in_use: int) -> None:
    while len(memory) > max(_REMEMBERED, in_use):
        memory.popitem(last=False)
