"""What users call on both streams and zips: the loop, its saved state, and its part in a `DataLoader`."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any, NoReturn

import torch
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map  # where torch's manual says to add a type

from tarlake.errors import InputError, whole_number
from tarlake.readers.batches.texts import Texts
from tarlake.readers.streams import hosts
from tarlake.readers.streams.cursor import Cursor
from tarlake.readers.streams.family import Family, check_not_a_source
from tarlake.readers.streams.loader import Loader
from tarlake.readers.streams.tally import Tally

MOST_EPOCHS = 2**31


def _refuse_batches(batches: Any, **_: Any) -> NoReturn:
    raise InputError("A stream gives whole batches already. Pass batch_size=None to its DataLoader.")


default_collate_fn_map[Texts] = _refuse_batches  # only a batch has its keys in this form


class Sampler:
    """What Lightning tells each epoch's number. After an epoch's end, it resumes a loader with that alone."""

    def __init__(self, family: Family) -> None:
        self._family = family

    def set_epoch(self, epoch: int) -> None:
        cursor = self._family.cursor
        if not cursor.is_loaded or (epoch > cursor.epoch and not cursor.left):
            cursor.start_epoch(epoch)


class Feed(IterableDataset[Any]):
    """An iterable of steps, which its cursor counts."""

    batch_sampler = None  # Lightning asks for it of whatever has a `sampler`

    def __init__(self, family: Family) -> None:
        self._family = family
        self._in_worker: dict[str, int] | None = None
        self._refusal: InputError | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has none of its parent's callers."""
        return vars(self) | {"_refusal": hosts.refusal(self.world_size)}

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        return len(self._cursor.description.ranked(needs_rank=False))

    @property
    def epoch(self) -> int:
        return self._cursor.epoch

    @property
    def steps_left(self) -> int:
        """The steps from its place to the end of this epoch."""
        self._cursor.find_ranks(needs_rank=False)
        return self._cursor.left

    @property
    def world_size(self) -> int:
        """The ranks that share each step."""
        return self._cursor.description.ranked(needs_rank=False).pace.world_size

    @property
    def rank(self) -> int:
        return self._cursor.description.ranked(needs_rank=True).pace.rank

    @property
    def sampler(self) -> Sampler:
        return Sampler(self._family)

    def __iter__(self) -> Iterator[Any]:
        """The rest of this epoch. The loop after one that ran to its end is the next epoch."""
        worker = get_worker_info()
        if refusal := (worker and self._refusal) or hosts.refusal(self.world_size):
            return _raising(refusal)
        if worker is not None:
            return self._work(worker.id, worker.num_workers)
        cursor = self._family.begin()
        return cursor.receive(cursor.steps)

    def state_dict(self) -> dict[str, Any]:
        """JSON values that say what the loop has received. They are the same on every rank."""
        if self._in_worker is not None:
            return self._cursor.state() | {"worker": dict(self._in_worker)}
        return self._family.state()

    def load_state_dict(self, state: Mapping[str, Any], follow: bool = False) -> None:
        """Go on from a saved state, with any ranks, workers and batch size. Other data is refused.

        With `follow` it goes on with a later version of the data, or with a mix's other weights. In the
        interrupted epoch no example comes twice, a deleted one gives a filler, and appended ones come last.
        """
        share = state.get("worker") if isinstance(state, Mapping) else None
        if share is not None and get_worker_info() is None:
            raise InputError(
                "This is one worker's state. Load it through the StatefulDataLoader that saved it."
            )
        check_not_a_source(state)
        saved = copy.deepcopy(state)
        self._family.move(lambda cursor: cursor.load(saved, follow))
        self._in_worker = None if share is None else dict(share)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. Straight after `load_state_dict`, its own epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0, MOST_EPOCHS)
        # Accelerate calls this on every rank, and may then read on the first alone.
        if refusal := hosts.refusal(self.world_size, self._cursor.is_loaded and epoch != self.epoch):
            raise refusal
        if not self._cursor.is_loaded or epoch != self.epoch or self._cursor.relay.next_epoch:
            self._family.move(lambda cursor: cursor.start_epoch(epoch))

    def metrics(self) -> dict[str, float]:
        """This rank's `bytes_fetched`, `requests`, `cache_hits`, `retries`, `skipped` and `wait_seconds`.

        A mix adds `source_0_examples`, `source_0_epochs` and so on, for all ranks since the run began.
        """
        return self._cursor.metrics()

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
        return Loader(self, self._family, num_workers, pin_memory, device, options)

    @property
    def _cursor(self) -> Cursor:
        return self._family.cursor

    def _work(self, number: int, workers: int) -> Iterator[Any]:
        """As a worker of a plain `DataLoader`: every `workers`-th step. The cursor stays at the first."""
        cursor = self._cursor
        is_resumed = self._in_worker is not None and cursor.is_loaded
        if not is_resumed:
            if self._in_worker is not None:  # a persistent worker's next loop
                cursor.load(cursor.relay.posted())
            cursor.prepare()
        cursor.find_ranks()
        if epoch := cursor.relay.join(cursor.epoch, is_resumed):
            cursor.start_epoch(epoch)
        share = {"number": number, "workers": workers, "width": cursor.description.width, "taken": 0}
        if is_resumed and self._in_worker is not None:
            if self._in_worker | {"taken": 0} != share:
                raise InputError(
                    "A StatefulDataLoader resumes only with the workers and the global batch that it was "
                    "saved with. `stream.loader()` resumes with any."
                )
            share = self._in_worker
        self._in_worker = share
        cursor.is_loaded = False
        cursor.tally = Tally()
        which = range(number + share["taken"] * workers, cursor.left, workers)

        def work() -> Iterator[Any]:
            with closing(cursor.steps(which)) as steps:
                for value, skips in steps:
                    cursor.tally.skip(skips)
                    share["taken"] += 1
                    yield value

        return work()


def _raising(error: InputError) -> Iterator[Any]:
    """At the first step: an error from `iter` is hidden by the one that Lightning then has in cleaning up."""
    yield from ()
    raise error
