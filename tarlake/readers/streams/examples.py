"""The epochs of one view: its examples in their order."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np

from tarlake.errors import DamageError
from tarlake.hashing import Words, hash_words
from tarlake.manifests import statistics, versions
from tarlake.readers.batches.batch import Batch
from tarlake.readers.fetch import reader
from tarlake.readers.fetch.files import Files
from tarlake.readers.fetch.plan import Plan
from tarlake.readers.fetch.supply import Supply
from tarlake.readers.order.order import Order, example_seeds
from tarlake.readers.order.steps import Draws
from tarlake.readers.streams import damage, state
from tarlake.readers.streams.advice import advise
from tarlake.readers.streams.backend import Backend
from tarlake.readers.streams.epochs import Epochs, Loop
from tarlake.readers.streams.prefetch import BURST_BYTES
from tarlake.readers.streams.ranks import Ranks
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries
from tarlake.storage.watch import Counts
from tarlake.text.tokenizers import ASSET
from tarlake.transforms.layout import Origin

_SURVEYED_EXAMPLES = 16
_SURVEYED_BYTES = 16 << 20


class _Drawn(NamedTuple):
    draws: Draws
    indices: Ints
    seeds: Words
    plan: Plan | None  # None where an index is damaged


@dataclass(frozen=True)
class Examples(Epochs):
    ranks: Ranks
    view: View
    block: int
    max_skipped: int  # negative where damage raises
    may_cache: bool = True

    @property
    def backend(self) -> Backend:
        return Backend(
            self.view, Order(self.length, self.block, self.lanes, self.shuffle), self.pace, self.may_cache
        )

    def ranked(self, needs_rank: bool) -> Self:
        rank, world_size = self.ranks.find(needs_rank)
        if world_size == self.pace.world_size and (rank == self.pace.rank or not needs_rank):
            return self
        return replace(self, pace=replace(self.pace, rank=rank, world_size=world_size))

    def tokenizers(self) -> dict[str, str]:
        asset = self.view.snapshot.manifest.assets.get(ASSET)
        return {asset.hash: str(self.view.snapshot.store)} if asset and "tokens" in self.view.fields else {}

    def origin(self) -> Origin:
        store = self.view.snapshot.store
        manifest = self.view.snapshot.manifest
        stats = {name: statistics.as_arrays(stored) for name, stored in manifest.stats.items()}
        assets = {name: partial(versions.read_checked, store, file) for name, file in manifest.assets.items()}
        return Origin(self.view.schema, stats, assets, str(store))

    def settings(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "version": self.view.snapshot.manifest.version,
            "fingerprint": self.view.fingerprint,
        }
        if digests := self.pipeline.scales():
            data["scales"] = digests
        return data | {"seed": self.seed, "shuffle": self.shuffle, "lanes": self.lanes, "block": self.block}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        state.check_examples(settings, self.view)
        state.check_scales(settings, self.pipeline.scales(), self.view)
        if not (changed := state.order_of(settings, self.settings(), self.view)):
            return self
        examples = replace(self, **changed)
        advise(examples.backend)
        return examples

    def chunk_examples(self, processes: int) -> int:
        return self.backend.chunk_examples(processes)

    def sample_input(self, spread: bool = False) -> Batch:
        if spread:
            count = min(reader.chunk_examples(self.view, _SURVEYED_BYTES) + 1, _SURVEYED_EXAMPLES)
            indices = (hash_words(np.arange(count)) % np.uint64(self.length)).view(np.int64)
        else:
            indices = np.repeat(damage.stand_in(self.view, self.max_skipped, Counts()), 2)
        valid = np.ones(len(indices), bool)
        batch = damage.read_around(self.view, indices, valid, self.max_skipped, Counts())
        return self._labelled(batch, indices, valid, example_seeds(hash_words(self.seed), indices))

    def cache_needs(self) -> tuple[int, int]:
        backend = self.backend
        return (backend.cache_needed, self.view.snapshot.cache.size) if backend.uses_cache else (0, 0)

    def without_cache(self) -> Self:
        return replace(self, may_cache=False)

    def reads(self, chunks: Iterator[Draws], loop: Loop) -> Generator[tuple[Batch, int], None, None]:
        backend = self.backend
        with closing(backend.supply(loop.watch)) as supply, closing(Files(supply)) as files:
            planned: Iterator[Any] = (self._draw(draws, backend, supply) for draws in chunks)
            if not self.view.snapshot.is_local:  # the next chunk is fetched while this one is read
                planned = (this for this, _ in pairwise(chain(planned, [None])))
            for drawn in planned:
                yield from self._read(drawn, files, loop)

    def assembled(self, read: Any) -> Batch:
        return cast(Batch, read)

    def _draw(self, draws: Draws, backend: Backend, supply: Supply) -> _Drawn:
        epochs = draws.epochs if (draws.epochs != draws.epochs[0]).any() else draws.epochs[:1]
        seeds = hash_words(*draws.salt, self.seed, epochs)
        placed = backend.order.place(seeds, draws.positions)
        plan = None
        with suppress(DamageError):
            segments = backend.segments(placed, draws.counts)
            plan = reader.plan(self.view, supply, placed.indices, draws.counts, segments)
        return _Drawn(draws, placed.indices, example_seeds(seeds, placed.indices), plan)

    def _read(self, drawn: _Drawn, files: Files, loop: Loop) -> Iterator[tuple[Batch, int]]:
        draws, all_indices, seeds, plan = drawn
        has_filler = not draws.valid.all()
        if plan is not None:
            files.use(plan.ranges, plan.maps)
        for step, (first, stop) in enumerate(pairwise(boundaries(draws.counts).tolist())):
            indices = all_indices[first:stop].copy()
            valid = draws.valid[first:stop].copy()
            try:
                if plan is None:
                    batch = reader.read(self.view, indices, loop.counts)
                else:
                    batch = plan.read(step, files, loop.buffers)
            except DamageError:
                if self.max_skipped < 0:
                    raise
                batch = damage.read_around(self.view, indices, valid, self.max_skipped, loop.counts)
            if has_filler and not valid.all():
                batch.mark(valid)
            yield (
                self._labelled(batch, indices, valid, seeds[first:stop]),
                plan.sizes[step] if plan else BURST_BYTES,
            )

    def _labelled(self, batch: Batch, indices: Ints, valid: Any, seeds: Words) -> Batch:
        batch.values["__index__"] = indices
        batch.values["__valid__"] = valid
        batch.seeds = seeds
        batch.max_skipped = self.max_skipped
        return batch
