"""`mix`: one stream that draws by weight from several, each with its own transforms."""

import logging
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import tee
from numbers import Real
from typing import Any, Self

import numpy as np

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.merging import Merger
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.fetch.reader import CHUNK_EXAMPLES
from tarlake.readers.order.order import MOST_LANES
from tarlake.readers.order.schedule import LEAST_SHARE, Schedule
from tarlake.readers.order.steps import Draws, Pace, Place
from tarlake.readers.streams.description import Loops
from tarlake.readers.streams.epochs import Epochs, Loop
from tarlake.readers.streams.state import entry
from tarlake.readers.streams.stream import Stream, epochs_of, made_of
from tarlake.runs import Ints, boundaries, grouped
from tarlake.transforms.layout import Origin

log = logging.getLogger("tarlake")

_CHUNK_POSITIONS = 1 << 20  # across all ranks and workers: the end of a pass looks at each of them


@dataclass(frozen=True)
class Mixing(Epochs):
    """The epochs of a mix. Positions run on from epoch to epoch, so a large source is seen whole."""

    sources: tuple[Epochs, ...]
    weights: tuple[float, ...]  # they add up to 1
    merger: Merger

    def ranked(self, needs_rank: bool) -> Self:
        sources = tuple(source.ranked(needs_rank) for source in self.sources)
        if all(new is old for new, old in zip(sources, self.sources)):
            return self
        return replace(self, sources=sources, pace=_common_pace(sources))

    def tokenizers(self) -> dict[str, str]:
        return {name: url for at in self._schedules for name, url in self.sources[at].tokenizers().items()}

    def origin(self) -> Origin:
        return Origin()

    def settings(self) -> dict[str, Any]:
        sources = [
            source.settings() | {"weight": weight} for source, weight in zip(self.sources, self.weights)
        ]
        return {"examples": self.length, "seed": self.seed, "lanes": self.lanes, "sources": sources}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        saved = entry(settings, "sources", list)
        examples = entry(settings, "examples", int)
        weights = tuple(entry(source, "weight", float) for source in saved)
        # The same weights in another unit round differently. The state's decide the order.
        is_same = len(weights) == len(self.weights) and all(map(math.isclose, weights, self.weights))
        if not is_same or examples != self.length:
            raise InputError(
                f"The state is of a mix with the weights {list(weights)} and examples={examples}, but this "
                f"one has {list(self.weights)} and examples={self.length}. Build the same mix to resume it."
            )
        sources = tuple(source.with_settings(own) for source, own in zip(self.sources, saved))
        seed = entry(settings, "seed", int, most=2**64 - 1)
        lanes = entry(settings, "lanes", int, 1, MOST_LANES)
        if seed != self.seed:
            log.warning("To resume exactly, the mix takes the state's seed, %d.", seed)
        return replace(self, sources=sources, weights=weights, seed=seed, lanes=lanes)

    def chunk_examples(self, processes: int) -> int:
        """All sources together then plan as many bytes as one would alone."""
        load = sum(
            self.weights[at] / source.chunk_examples(processes) for at, source in self._sharing().items()
        )
        return int(min(1 / load, CHUNK_EXAMPLES, _CHUNK_POSITIONS // (self.pace.world_size * processes)))

    def cache_needs(self) -> tuple[int, int]:
        needs, sizes = zip(*(source.cache_needs() for source in self._sharing().values()))
        return sum(needs), max(sizes)

    def without_cache(self) -> Self:
        return replace(self, sources=tuple(source.without_cache() for source in self.sources))

    def sample_input(self, spread: bool = False) -> Batch:
        first = next(iter(self._schedules))
        batch = self.sources[first].sample(spread)
        return self.merger.merge([(first, np.arange(len(batch.seeds)), batch)])

    def reads(self, chunks: Iterator[Draws], loop: Loop) -> Generator[tuple[Any, int], None, None]:
        sources = self._sharing()
        chunks, *copies = tee(chunks, 1 + len(sources))
        with ExitStack() as stack:
            reads = {
                at: stack.enter_context(closing(source.reads(self._own(at, own), loop)))
                for (at, source), own in zip(sources.items(), copies)
            }
            for draws in chunks:
                owners = np.empty_like(draws.positions)
                positions = self._positions(draws)
                for at, schedule in self._schedules.items():
                    owners[schedule.tickets(positions)[0]] = at
                for step in np.split(owners, boundaries(draws.counts)[1:-1]):
                    taken = [(at, places, *next(reads[at])) for at, places in grouped(step)]
                    yield taken, sum(size for _, _, _, size in taken)

    def assembled(self, read: Any) -> Batch:
        return self.merger.merge(
            [(at, places, self.sources[at].finished(own)) for at, places, own, _ in read]
        )

    def _sharing(self) -> dict[int, Epochs]:
        """The sources in use. Where the cache is too small for all, those that gain most have it."""
        sources = {at: self.sources[at] for at in self._schedules}
        needs = {at: source.cache_needs() for at, source in sources.items()}
        used = 0
        for at in sorted(sources, key=lambda at: needs[at][0] / self.weights[at]):
            need, size = needs[at]
            if used + need <= size:
                used += need
            elif need:
                sources[at] = sources[at].without_cache()
        return sources

    @cached_property
    def _schedules(self) -> dict[int, Schedule]:
        used = (at for at, weight in enumerate(self.weights) if weight)
        return {at: Schedule.of(self.weights, at, self.lanes, self.seed) for at in used}

    def _positions(self, draws: Draws) -> Ints:
        return draws.epochs * self.length + draws.positions

    def _own(self, at: int, chunks: Iterator[Draws]) -> Iterator[Draws]:
        """One source's draws, without the steps in which it has none."""
        source, schedule = self.sources[at], self._schedules[at]
        for draws in chunks:
            places, tickets = schedule.tickets(self._positions(draws))
            if len(places):
                passes, positions = np.divmod(
                    schedule.draws(tickets, source.length, not source.shuffle), source.length
                )
                counts = np.diff(places.searchsorted(boundaries(draws.counts)))
                yield Draws(
                    passes, positions, draws.valid[places], counts[counts > 0], (*draws.salt, self.seed, at)
                )


def mix(
    streams: Sequence[Stream],
    weights: Sequence[float] | None = None,
    examples: int | None = None,
    seed: int = 0,
    *,
    same_tokenizer: bool = True,
) -> Stream:
    """One stream that draws from several, each with its own transforms. `__source__` tells which.

    A source that runs out starts again in a new order. A field that a source lacks is zero there, or None in
    a list. A mask that it had no need of is true. Building the mix reads one example of each source, to check
    that their batches can be stacked.

    Args:
        streams: They agree on batch size, rank and world size. Where they have got to does not matter.
        weights: Each one's share of the examples, in any unit. By default, their lengths.
        examples: The length of an epoch, across all ranks. By default, the sum of their lengths.
        seed: Changes the order of every source.
        same_tokenizer: Whether to refuse datasets whose stored tokenizers differ.
    """
    sources = epochs_of("mix", streams)
    pace = _common_pace(sources)
    formats = {source.pipeline.gives_tensors for source in sources}
    if len(formats) > 1:
        raise InputError("The streams of a mix must agree on `format`. Call `stream` with the same one.")
    shares = _shares([source.length for source in sources] if weights is None else weights, len(sources))
    used = {at: source for at, source in enumerate(sources) if shares[at]}
    if empty := [at for at, source in used.items() if not source.length]:
        raise InputError(
            f"Source {empty[0]} of the mix has no examples. Check its filter, or give it the weight 0."
        )
    length = sum(source.length for source in used.values()) if examples is None else examples
    length = whole_number("examples", length, 1, 2**37)
    seed = whole_number("seed", seed, 0, 2**64 - 1)
    merger = Merger.of({at: (source.pipeline.layout, source.sample()) for at, source in used.items()})
    loops = Loops.of_all("mix", [source.loops for source in used.values()])
    prefetch = max((source.prefetch for source in sources), key=[False, None, True].index)
    pipeline = Pipeline(merger.layout, formats.pop())
    epochs = Mixing(
        pipeline, pace, length, seed, True, sources[0].lanes, loops, prefetch, sources, shares, merger
    )
    if same_tokenizer and len(urls := list(epochs.tokenizers().values())) > 1:
        raise InputError(
            f"{urls[0]} and {urls[1]} were written with different tokenizers, so one id would stand for two "
            "things in the mix. Write them with the same --tokenizer. If you map their ids to one "
            "vocabulary, pass same_tokenizer=False."
        )
    return Stream(made_of(streams, epochs, Place(0, 0)))


def _common_pace(sources: Sequence[Epochs]) -> Pace:
    paces = [(source.pace.batch_size, source.pace.rank, source.pace.world_size) for source in sources]
    if len(set(paces)) > 1:
        raise InputError(
            f"The streams of a mix must agree on batch_size, rank and world_size, but they have {paces}. "
            "Call `stream` with the same ones."
        )
    return replace(sources[0].pace, drop_last=any(source.pace.drop_last for source in sources))


def _shares(weights: Any, count: int) -> tuple[float, ...]:
    given = weights.tolist() if hasattr(weights, "tolist") else weights
    usable = isinstance(given, Sequence) and all(
        isinstance(one, Real) and 0 <= float(one) < math.inf for one in given
    )
    if not usable or len(given) != count or not any(given):
        raise InputError(
            f"A mix of {count} streams needs {count} weights of 0 or more, not all 0, but got {weights!r}."
        )
    shares = tuple(float(one) / math.fsum(given) for one in given)
    if any(0 < share < LEAST_SHARE for share in shares):
        raise InputError(
            f"Of the weights {weights!r}, one is under a millionth of their sum. Raise it, or make it 0."
        )
    return shares
