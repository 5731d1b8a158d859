"""One write's hold on a dataset: its id, its lease and its assets, until it commits or gives up."""

import os
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tarlake.errors import InputError, MissingFileError, StorageError
from tarlake.manifests import commit, lease, versions
from tarlake.manifests.model import File, Manifest, Shard
from tarlake.shards.checksums import file_hash
from tarlake.shards.names import plain_text
from tarlake.storage.outputs import sync_folder, write_file
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing.packer import remove

_FOLDERS = (lease.FOLDER, versions.FOLDER, "shards", "_index", "_assets", "")


class Staging:
    """`base` is the version that an append adds to."""

    def __init__(self, store: Store, base: Manifest | None) -> None:
        self.id = secrets.token_hex(8)
        self.assets: dict[str, File] = {}
        self._store, self._base = store, base
        self._paths: list[str] = []
        self._folder_was_there = not store.is_local or os.path.exists(store.url)
        self.lease = lease.Lease(store, self.id)
        try:
            self.lease.take()
        except BaseException:
            self.discard()
            raise

    def add_asset(self, name: Any, data: Any) -> None:
        """Raises `InputError` before it has changed anything."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name an asset. Use up to 100 letters, digits, '_', '-' and '.'."
            )
        if not isinstance(data, bytes):
            raise InputError(f"The asset {name!r} is {type(data).__name__}. Pass bytes.")
        if (name := plain_text(name)) in self.assets:
            raise InputError(f"The asset {name!r} was added already. Give each its own name.")
        if self._base is not None and name in self._base.assets:
            commit.check_asset(self._base, name, file_hash(data))
            self.assets[name] = self._base.assets[name]
            return
        self._paths.append(path := f"_assets/{self.id}-{name}")
        write_file(self._store, path, data)
        self.assets[name] = File(path, len(data), file_hash(data))

    def secure(self, shards: Sequence[Shard]) -> None:
        """Afterwards every file is on stable storage, and safe from collection until the commit."""
        files = [*files_of(shards), *self.assets.values()]
        if self.lease.has_lapsed():
            self.lease.renew()
            if lost := absent(self._store, files):
                raise StorageError(
                    f"{self._store.name_of(lost[0].path)} was removed while this write was stalled and its "
                    "lease had lapsed. Nothing was committed: run the write again."
                )
        for folder in {file.path.partition("/")[0] for file in files}:
            sync_folder(self._store, folder)

    def discard(self) -> None:
        """Remove the assets and the lease, and the folder of a new dataset if that leaves it empty."""
        remove(self._store, self._paths)
        self.lease.release()
        if not self._folder_was_there:
            with suppress(OSError):  # another writer is at work here
                for folder in _FOLDERS:
                    with suppress(FileNotFoundError):
                        os.rmdir(self._store.url_of(folder))


def files_of(shards: Sequence[Shard]) -> list[File]:
    return [*shards, *(shard.index for shard in shards)]


def absent(store: Store, files: Sequence[File]) -> list[File]:
    """Those that the store lacks, or has in another size."""

    def is_there(file: File) -> bool:
        with suppress(MissingFileError):
            return store.size(file.path) == file.size
        return False

    return [file for file, there in zip(files, each(is_there, files, store.threads)) if not there]


def nothing_written(store: Store, skipped: dict[str, int]) -> InputError:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    return InputError(
        f"No record was written to {store}{f' (skipped: {counts})' if counts else ''}. "
        "Check the source. Nothing was committed."
    )
