"""Streams that were made from each other. Users save and load the first, and loop over the last."""

import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tarlake.errors import InputError
from tarlake.readers.streams.cursor import Cursor

_READ_IN = "read_in"  # in the state of a source of a mix or a zip: the state of that


def check_not_a_source(state: Any) -> None:
    if isinstance(state, Mapping) and _READ_IN in state:
        raise InputError(
            "This state was saved from a stream inside a mix or a zip, and that stream never moves. Load "
            f"`state[{_READ_IN!r}]` into the mix or the zip, and from now on save that one's `state_dict()`."
        )


class Family:
    """One cursor's ties to those that it was made from, and to those that `map` made from it.

    Each has its own place, since two maps of one stream may both be read. A pickled one has no ties.
    """

    def __init__(self, cursor: Cursor, parents: Iterable["Family"] = (), is_mapped: bool = False) -> None:
        self._cursor = cursor
        self._above: list[Family] = [one for parent in parents for one in (parent, *parent._above)]
        self._mapped_from: list[Family] = []
        self._mapped: weakref.WeakSet[Family] = weakref.WeakSet()
        self._read_as: list[Family] = []  # the last two that were looped over in its place
        self._received_then = 0
        self._asked: tuple[Family, int, Callable[[Cursor], None]] | None = None
        if is_mapped:
            self._mapped_from = [self._above[0], *self._above[0]._mapped_from]
        for family in self._mapped_from:
            family._mapped.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Family, (self._cursor,)

    @property
    def cursor(self) -> Cursor:
        """After any move that was asked of a stream which this was mapped from, unless that one was read."""
        if self._asked is not None:
            family, received, move = self._asked
            self._asked = None
            if family._cursor.received == received:
                move(self._cursor)
        return self._cursor

    def move(self, move: Callable[[Cursor], None]) -> None:
        """Move this cursor now, and the mapped ones when they are next used."""
        move(self.cursor)
        self._read_as = []
        for family in self._mapped:
            family._asked = self, self._cursor.received, move

    def begin(self) -> Cursor:
        """The cursor, for a loop over this very stream."""
        self.cursor.prepare()
        self._read_as = []
        for family in self._above:
            if family._read_as[-1:] != [self]:
                family._read_as = [*family._read_as[-1:], self]
            family._received_then = family._cursor.received
        return self._cursor

    def state(self) -> dict[str, Any]:
        """Of the loop that the user must mean. Raises `InputError` where that is in doubt."""
        if any(family.cursor.relay.next_epoch for family in (self, *self._mapped)):
            raise InputError(
                "This stream was read by the workers of a plain DataLoader, which cannot tell it how far "
                "the loop has come. Read it through `stream.loader()`, and save that loader's `state_dict()`."
            )
        if not self._read_as or self._cursor.received != self._received_then:
            return self.cursor.state()
        if len(self._read_as) == 1 and not self._cursor.received:
            (read,) = self._read_as
            if read in self._mapped:
                return read.cursor.state()
            return self.cursor.state() | {_READ_IN: read.cursor.state()}
        raise InputError(
            "The last loop was not over this stream, but over one that `map`, `mix` or `zip` made from it, "
            "which has a place of its own. Call `state_dict` on the stream or loader that you loop over."
        )
