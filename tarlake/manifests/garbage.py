"""Finds and removes the files that no version needs.

Only a listing of the dataset's own folders can name a file for removal. A manifest can only spare one.
A listing may lack a name, so the leases and manifests that spare files are each asked for by name.
"""

import os
import posixpath
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

from tarlake.errors import DamageError, InputError, MissingFileError, StorageError, whole_number
from tarlake.manifests import lease, segments, versions
from tarlake.manifests.model import Manifest
from tarlake.storage.store import Store
from tarlake.workers import each

_ID = "([0-9a-f]{16})"
# In the order of removal: a journal must not outlive the files that it lists.
_OURS = {
    "_parts": re.compile(rf"{_ID}-.*\.json"),
    "shards": re.compile(rf"{_ID}(-[0-9a-f]+)*-\d{{6,}}\.tar", re.ASCII),
    "_index": re.compile(rf"{_ID}(-[0-9a-f]+)*-\d{{6,}}\.parquet", re.ASCII),
    "_assets": re.compile(rf"{_ID}-[\w.-]+", re.ASCII),
    "_sources": re.compile(rf"{_ID}(-\d+)?", re.ASCII),
    "_tags": re.compile(_ID),
    segments.FOLDER: re.compile(rf"{_ID}-\d{{8}}\.json\.gz", re.ASCII),
    lease.FOLDER: re.compile(_ID),
}
_DRAFT = re.compile(r"\.\d{8}\.json\.[0-9a-f]{32}\.tmp")


@dataclass(frozen=True)
class Garbage:
    """The `versions` to expire, the size of each file to remove, and the ids of the writes in progress.

    `latest` is the last version that was looked at.
    """

    versions: list[int]
    files: dict[str, int]
    running: list[str]
    latest: int


def owner(path: str) -> str | None:
    """The id of the write that made the file at this relative path, or None if tarlake names none so."""
    folder, _, name = path.partition("/")
    match = _OURS[folder].fullmatch(name) if folder in _OURS and "/" not in name else None
    return match[1] if match else None


def find(store: Store, keep: int | None = None) -> Garbage:
    """What can go if the last `keep` versions stay, by default all. It changes nothing."""
    if keep is not None:
        whole_number("keep", keep, 1)
    if store.protocol == "http":
        raise InputError(f"{store} can only be read. Run gc on the folder or the bucket behind it.")
    versions.latest(store)  # refuses a file
    # Files, then leases, then manifests: a write that commits meanwhile is seen as one or the other.
    files = {path: size for folder in _OURS for path, size in _listed(store, folder).items() if owner(path)}
    leases = {owner(path) for path in files if path.startswith(lease.FOLDER)}
    running = _running(store, map(owner, files))
    latest = versions.latest(store)
    if not latest:
        if not leases:
            versions.load(store)
        # A first write was killed, or the manifests are yet to be copied here: only a lease tells which.
        files = {path: size for path, size in files.items() if owner(path) in leases}
    hold = lease.hold_id(latest + 1)
    files.pop(f"{lease.FOLDER}/{hold}", None)  # another may take it at any moment
    if store.exists(f"{lease.FOLDER}/{hold}") and lease.is_fresh(store, hold):
        return Garbage([], {}, sorted(running | {hold}), latest)
    expiring, needed = _sort_versions(store, range(1, latest + 1), keep, running)
    return Garbage(expiring, _unused(files, needed, running) | _old_drafts(store), sorted(running), latest)


def remove(store: Store, garbage: Garbage) -> Garbage:
    """Expire the versions and then remove the files, so that it may stop anywhere. Gives what was done."""
    expiring = garbage.versions
    if expiring:
        tags = versions.last_readable(store, versions.last_after(store, garbage.latest)).tags
        expiring = sorted(set(expiring) - {tag.version for tag in tags.values()})
    each(lambda version: versions.expire(store, version), expiring, store.threads)
    # A tag or a restore that has read one of those versions has committed by now, or holds the next number.
    latest = versions.last_after(store, garbage.latest)
    hold = lease.hold_id(latest + 1)
    # And since the search, a killed write may have been taken up again, and even have committed.
    running = _running(store, [*map(owner, garbage.files), *garbage.running, hold])
    latest = versions.last_after(store, latest)
    _, needed = _sort_versions(store, range(garbage.latest + 1, latest + 1), None, running)
    files = {} if hold in running else _unused(garbage.files, needed, running)

    def remove_file(path: str) -> None:
        with suppress(MissingFileError):
            store.remove(path)

    for folder in (*_OURS, versions.FOLDER):
        each(remove_file, [path for path in files if path.startswith(f"{folder}/")], store.threads)
    return Garbage(expiring, files, sorted(running), latest)


