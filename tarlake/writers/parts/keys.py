"""Refuses a key that two parts give, or that the dataset has. A converter's own keys need no such check."""

from collections.abc import Callable, Iterable
from itertools import compress
from typing import TypeAlias

import numpy as np

from tarlake.errors import InputError
from tarlake.hashing import Words
from tarlake.manifests import deletions
from tarlake.manifests.model import Manifest, Shard
from tarlake.runs import boundaries
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing.keys import hashes_of, keys_of

# Given a part's number and one of its keys, it says where that comes from, for a message.
KeyOrigin: TypeAlias = Callable[[int, str], str]


class PartKeys:
    """Holds a hash of each key."""

    def __init__(self, store: Store, origin: KeyOrigin) -> None:
        self._store = store
        self._origin = origin
        self._shards: list[tuple[int, Shard, Words]] = []  # each with its part's number
        self._sorted = np.empty(0, np.uint64)
        self._count = 0
        self._compared: set[str] = set()  # the dataset's shards

    def add(self, number: int, shards: Iterable[Shard]) -> None:
        for shard in shards:
            self._shards.append((number, shard, hashes_of(keys_of(self._store, shard))))
            self._count += shard.records
        if self._count >= 2 * len(self._sorted):  # soon, but not so often that sorting adds up
            self.check()

    def check(self, version: Manifest | None = None) -> None:
        """Compare the parts with each other, and with the records of this version."""
        if self._count > len(self._sorted):
            self._sorted = np.sort(np.concatenate([hashes for _, _, hashes in self._shards]))
            self._owners(self._sorted[1:][self._sorted[1:] == self._sorted[:-1]])
        if version is None or not self._count:
            return
        deleted = deletions.deleted_numbers(version)
        firsts = boundaries([shard.records for shard in version.shards]).tolist()
        new = [one for one in zip(version.shards, firsts) if one[0].path not in self._compared]
        each(lambda one: self._compare(*one, deleted), new, self._store.threads)
        self._compared.update(shard.path for shard in version.shards)

    def _compare(self, shard: Shard, first: int, deleted: deletions.Runs) -> None:
        keys = list(compress(keys_of(self._store, shard), ~deleted.mask(first, shard.records)))
        hashes = hashes_of(keys)
        is_shared = self._sorted.take(self._sorted.searchsorted(hashes), mode="clip") == hashes
        owners = self._owners(hashes[is_shared])
        if (key := next(filter(owners.__contains__, keys), None)) is not None:
            raise InputError(
                f"{self._store} has the key {key!r} already, which {self._origin(owners[key], key)} gives "
                "too. Leave out what the dataset has, or give each record its own key."
            )

    def _owners(self, suspects: Words) -> dict[str, int]:
        """The part that gives each key with one of these hashes. Raises if two do."""
        owners: dict[str, int] = {}
        for number, shard, hashes in self._shards if len(suspects) else ():
            places = np.flatnonzero(np.isin(hashes, suspects)).tolist()
            keys = keys_of(self._store, shard) if places else []
            for key in map(keys.__getitem__, places):
                if owners.setdefault(key, number) != number:
                    raise InputError(
                        f"The key {key!r} comes from both {self._origin(owners[key], key)} and "
                        f"{self._origin(number, key)}. Give each record its own key, such as one that "
                        "starts with the name of its part."
                    )
        return owners
