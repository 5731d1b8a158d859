"""`zip`: several streams side by side, each going on into its own next epoch when it runs out."""

import builtins
import operator
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, cast

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.batch import Step
from tarlake.readers.order.steps import Pace, Place
from tarlake.readers.streams.description import Loops, resumed
from tarlake.readers.streams.epochs import Epochs
from tarlake.readers.streams.feed import Feed
from tarlake.readers.streams.state import entry
from tarlake.readers.streams.stream import Stream, epochs_of, made_of, places_of
from tarlake.storage.watch import Counts


class _Places(NamedTuple):
    epoch: int
    step: int
    own: tuple[Place, ...]  # each stream's
    first: tuple[Place, ...] | None  # theirs at the start of this epoch. Some states do not tell


@dataclass(frozen=True)
class _Zipped:
    """The description of a zip."""

    streams: tuple[Epochs, ...]
    until: str | int
    origin: _Places
    loops: Loops

    def __len__(self) -> int:
        if isinstance(self.until, int):
            return self.until
        return {"shortest": min, "longest": max}[self.until](map(len, self.streams))

    @property
    def width(self) -> int:
        return sum(stream.width for stream in self.streams)

    @property
    def pace(self) -> Pace:
        return self.streams[0].pace

    @property
    def has_changes(self) -> bool:
        return any(stream.has_changes for stream in self.streams)

    def metrics(self, place: _Places) -> dict[str, float]:
        each = (stream.metrics(own) for stream, own in builtins.zip(self.streams, place.own))
        return {f"stream_{at}_{name}": value for at, own in enumerate(each) for name, value in own.items()}

    def ranked(self, needs_rank: bool) -> Self:
        streams = tuple(stream.ranked(needs_rank) for stream in self.streams)
        return self if all(map(operator.is_, streams, self.streams)) else replace(self, streams=streams)

    def left(self, place: _Places) -> int:
        return len(self) - place.step

    def advanced(self, place: _Places, steps: int) -> _Places:
        own = tuple(stream.advanced(one, steps) for stream, one in builtins.zip(self.streams, place.own))
        return _Places(place.epoch, place.step + steps, own, place.first)

    def leads_to(self, place: _Places) -> bool:
        """Whether its own steps, from its origin on, come to this place."""
        return self.advanced(self.origin, place.epoch * len(self) + place.step).own == place.own

    def started(self, epoch: int, place: _Places) -> tuple[Self, _Places]:
        zipped = self
        if (epoch, 0) < place[:2] or (epoch == place.epoch and place.first not in (None, place.own)):
            if epoch == place.epoch and place.first is not None:
                return self, _Places(epoch, 0, place.first, place.first)
            # An earlier place can be worked out only if neither the global batch nor the data has changed.
            streams = tuple(
                stream.rewound(own) for stream, own in builtins.zip(self.streams, self.origin.own)
            )
            zipped = replace(self, streams=streams)
            if epoch and not zipped.leads_to(place):
                raise InputError(
                    "This zip was resumed with another global batch or on changed data, so it cannot tell "
                    f"where its streams stood at the start of epoch {epoch}. Load a state saved then."
                )
            place = self.origin
        own = zipped.advanced(place, (epoch - place.epoch) * len(self) - place.step).own
        return zipped, _Places(epoch, 0, own, own)

    def steps(self, place: _Places, which: range, counts: Counts) -> Generator[Step, None, None]:
        with ExitStack() as stack:
            pairs = builtins.zip(self.streams, place.own)
            loops = [stack.enter_context(closing(stream.steps(own, which, counts))) for stream, own in pairs]
            for steps in builtins.zip(*loops):
                values, skips = builtins.zip(*steps)
                yield values, [skip for own in skips for skip in own]

    def saved(self, place: _Places) -> dict[str, Any]:
        streams = [stream.saved(own) for stream, own in builtins.zip(self.streams, place.own)]
        if place.first is not None and not self.has_changes:  # or it may lie in an order that is not saved
            for saved, first in builtins.zip(streams, place.first):
                saved["first"] = first._asdict()
        return {"epoch": place.epoch, "step": place.step, "steps": len(self), "streams": streams}

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, _Places]:
        return self._resumed(state, follow=False)

    def followed(self, state: Mapping[str, Any]) -> tuple[Self, _Places]:
        return self._resumed(state, follow=True)

    def _resumed(self, state: Mapping[str, Any], follow: bool) -> tuple[Self, _Places]:
        saved = entry(state, "streams", list)
        steps = entry(state, "steps", int, 1)
        step = entry(state, "step", int, -(2**62), steps)  # below 0 where a change made the epoch longer
        if len(saved) != len(self.streams):
            raise InputError(
                f"The state is of a zip of {len(saved)} streams, but this one has {len(self.streams)}. "
                "Build the same zip to resume it."
            )
        streams, own = builtins.zip(
            *(resumed(stream, one, follow) for stream, one in builtins.zip(self.streams, saved))
        )
        if step and (follow or steps != len(self)) and isinstance(self.until, str):
            # The global batch or the data has changed. The epoch still ends with its leading stream's.
            leader = list(map(len, streams)).index(len(self))
            step = len(self) - (streams[leader].left(own[leader]) if step < steps or follow else 0)
        first = None if step else own
        if not follow and all("first" in one for one in saved):
            first = tuple(
                Place(entry(one["first"], "epoch", int), entry(one["first"], "position", int))
                for one in saved
            )
        epoch = entry(state, "epoch", int)
        return replace(self, streams=streams), _Places(epoch, min(step, len(self)), own, first)


