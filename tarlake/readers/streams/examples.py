"""The source of a plain stream: a view's examples in their order, read ahead in a thread."""

import logging
import math
import os
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tarlake.errors import DamageError, InputError
from tarlake.hashing import Words, hash_words
from tarlake.manifests import statistics, versions
from tarlake.readers.batches.stages import Batch, Pipeline
from tarlake.readers.fetch import reader
from tarlake.readers.fetch.files import Files
from tarlake.readers.fetch.plan import Plan
from tarlake.readers.fetch.supply import Blocks, Ranges, Segments, Shards
from tarlake.readers.order.order import GROUP_BLOCKS, Order, Placed, block_examples, example_seeds
from tarlake.readers.order.steps import Draws, Pace
from tarlake.readers.streams.source import Source, entry
from tarlake.readers.views.view import GAP_BYTES, View
from tarlake.runs import Ints, boundaries, ints
from tarlake.sizes import format_size
from tarlake.storage.watch import Counts, Watch
from tarlake.transforms.layout import Context
from tarlake.workers import ahead

log = logging.getLogger("tarlake")

_RUN_BYTES, _RUN_STEPS = 1 << 20, 128  # batches pass from thread to thread in runs of up to this much
_RUNS_AHEAD = 2
_CHUNK_BYTES, _HELD_CHUNK_BYTES = 512 << 20, 128 << 20  # the second where fetched bytes wait in memory
_SLOW_SECONDS, _SLOW_STEPS = 200e-6, 2  # this many steps in a row, each this long, start the thread
_TINY_DATASET_BYTES, _TINY_BLOCK_BYTES = 32 << 20, 64 << 10
_STAND_IN_TRIES = 64


class _Drawn(NamedTuple):
    draws: Draws
    indices: Ints
    seeds: Words
    plan: Plan | None  # None where an index is damaged


