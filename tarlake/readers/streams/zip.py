"""`zip`: several streams side by side, each going on into its own next epoch when it runs out."""

import builtins
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from typing import Any, Literal, NamedTuple

from tarlake.errors import InputError, whole_number
from tarlake.readers.order.steps import Cursor
from tarlake.readers.streams.feed import Feed, Step
from tarlake.readers.streams.source import entry
from tarlake.readers.streams.stream import Stream, checked_streams
from tarlake.storage.watch import Counts


class _Place(NamedTuple):
    epoch: int
    step: int
    cursors: tuple[Cursor, ...]


class Zip(Feed[_Place]):
    """An iterable of tuples of batches, with a stream's `state_dict`, `set_epoch`, `loader` and `metrics`."""

    def __init__(self, streams: list[Stream], until: str | int) -> None:
        self._streams = [Stream(stream._source) for stream in streams]  # copies, whose cursors go unused
        lengths = [len(stream) for stream in streams]
        if 0 in lengths:
            raise InputError(
                f"Stream {lengths.index(0)} of the zip has no batch in an epoch. Check its filter, or lower "
                "its batch size if it has drop_last."
            )
        if isinstance(until, str) and until not in ("shortest", "longest"):
            raise InputError(f"until is {until!r}. Pass 'shortest', 'longest' or a number of steps.")
        self._length = {"shortest": min, "longest": max}[until](lengths) if isinstance(until, str) else until
        self._length = whole_number("until", self._length, 1)
        self._leader = lengths.index(self._length) if isinstance(until, str) else None
        self._origin = _Place(0, 0, tuple(stream._here() for stream in streams))
        super().__init__(self._origin)

    def __len__(self) -> int:
        return int(self._length)

    def __repr__(self) -> str:
        epoch, step, _ = self._here()
        return f"<Zip of {len(self._streams)} streams, at step {step:,} of {len(self):,} in epoch {epoch}>"

    @property
    def _width(self) -> int:
        return sum(stream._width for stream in self._streams)

    def _left(self, cursor: _Place) -> int:
        return len(self) - cursor.step

    def _advanced(self, cursor: _Place, steps: int) -> _Place:
        pairs = builtins.zip(self._streams, cursor.cursors)
        return _Place(
            cursor.epoch, cursor.step + steps, tuple(stream._advanced(own, steps) for stream, own in pairs)
        )

    def _start_of(self, epoch: int, cursor: _Place) -> _Place:
        if (epoch, 0) < cursor[:2]:
            cursor = self._origin
        return _Place(
            epoch, 0, self._advanced(cursor, (epoch - cursor.epoch) * len(self) - cursor.step).cursors
        )

    def _steps(self, cursor: _Place, steps: range, counts: Counts) -> Generator[Step, None, None]:
        with ExitStack() as stack:
            pairs = builtins.zip(self._streams, cursor.cursors)
            runs = [stack.enter_context(closing(stream._steps(own, steps, counts))) for stream, own in pairs]
            for parts in builtins.zip(*runs):
                values, skips = builtins.zip(*parts)
                yield Step(values, [skip for own in skips for skip in own])

    def _save(self, cursor: _Place) -> dict[str, Any]:
        streams = [stream._save(own) for stream, own in builtins.zip(self._streams, cursor.cursors)]
        return {"epoch": cursor.epoch, "step": cursor.step, "steps": len(self), "streams": streams}

    def _restore(self, state: Mapping[str, Any]) -> _Place:
        saved, epoch, steps = (
            entry(state, "streams", list),
            entry(state, "epoch", int),
            entry(state, "steps", int, 1),
        )
        step = entry(state, "step", int, most=steps)
        if len(saved) != len(self._streams):
            raise InputError(
                f"The state is of a zip of {len(saved)} streams, but this one has {len(self._streams)}. "
                "Build the same zip to resume it."
            )
        streams = [Stream(stream._source) for stream in self._streams]
        cursors = tuple(stream._restore(own) for stream, own in builtins.zip(streams, saved))
        if step and steps != len(self) and self._leader is not None:
            # The global batch has changed. The epoch still ends with the stream that sets its length.
            step = len(self) - (streams[self._leader]._left(cursors[self._leader]) if step < steps else 0)
        self._streams = streams
        return _Place(epoch, min(step, len(self)), cursors)


def zip(*streams: Stream, until: Literal["shortest", "longest"] | int = "shortest") -> Zip:
    """Tuples with one batch of each stream, from where each has got to. The streams themselves do not move.

    An epoch has as many steps as the shortest stream's, or the longest's, or the number given as `until`.
    """
    return Zip(checked_streams("zip", streams), until)
