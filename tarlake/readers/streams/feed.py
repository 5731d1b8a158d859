"""What streams and zips share: the loop, its saved state, and its part in a `DataLoader`."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, TypeVar

import torch
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from tarlake.errors import InputError, whole_number
from tarlake.readers.order.order import ORDER_VERSION
from tarlake.readers.streams.mailbox import Mailbox
from tarlake.readers.streams.source import entry
from tarlake.readers.streams.tally import Tally
from tarlake.readers.views.keys import Texts
from tarlake.storage.watch import Counts

if TYPE_CHECKING:
    from tarlake.readers.streams.loader import Loader

Place = TypeVar("Place", bound=tuple[Any, ...])  # a cursor, whose first entry is the epoch

_MOST_EPOCHS = 2**31


def _refuse_batches(batches: Any, **_: Any) -> NoReturn:
    raise InputError("A stream gives whole batches already. Pass batch_size=None to its DataLoader.")


default_collate_fn_map[Texts] = _refuse_batches  # only a batch has its keys in this form


class Step(NamedTuple):
    """What the loop receives, and the damage that was passed over for it."""

    value: Any
    skips: list[tuple[str, int]]


class Feed(IterableDataset[Any], Generic[Place], ABC):
    """A step's batch is a pure function of a cursor and a count of steps, so those two are all the state."""

    def __init__(self, cursor: Place) -> None:
        self._cursor, self._taken = cursor, 0
        self._just_loaded = False
        self._loop = 0  # only the newest loop may go on
        self._in_worker: dict[str, int] | None = None
        self._tally = Tally()
        self._mailbox = Mailbox(0)
        self._mailbox.post(self._state())

    @abstractmethod
    def __len__(self) -> int:
        """The steps in a whole epoch."""

    @abstractmethod
    def _left(self, cursor: Place) -> int:
        """The steps until its epoch ends."""

    @abstractmethod
    def _advanced(self, cursor: Place, steps: int) -> Place: ...

    @abstractmethod
    def _start_of(self, epoch: int, cursor: Place) -> Place: ...

    @abstractmethod
    def _steps(self, cursor: Place, steps: range, counts: Counts) -> Generator[Step, None, None]: ...

    @abstractmethod
    def _save(self, cursor: Place) -> dict[str, Any]: ...

    @abstractmethod
    def _restore(self, state: Mapping[str, Any]) -> Place:
        """Take the state's settings and give its cursor, or raise and change nothing."""

    @property
    @abstractmethod
    def _width(self) -> int:
        """The examples in a step, across all ranks."""

    @property
    def epoch(self) -> int:
        return int(self._cursor[0])

    def __iter__(self) -> Iterator[Any]:
        """The rest of this epoch. The loop after one that ran to its end is the next epoch."""
        if (worker := get_worker_info()) is not None:
            return self._work(worker.id, worker.num_workers)
        steps = self._begin()
        return self._receive(self._steps(self._cursor, steps, self._tally.counts), self._loop)

    def state_dict(self) -> dict[str, Any]:
        """JSON values that say what the loop has received. They are the same on every rank."""
        if self._in_worker is not None:
            return self._state() | {"worker": dict(self._in_worker)}
        if self._mailbox.workers_ran and get_worker_info() is None:
            raise InputError(
                "This stream was read by the workers of a plain DataLoader, which cannot tell it how far "
                "the loop has come. Read it through `stream.loader()`, and save that loader's "
                "`state_dict()`."
            )
        return self._state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state, with any ranks, workers and batch size. Other data is refused."""
        if (version := entry(state, "order_version", int, 1)) > ORDER_VERSION:
            raise InputError(
                f"The state has order version {version}, which is newer than this release. Upgrade tarlake."
            )
        share = state.get("worker")
        if share is not None and get_worker_info() is None:
            raise InputError(
                "This is one worker's state. Load it through the StatefulDataLoader that saved it."
            )
        self._move(self._restore(state), just_loaded=True)
        self._in_worker = None if share is None else dict(share)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Straight after `load_state_dict`, its own epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0, _MOST_EPOCHS)
        if self._just_loaded and epoch == self.epoch and not self._mailbox.workers_ran:
            return
        self._move(self._start_of(epoch, self._here()))

    def metrics(self) -> dict[str, float]:
        """This rank's `bytes_fetched`, `requests`, `cache_hits`, `retries`, `skipped` and `wait_seconds`."""
        return self._tally.metrics()

    def loader(
        self,
        num_workers: int = 0,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> "Loader":
        """The same batches, made by worker processes and moved to `device` ahead of the loop.

        It shares this stream's state. `options` go to torch's `DataLoader`: `multiprocessing_context`,
        `persistent_workers`, `prefetch_factor`, `timeout` and `worker_init_fn`.
        """
        from tarlake.readers.streams.loader import Loader

        return Loader(self, num_workers, pin_memory, device, options)

    def _here(self) -> Place:
        return self._advanced(self._cursor, self._taken) if self._taken else self._cursor

    def _state(self) -> dict[str, Any]:
        return {"order_version": ORDER_VERSION, **self._save(self._here())}

    def _move(self, cursor: Place, just_loaded: bool = False) -> None:
        self._cursor, self._taken, self._just_loaded = cursor, 0, just_loaded
        self._loop += 1
        if get_worker_info() is None:
            self._mailbox.post(self._state())

    def _begin(self) -> range:
        """Start a loop, and give its steps."""
        here = self._here()
        # A loop that was left at its last batch has had its epoch. A resumed one must see that epoch end.
        if len(self) and not self._left(here) and not self._just_loaded:
            here = self._start_of(self.epoch + 1, here)
        self._move(here, self._just_loaded)
        return range(self._left(here))

    def _receive(self, steps: Generator[Step, None, None], loop: int) -> Iterator[Any]:
        """Hand the steps to the loop, and count each one only as it is handed over."""
        tally, clock = self._tally, time.perf_counter
        with closing(steps):
            asked = clock()
            for value, skips in steps:
                if self._loop != loop:
                    raise InputError(
                        "The stream was moved while this loop ran: by `set_epoch`, `load_state_dict` or "
                        "another loop. Start a new loop, or make a second stream for the other one."
                    )
                if skips:
                    tally.skip(skips)
                self._taken, self._just_loaded = self._taken + 1, False
                tally.waited += clock() - asked
                yield value
                asked = clock()
        if self._loop == loop:
            self._move(self._start_of(self.epoch + 1, self._here()))

    def _work(self, number: int, workers: int) -> Iterator[Any]:
        """As a worker of a plain `DataLoader`: every `workers`-th step. The cursor does not move."""
        share = {"number": number, "workers": workers, "width": self._width, "taken": 0}
        if self._in_worker is not None and self._just_loaded:
            if self._in_worker | {"taken": 0} != share:
                raise InputError(
                    "A StatefulDataLoader resumes only with the workers and the global batch that it was "
                    "saved with. `stream.loader()` resumes with any."
                )
            share = self._in_worker
        elif self._in_worker is not None:  # a persistent worker's next loop
            self.load_state_dict(self._mailbox.read())
        if number == 0:
            if self._mailbox.workers_ran and not share["taken"]:
                warnings.warn(
                    f"The DataLoader is repeating epoch {self.epoch}: its workers cannot advance the "
                    "stream. Call `stream.set_epoch(epoch)` before each loop, or use `stream.loader()`.",
                    stacklevel=2,
                )
            self._mailbox.mark_run()
        self._move(self._here())
        self._in_worker, self._tally = share, Tally()
        steps = range(number + share["taken"] * workers, self._left(self._cursor), workers)

        def work() -> Iterator[Any]:
            with closing(self._steps(self._cursor, steps, self._tally.counts)) as made:
                for value, skips in made:
                    self._tally.skip(skips)
                    share["taken"] += 1
                    yield value

        return work()