@dataclass(frozen=True)
class Examples(Source):
    view: View
    block: int
    max_skipped: int | None  # None where damage raises

    @classmethod
    def of(
        cls, view: View, pace: Pace, seed: int, shuffle: bool, lanes: int, max_skipped: int | None
    ) -> Self:
        block = block_examples(len(view), view.size, view.least_block, lanes, shuffle)
        pipeline = Pipeline(reader.layout_of(view))
        return cls(pipeline, pace, len(view), seed, shuffle, lanes, view, block, max_skipped)._advised()

    def context(self) -> Context:
        store, manifest = self.view.snapshot.store, self.view.snapshot.manifest
        stats = {name: statistics.as_arrays(stored) for name, stored in manifest.stats.items()}
        assets = {name: partial(versions.read_checked, store, file) for name, file in manifest.assets.items()}
        return Context(self.view.schema, stats, assets, str(store))

    def settings(self) -> dict[str, Any]:
        data = {"version": self.view.snapshot.manifest.version, "fingerprint": self.view.fingerprint}
        return data | {"seed": self.seed, "shuffle": self.shuffle, "lanes": self.lanes, "block": self.block}

    def restored(self, settings: Mapping[str, Any]) -> Self:
        snapshot, version = self.view.snapshot, entry(settings, "version", int)
        if entry(settings, "fingerprint", str) != self.view.fingerprint:
            if version == snapshot.manifest.version:
                raise InputError(
                    f"The state was saved on other examples than these of {snapshot}. Open the dataset that "
                    f"it was saved on, at version {version}, with the same `where`, slices, `partition` and "
                    "`windows`."
                )
            raise InputError(
                f"The state was saved on version {version}, but this is {snapshot}, whose examples differ. "
                f"To resume, open that version: tarlake.open({str(snapshot.store)!r}, version={version})."
            )
        saved = {name: entry(settings, name, int, 1) for name in ("lanes", "block")}
        saved |= {
            "seed": entry(settings, "seed", int, most=2**64 - 1),
            "shuffle": entry(settings, "shuffle", bool),
        }
        changed = {name: value for name, value in saved.items() if value != getattr(self, name)}
        if changed:
            log.warning(
                "To resume exactly, the stream of %s takes the state's settings: %s.", snapshot, changed
            )
        return replace(self, **changed)._advised() if changed else self

    def chunk_examples(self, processes: int) -> int:
        size, cache, is_remote = _CHUNK_BYTES, self.view.snapshot.cache, not self.view.snapshot.is_local
        if is_remote and not self._uses_cache():
            size = _HELD_CHUNK_BYTES
        elif is_remote and cache.size < self.view.size:
            # Each process has up to three chunks under way, and they must not evict the live blocks.
            size = min(size, (cache.size - self._live_bytes()) // (3 * processes * _ranks_here()))
        return reader.chunk_examples(self.view, size)

    def sample(self) -> Batch:
        indices = np.repeat(self._stand_in(Counts()), 2)
        values, absent = reader.read(self.view, indices)
        values |= {"__index__": indices, "__valid__": np.ones(2, bool)}
        return self.pipeline.run(Batch(values, example_seeds(hash_words(self.seed), indices), absent, False))

    def batches(self, chunks: Callable[[], Iterator[Draws]], counts: Counts) -> Generator[Batch, None, None]:
        """Reading moves to a thread once the loop leaves it time. Until then two would only trade the GIL."""
        watch, run, clock = Watch(counts), self.pipeline.run, time.perf_counter
        slow_steps = 0
        with ExitStack() as stack:
            runs: Iterator[list[Batch]] = stack.enter_context(
                closing(own := self._runs(chunks(), watch, counts))
            )
            while (batches := next(runs, None)) is not None:
                batches.reverse()
                while batches:
                    start = clock()
                    yield run(batches.pop())
                    if runs is own:
                        slow_steps = slow_steps + 1 if clock() - start > _SLOW_SECONDS else 0
                        if slow_steps == _SLOW_STEPS:
                            stack.pop_all()  # only the thread may close them now
                            runs = stack.enter_context(ahead(own, _RUNS_AHEAD, watch.cancel))

    def _runs(
        self, chunks: Iterator[Draws], watch: Watch, counts: Counts
    ) -> Generator[list[Batch], None, None]:
        with closing(self._supply(watch)) as supply, closing(Files(supply)) as files:
            planned: Iterator[Any] = (self._draw(draws, supply) for draws in chunks)
            if supply.looks_ahead:
                planned = (this for this, _ in pairwise(chain(planned, [None])))
            for drawn in planned:
                files.use(drawn.plan.ranges if drawn.plan else [])
                run: list[Batch] = []
                size = 0
                try:
                    for step, batch in enumerate(self._read(drawn, files, counts)):
                        run.append(batch)
                        size += drawn.plan.sizes[step] if drawn.plan else _RUN_BYTES
                        if size >= _RUN_BYTES or len(run) >= _RUN_STEPS:
                            full, run, size = run, [], 0
                            yield full
                            files.refresh()
                except Exception:
                    yield run  # so that the error comes at its own step
                    raise
                yield run

    def _draw(self, draws: Draws, supply: Shards) -> _Drawn:
        epochs = draws.epochs if (draws.epochs != draws.epochs[0]).any() else draws.epochs[:1]
        keys = hash_words(*draws.salt, self.seed, epochs)
        placed = Order(self.length, self.block, self.lanes, self.shuffle).place(keys, draws.positions)
        plan = None
        with suppress(DamageError):
            segments = partial(self._segments, placed, draws.counts)
            plan = reader.plan(self.view, supply, placed.indices, draws.counts, segments)
        return _Drawn(draws, placed.indices, example_seeds(keys, placed.indices), plan)

    def _read(self, drawn: _Drawn, files: Files, counts: Counts) -> Iterator[Batch]:
        draws, all_indices, seeds, plan = drawn
        all_valid, has_filler = draws.valid.copy(), not draws.valid.all()
        files.refresh()
        for step, (first, stop) in enumerate(pairwise(boundaries(draws.counts).tolist())):
            indices, valid, skips = all_indices[first:stop], all_valid[first:stop], []
            try:
                values, absent = plan.read(step, files) if plan else reader.read(self.view, indices, counts)
            except DamageError:
                if self.max_skipped is None:
                    raise
                damage = self._damage(indices, counts)
                skips = [(message, self.max_skipped) for at, message in damage.items() if valid[at]]
                readable = np.delete(indices, list(damage))
                indices[list(damage)] = readable[0] if len(readable) else self._stand_in(counts)
                valid[list(damage)] = False
                values, absent = reader.read(self.view, indices, counts)
            values["__index__"], values["__valid__"] = indices, valid
            yield Batch(
                values, seeds[first:stop], absent, bool(skips) or (has_filler and not valid.all()), skips
            )

    def _damage(self, indices: Ints, counts: Counts) -> dict[int, str]:
        """What is wrong with each unreadable one of these examples, by its place."""
        found = {}
        for at, number in enumerate(indices.tolist()):
            try:
                reader.read(self.view, ints([number]), counts)
            except DamageError as error:
                found[at] = f"example {number}. {error}"
        return found

    def _stand_in(self, counts: Counts) -> int:
        """A readable example, sought all over the dataset."""
        tries = min(self.length, _STAND_IN_TRIES) if self.max_skipped is not None else 1
        for attempt in range(tries):
            with suppress(*(DamageError,) * (attempt < tries - 1)):
                reader.read(self.view, ints([number := attempt * self.length // tries]), counts)
                break
        return number

    def _segments(self, placed: Placed, counts: Ints) -> Segments:
        low, high = placed.low, placed.high
        slice_bytes = self.pace.batch_size * self.view.size // self.length
        if not self.shuffle and self.pace.world_size > 1 and slice_bytes >= GAP_BYTES:
            # The rest of the block belongs to other ranks, and is large enough to skip.
            starts = boundaries(counts)[:-1]
            low = np.maximum(low, np.repeat(np.minimum.reduceat(placed.indices, starts), counts))
            high = np.minimum(high, np.repeat(np.maximum.reduceat(placed.indices, starts), counts) + 1)
        return list(dict.fromkeys(zip(low.tolist(), high.tolist())))

    def _supply(self, watch: Watch) -> Shards:
        snapshot = self.view.snapshot
        if snapshot.is_local:
            return Shards(snapshot, watch)
        if not self._uses_cache():
            return Ranges(snapshot, watch)
        is_tiny = snapshot.size <= min(_TINY_DATASET_BYTES, snapshot.cache.size)
        return Blocks(snapshot, watch, is_tiny and self._block_bytes() < _TINY_BLOCK_BYTES)

    def _uses_cache(self) -> bool:
        cache = self.view.snapshot.cache
        return cache.size >= self._cache_needed() and cache.is_writable()

    def _block_bytes(self) -> int:
        return self.view.size * min(self.block, self.length) // max(self.length, 1)

    def _live_bytes(self) -> int:
        """The size of the blocks that this node's ranks are part-way through at any moment."""
        lanes = min(self.lanes // math.gcd(self.lanes, self.pace.world_size) * _ranks_here(), self.lanes)
        return self._block_bytes() * (lanes * GROUP_BLOCKS if self.shuffle else _ranks_here())

    def _cache_needed(self) -> int:
        return min(self._live_bytes() * 5 // 4, self.view.size)

    def _advised(self) -> Self:
        """Warn of settings that give the right batches at a needless cost."""
        snapshot, ranks, needed = self.view.snapshot, self.pace.world_size, self._cache_needed()
        if self.shuffle and self.lanes % ranks:
            warnings.warn(
                f"{ranks} ranks do not divide lanes={self.lanes}, so each reads blocks that others read "
                f"too. The batches are right, but in a new run lanes={-(-self.lanes // ranks) * ranks} "
                "would read less.",
                stacklevel=4,
            )
        if not snapshot.is_local and snapshot.cache.size < needed:
            warnings.warn(
                f"A cache of {format_size(snapshot.cache.size)} is too small for the live blocks of "
                f"{snapshot}, which is read with many more requests instead. Set cache_size to at least "
                f"{-(-needed >> 20)}MB.",
                stacklevel=4,
            )
        elif not snapshot.is_local and not snapshot.cache.is_writable():
            warnings.warn(
                f"The cache in {snapshot.cache.folder} cannot be written, so {snapshot} is read with many "
                "more requests instead. Set cache_dir to a folder on a local disk.",
                stacklevel=4,
            )
        return self


def _ranks_here() -> int:
    """The ranks that share this node's cache, as `torchrun` tells."""
    text = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(int(text), 1) if text.isdecimal() else 1
