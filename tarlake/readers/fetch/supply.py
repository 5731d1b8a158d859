"""Where a loop's bytes come from: shards on disk, ranges fetched into memory, or blocks in the cache."""

import os
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tarlake.readers.fetch.files import Opened, Range
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.view import GAP_BYTES
from tarlake.runs import Ints, containing, ints, merge
from tarlake.shards.checksums import file_hash
from tarlake.storage.cache import REQUEST_BYTES, Fetch
from tarlake.storage.failures import explained
from tarlake.storage.store import REMOTE_REQUESTS, Store
from tarlake.storage.watch import Watch
from tarlake.workers import Pool

_SHARD_BITS = 41  # an address is a shard's number, then this many bits of offset
_OFFSET_MASK = (1 << _SHARD_BITS) - 1
_SPLIT_BITS = 23  # a long run of reads is fetched as requests of about 8 MB, side by side
_DIRECT_GAP_BYTES, _DIRECT_WASTE_BYTES = 128 << 10, 256 << 20
_PAGE = 4096  # blocks end on multiples of this, so that neighbours leave no tar header between them
_REMEMBERED = 16_384


class Extents(NamedTuple):
    """Runs of bytes, each in one shard."""

    shard: Ints
    start: Ints
    stop: Ints

    def addresses(self) -> tuple[Ints, Ints]:
        base = self.shard << _SHARD_BITS
        return base + self.start, base + self.stop


Segments: TypeAlias = list[tuple[int, int]]  # runs of examples that will all be read soon


class Around(NamedTuple):
    """What else will be read with a chunk: its segments, and the way to find the bytes of some."""

    segments: Callable[[], Segments]
    cover: Callable[[Segments], Iterable[Extents]]


class Shards:
    """Shards on a local file system."""

    looks_ahead = False

    def __init__(self, snapshot: Snapshot, watch: Watch) -> None:
        self._snapshot, self._watch = snapshot, watch
        self.store: Store = snapshot.store.watched(watch)

    def assign(self, needed: Extents, around: Around) -> tuple[list[Range], Ints]:
        """The ranges to open for these bytes, and for each run the number of the range that holds it."""
        is_used, shards = np.bincount(needed.shard) > 0, self._snapshot.manifest.shards
        ranges = [Range(number, 0, shards[number].size) for number in np.flatnonzero(is_used).tolist()]
        return ranges, (np.cumsum(is_used) - 1)[needed.shard]

    def open(self, wanted: Range) -> Opened:
        url = self.store.url_of(self._path(wanted))
        with explained("read", url):
            return Opened(os.open(url, os.O_RDONLY))

    def forget(self, wanted: Range) -> bool:
        return False

    def close(self) -> None:
        """Nothing runs in the background."""

    def _path(self, wanted: Range) -> str:
        return self._snapshot.manifest.shards[wanted.shard].path


