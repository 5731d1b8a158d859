"""`zip`: several streams side by side, each going on into its own next epoch when it runs out."""

import builtins
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.batch import Step
from tarlake.readers.order.steps import Place
from tarlake.readers.streams.cursor import Cursor
from tarlake.readers.streams.epochs import Epochs
from tarlake.readers.streams.feed import Feed
from tarlake.readers.streams.state import entry
from tarlake.readers.streams.stream import Stream, epochs_of
from tarlake.storage.watch import Counts


class _Places(NamedTuple):
    epoch: int
    step: int
    own: tuple[Place, ...]  # each stream's


@dataclass(frozen=True)
class _Zipped:
    """The description of a zip."""

    streams: tuple[Epochs, ...]
    until: str | int
    origin: _Places

    def __len__(self) -> int:
        if isinstance(self.until, int):
            return self.until
        return {"shortest": min, "longest": max}[self.until](map(len, self.streams))

    @property
    def width(self) -> int:
        return sum(stream.width for stream in self.streams)

    def left(self, place: _Places) -> int:
        return len(self) - place.step

    def advanced(self, place: _Places, steps: int) -> _Places:
        own = tuple(stream.advanced(one, steps) for stream, one in builtins.zip(self.streams, place.own))
        return _Places(place.epoch, place.step + steps, own)

    def start_of(self, epoch: int, place: _Places) -> _Places:
        if (epoch, 0) < place[:2]:
            place = self.origin
        return _Places(epoch, 0, self.advanced(place, (epoch - place.epoch) * len(self) - place.step).own)

    def steps(self, place: _Places, which: range, counts: Counts) -> Generator[Step, None, None]:
        with ExitStack() as stack:
            pairs = builtins.zip(self.streams, place.own)
            loops = [stack.enter_context(closing(stream.steps(own, which, counts))) for stream, own in pairs]
            for steps in builtins.zip(*loops):
                values, skips = builtins.zip(*steps)
                yield Step(values, [skip for own in skips for skip in own])

    def saved(self, place: _Places) -> dict[str, Any]:
        streams = [stream.saved(own) for stream, own in builtins.zip(self.streams, place.own)]
        return {"epoch": place.epoch, "step": place.step, "steps": len(self), "streams": streams}

    def restored(self, state: Mapping[str, Any]) -> tuple[Self, _Places]:
        saved = entry(state, "streams", list)
        steps = entry(state, "steps", int, 1)
        step = entry(state, "step", int, most=steps)
        if len(saved) != len(self.streams):
            raise InputError(
                f"The state is of a zip of {len(saved)} streams, but this one has {len(self.streams)}. "
                "Build the same zip to resume it."
            )
        streams, own = builtins.zip(
            *(stream.restored(one) for stream, one in builtins.zip(self.streams, saved))
        )
        if step and steps != len(self) and isinstance(self.until, str):
            # The global batch has changed. The epoch still ends with the stream that sets its length.
            leader = list(map(len, streams)).index(len(self))
            step = len(self) - (streams[leader].left(own[leader]) if step < steps else 0)
        return replace(self, streams=streams), _Places(entry(state, "epoch", int), min(step, len(self)), own)


class Zip(Feed):
    """An iterable of tuples of batches, with a stream's `state_dict`, `set_epoch`, `loader` and `metrics`."""

    def __repr__(self) -> str:
        epoch, step, own = self._cursor.place
        return f"<Zip of {len(own)} streams, at step {step:,} of {len(self):,} in epoch {epoch}>"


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
    origin = _Places(0, 0, tuple(stream._cursor.place for stream in streams))
    return Zip(Cursor(_Zipped(described, until, origin), origin))
