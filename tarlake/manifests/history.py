"""The versions of a dataset, and what differs between two, as plain JSON values from manifests alone."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from tarlake.errors import DamageError, whole_number
from tarlake.manifests import versions
from tarlake.manifests.model import Manifest, Shard
from tarlake.storage.store import Store
from tarlake.workers import each

_MANIFESTS_AT_ONCE = 8


def log(store: Store, last: int | None = None, limit: int | None = None) -> list[dict[str, Any]]:
    """The newest `limit` versions up to `last`, newest first. One that cannot be read says only why."""
    numbers = versions.numbers(store)
    if not numbers or (last is not None and last not in numbers):
        versions.load(store, last)

    def entry(number: int) -> dict[str, Any]:
        try:
            manifest = versions.read(store, number)
        except versions.ExpiredError:
            return {"version": number, "state": "expired"}
        except DamageError:
            return {"version": number, "state": "damaged"}
        return {**totals(manifest), "state": "readable", "commit": msgspec.to_builtins(manifest.commit)}

    wanted = [number for number in reversed(numbers) if last is None or number <= last]
    most = None if limit is None else whole_number("limit", limit, 1)
    return each(entry, wanted[:most], min(store.threads, _MANIFESTS_AT_ONCE))


def totals(manifest: Manifest) -> dict[str, int]:
    return {
        "version": manifest.version,
        "records": manifest.records,
        "rows": manifest.rows,
        "shards": len(manifest.shards),
        "bytes": manifest.size,
    }


def diff(store: Store, old: Manifest, new: Manifest) -> dict[str, Any]:
    """Shards are compared by content, so one that was written again with the same records is no change."""

    def only_in(one: Manifest, other: Manifest) -> list[dict[str, Any]]:
        unmatched, found = Counter(map(_content, other.shards)), []
        for shard in one.shards:
            unmatched[_content(shard)] -= 1
            if unmatched[_content(shard)] < 0:
                found.append(
                    {"url": store.name_of(shard.path), "records": shard.records, "bytes": shard.size}
                )
        return found

    added, removed = only_in(new, old), only_in(old, new)
    return {
        "url": str(store),
        "from": totals(old),
        "to": totals(new),
        "shards": {
            "added": added,
            "removed": removed,
            "reordered": not (added or removed)
            and [*map(_content, old.shards)] != [*map(_content, new.shards)],
        },
        **{name: _changes(section, _sections(new)[name]) for name, section in _sections(old).items()},
    }


def _content(shard: Shard) -> tuple[str, str]:
    return shard.hash, shard.index.hash


def _sections(manifest: Manifest) -> dict[str, Mapping[str, Any]]:
    return {
        "fields": msgspec.to_builtins(manifest.fields),
        "metadata": msgspec.to_builtins(manifest.metadata),
        "stats": {name: entry.values for name, entry in manifest.stats.items()},
        "assets": {name: {"bytes": file.size, "hash": file.hash} for name, file in manifest.assets.items()},
        "skipped": manifest.skipped,
        "provenance": manifest.commit.provenance,
    }


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What each name that differs is `from` and `to`, with None where it is absent."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    return {name: {"from": old.get(name), "to": new.get(name)} for name in names}
