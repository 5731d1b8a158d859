"""The versions of a dataset, and what differs between two, as plain JSON values from manifests alone."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from tarlake.errors import DamageError, MissingFileError, whole_number
from tarlake.manifests import versions
from tarlake.manifests.model import Manifest, Shard
from tarlake.storage.store import Store
from tarlake.workers import each

_MANIFESTS_AT_ONCE = 8
_LISTED_COMMITS = 100


def log(store: Store, last: int | str | None = None, limit: int | None = None) -> list[dict[str, Any]]:
    """The newest `limit` versions up to `last`, newest first. One that cannot be read says only why."""
    numbers = versions.numbers(store)
    if not numbers or (last is not None and last not in numbers):
        last = versions.load(store, last).version
    tags = {}
    with suppress(DamageError, versions.ExpiredError):
        tags = versions.last_readable(store, numbers[-1]).tags
    known: versions.Known = {}

    def entry(number: int) -> dict[str, Any]:
        try:
            manifest = versions.read(store, number, known)
        except versions.ExpiredError:
            return {"version": number, "state": "expired"}
        except DamageError:
            return {"version": number, "state": "damaged"}
        names = [name for name, tag in tags.items() if tag.version == number]
        return {**totals(manifest), "state": "readable", "commit": commit_of(manifest), "tags": names}

    wanted = [number for number in reversed(numbers) if not isinstance(last, int) or number <= last]
    most = None if limit is None else whole_number("limit", limit, 1)
    return each(entry, wanted[:most], min(store.threads, _MANIFESTS_AT_ONCE))


def commit_of(manifest: Manifest) -> dict[str, Any]:
    """As it is stored, but that a restore has a mode of its own."""
    return {**msgspec.to_builtins(manifest.commit), "mode": manifest.commit.operation}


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
        "commits": _commits(store, *sorted([old.version, new.version])),
        "shards": {
            "added": added,
            "removed": removed,
            "reordered": not (added or removed)
            and [*map(_content, old.shards)] != [*map(_content, new.shards)],
        },
        **{name: _changes(section, _sections(new)[name]) for name, section in _sections(old).items()},
    }


def _commits(store: Store, low: int, high: int) -> list[dict[str, Any]]:
    """The last of those that led from one version to the other, as far as they can be read."""

    def entry(number: int) -> dict[str, Any] | None:
        with suppress(versions.ExpiredError, DamageError, MissingFileError):
            return {"version": number, **commit_of(versions.read_head(store, number))}
        return None

    numbers = range(low + 1, high + 1)[-_LISTED_COMMITS:]
    return list(filter(None, each(entry, numbers, min(store.threads, _MANIFESTS_AT_ONCE))))


def _content(shard: Shard) -> tuple[str, str]:
    return shard.hash, shard.index.hash


def _sections(manifest: Manifest) -> dict[str, Mapping[str, Any]]:
    return {
        "fields": msgspec.to_builtins(manifest.fields),
        "metadata": msgspec.to_builtins(manifest.metadata),
        "stats": {name: entry.values for name, entry in manifest.stats.items()},
        "assets": {name: {"bytes": file.size, "hash": file.hash} for name, file in manifest.assets.items()},
        "skipped": manifest.skipped,
        "tags": {name: tag.version for name, tag in manifest.tags.items()},
        "provenance": manifest.commit.provenance,
    }


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What each name that differs is `from` and `to`, with None where it is absent."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    return {name: {"from": old.get(name), "to": new.get(name)} for name in names}
