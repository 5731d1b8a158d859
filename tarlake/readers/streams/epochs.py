"""The description of a stream: something that can make the batch of any positions of any epoch."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tarlake.readers.batches.batch import Batch, Step
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.order.steps import Draws, Pace, Place
from tarlake.readers.streams.description import Loops
from tarlake.readers.streams.prefetch import ahead_of_the_loop
from tarlake.readers.streams.state import entry
from tarlake.storage.watch import Counts, Watch
from tarlake.transforms.layout import Origin

log = logging.getLogger("tarlake")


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
    def settings(self) -> dict[str, Any]:
        """All that the order depends on, as JSON values."""

    @abstractmethod
    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """With the order of saved `settings`. Raises `InputError` if they are of other data."""

    def finished(self, read: Any) -> Batch:
        return self.pipeline.run(self.assembled(read), self._survey)

    def _survey(self) -> Batch:
        return self.sample_input(spread=True)

    def sample(self, spread: bool = False) -> Batch:
        """A batch that shows what the pipeline gives. Nothing of it is counted."""
        return self.pipeline.run(self.sample_input(spread), self._survey)

    def __len__(self) -> int:
        return self.pace.steps(self.length)

    @property
    def width(self) -> int:
        return self.pace.width

    def left(self, place: Place) -> int:
        return self.pace.steps(self.length - place.position)

    def advanced(self, place: Place, steps: int) -> Place:
        return self.pace.advanced(self.length, place, steps)

    def start_of(self, epoch: int, place: Place) -> Place:
        return Place(epoch, 0)

    def steps(self, place: Place, which: range, counts: Counts) -> Generator[Step, None, None]:
        if not len(self):
            reason = "it has drop_last, and too few examples" if self.length else "it has no examples"
            log.warning("A stream has no batch in an epoch: %s.", reason)
            return
        most = self.chunk_examples(which.step)
        chunks = self.pace.chunks(self.length, self.lanes if self.shuffle else None, place, which, most)
        loop = Loop(counts, Watch(counts), Buffers())
        with closing(ahead_of_the_loop(self.reads(chunks, loop), self.prefetch, loop.watch)) as reads:
            for read in reads:
                batch = self.finished(read)
                for transform, counted in batch.counted:
                    transform.counted(counted)
                    for name, amount in counted.items():
                        counts.add(name, amount)
                yield Step(self.pipeline.deliver(batch), batch.skips)

    def saved(self, place: Place) -> dict[str, Any]:
        return self.settings() | place._asdict()

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, Place]:
        epochs = self.with_settings(state)
        return epochs, Place(entry(state, "epoch", int), entry(state, "position", int, most=self.length))
