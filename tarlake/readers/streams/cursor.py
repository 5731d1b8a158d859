"""`Cursor`: how far a loop has come. It is all that changes while a stream is read."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Step
from tarlake.readers.order.order import ORDER_VERSION
from tarlake.readers.streams.description import Description
from tarlake.readers.streams.relay import Relay
from tarlake.readers.streams.state import entry
from tarlake.readers.streams.tally import Tally


class Cursor:
    """A loop calls `begin`, makes the steps from `place` on, and passes them through `receive`.

    Attributes:
        loop: It changes with every move, so that only the newest loop may go on.
        is_loaded: Whether the place is that of a loaded state, and no step has been taken since.
    """

    def __init__(self, description: Description, place: Any, is_loaded: bool = False) -> None:
        self.description = description
        self.is_loaded = is_loaded
        self.loop = 0
        self.tally = Tally()
        self.relay = Relay(self.state)
        self._start = place
        self._taken = 0

    @property
    def place(self) -> Any:
        return self.description.advanced(self._start, self._taken) if self._taken else self._start

    @property
    def epoch(self) -> int:
        return int(self._start[0])

    def state(self) -> dict[str, Any]:
        return {"order_version": ORDER_VERSION, **self.description.saved(self.place)}

    def load(self, state: Mapping[str, Any]) -> None:
        """Raises `InputError` before it has changed anything."""
        if (version := entry(state, "order_version", int, 1)) > ORDER_VERSION:
            raise InputError(
                f"The state has order version {version}, which is newer than this release. Upgrade tarlake."
            )
        self.description, place = self.description.restored(state)
        self._move(place)
        self.is_loaded = True

    def start_epoch(self, epoch: int) -> None:
        self._move(self.description.start_of(epoch, self.place))
        self.is_loaded = False

    def begin(self) -> range:
        """Start a loop, and give its steps."""
        # A loop that was left at its last batch has had its epoch. A resumed one must see that epoch end.
        if len(self.description) and not self.description.left(self.place) and not self.is_loaded:
            self.start_epoch(self.epoch + 1)
        self._move(self.place)
        return range(self.description.left(self.place))

    def steps(self, which: range) -> Generator[Step, None, None]:
        return self.description.steps(self.place, which, self.tally.counts)

    def receive(self, steps: Generator[Step, None, None], loop: int) -> Iterator[Any]:
        """Hand the steps to the loop, and count each one only as it is handed over."""
        clock = time.perf_counter
        with closing(steps):
            asked = clock()
            for value, skips in steps:
                if self.loop != loop:
                    raise InputError(
                        "The stream was moved while this loop ran: by `set_epoch`, `load_state_dict` or "
                        "another loop. Start a new loop, or make a second stream for the other one."
                    )
                if skips:
                    self.tally.skip(skips)
                self._taken += 1
                self.is_loaded = False
                self.tally.waited += clock() - asked
                yield value
                asked = clock()
        if self.loop == loop:
            self.start_epoch(self.epoch + 1)

    def _move(self, place: Any) -> None:
        self._start = place
        self._taken = 0
        self.loop += 1
        self.relay.post()