class Zip(Feed):
    """An iterable of tuples of batches, with a stream's state, `set_epoch`, `at`, `loader` and `metrics`."""

    def __repr__(self) -> str:
        epoch, step, own, _ = self._cursor.place
        return f"<Zip of {len(own)} streams, at step {step:,} of {len(self):,} in epoch {epoch}>"

    def at(self, step: int, epoch: int = 0) -> tuple[Any, ...]:
        """Like `Stream.at`, with a batch of each stream."""
        zipped = cast(_Zipped, self._cursor.description).ranked(needs_rank=True)
        most = 2**62 // zipped.width
        step = whole_number("step", step, 0, most)
        step += whole_number("epoch", epoch, 0, (most - step) // len(zipped)) * len(zipped)
        if zipped.loops is Loops.RESTART:
            step %= len(zipped)
        elif zipped.has_changes or not zipped.leads_to(self._cursor.place):
            raise InputError(
                "This zip was resumed with another global batch or on changed data, so it cannot tell where "
                "its streams stood at a step. Load a checkpoint from before that step, and loop up to it."
            )
        places = zipped.advanced(zipped.origin, step).own
        return tuple(stream.batch_at(place) for stream, place in builtins.zip(zipped.streams, places))


def zip(*streams: Stream, until: Literal["shortest", "longest"] | int = "shortest") -> Zip:
    """Tuples with one batch of each stream, from where each has got to. The streams themselves do not move.

    An epoch has as many steps as the shortest stream's, or the longest's, or the number given as `until`.
    """
    described = epochs_of("zip", streams)
    if empty := [at for at, epochs in enumerate(described) if not len(epochs)]:
        raise InputError(
            f"Stream {empty[0]} of the zip has no batch in an epoch. Check its filter, or lower its batch "
            "size if it has drop_last."
        )
    if not isinstance(until, str):
        until = whole_number("until", until, 1)
    elif until not in ("shortest", "longest"):
        raise InputError(f"until is {until!r}. Pass 'shortest', 'longest' or a number of steps.")
    origin = _Places(0, 0, places_of(streams), places_of(streams))
    loops = Loops.of_all("zip", [epochs.loops for epochs in described])
    return Zip(made_of(streams, _Zipped(described, until, origin, loops), origin))
