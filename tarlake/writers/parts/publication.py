"""A write of many parts, from its lease to its one commit."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice

from tarlake import parallel
from tarlake.errors import InputError, StorageError
from tarlake.manifests import commit
from tarlake.manifests.model import Manifest
from tarlake.storage.store import Store
from tarlake.writers.packing.staging import Staging, absent, files_of
from tarlake.writers.parts.assembly import Assembly
from tarlake.writers.parts.journal import Journal
from tarlake.writers.parts.part import Part, Recipe

log = logging.getLogger("tarlake")


class Publication:
    """A `with` block that ends without `commit` keeps the finished parts, unless the input was at fault."""

    def __init__(self, store: Store, base: Manifest | None, advance: Callable[[int], None]) -> None:
        self.staging, self.assembly = Staging(store, base), Assembly()
        self._store, self._advance = store, advance
        self._has_workers = self._is_committing = False
        try:
            self._journal = Journal(store, self.staging.id)
        except BaseException:
            self.staging.discard()
            raise

    def __enter__(self) -> "Publication":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if self._is_committing:  # the manifest may exist or yet arrive, or be a twin's that shares the files
            self._journal.close([], False)
            self.staging.lease.let_expire()
            return
        try:
            self._give_up(keep=not isinstance(error, InputError))
        except StorageError:
            self._journal.close([], False)
            self.staging.lease.let_expire()

    def write(self, recipe: Recipe, parts: Iterable[Part], workers: int, ray: str | None) -> None:
        """Add the parts to `assembly`. Those that an earlier run finished are not converted again."""
        todo = self._unfinished(parts)
        if ray is None and workers == 1:
            for part in todo:
                self.assembly.add(recipe(part, self._advance))
            return
        todo = (part._replace(units=list(part.units)) for part in todo)
        first = list(islice(todo, workers if ray is None else 0))
        if ray is None and len(first) <= 1:
            for part in first:
                self.assembly.add(replace(recipe, threads=workers)(part, self._advance))
            return
        self._has_workers, processes = True, max(len(first), 1)
        recipe = replace(recipe, threads=workers // processes if ray is None else 1)
        with closing(parallel.run(recipe, chain(parallel.drained(first), todo), processes, ray)) as finished:
            for one in finished:
                self.assembly.add(one)
                self._advance(one.work)
        if ray is not None:
            self._journal.sweep(self.assembly.shards)

    def commit(self, change: commit.Change) -> int:
        self.staging.secure(change.shards)
        if (self._has_workers or self._journal.kept) and (
            lost := absent(self._store, files_of(change.shards))
        ):
            raise StorageError(
                f"{self._store.name_of(lost[0].path)} was written, but is not there now. If the workers are "
                "on other machines, write to a store that all of them share. Else run the write again."
            )
        self._is_committing = True
        version = commit.commit(self._store, change).version
        self._journal.close(self.assembly.notes, True)
        self.staging.lease.release()
        if kept := len(self._journal.kept):
            log.warning("An earlier run had finished %d of the %d parts.", kept, len(self.assembly.notes))
        return version

    def _unfinished(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            if (finished := self._journal.earlier(part.name)) is None:
                yield part
            else:
                self.assembly.add(finished)
                self._advance(finished.work)

    def _give_up(self, keep: bool) -> None:
        own = self._journal.own()
        self._journal.close([] if keep else [part.path for part in own], False)
        if self._has_workers or (own and not keep):
            self._journal.sweep([shard for part in own if keep for shard in part.shards])
        if keep and (count := len(own) + len(self._journal.kept)):
            self.staging.lease.let_expire()
            log.warning("Parts that are finished and kept: %d. Run the same write again to go on.", count)
        else:
            self.staging.discard()
