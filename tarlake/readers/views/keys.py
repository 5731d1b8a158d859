"""Finding records by their keys."""

import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from tarlake.hashing import Words
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, ints
from tarlake.shards.checksums import checksum

_SEARCHES = 2  # these many take about as long as hashing every key


def search(snapshot: Snapshot, key: str) -> Iterator[int]:
    """The live records with this key, in order. Indexes are read only as far as the caller goes."""
    wanted = key.encode(errors="backslashreplace")

    def find(shard: int, columns: dict[str, Any]) -> list[int]:
        keys = columns["key"].cast("binary")
        found = [-1]
        while (place := keys.index(wanted, found[-1] + 1).as_py()) >= 0:
            found.append(place)
        return [int(snapshot.first_records[shard]) + place for place in found[1:]]

    shards = range(len(snapshot.manifest.shards))
    together = snapshot.store.threads
    for first in shards[::together]:
        for records in snapshot.scan(shards[first : first + together], ["key"], find):
            yield from (record for record in records if len(snapshot.live.within(record, record + 1)))


class _Finder:
    """It searches for the first few keys. Then it keeps a hash of every key, in 16 bytes a record."""

    def __init__(self) -> None:
        self._searches = 0
        self._sorted: tuple[Words, Ints] | None = None

    def candidates(self, snapshot: Snapshot, key: str) -> Ints:
        self._searches += 1
        if self._searches <= _SEARCHES:
            return ints(list(search(snapshot, key)))
        if self._sorted is None:
            own = snapshot.scan(range(len(snapshot.manifest.shards)), ["key"], _hashes)
            found = np.concatenate([np.empty(0, np.uint64), *own])
            records = np.argsort(found)
            self._sorted = found[records], records
        hashes, records = self._sorted
        wanted = np.uint64(checksum(key.encode(errors="replace")))
        return np.sort(records[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")])


def _hashes(shard: int, columns: dict[str, Any]) -> Words:
    keys = columns["key"].cast("binary").to_pylist()
    return np.fromiter(map(checksum, keys), np.uint64, len(keys))


_finders: weakref.WeakKeyDictionary[Snapshot, _Finder] = weakref.WeakKeyDictionary()


def candidates(snapshot: Snapshot, key: str) -> Ints:
    """The records that may have this key. Their keys must still be compared with it."""
    return _finders.setdefault(snapshot, _Finder()).candidates(snapshot, key)
