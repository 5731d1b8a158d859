"""The keys of shards that are stored already, held as hashes."""

from bisect import bisect_left

import numpy as np

from tarlake.hashing import Words
from tarlake.manifests import index
from tarlake.manifests.model import Shard
from tarlake.shards.checksums import checksum
from tarlake.storage.store import Store


def keys_of(store: Store, shard: Shard) -> list[str]:
    return list(index.read_columns(store, shard.index, ["key"])["key"].to_pylist())


def hashes_of(keys: list[str]) -> Words:
    return np.fromiter(map(checksum, map(str.encode, keys)), np.uint64, len(keys))


class StoredKeys:
    """The keys of a write's finished shards. While keys only rise it is never asked, and reads nothing."""

    def __init__(self, store: Store, shards: list[Shard]) -> None:
        self.greatest = ""
        self._store = store
        self._shards = shards
        self._known = 0  # of the shards
        self._hashes = np.empty(0, np.uint64)
        self._numbers = np.empty(0, np.uint32)  # of each hash's shard
        self._view = self._hashes.data  # `bisect` on this is faster than NumPy's search for one value

    def has(self, key: str) -> bool:
        while self._known < len(self._shards):
            self._learn(self._shards[self._known])
        wanted = checksum(key.encode(errors="replace"))
        at = bisect_left(self._view, wanted)
        while at < len(self._view) and self._view[at] == wanted:
            if key in keys_of(self._store, self._shards[self._numbers[at]]):
                return True
            at += 1
        return False

    def _learn(self, shard: Shard) -> None:
        new = np.sort(hashes_of(keys_of(self._store, shard)))
        places = self._hashes.searchsorted(new)
        self._hashes = np.insert(self._hashes, places, new)
        self._numbers = np.insert(self._numbers, places, self._known)
        self._view = self._hashes.data
        self._known += 1
