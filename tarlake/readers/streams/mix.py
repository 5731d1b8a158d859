"""The source of a mix: other sources, each with its own transforms, drawn from by weight."""

import logging
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from tarlake.errors import InputError
from tarlake.readers.batches.merging import Merger
from tarlake.readers.batches.stages import Batch
from tarlake.readers.fetch.reader import CHUNK_EXAMPLES
from tarlake.readers.order.schedule import Schedule
from tarlake.readers.order.steps import Draws
from tarlake.readers.streams.source import Source, entry
from tarlake.runs import Ints, boundaries, grouped
from tarlake.storage.watch import Counts
from tarlake.transforms.layout import Context

log = logging.getLogger("tarlake")

_CHUNK_POSITIONS = 1 << 20  # across all ranks and workers: the end of a pass looks at each of them


@dataclass(frozen=True)
class Mixing(Source):
    """Its positions run on from epoch to epoch, so a source larger than an epoch is still seen whole."""

    sources: tuple[Source, ...]
    weights: tuple[float, ...]  # they add up to 1
    merger: Merger

    def context(self) -> Context:
        return Context()

    def settings(self) -> dict[str, Any]:
        sources = [
            source.settings() | {"weight": weight} for source, weight in zip(self.sources, self.weights)
        ]
        return {"examples": self.length, "seed": self.seed, "lanes": self.lanes, "sources": sources}

    def restored(self, settings: Mapping[str, Any]) -> Self:
        saved, examples = entry(settings, "sources", list), entry(settings, "examples", int)
        weights = tuple(entry(source, "weight", float) for source in saved)
        if (weights, examples) != (self.weights, self.length):
            raise InputError(
                f"The state is of a mix with the weights {list(weights)} and examples={examples}, but this "
                f"one has {list(self.weights)} and examples={self.length}. Build the same mix to resume it."
            )
        sources = tuple(source.restored(own) for source, own in zip(self.sources, saved))
        seed, lanes = entry(settings, "seed", int, most=2**64 - 1), entry(settings, "lanes", int, 1)
        if seed != self.seed:
            log.warning("To resume exactly, the mix takes the state's seed, %d.", seed)
        return replace(self, sources=sources, seed=seed, lanes=lanes)

    def chunk_examples(self, processes: int) -> int:
        own = (self.sources[at].chunk_examples(processes) / self.weights[at] for at in self._schedules)
        return int(min(*own, CHUNK_EXAMPLES, _CHUNK_POSITIONS // (self.pace.world_size * processes)))

    def sample(self) -> Batch:
        first = next(iter(self._schedules))
        return self.pipeline.run(self.merger.merge([(first, np.arange(2), self.sources[first].sample())]))

    def batches(self, chunks: Callable[[], Iterator[Draws]], counts: Counts) -> Generator[Batch, None, None]:
        with ExitStack() as stack:
            batches = {
                at: stack.enter_context(
                    closing(self.sources[at].batches(partial(self._own, at, chunks), counts))
                )
                for at in self._schedules
            }
            for draws in chunks():
                owners, positions = np.empty_like(draws.positions), self._positions(draws)
                for at, schedule in self._schedules.items():
                    owners[schedule.tickets(positions)[0]] = at
                for step in np.split(owners, boundaries(draws.counts)[1:-1]):
                    parts = [(at, places, next(batches[at])) for at, places in grouped(step)]
                    yield self.pipeline.run(self.merger.merge(parts))

    @cached_property
    def _schedules(self) -> dict[int, Schedule]:
        used = (at for at, weight in enumerate(self.weights) if weight)
        return {at: Schedule.of(self.weights, at, self.lanes, self.seed) for at in used}

    def _positions(self, draws: Draws) -> Ints:
        return draws.epochs * self.length + draws.positions

    def _own(self, at: int, chunks: Callable[[], Iterator[Draws]]) -> Iterator[Draws]:
        """One source's draws, without the steps in which it has none."""
        source, schedule = self.sources[at], self._schedules[at]
        for draws in chunks():
            places, tickets = schedule.tickets(self._positions(draws))
            if len(places):
                passes, positions = np.divmod(
                    schedule.draws(tickets, source.length, not source.shuffle), source.length
                )
                counts = np.diff(places.searchsorted(boundaries(draws.counts)))
                yield Draws(
                    passes, positions, draws.valid[places], counts[counts > 0], (*draws.salt, self.seed, at)
                )
