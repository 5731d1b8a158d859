"""`Cursor`: how far a loop has come. It is all that changes while a stream is read."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Step
from tarlake.readers.streams.description import Description, Loops, resumed
from tarlake.readers.streams.relay import Relay
from tarlake.readers.streams.state import check_version, versioned
from tarlake.readers.streams.tally import Tally


class Cursor:
    """A place in a description, and the rules by which loops move it.

    Attributes:
        moves: It grows with every move that is not a step, so that only the newest loop may go on.
        received: The steps of all loops.
        is_loaded: Whether the place is that of a loaded state, and no step has been taken since.
    """

    def __init__(self, description: Description, place: Any, is_loaded: bool = False) -> None:
        self.description = description
        self.is_loaded = is_loaded
        self.moves = 0
        self.received = 0
        self.tally = Tally()
        self._start = place
        self._taken = 0
        self._has_failed = False
        self.relay = Relay(self.state)

    @property
    def place(self) -> Any:
        return self.description.advanced(self._start, self._taken) if self._taken else self._start

    @property
    def epoch(self) -> int:
        return int(self._start[0])

    @property
    def left(self) -> int:
        """The steps until the epoch ends."""
        return self.description.left(self.place)

    def state(self) -> dict[str, Any]:
        return versioned(self.description.saved(self.place))

    def metrics(self) -> dict[str, float]:
        return self.tally.metrics() | self.description.metrics(self.place)

    def load(self, state: Mapping[str, Any], follow: bool = False) -> None:
        """Raises `InputError` before it has changed anything."""
        check_version(state)
        self.description, place = resumed(self.description.ranked(needs_rank=False), state, follow)
        self._move(place)
        self.is_loaded = True

    def start_epoch(self, epoch: int) -> None:
        self.find_ranks(needs_rank=False)
        if self.description.loops is Loops.RESTART:
            epoch = 0
        self.description, place = self.description.started(epoch, self.place)
        self._move(place)
        self.is_loaded = False

    def find_ranks(self, needs_rank: bool = True) -> None:
        """Take up the ranks as they are now. A place holds on any, as a state does."""
        ranked = self.description.ranked(needs_rank)
        if ranked is not self.description:
            self.description, place = ranked.restored(self.description.saved(self.place))
            self._move(place)

    def prepare(self) -> None:
        """Go to where a new loop starts."""
        following = self.relay.next_epoch
        self.find_ranks()
        loops = self.description.loops
        is_at_end = len(self.description) > 0 and not self.left
        if following:
            self.start_epoch(following)
        elif self.is_loaded and not (is_at_end and loops is Loops.RESTART):
            return  # also at an epoch's end, which a resumed script must see
        elif is_at_end:  # a loop that was left at its last batch has had its epoch
            self.start_epoch(self.epoch + 1)
        elif loops is Loops.RESTART or (loops is Loops.REWIND and not self._has_failed):
            self.start_epoch(self.epoch)

    def steps(self, which: range) -> Generator[Step, None, None]:
        """These steps, counted from the place."""
        return self.description.steps(self.place, which, self.tally.counts)

    def receive(self, make: Callable[[range], Generator[Step, None, None]]) -> Iterator[Any]:
        """The rest of the epoch, as `make` gives its steps. Each counts only once it is handed over."""
        self._move(self.place)
        moves = self.moves
        clock = time.perf_counter
        try:
            with closing(make(range(self.left))) as steps:
                asked = clock()
                for value, skips in steps:
                    if self.moves != moves:
                        raise InputError(
                            "The stream was moved while this loop ran: by `set_epoch`, `load_state_dict` or "
                            "another loop. Start a new loop, or make a second stream for the other one."
                        )
                    if skips:
                        self.tally.skip(skips)
                    self._taken += 1
                    self.received += 1
                    self.is_loaded = False
                    self.tally.waited += clock() - asked
                    yield value
                    asked = clock()
        except Exception:
            self._has_failed = self.moves == moves
            raise
        if self.moves == moves:
            self.start_epoch(self.epoch + 1)

    def _move(self, place: Any) -> None:
        self._start = place
        self._taken = 0
        self._has_failed = False
        self.moves += 1
        self.relay.post()