class Ranges(Shards):
    """Just the bytes that a chunk needs, fetched into memory."""

    looks_ahead = True

    def __init__(self, snapshot: Snapshot, watch: Watch) -> None:
        super().__init__(snapshot, watch)
        self._pool = Pool("fetch", REMOTE_REQUESTS, watch.cancel)
        self._coming: dict[Range, Future[Any]] = {}
        self._planned: set[Range] = set()  # those of the last chunk, which is read while the next is fetched

    def assign(self, needed: Extents, around: Around) -> tuple[list[Range], Ints]:
        starts, stops = needed.addresses()
        order = np.argsort(starts)
        first, reach = starts[order], np.maximum.accumulate(stops[order])
        gap = min(_DIRECT_GAP_BYTES, _DIRECT_WASTE_BYTES // len(first))
        apart = (first[1:] > reach[:-1] + gap) | (np.diff(first >> _SPLIT_BITS) > 0)
        heads = np.append(0, np.flatnonzero(apart) + 1)
        ranges, places = _holding(first[heads], np.maximum.reduceat(stops[order], heads), starts)
        self._coming = {wanted: coming for wanted, coming in self._coming.items() if wanted in self._planned}
        self._planned = set(ranges)
        for wanted in ranges:
            if wanted not in self._coming:
                self._coming[wanted] = self._pool.submit(partial(self._fetch, wanted))
        return ranges, places

    def open(self, wanted: Range) -> Opened:
        coming = self._coming.get(wanted)
        return Opened(self._fetch(wanted) if coming is None else self._watch.result(coming))

    def forget(self, wanted: Range) -> bool:
        self._coming.pop(wanted, None)
        self._watch.count("retries")
        return True

    def close(self) -> None:
        self._pool.close()

    def _fetch(self, wanted: Range) -> bytes:
        starts = range(wanted.start, wanted.stop, REQUEST_BYTES)
        path = self._path(wanted)
        return b"".join(
            [self.store.view_range(path, at, min(at + REQUEST_BYTES, wanted.stop)) for at in starts]
        )


class Blocks(Ranges):
    """Whole segments of the order, fetched into the node's cache before the first of their examples is read.

    With `whole_shards` those are fetched instead, for a dataset whose segments are too small to ask for.
    """

    def __init__(self, snapshot: Snapshot, watch: Watch, whole_shards: bool) -> None:
        super().__init__(snapshot, watch)
        self._whole_shards, self._cache = whole_shards, snapshot.cache
        self._segments: OrderedDict[tuple[int, int], tuple[Ints, Ints]] = OrderedDict()
        self._announced: OrderedDict[Range, None] = OrderedDict()

    def assign(self, needed: Extents, around: Around) -> tuple[list[Range], Ints]:
        if self._whole_shards:
            ranges, places = Shards.assign(self, needed, around)
        else:
            ranges, places = _holding(*self._bytes_of(around), needed.addresses()[0])
        self._coming = {wanted: coming for wanted, coming in self._coming.items() if not _succeeded(coming)}
        for wanted in ranges:
            if wanted not in self._announced:
                self._coming[wanted] = self._pool.submit(partial(self._prefetch, wanted))
            self._announced[wanted] = None
            self._announced.move_to_end(wanted)
        _trim(self._announced, len(ranges))
        return ranges, places

    def open(self, wanted: Range) -> Opened:
        if (coming := self._coming.get(wanted)) is not None:
            self._watch.result(coming)
        entry = self._fill(wanted, wait=True)
        return Opened(self._fetch(wanted)) if entry is None else entry

    def forget(self, wanted: Range) -> bool:
        self._cache.forget(self._name(wanted), wanted.start, wanted.stop)
        return super().forget(wanted)

    def _bytes_of(self, around: Around) -> tuple[Ints, Ints]:
        segments = around.segments()
        new = [segment for segment in segments if segment not in self._segments]
        sizes = self._snapshot.first_bytes
        for segment, (shard, start, stop) in zip(new, around.cover(new)):
            stop = np.minimum((stop + _PAGE - 1) & -_PAGE, sizes[shard + 1] - sizes[shard])
            self._segments[segment] = merge(*Extents(shard, start & -_PAGE, stop).addresses(), GAP_BYTES - 1)
        for segment in segments:
            self._segments.move_to_end(segment)
        _trim(self._segments, len(segments))
        starts, stops = zip(*(self._segments[segment] for segment in segments))
        return np.concatenate(starts), np.concatenate(stops)

    def _prefetch(self, wanted: Range) -> None:
        fetched = []

        def fetch(start: int, stop: int) -> memoryview | bytes:
            fetched.append(start)
            return self.store.view_range(self._path(wanted), start, stop)

        if (file := self._fill(wanted, wait=False, fetch=fetch)) is not None:
            file.close()
            self._watch.count("cache_hits", not fetched)

    def _fill(self, wanted: Range, wait: bool, fetch: Fetch | None = None) -> Opened | None:
        fetch = fetch or partial(self.store.view_range, self._path(wanted))
        entry = self._cache.fill(self._name(wanted), wanted.start, wanted.stop, fetch, self._watch, wait)
        return None if entry is None else Opened(entry.descriptor, wanted.start - entry.start)

    def _name(self, wanted: Range) -> str:
        shard = self._snapshot.manifest.shards[wanted.shard]
        return file_hash(f"{shard.hash} {shard.path}".encode())


def _holding(starts: Ints, stops: Ints, addresses: Ints) -> tuple[list[Range], Ints]:
    """For each address, the furthest-going range that starts at or before it. In order of first use."""
    order = np.lexsort((stops, starts))
    starts, stops = starts[order], stops[order]
    is_furthest = stops == np.maximum.accumulate(stops)
    starts, stops = starts[is_furthest], stops[is_furthest]
    used, first_use, places = np.unique(containing(starts, addresses), return_index=True, return_inverse=True)
    order = np.argsort(first_use)
    starts, stops = starts[used[order]], stops[used[order]]
    columns = starts >> _SHARD_BITS, starts & _OFFSET_MASK, stops & _OFFSET_MASK
    return [Range(*entry) for entry in zip(*(column.tolist() for column in columns))], ints(
        np.argsort(order)
    )[places]


def _succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


def _trim(memory: OrderedDict[Any, Any], in_use: int) -> None:
    while len(memory) > max(_REMEMBERED, in_use):
        memory.popitem(last=False)
