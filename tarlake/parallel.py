"""One function over many items, in local processes or as tasks on a Ray cluster."""

import logging
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple, Self, TypeVar

from tarlake.errors import InputError, WorkerError, whole_number
from tarlake.extras import require

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_ORPHAN_CHECK_SECONDS = 0.1
_RAY_RETRIES = 10  # for a task whose process or node died


class _Workers(NamedTuple):
    share: Callable[[bytes], Any]  # gives what `submit` takes for a packed function
    submit: Callable[[Any, bytes], Future[Any]]
    room: Callable[[], int]  # how many items to have under way


def worker_count(workers: int | None) -> int:
    """`workers`, checked. By default the cores that this process may use, within its container's quota."""
    if workers is not None:
        return whole_number("workers", workers, 1)
    import loky

    return int(loky.cpu_count())


def run(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None, ray: str | None = None
) -> Generator[Result, None, None]:
    """`function` of each item, in order. Items are taken as workers come free, so they may be large.

    Results should be small: those that finish early are held. The first error in the items' order is raised
    as it is, and stops the rest, as does closing the generator. With one worker, or one item and no Ray,
    everything runs in this process.
    """
    with Pool(workers, ray) as pool:
        yield from pool.map(function, items)


class Pool:
    """Workers that several maps share. They start with the first that needs them, and end with the block."""

    def __init__(self, workers: int | None, ray: str | None = None) -> None:
        self.count = worker_count(workers)
        self.ray = ray
        self._workers: _Workers | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *outcome: Any) -> None:
        self._workers = None
        self._stack.__exit__(*outcome)

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], processes: int | None = None
    ) -> Iterator[Result]:
        """As `run`. If it starts local workers, it starts `processes`, or by default all."""
        items = iter(items)
        if self.ray is None:
            first = list(islice(items, min(self.count, 2)))
            is_alone = len(first) <= 1
            items = chain(drained(first), items)
            if is_alone:
                yield from map(function, items)
                return
        packed = _packed(function)
        if self._workers is None:
            starting = _processes(processes or self.count) if self.ray is None else _ray_tasks(self.ray)
            self._workers = self._stack.enter_context(starting)
        yield from _in_order(self._workers, self._workers.share(packed), items)


def drained(items: list[Item]) -> Iterator[Item]:
    """The items, which the list lets go of as they are taken."""
    while items:
        yield items.pop(0)


def _in_order(pool: _Workers, function: Any, items: Iterator[Any]) -> Iterator[Any]:
    futures: list[Future[Any]] = []
    running: set[Future[Any]] = set()
    has_failed = False
    while True:
        for item in islice(items, 0 if has_failed else max(pool.room() - len(running), 0)):
            futures.append(pool.submit(function, _packed(item)))
            running.add(futures[-1])
            del item
        if not futures:
            return
        ended, running = wait(running, return_when=FIRST_COMPLETED)
        has_failed |= any(future.exception() for future in ended)
        while futures and futures[0] not in running:
            yield futures.pop(0).result()


@contextmanager
def _processes(count: int) -> Iterator[_Workers]:
    # Unlike multiprocessing, loky neither forks nor runs the user's script again, and it takes lambdas.
    import loky

    share = str(max(worker_count(None) // count, 1))
    limits = {name: share for name in _THREAD_LIMITS if name not in os.environ}
    pool = loky.ProcessPoolExecutor(count, initializer=_serve_parent, initargs=(os.getpid(),), env=limits)
    try:
        yield _Workers(bytes, partial(pool.submit, _call), lambda: count + 1)
    except BrokenExecutor as error:
        raise WorkerError(
            "A worker process died, perhaps for lack of memory. Try again with fewer workers."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _serve_parent(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it however that ends."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_ORPHAN_CHECK_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _ray_tasks(address: str) -> Iterator[_Workers]:
    ray = require("ray", "ray", "Running on a Ray cluster")
    was_connected = ray.is_initialized()
    references: dict[Future[Any], Any] = {}
    if not was_connected:
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, TimeoutError) as error:
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot join the Ray cluster at {address!r}: {reason}. Give its head's HOST:PORT, or 'auto' "
                "on one of its nodes."
            ) from None

    def submit(function: Any, item: bytes) -> Future[Any]:
        reference = task.remote(function, item)
        future: Future[Any] = reference.future()
        references[future] = reference
        future.add_done_callback(references.pop)
        return future

    try:
        task = ray.remote(max_retries=_RAY_RETRIES)(_call)
        # More than the cluster can run, so that no core waits and an autoscaler sees the demand.
        yield _Workers(ray.put, submit, lambda: 2 * max(int(ray.cluster_resources().get("CPU", 0)), 1))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ImportError) and not isinstance(error.cause, InputError):
            raise WorkerError(
                f"A Ray node lacks a package: {error.cause}. Install it on every node."
            ) from error
        raise error.cause from error
    except ray.exceptions.RayError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise WorkerError(f"Ray could not run a task: {reason}. Check the cluster.") from error
    finally:
        for reference in list(references.values()):
            ray.cancel(reference, force=True)
        if not was_connected:
            ray.shutdown()


def _packed(value: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Cannot send {value!r:.80} to a worker: {error}. Open files and connections inside the "
            "function, or use one worker."
        ) from None


@lru_cache(2)
def _unpacked(function: bytes) -> Any:
    return pickle.loads(function)


def _call(function: bytes, item: bytes) -> Any:
    return _unpacked(function)(pickle.loads(item))
