"""`Stream`: batches in an order that can be saved and resumed."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.stages import Pipeline
from tarlake.readers.batches.tracing import trace
from tarlake.readers.order.schedule import MOST_SOURCES
from tarlake.readers.order.steps import Place
from tarlake.readers.streams.cursor import Cursor
from tarlake.readers.streams.description import Description, Loops
from tarlake.readers.streams.epochs import Epochs
from tarlake.readers.streams.family import Family
from tarlake.readers.streams.feed import MOST_EPOCHS, Feed
from tarlake.readers.streams.spec import Spec, spec_of
from tarlake.readers.streams.statistics import measure
from tarlake.transforms.actions import names_of
from tarlake.transforms.inference import Link
from tarlake.transforms.layout import Origin


class Stream(Feed):
    """An iterable of batches, and a torch `IterableDataset`. `Dataset.stream` and `tarlake.mix` make one."""

    def __repr__(self) -> str:
        pace = self._epochs.ranked(needs_rank=False).pace
        epoch, position = self._cursor.place
        return (
            f"<Stream of {self._epochs.length:,} examples in batches of {pace.batch_size}, rank {pace.rank} "
            f"of {pace.world_size}, at position {position:,} of epoch {epoch}>"
        )

    @property
    def batch_size(self) -> int:
        return self._epochs.pace.batch_size

    @property
    def num_examples(self) -> int:
        """The examples in an epoch, across all ranks."""
        return self._epochs.length

    def map(self, function: Callable[..., Any]) -> "Stream":
        """A new stream, with a `Transform` run over each batch, or a plain function on each example.

        A plain function takes and returns a dict. If it has a parameter `rng` it gets a NumPy generator that
        depends on the seed, the epoch and the example alone.
        """
        epochs = self._epochs
        sample = epochs.sample_input if epochs.length else None
        return self._with(epochs.pipeline.mapping(function, epochs.origin(), sample))

    def map_batch(self, function: Callable[[Any], Any]) -> "Stream":
        """A new stream, with a function run on each batch of tensors. The last may return anything."""
        return self._with(self._epochs.pipeline.mapping_batches(function))

    def at(self, step: int, epoch: int = 0) -> Any:
        """This rank's batch of that step, with its keys and its randomness. It reads and moves nothing else.

        Steps count from 0 at the start of `epoch`, and run on into later epochs as a training loop's do.
        """
        epochs = self._epochs.ranked(needs_rank=True)
        step = whole_number("step", step, 0, 2**62 // epochs.width)
        start = Place(whole_number("epoch", epoch, 0, MOST_EPOCHS), 0)
        if not len(epochs):
            raise InputError("This stream has no batch in an epoch. Check its filter and `drop_last`.")
        place = epochs.advanced(start, step)
        if not epochs.left(place):
            place = Place(place.epoch + 1, 0)
        if not epochs.knows(min(place, Place(start.epoch, epochs.length_of(start.epoch)))):
            raise InputError(
                f"Step {step:,} of epoch {epoch} counts from before a change that this stream has followed. "
                "Give the step within its own epoch, or ask a stream with the data and weights of that time."
            )
        if epochs.loops is Loops.RESTART:
            place = Place(0, place.position)
        return epochs.batch_at(place)

    def show(
        self, file: str | os.PathLike[str] | None = None, step: int = 0, epoch: int = 0, count: int = 8
    ) -> Any:
        """Draw `count` examples of the batch `at(step, epoch)`, with their masks, crops and packs.

        It gives a page that a notebook displays, and writes it to `file` if there is one.
        """
        from tarlake.preview.batches import page

        batch = self.at(step, epoch)
        title = f"Step {step:,} of epoch {epoch:,}"
        return page.show(self._epochs.ranked(needs_rank=True), batch, title, file, count)

    def spec(self) -> dict[str, Spec]:
        """The shape and dtype of each field of a batch."""
        return spec_of(self._epochs)

    def statistics(self, fields: str | Sequence[str]) -> dict[str, dict[str, NDArray[Any]]]:
        """Like `Dataset.stats`, but of these fields as the batches have them, after the transforms.

        It reads one epoch of all ranks' examples, and moves nothing. Fillers and padding are left out, and a
        row counts once for each window that has it.
        """
        return measure(self._epochs.ranked(needs_rank=False), names_of("fields", fields))

    def _traced(self) -> list[list[tuple[Origin, list[Link]]]]:
        """For `transforms.save`."""
        traced = _chains(self._epochs)
        if not any(links for chain in traced for _, links in chain):
            raise InputError("This stream has no transforms to save. Pass the stream that `map` returned.")
        return traced

    @property
    def _epochs(self) -> Epochs:
        return cast(Epochs, self._cursor.description)

    def _with(self, pipeline: Pipeline) -> "Stream":
        cursor = Cursor(replace(self._epochs, pipeline=pipeline), self._cursor.place, self._cursor.is_loaded)
        return Stream(Family(cursor, [self._family], is_mapped=True))


def _chains(epochs: Epochs) -> list[list[tuple[Origin, list[Link]]]]:
    """For each dataset in it, the transforms of its own stream and then those of each mix around that."""
    if not epochs.length:
        raise InputError("A stream with no examples cannot be saved. Check its filter.")
    origin = epochs.origin().renamed(epochs.pipeline.renames)
    own = origin, trace(epochs.pipeline, epochs.sample_input(spread=True))
    inner = [chain for source in getattr(epochs, "sources", ()) for chain in _chains(source)]
    return [[*chain, own] for chain in inner or [[]]]


def epochs_of(what: str, streams: Any) -> tuple[Epochs, ...]:
    """The descriptions of the streams that were given to a mix or a zip."""
    if not isinstance(streams, Sequence) or not 0 < len(streams) <= MOST_SOURCES:
        raise InputError(f"A {what} takes a list of 1 to {MOST_SOURCES:,} streams, not {streams!r:.80}.")
    for stream in streams:
        if not isinstance(stream, Stream):
            raise InputError(
                f"A {what} takes streams, not {type(stream).__name__}. Call `.stream(...)` on a dataset."
            )
    return tuple(stream._epochs.ranked(needs_rank=False) for stream in streams)


def made_of(streams: Sequence[Stream], description: Description, place: Any) -> Family:
    """The cursor of a mix or a zip of these streams, with its ties to them."""
    return Family(Cursor(description, place), [stream._family for stream in streams])


def places_of(streams: Sequence[Stream]) -> tuple[Place, ...]:
    return tuple(stream._cursor.place for stream in streams)
