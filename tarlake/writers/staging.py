"""The files of one write, from its lease until they are committed or removed."""

import os
import secrets
from contextlib import suppress

from tarlake.errors import MissingFileError, StorageError
from tarlake.manifests import lease, versions
from tarlake.manifests.model import File, Shard
from tarlake.manifests.schema import Schema
from tarlake.shards.checksums import file_hash
from tarlake.storage.outputs import sync_folder, write_file
from tarlake.storage.store import Store
from tarlake.writers.records import Record
from tarlake.writers.shard import ShardWriter

_FOLDERS = (lease.FOLDER, versions.FOLDER, "shards", "_index", "_assets", "")


class Staging:
    def __init__(self, store: Store, shard_size: int) -> None:
        self.id = secrets.token_hex(8)
        self.shards: list[Shard] = []
        self.assets: dict[str, File] = {}
        self._store, self._shard_size = store, shard_size
        self._paths: list[str] = []
        self._folder_was_there = not store.is_local or os.path.exists(store.url)
        self.open_shard = self._next_shard()
        self.lease = lease.Lease(store, self.id)
        try:
            self.lease.take()
        except BaseException:
            self._leave()
            raise

    def add_record(self, record: Record, schema: Schema) -> None:
        if not self.open_shard.add(record):
            self.shards.append(self.open_shard.finish(schema))
            self.open_shard = self._next_shard()
            self.open_shard.add(record)

    def add_asset(self, name: str, data: bytes) -> None:
        self._paths.append(path := f"_assets/{self.id}-{name}")
        write_file(self._store, path, data)
        self.assets[name] = File(path, len(data), file_hash(data))

    def finish(self, schema: Schema) -> None:
        """Afterwards every file is on stable storage, and safe from collection until the commit."""
        if self.open_shard.index.rows:
            self.shards.append(self.open_shard.finish(schema))
        files: list[File] = [*self.shards, *(shard.index for shard in self.shards), *self.assets.values()]
        if self.lease.has_lapsed():
            self.lease.renew()
            for file in files:
                self._check_still_there(file)
        for folder in {file.path.partition("/")[0] for file in files}:
            sync_folder(self._store, folder)

    def discard(self) -> None:
        """End the write and remove its files, as far as the store allows. The rest are harmless orphans."""
        self.open_shard.abandon()
        with suppress(StorageError):
            for path in self._paths:
                with suppress(MissingFileError):
                    self._store.remove(path)
        self._leave()

    def _leave(self) -> None:
        self.lease.release()
        if not self._folder_was_there:
            with suppress(OSError):  # another writer is at work here
                for folder in _FOLDERS:
                    with suppress(FileNotFoundError):
                        os.rmdir(self._store.url_of(folder))

    def _next_shard(self) -> ShardWriter:
        shard = ShardWriter(self._store, f"{self.id}-{len(self.shards):06d}", self._shard_size)
        self._paths += shard.paths
        return shard

    def _check_still_there(self, file: File) -> None:
        with suppress(MissingFileError):
            if self._store.size(file.path) == file.size:
                return
        raise StorageError(
            f"{self._store.name_of(file.path)} was removed while this write was stalled and its lease had "
            "lapsed. Nothing was committed: run the write again."
        )