def _unused(files: dict[str, int], needed: set[str], running: set[str]) -> dict[str, int]:
    return {
        path: size
        for path, size in files.items()
        if owner(path) not in running
        # No version needs a lease, though a tag or a table of sources has the same name.
        and (path.startswith(lease.FOLDER) or posixpath.basename(path) not in needed)
        # A running append may have taken over an asset of the version that it started from.
        and not (running and path.startswith("_assets/"))
    }


def _sort_versions(
    store: Store, numbers: range, keep: int | None, running: set[str]
) -> tuple[list[int], set[str]]:
    """The versions to expire, and the names of the files to spare."""
    expiring: list[int] = []
    needed: set[str] = set()
    known: versions.Known = {}
    tagged: set[int] = set()
    kept = 0
    for number in reversed(numbers):
        is_old = keep is not None and kept >= keep and number not in tagged
        try:
            manifest = versions.read(store, number, known)
            if number == numbers[-1]:
                for tag in manifest.tags.values():
                    tagged.add(tag.version)
                    needed |= _names(versions.read_tagged(store, tag, known))
                    needed.add(posixpath.basename(tag.path))
        except MissingFileError:
            if number == numbers[-1]:
                raise
            continue  # the user has removed an old manifest
        except versions.ExpiredError:
            if number == numbers[-1]:
                raise StorageError(
                    f"Version {number} of {store} seems the latest, but has expired. If another gc is "
                    "running, try again. Otherwise restore the later manifests. Nothing was removed."
                ) from None
            continue
        except DamageError as error:
            if not is_old:
                error.add_note("Nothing was removed, as it is not known which files that version needs.")
                raise
            expiring.append(number)
            continue
        # A writer reads its manifest back to learn whether it has committed.
        is_old &= manifest.commit.id not in running
        needed |= _adopted_names(manifest)
        if is_old:
            expiring.append(number)
        else:
            kept += 1
            needed |= _names(manifest)
    return sorted(expiring), needed


def _names(manifest: Manifest) -> set[str]:
    files = [*manifest.shards, *(shard.index for shard in manifest.shards), *manifest.side_files]
    return {posixpath.basename(file.path) for file in files}


def _adopted_names(manifest: Manifest) -> set[str]:
    paths = [*manifest.released, *(shard.path for shard in manifest.shards if shard.adopted)]
    return set(map(posixpath.basename, paths))


def _running(store: Store, suspects: Iterable[str | None]) -> set[str]:
    """The writes with a fresh lease, among those that are listed and these."""
    ids = [name for name in store.sizes_in(lease.FOLDER) if _OURS[lease.FOLDER].fullmatch(name)]
    unlisted = list(set(filter(None, suspects)) - set(ids))
    found = each(lambda write_id: store.exists(f"{lease.FOLDER}/{write_id}"), unlisted, store.threads)
    ids += compress(unlisted, found)
    return {write_id for write_id in ids if lease.is_fresh(store, write_id)}


def _listed(store: Store, folder: str) -> dict[str, int]:
    """The plain files in one of the dataset's folders. One that links elsewhere may be another's."""
    if store.is_local and os.path.islink(store.url_of(folder)):
        return {}
    return {
        f"{folder}/{name}": entry["size"]
        for name, entry in sorted(store.entries_in(folder).items())
        if entry["type"] == "file" and not entry.get("islink")
    }


def _old_drafts(store: Store) -> dict[str, int]:
    """Manifests that a writer was killed while storing. Only a disk has them."""
    drafts = {}
    for path, size in _listed(store, versions.FOLDER).items() if store.is_local else ():
        with suppress(FileNotFoundError):
            is_old = time.time() - os.path.getmtime(store.url_of(path)) > lease.LIFETIME_SECONDS
            if is_old and _DRAFT.fullmatch(posixpath.basename(path)):
                drafts[path] = size
    return drafts
