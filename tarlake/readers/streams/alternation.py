"""A mix that takes each step from one source, so that their batches need not stack."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.collate import forms_in
from tarlake.readers.batches.merging import SOURCE
from tarlake.readers.batches.stages import check_whole
from tarlake.readers.order.phases import Alternating
from tarlake.readers.order.steps import Draws, Place
from tarlake.readers.streams.mixing import Dealt
from tarlake.readers.streams.resumable_mix import ResumableMix
from tarlake.runs import Ints, boundaries, ints
from tarlake.tensors import to_arrays
from tarlake.transforms.layout import Form, Layout

_WHOLE = ints([])  # the places of a source that has the whole batch, which nothing asks for


@dataclass(frozen=True)
class Turns:
    """The `Joiner` of an alternating mix. A batch stays as its source gave it, and gains `__source__`."""

    layout: Layout

    @classmethod
    def of(cls, samples: Mapping[int, tuple[Layout, Batch]]) -> Self:
        """From a batch of each source. The layout is certain only if all have the same."""
        each = []
        for layout, batch in samples.values():
            check_whole(batch)
            each.append(
                {
                    name: _as_seen(form, batch.values.get(name))
                    for name, form in forms_in(batch, layout).items()
                }
            )
        forms: dict[str, Form] = {}
        for own in each:
            forms |= {name: _either(forms.get(name, form), form) for name, form in own.items()}
        is_certain = all(layout.certain for layout, _ in samples.values())
        return cls(Layout(forms, is_certain and all(own == forms for own in each)))

    def merge(self, batches: Sequence[tuple[int, Ints, Batch]]) -> Batch:
        ((at, _, batch),) = batches
        check_whole(batch)
        batch.values = {**to_arrays(batch.values), SOURCE: np.full(len(batch.seeds), at)}
        return batch


@dataclass(frozen=True)
class Alternation(ResumableMix):
    """The steps decide the order here, so a state holds the global batch."""

    def settings(self, place: Place) -> dict[str, Any]:
        return super().settings(place) | {"alternate": self.width}

    def samples(self) -> list[Batch]:
        inputs = (self.joiner.merge([(at, _WHOLE, self.sources[at].sample())]) for at in self.peaks)
        return [self.pipeline.run(batch, None) for batch in inputs]

    def surveying(self, batch_size: int) -> Self:
        return super().surveying(self.width)

    @property
    def _dealt_width(self) -> int:
        return self.width

    def _steps(self, dealt: Dealt) -> Iterator[Iterable[tuple[int, Ints]]]:
        for phase, clocks in _by_phase(dealt):
            owners = np.empty_like(clocks)
            for at in phase.schedules:
                owners[phase.draws(at, clocks)[0]] = at
            yield from ([(at, _WHOLE)] for at in owners.tolist())

    def _own(self, at: int, chunks: Iterator[Dealt]) -> Iterator[Draws]:
        source = self.sources[at]
        for dealt in chunks:
            for phase, clocks in _by_phase(dealt):
                if at not in phase.schedules:
                    continue
                steps, firsts = phase.draws(at, clocks)
                if len(steps):
                    lanes = source.lanes if source.shuffle else None
                    own = self.pace.share(steps, firsts, phase.sizes(clocks[steps]), lanes)
                    yield Draws(*phase.places(at, own.positions), own.valid, own.counts, (self.seed, at))

    def _interrupted_length(self, past: Self, place: Place, added: int) -> int:
        if place.position % self.width:  # it has had its short step
            return place.position
        return super()._interrupted_length(past, place, added)

    def _check_steps(self, settings: Mapping[str, Any]) -> None:
        width = settings.get("alternate")
        if width is None:
            raise InputError(
                "The state is not of a mix with alternate=True. Build the same mix to resume it."
            )
        if width != self.width and (settings.get("epoch"), settings.get("position")) != (0, 0):
            raise InputError(
                f"With alternate=True a mix resumes only on the same global batch. The state's was "
                f"{width}, but batch_size {self.pace.batch_size} on {self.pace.world_size} ranks makes "
                f"{self.width}. Change batch_size to match."
            )


def _by_phase(dealt: Dealt) -> Iterator[tuple[Alternating, Ints]]:
    """Each phase, with a clock of each of its steps."""
    heads = boundaries(dealt.draws.counts)[:-1]
    for phase, places in dealt.phases:
        yield cast(Alternating, phase), dealt.clocks[heads[(heads >= places[0]) & (heads <= places[-1])]]


def _as_seen(form: Form, column: Any) -> Form:
    """With the sample's shape, which a user's function may have changed."""
    shape = tuple(getattr(column, "shape", ())[1:])
    if form.shape is None or len(shape) != len(form.shape):
        return form._replace(shape=None)
    return form._replace(
        shape=tuple(None if wanted is None else size for wanted, size in zip(form.shape, shape))
    )


def _either(one: Form, other: Form) -> Form:
    """What holds for both."""
    if one == other:
        return one
    flags: list[Any] = [a or b for a, b in zip(one[2:], other[2:])]
    form = Form(None, None, *flags)._replace(offsets=one.offsets if one.offsets == other.offsets else ())
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return form
    shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape))
    return form._replace(dtype=one.dtype if one.dtype == other.dtype else None, shape=shape)
