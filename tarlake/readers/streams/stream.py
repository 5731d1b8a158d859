"""`Stream`: batches in an order that can be saved and resumed. `mix` makes one of several."""

import logging
import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.merging import Merger
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.order.schedule import LEAST_SHARE, MOST_SOURCES
from tarlake.readers.order.steps import Cursor
from tarlake.readers.streams.feed import Feed, Step
from tarlake.readers.streams.mix import Mixing
from tarlake.readers.streams.source import Source, entry
from tarlake.storage.watch import Counts

if TYPE_CHECKING:
    from tarlake.readers.streams.spec import Spec

log = logging.getLogger("tarlake")

_START = Cursor(0, 0)


class Stream(Feed[Cursor]):
    """An iterable of batches, and a torch `IterableDataset`. `Dataset.stream` and `tarlake.mix` make one."""

    def __init__(self, source: Source, cursor: Cursor = _START) -> None:
        self._source = source
        super().__init__(cursor)

    def __len__(self) -> int:
        return self._source.pace.steps(self._source.length)

    def __repr__(self) -> str:
        pace, (epoch, position) = self._source.pace, self._here()
        return (
            f"<Stream of {self._source.length:,} examples in batches of {pace.batch_size}, rank {pace.rank} "
            f"of {pace.world_size}, at position {position:,} of epoch {epoch}>"
        )

    @property
    def batch_size(self) -> int:
        return self._source.pace.batch_size

    def map(self, function: Callable[..., Any]) -> "Stream":
        """A new stream, with a transform of ours run over each batch, or a plain function on each example.

        A plain function takes and returns a dict. If it has a parameter `rng` it gets a NumPy generator that
        depends on the seed, the epoch and the example alone.
        """
        return self._with(self._source.pipeline.mapping(function, self._source.context()))

    def map_batch(self, function: Callable[[Any], Any]) -> "Stream":
        """A new stream, with a function run on each batch of tensors. The last may return anything."""
        return self._with(self._source.pipeline.mapping_batches(function))

    def spec(self) -> "dict[str, Spec]":
        """The shape and dtype of each key of a batch."""
        from tarlake.readers.streams.spec import spec_of

        return spec_of(self._source)

    def _with(self, pipeline: Pipeline) -> "Stream":
        stream = Stream(replace(self._source, pipeline=pipeline), self._here())
        stream._just_loaded = self._just_loaded
        return stream

    @property
    def _width(self) -> int:
        return self._source.pace.width

    def _left(self, cursor: Cursor) -> int:
        return self._source.pace.steps(self._source.length - cursor.position)

    def _advanced(self, cursor: Cursor, steps: int) -> Cursor:
        return self._source.pace.advanced(self._source.length, cursor, steps)

    def _start_of(self, epoch: int, cursor: Cursor) -> Cursor:
        return Cursor(epoch, 0)

    def _steps(self, cursor: Cursor, steps: range, counts: Counts) -> Generator[Step, None, None]:
        source = self._source
        if not len(self):
            log.warning("%r has no batch in an epoch%s.", self, ", as drop_last is set" * bool(source.length))
            return
        most, deliver = source.chunk_examples(steps.step), source.pipeline.deliver
        chunks = partial(source.pace.chunks, source.length, source.shuffle, cursor, steps, most)
        with closing(source.batches(chunks, counts)) as batches:
            for batch in batches:
                for transform, report in batch.reports:
                    transform.file(report)
                    for name, amount in report.counts.items():
                        counts.add(name, amount)
                yield Step(deliver(batch), batch.skips)

    def _save(self, cursor: Cursor) -> dict[str, Any]:
        return self._source.settings() | cursor._asdict()

    def _restore(self, state: Mapping[str, Any]) -> Cursor:
        source = self._source.restored(state)
        cursor = Cursor(entry(state, "epoch", int), entry(state, "position", int, most=source.length))
        self._source = source
        return cursor


def mix(
    streams: Sequence[Stream],
    weights: Sequence[float] | None = None,
    examples: int | None = None,
    seed: int = 0,
) -> Stream:
    """One stream that draws from several, each with its own transforms. `__source__` tells which.

    A source that runs out starts again in a new order. A key that a source lacks is zero there, or None in a
    list. Building the mix reads one example of each source, to check that their batches can be stacked.

    Args:
        streams: They agree on batch size, rank and world size. Where they have got to does not matter.
        weights: Each one's share of the examples, in any unit. By default, their lengths.
        examples: The length of an epoch, across all ranks. By default, the sum of their lengths.
        seed: Changes the order of every source.
    """
    sources = tuple(stream._source for stream in checked_streams("mix", streams))
    paces = [(source.pace.batch_size, source.pace.rank, source.pace.world_size) for source in sources]
    if len(set(paces)) > 1:
        raise InputError(
            f"The streams of a mix must agree on batch_size, rank and world_size, but they have {paces}. "
            "Call `stream` with the same ones."
        )
    shares = _shares([source.length for source in sources] if weights is None else weights, len(sources))
    used = {at: source for at, source in enumerate(sources) if shares[at]}
    if empty := [at for at, source in used.items() if not source.length]:
        raise InputError(
            f"Source {empty[0]} of the mix has no examples. Check its filter, or give it the weight 0."
        )
    length = sum(source.length for source in used.values()) if examples is None else examples
    length, seed = whole_number("examples", length, 1, 2**37), whole_number("seed", seed, 0, 2**64 - 1)
    merger = Merger.of({at: (source.pipeline.layout, source.sample()) for at, source in used.items()})
    pace = replace(sources[0].pace, drop_last=any(source.pace.drop_last for source in sources))
    lanes = sources[0].lanes
    return Stream(Mixing(Pipeline(merger.layout), pace, length, seed, True, lanes, sources, shares, merger))


def checked_streams(what: str, streams: Any) -> list[Stream]:
    if not isinstance(streams, Sequence) or not 0 < len(streams) <= MOST_SOURCES:
        raise InputError(f"A {what} takes a list of 1 to {MOST_SOURCES:,} streams, not {streams!r:.80}.")
    for stream in streams:
        if not isinstance(stream, Stream):
            raise InputError(
                f"A {what} takes streams, not {type(stream).__name__}. Call `.stream(...)` on a dataset."
            )
    return list(streams)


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
