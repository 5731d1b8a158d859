"""The epochs of one view: its examples in their order."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from tarlake.errors import DamageError, InputError
from tarlake.hashing import Words, hash_words
from tarlake.manifests import statistics, versions
from tarlake.readers.batches.batch import Batch
from tarlake.readers.fetch import reader
from tarlake.readers.fetch.files import Files
from tarlake.readers.fetch.plan import Plan
from tarlake.readers.fetch.supply import Supply
from tarlake.readers.order.order import Order, block_examples, example_seeds
from tarlake.readers.order.passes import Stand
from tarlake.readers.order.steps import Draws, Place
from tarlake.readers.streams import damage, state
from tarlake.readers.streams.advice import advise
from tarlake.readers.streams.arrangement import Arrangement
from tarlake.readers.streams.backend import Backend
from tarlake.readers.streams.epochs import BEFORE_ALL, Epochs, Loop
from tarlake.readers.streams.following import Changes, Departure, check_statistics, saved_view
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
    bucket_by: str | None = None  # a field's stored name
    changes: Changes | None = None

    @property
    def arrangement(self) -> Arrangement:
        order = Order(self.length, self.block, self.lanes, self.shuffle)
        return Arrangement(self.view, order, self.bucket_by)

    @property
    def backend(self) -> Backend:
        has_buckets = self.bucket_by is not None
        return Backend(self.view, self.arrangement.order, self.pace, self.may_cache, has_buckets)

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

    def settings(self, place: Place) -> dict[str, Any]:
        settings = state.of_view(self.view)
        if digests := self.pipeline.scales():
            settings["scales"] = digests
        settings |= {"seed": self.seed, "shuffle": self.shuffle, "lanes": self.lanes, "block": self.block}
        if self.bucket_by is not None:
            settings["bucket_by"] = self.bucket_by
        if self.changes is not None and place.epoch <= self.changes.epoch:
            settings["changes"] = self.changes.saved()
        return settings

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        state.check_examples(settings, self.view)
        state.check_scales(settings, self.pipeline.scales(), self.view)
        examples = self
        own = self.settings(BEFORE_ALL)
        if changed := state.order_of(settings, own, self.view):
            examples = replace(self, **changed)
            advise(examples.backend)
        saved = settings.get("changes")
        if not changed and saved == own.get("changes"):
            return self
        changes = None if saved is None else Changes.loaded(saved, examples.arrangement)
        return replace(examples, changes=changes)

    @property
    def has_changes(self) -> bool:
        return self.changes is not None

    def length_of(self, epoch: int) -> int:
        if self.changes is not None and epoch == self.changes.epoch:
            return self.changes.length
        return self.length

    def knows(self, place: Place) -> bool:
        return self.changes is None or place.epoch >= self.changes.epoch

    def rewound(self, place: Place) -> Self:
        if self.changes is None or place >= (self.changes.epoch, self.changes.departures[-1].position):
            return self
        return replace(self, changes=None)

    def followed(self, saved: Mapping[str, Any]) -> tuple[Self, Place]:
        past = self.as_saved(saved)
        if not self.length:
            raise InputError(f"Cannot follow to {self.view.snapshot}: this view has no examples left there.")
        place = past.place_in(saved)
        return self.following(past, Stand(*place, (), past.length_of(place.epoch), 0), ()), place

    def as_saved(self, settings: Mapping[str, Any]) -> Self:
        with suppress(state.ChangedError):
            return self.with_settings(settings)
        view = saved_view(settings, self.view)
        past = replace(self, view=view, length=len(view), changes=None)
        check_statistics(self.pipeline, past.origin(), self.origin(), view)
        state.check_scales(settings, self.pipeline.scales(), self.view)
        return replace(past, block=state.entry(settings, "block", int, 1)).with_settings(settings)

    def following(self, past: Self, stand: Stand, salt: tuple[int, ...]) -> Self:
        if past.view is self.view:
            return past
        kind = self.view.kind
        block = block_examples(self.length, kind.size, kind.least_block, past.lanes, past.shuffle)
        examples = replace(past, view=self.view, length=self.length, block=block, changes=None)
        if not stand.position and not stand.ahead:
            return examples
        departures = [Departure(past.view, past.block, stand.position, stand.ahead)]
        if past.changes is not None and past.changes.epoch == stand.epoch:
            departures[:0] = past.changes.departures
        key = int(hash_words(*salt, past.seed, stand.epoch)[0])
        return replace(examples, changes=Changes.of(stand.epoch, key, departures, examples.arrangement))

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
                reads = self._read(drawn, files, loop)
                yield from reads if self.changes is None else self.changes.relabelled(reads)

    def assembled(self, read: Any) -> Batch:
        batch: Batch = read
        return batch

    @property
    def _read_view(self) -> View:
        return self.view if self.changes is None else self.changes.bridge.view

    def _draw(self, draws: Draws, backend: Backend, supply: Supply) -> _Drawn:
        epochs = draws.epochs if (draws.epochs != draws.epochs[0]).any() else draws.epochs[:1]
        keys = hash_words(*draws.salt, self.seed, epochs)
        if self.changes is None:
            placed, seeds = self.arrangement.arrange(keys, draws.positions, supply.store)
        else:
            placed, seeds, is_there = self.changes.arrange(draws.epochs, keys, draws.positions, supply.store)
            draws = draws._replace(valid=draws.valid & is_there)
        plan = None
        with suppress(DamageError):
            segments = backend.segments(placed, draws.counts)
            plan = reader.plan(self._read_view, supply, placed.indices, draws.counts, segments)
        return _Drawn(draws, placed.indices, seeds, plan)

    def _read(self, drawn: _Drawn, files: Files, loop: Loop) -> Iterator[tuple[Batch, int]]:
        draws, all_indices, seeds, plan = drawn
        view = self._read_view
        has_filler = not draws.valid.all()
        if plan is not None:
            files.use(plan.ranges, plan.maps)
        for step, (first, stop) in enumerate(pairwise(boundaries(draws.counts).tolist())):
            indices = all_indices[first:stop].copy()
            valid = draws.valid[first:stop].copy()
            try:
                if plan is None:
                    batch = reader.read(view, indices, loop.counts)
                else:
                    batch = plan.read(step, files, loop.buffers)
            except DamageError:
                if self.max_skipped < 0:
                    raise
                batch = damage.read_around(view, indices, valid, self.max_skipped, loop.counts)
            if has_filler and not valid.all():
                batch.mark(valid)
            size = BURST_BYTES if plan is None else plan.sizes[step]
            yield self._labelled(batch, indices, valid, seeds[first:stop]), size

    def _labelled(self, batch: Batch, indices: Ints, valid: Any, seeds: Words) -> Batch:
        batch.values["__index__"] = indices
        batch.values["__valid__"] = valid
        batch.seeds = seeds
        batch.max_skipped = self.max_skipped
        return batch
