"""Finds the datasets below a folder or a prefix."""

import os
import posixpath
from functools import partial
from typing import Any

from tarlake.errors import DamageError, InputError, MissingFileError, StorageError, TarlakeError
from tarlake.manifests import versions
from tarlake.manifests.history import totals
from tarlake.storage.failures import explained
from tarlake.storage.store import Store
from tarlake.workers import each

_OWN_FOLDERS = {
    versions.FOLDER,
    "shards",
    "_index",
    "_assets",
    "_sources",
    "_segments",
    "_tags",
    "_writes",
    "_parts",
}
_MANIFESTS_AT_ONCE = 8


def discover(root: Store) -> list[dict[str, Any]]:
    """The latest version of each dataset, by path. What cannot be read has an `error` instead.

    Hidden folders are passed over, and a folder that several links lead to is searched once.
    """
    if root.protocol == "http":
        if not versions.latest(root):
            raise InputError(f"{root} is no dataset, and HTTP cannot list. Give the bucket's own URL.")
        return [_describe(root, "")]
    found, failed, level, seen = [], [], [""], set()
    while level:
        below = []
        for path, names in zip(level, each(partial(_folders, root), level, root.threads)):
            if isinstance(names, StorageError):
                failed.append(_failure(root, path, names))
                continue
            if root.is_local:
                if (real := os.path.realpath(root.url_of(path))) in seen:
                    continue
                seen.add(real)
            if versions.FOLDER in names:
                found.append(path)
                names = [name for name in names if name not in _OWN_FOLDERS]
            below += [posixpath.join(path, name) for name in sorted(names) if not name.startswith(".")]
        level = below
    entries = each(partial(_describe, root), found, min(root.threads, _MANIFESTS_AT_ONCE))
    return sorted([*filter(None, entries), *failed], key=lambda entry: str(entry["url"]))


def _folders(root: Store, path: str) -> list[str] | StorageError:
    """The names of the folders in one. Only a failure at the root is raised."""
    try:
        if root.is_local:
            with explained("list", root.url_of(path)), os.scandir(root.url_of(path)) as entries:
                return [entry.name for entry in entries if os.path.isdir(entry)]
        listed = root.request("list", path, lambda filesystem, name: filesystem.ls(name, detail=True))
    except StorageError as error:
        if not path:
            root.check_bucket()
            raise
        return [] if isinstance(error, MissingFileError) else error
    own = root.resolve(path)[1].strip("/")
    names = [entry["name"].strip("/") for entry in listed if entry["type"] == "directory"]
    return [posixpath.basename(name) for name in names if name != own]


def _describe(root: Store, path: str) -> dict[str, Any]:
    """Empty for a folder that has no version yet."""
    store = Store(root.url_of(path), root.options)
    try:
        manifest = versions.read_latest(store)
    except TarlakeError as error:
        return _failure(root, path, error)
    if manifest is None:
        return {}
    return {
        "url": str(store),
        **totals(manifest),
        "fields": list(manifest.fields),
        "time": manifest.commit.time,
    }


def _failure(root: Store, path: str, error: TarlakeError) -> dict[str, Any]:
    return {"url": root.name_of(path), "error": str(error), "damaged": isinstance(error, DamageError)}
