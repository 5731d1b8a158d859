"""The notes that finished parts leave in a dataset, so that a write which is run again can keep them."""

import os
from contextlib import suppress
from typing import Any

import msgspec

from tarlake.errors import MissingFileError
from tarlake.manifests.lease import Lease
from tarlake.manifests.model import Sequence, Shard, Statistics
from tarlake.manifests.schema import Schema
from tarlake.storage.outputs import write_file
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing.packer import remove
from tarlake.writers.packing.staging import absent, files_of

FOLDER = "_parts"


class Finished(msgspec.Struct, frozen=True):
    """A part whose shards are stored. `id` is that of the write that made it."""

    id: str
    number: int
    name: str
    work: int
    shards: tuple[Shard, ...]
    schema: Schema
    stats: dict[str, Statistics]
    skipped: dict[str, int]
    huge_columns: list[str]
    first_sequence: Sequence | None
    last_sequence: Sequence | None
    results: list[Any]  # what each unit's conversion returned

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.id}-{self.name}.json"


def record(store: Store, part: Finished) -> Finished:
    """Note the part, and give it as a later run would read it."""
    data = msgspec.json.encode(part)
    write_file(store, part.path, data, durable=False)  # a lost note only costs its part
    return msgspec.json.decode(data, type=Finished)


class Journal:
    """One write's view of the notes. It never removes another write's shards: that one may be running."""

    def __init__(self, store: Store, write_id: str) -> None:
        self._store, self._id = store, write_id
        self._earlier: dict[str, list[str]] = {}
        for file in sorted(store.sizes_in(FOLDER)):
            self._earlier.setdefault(file.removesuffix(".json").partition("-")[2], []).append(file)
        self._leases: dict[str, Lease] = {}
        self.kept: list[str] = []  # the notes of the earlier parts that this write uses

    def earlier(self, name: str) -> Finished | None:
        """The part of this name, if an earlier run finished it and all of it is still there."""
        for file in self._earlier.get(name, ()):
            if (part := self._read(f"{FOLDER}/{file}")) is not None:
                if part.id not in self._leases:  # first, or `gc` could take the files after they were seen
                    self._leases[part.id] = Lease(self._store, part.id)
                    self._leases[part.id].take()
                if not absent(self._store, files_of(part.shards)):
                    self.kept.append(part.path)
                    return part
        return None

    def own(self) -> list[Finished]:
        """The parts that this write has finished, whether or not their workers got to say so."""
        paths = [f"{FOLDER}/{file}" for file in self._store.sizes_in(FOLDER) if file.startswith(self._id)]
        return list(filter(None, each(self._read, paths, self._store.threads)))

    def sweep(self, shards: list[Shard]) -> None:
        """Remove this write's shards and indexes but these, such as those of a worker that was killed."""
        spared = {file.path for file in files_of(shards)}
        for folder in ("shards", "_index"):
            own = (f"{folder}/{file}" for file in self._store.sizes_in(folder) if file.startswith(self._id))
            self._remove([path for path in own if path not in spared])

    def close(self, notes: list[str], is_committed: bool) -> None:
        """Remove these notes, and let go of the earlier runs' files."""
        self._remove(notes)
        for lease in self._leases.values():
            lease.release() if is_committed else lease.let_expire()
        if self._store.is_local:
            with suppress(OSError):
                os.rmdir(self._store.url_of(FOLDER))

    def _remove(self, paths: list[str]) -> None:
        each(lambda path: remove(self._store, [path]), paths, self._store.threads)

    def _read(self, path: str) -> Finished | None:
        with suppress(MissingFileError, msgspec.DecodeError):  # its writer was killed in mid-sentence
            part = msgspec.json.decode(self._store.read(path), type=Finished)
            return part if part.path == path else None
        return None
