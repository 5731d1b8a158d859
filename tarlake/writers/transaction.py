"""The commit protocol of every write: open the destination, hold a lease, then commit or clean up."""

import logging
import os
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, get_args

import msgspec

from tarlake.errors import CommitUnknownError, InputError, MissingFileError, StorageError, TarlakeError
from tarlake.manifests import commit, deletions, lease, segments, versions
from tarlake.manifests.model import File, Manifest, Mode, Receipt, Shard
from tarlake.shards.checksums import file_hash
from tarlake.shards.names import plain_text
from tarlake.storage.outputs import sync_folder, write_file
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.ledger import Ledger, Mark, table_of
from tarlake.writers.packing.packer import remove
from tarlake.writers.provenance import LISTED_SOURCES

log = logging.getLogger("tarlake")

_SOURCES = "_sources"
_FOLDERS = (lease.FOLDER, versions.FOLDER, "shards", "_index", "_assets", _SOURCES, segments.FOLDER, "")


class Destination(NamedTuple):
    """Where a write goes, as it was found."""

    store: Store
    mode: Mode
    version: int  # the latest, or 0
    base: Manifest | None  # the version that an append adds to


def destination(url: str | os.PathLike[str], mode: Mode, options: Mapping[str, Any] | None) -> Destination:
    """Called before any slow work, so that an existing dataset or a wrong bucket is refused at once."""
    if mode not in get_args(Mode):
        raise InputError(f"The mode {mode!r} is unknown. Use one of 'create', 'append', 'overwrite'.")
    store = Store.at(url, options)
    if store.protocol == "http":
        raise InputError(f"{store} can only be read. Write to a folder or to s3://, and serve that.")
    latest = commit.current(store, mode)
    if latest is None:
        store.check_bucket()
        return Destination(store, mode, 0, None)
    return Destination(store, mode, latest.version, latest if mode == "append" else None)


class Transaction:
    """One write's hold on a dataset. It ends with a `commit` that succeeds, or with `abandon`.

    Attributes:
        change: What it will commit. Its `id` starts the name of every file of this write.
        keeps_files: Whether those must outlive a failure, because a manifest or a later run may use them.
    """

    def __init__(self, place: Destination, provenance: Mapping[str, Any]) -> None:
        self.change = commit.Change(secrets.token_hex(8), place.mode, dict(provenance))
        self.keeps_files = False
        self._store = store = place.store
        self._base = place.base
        self._version = place.version
        self._ledger = Ledger(store)
        self._unwritten: list[Mark] = []
        self._side_paths: list[str] = []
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
        self.change.assets[name] = self.store_file(f"_assets/{self.change.id}-{name}", data)

    def add_sources(self, ledger: Ledger, marks: list[Mark], terms: dict[str, Any], repeat: bool) -> None:
        """Note them for later appends. Unless they may `repeat`, no racing append may add them first."""
        if not marks:
            return
        self._ledger = ledger
        self._unwritten = [] if repeat else marks
        table = table_of(marks)
        receipt = Receipt(terms, len(marks), table)
        if len(marks) > LISTED_SOURCES:
            file = self.store_file(f"{_SOURCES}/{self.change.id}", table)
            receipt = Receipt(terms, len(marks), file=file)
        self.change.receipts = (receipt,)

    def commit(self, is_shared: bool = False, check: Callable[[Manifest], None] | None = None) -> Manifest:
        """Give the new version, or the latest if a twin of this append has added the same records.

        Args:
            is_shared: Whether a twin may have taken this write's files, and won the race with them.
            check: It may refuse the version that an append is about to follow.
        """
        change = self.change
        follow = partial(self._follow, check)
        if is_shared:
            follow(self._base)  # what does not fit is refused while its files can still go
        tables = [receipt.file for receipt in change.receipts if receipt.file is not None]
        files = [*files_of(change.shards), *change.assets.values(), *tables]
        manifest = self.publish(files, follow, is_shared=is_shared)
        if manifest.commit.id != change.id:
            log.warning(
                "Version %d of %s has these records, so nothing was added.", manifest.version, self._store
            )
        return manifest

    def publish(
        self,
        files: list[File],
        follow: Callable[[Any], Manifest],
        read: Callable[[int], Manifest | None] | None = None,
        is_shared: bool = False,
    ) -> Manifest:
        """Commit what `follow` makes of the latest version, once these new files are safely stored."""
        self.secure(files)
        read = read or partial(commit.current, self._store, self.change.mode)
        self.keeps_files = True  # from here on the manifest may exist, or yet arrive
        try:
            manifest = commit.commit(self._store, read, follow)
        except TarlakeError as error:
            self.keeps_files = is_shared or isinstance(error, CommitUnknownError)
            raise
        if manifest.commit.id == self.change.id:
            self.lease.release()
        else:
            self.keeps_files = False
            self.abandon(partial(self.sweep, manifest.shards))
        return manifest

    def is_overtaken(self) -> bool:
        """Whether any write has committed since this one began. No listing is asked."""
        return self._store.exists(versions.path_of(self._version + 1))

    def abandon(self, remove_shards: Callable[[], None] = lambda: None) -> None:
        """Remove this write's files, and a new dataset's empty folder. Kept files keep their lease."""
        if self.keeps_files:
            self.lease.let_expire()
            return
        remove_shards()
        remove(self._store, self._side_paths)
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

    def store_file(self, path: str, data: bytes) -> File:
        """Write a file that goes again if the write is abandoned."""
        self._side_paths.append(path)
        write_file(self._store, path, data)
        return File(path, len(data), file_hash(data))

    def secure(self, files: list[File]) -> None:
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

    def _follow(self, check: Callable[[Manifest], None] | None, latest: Manifest | None) -> Manifest:
        change = self.change
        if latest is None or change.mode != "append":
            return commit.apply(change, latest)
        had = self._ledger.has(latest, self._unwritten)
        if (had and all(had)) or _has_all_of(latest, change):
            return latest
        receipts = self._ledger.receipts(latest) if change.receipts else latest.receipts
        manifest = commit.apply(change, msgspec.structs.replace(latest, receipts=receipts))
        if check is not None and not any(had):
            check(latest)
        tars = {shard.hash for shard, left in deletions.survivors(latest) if left}
        if any(had) or any(shard.hash in tars for shard in change.shards):
            raise InputError(
                f"Version {latest.version} of {self._store} has some of these records already. Append only "
                "the others, as a converter, `adopt` and `tarlake.write` do when they are run again."
            )
        return manifest


def files_of(shards: Iterable[Shard]) -> list[File]:
    """Their indexes and annotations, and the tars that lie in the dataset."""
    files: list[File] = []
    for shard in shards:
        files += [shard.index] if shard.adopted else [shard, shard.index]
        files += shard.annotations
    return files


def contents(shards: Iterable[Shard]) -> set[tuple[str, str]]:
    """The same for shards of the same keys, fields and metadata."""
    return {(shard.hash, shard.index.hash) for shard in shards}


def whole_contents(version: Manifest) -> set[tuple[str, str]]:
    """Of the shards that were written to it and have lost no record, though they may have been compacted."""
    return {(one.hash, one.index_hash) for one, left in deletions.survivors(version) if left == one.records}


def _has_all_of(version: Manifest, change: commit.Change) -> bool:
    assets = {(name, file.hash) for name, file in version.assets.items()}
    return (
        contents(change.shards) <= whole_contents(version)
        and all((name, file.hash) in assets for name, file in change.assets.items())
        and change.moments.keys() <= version.stats.keys()
    )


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
