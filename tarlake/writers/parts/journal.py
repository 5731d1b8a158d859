"""The notes that finished parts leave in a dataset, so that a write which is run again can keep them."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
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
from tarlake.writers.transaction import absent, files_of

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

    def __init__(self, store: Store, write_id: str, is_current: Callable[[Any], bool]) -> None:
        self._store = store
        self._id = write_id
        self._is_current = is_current
        self._leases: dict[str, Lease] = {}
        self.kept: list[str] = []  # the notes of the earlier parts that this write uses

    @cached_property
    def _earlier(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for file in sorted(self._store.sizes_in(FOLDER)):
            files.setdefault(file.removesuffix(".json").partition("-")[2], []).append(file)
        return files

    def earlier(self, name: str) -> Finished | None:
        """The part of this name, if an earlier run finished it and all of it is still there."""
        for file in self._earlier.get(name, ()):
            part = self._read(f"{FOLDER}/{file}")
            if part is not None and all(map(self._is_current, part.results)):
                if part.id not in self._leases:  # first, or `gc` could take the files after they were seen
                    self._leases[part.id] = Lease(self._store, part.id)
                    self._leases[part.id].take()
                if not absent(self._store, files_of(part.shards)):
                    self.kept.append(part.path)
                    return part
        return None

    def own(self, names: list[str]) -> list[Finished]:
        """Those of these parts that this write has finished, whether or not their workers got to say so."""
        paths = [f"{FOLDER}/{self._id}-{name}.json" for name in names]
        return list(filter(None, each(self._read, paths, self._store.threads)))

    def forget(self, notes: list[str]) -> None:
        remove(self._store, notes)

    def close(self, is_committed: bool) -> None:
        """Let go of the earlier runs' files."""
        for lease in self._leases.values():
            lease.release() if is_committed else lease.let_expire()
        if self._store.is_local:
            with suppress(OSError):
                os.rmdir(self._store.url_of(FOLDER))

    def _read(self, path: str) -> Finished | None:
        with suppress(MissingFileError, msgspec.DecodeError):  # its writer was killed in mid-sentence
            part = msgspec.json.decode(self._store.read(path), type=Finished)
            return part if part.path == path else None
        return None
