"""The epochs of a mix. Positions run on from epoch to epoch, so a large source is seen whole."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, tee
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Batch
from tarlake.readers.fetch.reader import CHUNK_EXAMPLES
from tarlake.readers.order.passes import Stand
from tarlake.readers.order.phases import (
    Calendar,
    Mingled,
    Opening,
    Phase,
    Rules,
    Timeline,
    Weights,
)
from tarlake.readers.order.steps import Draws, Pace, Place
from tarlake.readers.streams.epochs import Epochs, Loop
from tarlake.runs import Ints, boundaries, grouped
from tarlake.transforms.layout import Origin

_CHUNK_POSITIONS = 1 << 20  # across all ranks and workers: the end of a pass looks at each of them

_timeline = lru_cache(16)(Timeline)  # so that copies of a mix do not work out its phases again


class Joiner(Protocol):
    """Makes one batch of those that a step has of its sources."""

    def merge(self, batches: Sequence[tuple[int, Ints, Batch]]) -> Batch: ...


class Dealt(NamedTuple):
    """A chunk of the mix's own draws, and the phases that they lie in."""

    draws: Draws
    clocks: Ints
    phases: list[tuple[Phase, Ints]]

    @property
    def used(self) -> set[int]:
        return {at for phase, _ in self.phases for at in phase.schedules}


class Followed(NamedTuple):
    """What takes the place of a run's past, once it has followed a change."""

    calendar: Calendar
    opening: Opening


@dataclass(frozen=True)
class Mixing(Epochs):
    """How a mix makes its batches."""

    sources: tuple[Epochs, ...]
    weights: Weights
    joiner: Joiner
    followed_at: Followed | None = None

    def ranked(self, needs_rank: bool) -> Self:
        sources = tuple(source.ranked(needs_rank) for source in self.sources)
        if all(new is old for new, old in zip(sources, self.sources)):
            return self
        return replace(self, sources=sources, pace=common_pace(sources))

    def tokenizers(self) -> dict[str, str]:
        return {name: url for at in self.peaks for name, url in self.sources[at].tokenizers().items()}

    def origin(self) -> Origin:
        return Origin()

    def chunk_examples(self, processes: int) -> int:
        """All sources together then plan as many bytes as one would alone."""
        load = sum(
            self.peaks[at] / source.chunk_examples(processes) for at, source in self._sharing().items()
        )
        return int(min(1 / load, CHUNK_EXAMPLES, _CHUNK_POSITIONS // (self.pace.world_size * processes)))

    def cache_needs(self) -> tuple[int, int]:
        needs, sizes = zip(*(source.cache_needs() for source in self._sharing().values()))
        return sum(needs), max(sizes)

    def without_cache(self) -> Self:
        return replace(self, sources=tuple(source.without_cache() for source in self.sources))

    def sample_input(self, spread: bool = False) -> Batch:
        first = next(iter(self.peaks))
        batch = self.sources[first].sample(spread)
        return self.joiner.merge([(first, np.arange(len(batch.seeds)), batch)])

    def reads(self, chunks: Iterator[Draws], loop: Loop) -> Generator[tuple[Any, int], None, None]:
        sources = self._sharing()
        # Apart for each set of sources: one that waits for its phase would hold all chunks until then.
        for used, stretch in groupby(map(self._dealt, chunks), lambda dealt: dealt.used):
            own, *copies = tee(stretch, 1 + len(used))
            with ExitStack() as stack:
                reads = {
                    at: stack.enter_context(closing(sources[at].reads(self._own(at, copy), loop)))
                    for at, copy in zip(used, copies)
                }
                for dealt in own:
                    for step in self._steps(dealt):
                        taken = [(at, places, *next(reads[at])) for at, places in step]
                        yield taken, sum(size for _, _, _, size in taken)

    def assembled(self, read: Any) -> Batch:
        return self.joiner.merge(
            [(at, places, self.sources[at].finished(own)) for at, places, own, _ in read]
        )

    def metrics(self, place: Place) -> dict[str, float]:
        clock = self.timeline.calendar.clock(place)
        phase = self.timeline.phase(clock)
        metrics: dict[str, float] = {}
        for at, (source, stand) in enumerate(zip(self.sources, phase.stands)):
            count = phase.count(at, clock)
            metrics[f"source_{at}_examples"] = stand.drawn + count
            metrics[f"source_{at}_epochs"] = stand.progress(count, source.length)
        return metrics

    @cached_property
    def timeline(self) -> Timeline:
        lengths = tuple(source.length for source in self.sources)
        calendar = Calendar(0, 0, self.length, self.length)
        opening = Opening(0, self.weights[0][1], tuple(map(Stand.first, lengths)))
        if self.followed_at is not None:
            calendar, opening = self.followed_at
        shuffled = tuple(source.shuffle for source in self.sources)
        rules = Rules(calendar, self.seed, self.lanes, self._dealt_width, lengths, shuffled)
        return _timeline(rules, opening, self.weights)

    @property
    def _dealt_width(self) -> int | None:
        return None

    @cached_property
    def peaks(self) -> dict[int, float]:
        """The largest share of each source that ever has one."""
        peaks = map(max, zip(*(shares for _, shares in self.weights)))
        return {at: peak for at, peak in enumerate(peaks) if peak}

    def _sharing(self) -> dict[int, Epochs]:
        """The sources in use. Where the cache is too small for all, those that gain most have it."""
        sources = {at: self.sources[at] for at in self.peaks}
        needs = {at: source.cache_needs() for at, source in sources.items()}
        used = 0
        for at in sorted(sources, key=lambda at: needs[at][0] / self.peaks[at]):
            need, size = needs[at]
            if used + need <= size:
                used += need
            elif need:
                sources[at] = sources[at].without_cache()
        return sources

    def _dealt(self, draws: Draws) -> Dealt:
        clocks = self.timeline.calendar.clocks(draws.epochs, draws.positions)
        return Dealt(draws, clocks, list(self.timeline.split(clocks)))

    def _steps(self, dealt: Dealt) -> Iterator[Iterable[tuple[int, Ints]]]:
        """For each step, its sources with their places in the batch."""
        owners = np.empty_like(dealt.clocks)
        for phase, places in dealt.phases:
            owners[places] = cast(Mingled, phase).owners(dealt.clocks[places])
        return map(grouped, np.split(owners, boundaries(dealt.draws.counts)[1:-1]))

    def _own(self, at: int, chunks: Iterator[Dealt]) -> Iterator[Draws]:
        """One source's draws, without the steps in which it has none."""
        for draws, clocks, phases in chunks:
            found = []
            for phase, places in phases:
                if at in phase.schedules:
                    own, numbers = phase.draws(at, clocks[places])
                    found.append((places[own], *phase.places(at, numbers)))
            places, passes, positions = found[0]
            if len(found) > 1:  # a step may lie in two phases, and is not in the order of its clocks
                joined = np.hstack(found)
                places, passes, positions = joined[:, np.argsort(joined[0])]
            if len(places):
                counts = np.diff(places.searchsorted(boundaries(draws.counts)))
                salt = (*draws.salt, self.seed, at)
                yield Draws(passes, positions, draws.valid[places], counts[counts > 0], salt)


def common_pace(sources: Sequence[Epochs]) -> Pace:
    paces = [(source.pace.batch_size, source.pace.rank, source.pace.world_size) for source in sources]
    if len(set(paces)) > 1:
        raise InputError(
            f"The streams of a mix must agree on batch_size, rank and world_size, but they have {paces}. "
            "Call `stream` with the same ones."
        )
    return replace(sources[0].pace, drop_last=any(source.pace.drop_last for source in sources))
