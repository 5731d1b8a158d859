"""`Loader`: a stream's batches made by worker processes, with its state kept in the parent."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch.utils.data import DataLoader, Dataset

from tarlake.errors import InputError, TarlakeError, listing, whole_number
from tarlake.hashing import hash_words
from tarlake.readers.batches.batch import Step
from tarlake.readers.streams.cursor import Cursor
from tarlake.readers.streams.description import Description
from tarlake.readers.streams.devices import moved
from tarlake.readers.streams.family import Family
from tarlake.readers.streams.tally import Tally

_OPTIONS = ("multiprocessing_context", "persistent_workers", "prefetch_factor", "timeout", "worker_init_fn")

_Task = tuple[int, dict[str, Any] | None, int]  # a loop, its state if the worker is new to it, and a step


class Resumable(Protocol):
    """The stream or zip that a loader stands for."""

    def __len__(self) -> int: ...
    @property
    def sampler(self) -> Any: ...
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: Mapping[str, Any], follow: bool = False) -> None: ...
    def set_epoch(self, epoch: int) -> None: ...


class _Tasks:
    """The sampler. `DataLoader` deals its tasks to the workers in turn."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self.loop: tuple[int, dict[str, Any], range] = (0, {}, range(0))

    def __iter__(self) -> Iterator[_Task]:
        loop, state, steps = self.loop
        return ((loop, state if step < self._workers else None, step) for step in steps)


class _Worker(Dataset[Any]):
    """Reads ahead through its own steps, and hands one over for each task."""

    def __init__(self, cursor: Cursor, workers: int) -> None:
        self._cursor = cursor
        self._description = cursor.description
        self._workers = workers
        self._steps: Generator[Step, None, None] | None = None

    def __getitem__(self, task: Any) -> tuple[Step | TarlakeError | None, Counter[str]]:
        loop, state, step = task
        cursor = self._cursor
        if state is not None:
            if self._steps is not None:
                self._steps.close()
            cursor.description = self._description  # with any changes that an earlier loop's state dropped
            cursor.load(state)
            cursor.tally = Tally()
            self._expected = loop, step
            self._steps = cursor.steps(range(step, cursor.left, self._workers))
        if self._steps is None or self._expected != (loop, step):
            raise TarlakeError(f"A worker was given step {step} out of turn. This torch is not supported.")
        self._expected = loop, step + self._workers
        try:
            return next(self._steps, None), cursor.tally.counts.take()
        except TarlakeError as error:  # as a value, so that the loop gets it as it is and at its own step
            return error, cursor.tally.counts.take()


class Loader:
    """An iterable of a stream's batches. Its state is the stream's."""

    batch_sampler = None  # as a stream has it

    def __init__(
        self,
        feed: Resumable,
        family: Family,
        workers: int,
        pin_memory: bool,
        device: torch.device | str | int | None,
        options: Mapping[str, Any],
    ) -> None:
        workers = whole_number("num_workers", workers, 0)
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise InputError(f"A loader has no option {listing(unknown)}. It takes {listing(_OPTIONS)}.")
        try:
            self._device = None if device is None else torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot use the device {device!r}: {reason}. Choose one that this machine has."
            ) from None
        self._feed = feed
        self._family = family
        self._workers = workers
        self._pin_memory = bool(pin_memory)
        self._options = dict(options)
        self._tasks = _Tasks(workers)
        # It is made for the first loop, and again if its persistent workers die or are out of date.
        self._loader: DataLoader[Any] | None = None
        self._given: Description | None = None
        if workers:
            self._new_loader()  # which checks the options

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loader": None}

    def __len__(self) -> int:
        return len(self._feed)

    def __iter__(self) -> Iterator[Any]:
        cursor = self._family.begin()
        make = self._gather if self._workers else cursor.steps
        return cursor.receive(lambda which: moved(make(which), self._pin_memory, self._device))

    @property
    def sampler(self) -> Any:
        return self._feed.sampler

    @property
    def epoch(self) -> int:
        return self._family.cursor.epoch

    def state_dict(self) -> dict[str, Any]:
        return self._feed.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], follow: bool = False) -> None:
        self._feed.load_state_dict(state, follow)

    def set_epoch(self, epoch: int) -> None:
        self._feed.set_epoch(epoch)

    def metrics(self) -> dict[str, float]:
        return self._family.cursor.metrics()

    def _new_loader(self) -> DataLoader[Any]:
        return DataLoader(
            _Worker(self._family.cursor, self._workers),
            batch_size=None,
            sampler=self._tasks,
            num_workers=self._workers,
            collate_fn=_as_it_is,
            generator=torch.Generator(),
            **self._options,
        )

    def _is_outdated(self, description: Description) -> bool:
        """Workers load each loop's state. But it has no ranks, and they cannot filter old versions."""
        if self._given is None or self._given.pace != description.pace:
            return True
        return description.has_changes and description is not self._given

    def _gather(self, which: range) -> Generator[Step, None, None]:
        cursor = self._family.cursor
        if self._loader is None or self._is_outdated(cursor.description):
            self._loader = self._new_loader()
            self._given = cursor.description
        self._tasks.loop = cursor.moves, cursor.state(), which
        # New seeds for the workers, but not from the global generator, which a resume would shift.
        self._loader.generator.manual_seed(int(hash_words(torch.initial_seed(), cursor.epoch)[0]))
        results = None
        try:
            results = iter(self._loader)
            for step, counts in results:
                for name, amount in counts.items():
                    cursor.tally.counts.add(name, amount)
                if isinstance(step, TarlakeError):
                    raise step
                yield step
        except GeneratorExit:
            raise
        except BaseException:
            self._loader = None
            raise
        finally:
            del results  # which ends the workers, even while a traceback holds this frame


def _as_it_is(result: Any) -> Any:
    return result
