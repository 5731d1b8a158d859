"""A write of many parts, from its lease to its one commit."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from tarlake import parallel
from tarlake.errors import InputError, StorageError
from tarlake.writers.parts.assembly import Assembly
from tarlake.writers.parts.journal import Journal
from tarlake.writers.parts.part import Part, Recipe
from tarlake.writers.transaction import Transaction

log = logging.getLogger("tarlake")


class Publication:
    """A `with` block that ends without `commit` keeps the finished parts, unless the input was at fault."""

    def __init__(
        self, transaction: Transaction, journal: Journal, assembly: Assembly, advance: Callable[[int], None]
    ) -> None:
        self._assembly = assembly
        self._begun: list[str] = []  # the names of parts
        self._transaction = transaction
        self._journal = journal
        self._advance = advance
        self._has_workers = False

    def __enter__(self) -> "Publication":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        try:
            if not self._transaction.keeps_files:
                self._tidy(keep=not isinstance(error, InputError))
        except StorageError:
            self._transaction.keeps_files = True
        self._journal.close(is_committed=False)
        self._transaction.abandon()

    def write(self, recipe: Recipe, parts: Iterable[Part], pool: parallel.Pool) -> None:
        """Add the parts to `assembly`. Those that an earlier run finished are not converted again."""
        with pool:
            self._write(recipe, self._unfinished(parts), pool)
        if pool.ray is not None:
            self._transaction.sweep(sparing=self._transaction.change.shards)

    def _write(self, recipe: Recipe, todo: Iterator[Part], pool: parallel.Pool) -> None:
        workers = pool.count
        ray = pool.ray
        if ray is None and workers == 1:
            for part in todo:
                self._assembly.add(recipe(part, self._advance))
            return
        todo = (part._replace(units=list(part.units)) for part in todo)
        first = list(islice(todo, workers if ray is None else 0))
        if ray is None and len(first) <= 1:
            for part in first:
                self._assembly.add(replace(recipe, threads=workers)(part, self._advance))
            return
        self._has_workers = True
        processes = max(len(first), 1)
        recipe = replace(recipe, threads=workers // processes if ray is None else 1)
        for one in pool.map(recipe, chain(parallel.drained(first), todo), processes):
            self._assembly.add(one)
            self._advance(one.work)

    def commit(self) -> int:
        keys = self._assembly.keys
        if keys is not None:
            keys.check()
        if self._assembly.passed_over:
            self._transaction.sweep(sparing=self._transaction.change.shards)
        check = None if keys is None else keys.check
        version = self._transaction.commit(is_shared=True, check=check).version
        self._journal.forget(self._assembly.notes)
        self._journal.close(is_committed=True)
        if kept := len(self._journal.kept):
            log.warning("An earlier run had finished %d of the %d parts.", kept, len(self._assembly.notes))
        return version

    def _unfinished(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            if (finished := self._journal.earlier(part.name)) is None:
                self._begun.append(part.name)
                yield part
            else:
                self._assembly.add(finished)
                self._advance(finished.work)

    def _tidy(self, keep: bool) -> None:
        """Remove what the next run could not use."""
        own = self._journal.own(self._begun)
        if not keep:
            self._journal.forget([part.path for part in own])
        # Asked after the notes, which a twin removes once it has committed their parts.
        if self._transaction.is_overtaken():
            self._transaction.keeps_files = True
        elif not keep:
            self._transaction.sweep()
        elif self._has_workers:
            self._transaction.sweep(sparing=[shard for part in own for shard in part.shards])
        if keep and (count := len(own) + len(self._journal.kept)):
            self._transaction.keeps_files = True
            log.warning("Parts that are finished and kept: %d. Run the same write again to go on.", count)
