"""The description of a stream: something that can make the batch of any positions of any epoch."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Batch, Step
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.order.passes import Stand
from tarlake.readers.order.steps import Draws, Pace, Place
from tarlake.readers.streams.description import Loops
from tarlake.readers.streams.prefetch import ahead_of_the_loop
from tarlake.readers.streams.state import entry
from tarlake.storage.watch import Counts, Watch
from tarlake.transforms.layout import Origin

log = logging.getLogger("tarlake")

BEFORE_ALL = Place(-1, 0)  # a description that is rewound to here has no changes


class Loop(NamedTuple):
    """What all sources of one loop share."""

    counts: Counts
    watch: Watch
    buffers: Buffers


@dataclass(frozen=True)
class Epochs(ABC):
    """A `Description` of epochs of `length` positions each. They are a view's, or a mix's."""

    pipeline: Pipeline
    pace: Pace
    length: int
    seed: int
    shuffle: bool
    lanes: int
    loops: Loops
    prefetch: bool | None

    @abstractmethod
    def ranked(self, needs_rank: bool) -> Self: ...

    @abstractmethod
    def tokenizers(self) -> dict[str, str]:
        """By the hash of each stored tokenizer whose ids it gives, a dataset that has it."""

    @abstractmethod
    def origin(self) -> Origin: ...

    @abstractmethod
    def chunk_examples(self, processes: int) -> int:
        """The most examples to draw at once, where this many processes of the rank take turns at steps."""

    @abstractmethod
    def cache_needs(self) -> tuple[int, int]:
        """The bytes of the block cache that a loop keeps in use, and that cache's size."""

    @abstractmethod
    def without_cache(self) -> Self: ...

    @abstractmethod
    def reads(self, chunks: Iterator[Draws], loop: Loop) -> Generator[tuple[Any, int], None, None]:
        """What is read for each step, with its bytes. None of the user's code runs, so any thread may."""

    @abstractmethod
    def assembled(self, read: Any) -> Batch:
        """What enters the pipeline, from one of the `reads`."""

    @abstractmethod
    def sample_input(self, spread: bool = False) -> Batch:
        """One example twice, or with `spread` a few from all over, as they enter the pipeline."""

    @abstractmethod
    def settings(self, place: Place) -> dict[str, Any]:
        """All that the order from this place on depends on, as JSON values."""

    @abstractmethod
    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """With the order of saved `settings`. Raises `InputError` if they are of other data."""

    @property
    @abstractmethod
    def has_changes(self) -> bool: ...

    @abstractmethod
    def length_of(self, epoch: int) -> int:
        """It differs from `length` for an epoch that a change interrupted."""

    @abstractmethod
    def knows(self, place: Place) -> bool:
        """Whether it can make the batch that the run had here, which one from before a change may prevent."""

    @abstractmethod
    def rewound(self, place: Place) -> Self:
        """For a loop that goes back to this place: without any change that came after it."""

    @abstractmethod
    def followed(self, state: Mapping[str, Any]) -> tuple[Self, Place]: ...

    @abstractmethod
    def as_saved(self, settings: Mapping[str, Any]) -> Self:
        """On the version of saved `settings`. Raises `InputError` if this one cannot follow from there."""

    @abstractmethod
    def following(self, past: Self, stand: Stand, salt: tuple[int, ...]) -> Self:
        """Going on from where the result of `as_saved` stood. `salt` is that of its draws."""

    def metrics(self, place: Place) -> dict[str, float]:
        return {}

    def surveying(self, batch_size: int) -> Self:
        """For reading the examples of all ranks, in batches of about this size."""
        return replace(self, pace=Pace(batch_size, 0, 1, False))

    def finished(self, read: Any) -> Batch:
        return self.pipeline.run(self.assembled(read), self._survey)

    def _survey(self) -> Batch:
        return self.sample_input(spread=True)

    def sample(self, spread: bool = False) -> Batch:
        """A batch that shows what the pipeline gives. Nothing of it is counted."""
        return self.pipeline.run(self.sample_input(spread), self._survey)

    def samples(self) -> list[Batch]:
        """One of each form that its batches take."""
        return [self.sample()]

    def __len__(self) -> int:
        return self.pace.steps(self.length)

    @property
    def width(self) -> int:
        return self.pace.width

    def left(self, place: Place) -> int:
        return self.pace.steps(self.length_of(place.epoch) - place.position)

    def advanced(self, place: Place, steps: int) -> Place:
        return self.pace.advanced(self.length, place, steps, self.length_of(place.epoch))

    def started(self, epoch: int, place: Place) -> tuple[Self, Place]:
        return self.rewound(Place(epoch, 0)), Place(epoch, 0)

    def chunks(self, place: Place, which: range, most: int) -> Iterator[Draws]:
        lanes = self.lanes if self.shuffle else None
        return self.pace.chunks(self.length, lanes, place, which, most, self.length_of(place.epoch))

    def batch_at(self, place: Place) -> Any:
        """That one step, read past the cache. Nothing of it is counted."""
        counts = Counts()
        chunks = self.chunks(place, range(1), 1)
        with closing(self.without_cache().reads(chunks, Loop(counts, Watch(counts), Buffers()))) as reads:
            read, _ = next(reads)
        return self.pipeline.deliver(self.finished(read))

    def steps(self, place: Place, which: range, counts: Counts) -> Generator[Step, None, None]:
        if not len(self) and not which:
            reason = "it has drop_last, and too few examples" if self.length else "it has no examples"
            log.warning("A stream has no batch in an epoch: %s.", reason)
            return
        chunks = self.chunks(place, which, self.chunk_examples(which.step))
        loop = Loop(counts, Watch(counts), Buffers())
        with closing(ahead_of_the_loop(self.reads(chunks, loop), self.prefetch, loop.watch)) as reads:
            for read in reads:
                batch = self.finished(read)
                for transform, counted in batch.counted:
                    transform.counted(counted)
                    for name, amount in counted.items():
                        counts.add(name, amount)
                yield self.pipeline.deliver(batch), batch.skips

    def saved(self, place: Place) -> dict[str, Any]:
        return self.settings(place) | place._asdict()

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Place]:
        epochs = self.with_settings(state)
        return epochs, epochs.place_in(state)

    def place_in(self, state: Mapping[str, Any]) -> Place:
        epoch = entry(state, "epoch", int)
        place = Place(epoch, entry(state, "position", int, most=self.length_of(epoch)))
        if not self.knows(place):
            raise InputError("This state's changes contradict its position. Pass what `state_dict` returned.")
        return place
