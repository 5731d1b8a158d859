"""What users call on both streams and zips: the loop, its saved state, and its part in a `DataLoader`."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NoReturn

import torch
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map  # where torch's manual says to add a type

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.texts import Texts
from tarlake.readers.streams.cursor import Cursor
from tarlake.readers.streams.loader import Loader
from tarlake.readers.streams.tally import Tally

_MOST_EPOCHS = 2**31


def _refuse_batches(batches: Any, **_: Any) -> NoReturn:
    raise InputError("A stream gives whole batches already. Pass batch_size=None to its DataLoader.")


default_collate_fn_map[Texts] = _refuse_batches  # only a batch has its keys in this form


class Feed(IterableDataset[Any]):
    """An iterable of steps, which its cursor counts."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._in_worker: dict[str, int] | None = None

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        return len(self._cursor.description)

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    def __iter__(self) -> Iterator[Any]:
        """The rest of this epoch. The loop after one that ran to its end is the next epoch."""
        if (worker := get_worker_info()) is not None:
            return self._work(worker.id, worker.num_workers)
        which = self._cursor.begin()
        return self._cursor.receive(self._cursor.steps(which), self._cursor.loop)

    def state_dict(self) -> dict[str, Any]:
        """JSON values that say what the loop has received. They are the same on every rank."""
        if self._in_worker is not None:
            return self._cursor.state() | {"worker": dict(self._in_worker)}
        if self._cursor.relay.workers_ran and get_worker_info() is None:
            raise InputError(
                "This stream was read by the workers of a plain DataLoader, which cannot tell it how far "
                "the loop has come. Read it through `stream.loader()`, and save that loader's `state_dict()`."
            )
        return self._cursor.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state, with any ranks, workers and batch size. Other data is refused."""
        share = state.get("worker") if isinstance(state, Mapping) else None
        if share is not None and get_worker_info() is None:
            raise InputError(
                "This is one worker's state. Load it through the StatefulDataLoader that saved it."
            )
        self._cursor.load(state)
        self._in_worker = None if share is None else dict(share)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Straight after `load_state_dict`, its own epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0, _MOST_EPOCHS)
        if not self._cursor.is_loaded or epoch != self.epoch or self._cursor.relay.workers_ran:
            self._cursor.start_epoch(epoch)

    def metrics(self) -> dict[str, float]:
        """This rank's `bytes_fetched`, `requests`, `cache_hits`, `retries`, `skipped` and `wait_seconds`."""
        return self._cursor.tally.metrics()

    def loader(
        self,
        num_workers: int = 0,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> Loader:
        """The same batches, made by worker processes and moved to `device` ahead of the loop.

        It shares this stream's state. `options` go to torch's `DataLoader`: `multiprocessing_context`,
        `persistent_workers`, `prefetch_factor`, `timeout` and `worker_init_fn`.
        """
        return Loader(self, self._cursor, num_workers, pin_memory, device, options)

    def _work(self, number: int, workers: int) -> Iterator[Any]:
        """As a worker of a plain `DataLoader`: every `workers`-th step. The cursor does not move."""
        cursor = self._cursor
        share = {"number": number, "workers": workers, "width": cursor.description.width, "taken": 0}
        if self._in_worker is not None and cursor.is_loaded:
            if self._in_worker | {"taken": 0} != share:
                raise InputError(
                    "A StatefulDataLoader resumes only with the workers and the global batch that it was "
                    "saved with. `stream.loader()` resumes with any."
                )
            share = self._in_worker
        elif self._in_worker is not None:  # a persistent worker's next loop
            cursor.load(self._cursor.relay.read())
        if number == 0:
            if self._cursor.relay.workers_ran and not share["taken"]:
                warnings.warn(
                    f"The DataLoader is repeating epoch {self.epoch}: its workers cannot advance the "
                    "stream. Call `stream.set_epoch(epoch)` before each loop, or use `stream.loader()`.",
                    stacklevel=2,
                )
            self._cursor.relay.mark_run()
        self._in_worker = share
        cursor.is_loaded = False
        cursor.tally = Tally()
        which = range(number + share["taken"] * workers, cursor.description.left(cursor.place), workers)

        def work() -> Iterator[Any]:
            with closing(cursor.steps(which)) as steps:
                for value, skips in steps:
                    cursor.tally.skip(skips)
                    share["taken"] += 1
                    yield value

        return work()
