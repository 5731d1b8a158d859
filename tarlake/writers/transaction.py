"""The commit protocol of every write: open the destination, hold a lease, then commit or clean up."""

import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, get_args

from tarlake.errors import CommitUnknownError, InputError, MissingFileError, StorageError, TarlakeError
from tarlake.manifests import commit, lease, versions
from tarlake.manifests.model import File, Manifest, Mode, Shard
from tarlake.shards.checksums import file_hash
from tarlake.shards.names import plain_text
from tarlake.storage.outputs import sync_folder, write_file
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing.packer import remove

_FOLDERS = (lease.FOLDER, versions.FOLDER, "shards", "_index", "_assets", "")


def destination(
    url: str | os.PathLike[str], mode: Mode, options: Mapping[str, Any] | None
) -> tuple[Store, Manifest | None]:
    """The store, and the version that an append adds to. A wrong place is refused before any slow work."""
    if mode not in get_args(Mode):
        raise InputError(f"The mode {mode!r} is unknown. Use one of 'create', 'append', 'overwrite'.")
    store = Store.at(url, options)
    if store.protocol == "http":
        raise InputError(f"{store} can only be read. Write to a folder or to s3://, and serve that.")
    latest = commit.current(store, mode)
    if latest is None:
        store.check_bucket()
    return store, latest if mode == "append" else None


class Transaction:
    """One write's hold on a dataset. It ends with a `commit` that succeeds, or with `abandon`.

    Attributes:
        change: What it will commit. Its `id` starts the name of every file of this write.
        keeps_files: Whether those must outlive a failure, because a manifest or a later run may use them.
    """

    def __init__(self, store: Store, base: Manifest | None, mode: Mode, provenance: dict[str, Any]) -> None:
        self.change = commit.Change(secrets.token_hex(8), mode, provenance)
        self.keeps_files = False
        self._store = store
        self._base = base
        self._asset_paths: list[str] = []
        self._folder_was_there = not store.is_local or os.path.exists(store.url)
        self.lease = lease.Lease(store, self.change.id)
        try:
            self.lease.take()
        except BaseException:
            self.abandon()
            raise

    def add_asset(self, name: Any, data: Any) -> None:
        """Raises `InputError` before it has changed anything."""
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name an asset. Use up to 100 letters, digits, '_', '-' and '.'."
            )
        if not isinstance(data, bytes):
            raise InputError(f"The asset {name!r} is {type(data).__name__}. Pass bytes.")
        if (name := plain_text(name)) in self.change.assets:
            raise InputError(f"The asset {name!r} was added already. Give each its own name.")
        if self._base is not None and name in self._base.assets:
            commit.check_asset(self._base, name, file_hash(data))
            self.change.assets[name] = self._base.assets[name]
            return
        path = f"_assets/{self.change.id}-{name}"
        self._asset_paths.append(path)
        write_file(self._store, path, data)
        self.change.assets[name] = File(path, len(data), file_hash(data))

    def commit(self, is_shared: bool = False) -> Manifest:
        """`is_shared` says that a twin of this write may have taken its files, and won the race with them."""
        if is_shared:
            commit.apply(self.change, self._base)  # what does not fit is refused while its files can still go
        self._secure([*files_of(self.change.shards), *self.change.assets.values()])
        self.keeps_files = True  # from here on the manifest may exist, or yet arrive
        try:
            manifest = commit.commit(self._store, self.change)
        except TarlakeError as error:
            self.keeps_files = is_shared or isinstance(error, CommitUnknownError)
            raise
        self.lease.release()
        return manifest

    def abandon(self, remove_shards: Callable[[], None] = lambda: None) -> None:
        """Remove this write's files, and a new dataset's empty folder. Kept files keep their lease."""
        if self.keeps_files:
            self.lease.let_expire()
            return
        remove_shards()
        remove(self._store, self._asset_paths)
        self.lease.release()
        if not self._folder_was_there:
            with suppress(OSError):  # another writer is at work here
                for folder in _FOLDERS:
                    with suppress(FileNotFoundError):
                        os.rmdir(self._store.url_of(folder))

    def sweep(self, sparing: Iterable[Shard] = ()) -> None:
        """Remove this write's other shards and indexes, such as a killed worker's. `gc` finds any left."""
        spared = {file.path for file in files_of(sparing)}
        with suppress(StorageError):
            for folder in ("shards", "_index"):
                paths = {f"{folder}/{name}" for name in self._store.sizes_in(folder)} - spared
                remove(self._store, [path for path in paths if path.startswith(f"{folder}/{self.change.id}")])

    def _secure(self, files: list[File]) -> None:
        """Afterwards every file is on stable storage, and safe from collection until the commit."""
        if self.lease.has_lapsed():
            self.lease.renew()
        if lost := absent(self._store, files):
            raise StorageError(
                f"{self._store.name_of(lost[0].path)} was removed, or written where this machine cannot see "
                "it. Nothing was committed. Run the write again, to a store that all its workers share."
            )
        for folder in {file.path.partition("/")[0] for file in files}:
            sync_folder(self._store, folder)


def files_of(shards: Iterable[Shard]) -> list[File]:
    """Their indexes, and the tars that lie in the dataset."""
    files: list[File] = []
    for shard in shards:
        files += [shard.index] if shard.adopted else [shard, shard.index]
    return files


def absent(store: Store, files: list[File]) -> list[File]:
    """Those that the store lacks, or has in another size."""

    def is_there(file: File) -> bool:
        with suppress(MissingFileError):
            return store.size(file.path) == file.size
        return False

    return [file for file, there in zip(files, each(is_there, files, store.threads)) if not there]


def nothing_written(store: Store, skipped: Counter[str]) -> InputError:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in (+skipped).items())
    return InputError(
        f"No record was written to {store}{f' (skipped: {counts})' if counts else ''}. "
        "Check the source. Nothing was committed."
    )
