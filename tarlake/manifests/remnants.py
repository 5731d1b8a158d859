"""What still holds the bytes of deleted records, so that `gc` can tell whether a takedown is complete."""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from tarlake.errors import DamageError, MissingFileError, StorageError
from tarlake.manifests import deletions, versions
from tarlake.storage.store import Store


class Remnants(NamedTuple):
    """How many deleted records the latest version's shards have, and what else has some."""

    uncompacted: int
    versions: list[int]
    tags: list[str]
    adopted: list[str]


def find(store: Store, expiring: Collection[int]) -> Remnants:
    """As it is once these versions have expired."""
    latest = versions.read_latest(store)
    if latest is None or not latest.deletions:
        return Remnants(0, [], [], [])
    deleted = deletions.deleted_ids(latest)
    known: versions.Known = {}
    tags = [
        name
        for name, tag in latest.tags.items()
        if deletions.holds_deleted(versions.read_tagged(store, tag, known), latest, deleted)
    ]
    passed = {*expiring, *(tag.version for tag in latest.tags.values())}
    older = []
    for number in range(1, latest.version):
        with suppress(versions.ExpiredError, DamageError, MissingFileError):
            if number not in passed and deletions.holds_deleted(
                versions.read(store, number, known), latest, deleted
            ):
                older.append(number)
    held = deletions.deleted_numbers(latest)
    adopted = [path for path in latest.released if _may_exist(store, path)]
    first = 0
    for shard in latest.shards:
        if shard.adopted and len(held.within(first, shard.records).starts):
            adopted.append(shard.path)
        first += shard.records
    uncompacted = sum(deletion.records for deletion in latest.pending)
    return Remnants(uncompacted, older, tags, list(map(store.name_of, adopted)))


def _may_exist(store: Store, path: str) -> bool:
    try:
        return store.exists(path)
    except StorageError:
        return True
