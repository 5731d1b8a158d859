"""Background threads that stop when their owner does, and never keep the interpreter alive."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# A daemon thread that is inside C++ when the interpreter ends aborts the process, so they are joined first.
_running: dict[threading.Thread, Callable[[], None]] = {}
os.register_at_fork(after_in_child=_running.clear)


@atexit.register
def _stop_all() -> None:
    running = list(_running.items())
    for _, interrupt in running:
        interrupt()
    for thread, _ in running:
        thread.join()
    _running.clear()


class Worker:
    """A thread that runs `work`. `interrupt` must make `work` return soon."""

    def __init__(self, name: str, work: Callable[[], None], interrupt: Callable[[], None]) -> None:
        self._interrupt = interrupt
        self._running = _running  # a loop left open is closed after this module's names are gone
        self._thread = threading.Thread(target=work, name=f"tarlake-{name}", daemon=True)
        self._thread.start()
        _running[self._thread] = interrupt

    def stop(self) -> None:
        # Absent in a forked child, where the thread is gone and its locks may be held for ever.
        if self._running.pop(self._thread, None) is None:
            return
        self._interrupt()
        if self._thread is not threading.current_thread():
            self._thread.join()


class _Channel(Generic[Item]):
    """A bounded queue from one producer to one consumer, which either may close."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._items: deque[Item] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._error: BaseException | None = None

    def fill(self, items: Generator[Item, None, None]) -> None:
        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        self._items.append(item)
                        self._changed.notify()
                        self._changed.wait_for(lambda: self._closed or len(self._items) < self._depth)
                        if self._closed:
                            return
        except BaseException as error:
            self._error = error
        finally:
            self.close()

    def drain(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._items)
                if not self._items:
                    break
                item = self._items.popleft()
                self._changed.notify()
            yield item
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


@contextmanager
def ahead(
    items: Generator[Item, None, None], depth: int, cancel: Callable[[], None] | None = None
) -> Iterator[Iterator[Item]]:
    """Run a generator in a thread, up to `depth` items ahead. Its error comes after the items before it.

    `cancel` is called when the consumer is done, to cut short what the generator is waiting for.
    """
    channel = _Channel[Item](depth)

    def interrupt() -> None:
        channel.close()
        if cancel is not None:
            cancel()

    worker = Worker("prefetch", lambda: channel.fill(items), interrupt)
    try:
        yield channel.drain()
    finally:
        worker.stop()


class Pool:
    """Runs tasks in the order given, on up to `threads` threads. `cancel` must make running ones end soon.

    `ThreadPoolExecutor` would finish its whole queue before it let the interpreter end.
    """

    def __init__(self, name: str, threads: int, cancel: Callable[[], None]) -> None:
        self._name, self._threads, self._cancel = name, threads, cancel
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._workers: list[Worker] = []
        self._closed = False

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((future, task))
        if len(self._workers) < self._threads and not self._closed:
            self._workers.append(Worker(self._name, self._work, self._interrupt))
        return future

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()

    def _interrupt(self) -> None:
        self._closed = True
        self._cancel()
        self._tasks.put(None)

    def _work(self) -> None:
        while (item := self._tasks.get()) is not None:
            future, task = item
            if not self._closed and future.set_running_or_notify_cancel():
                try:
                    future.set_result(task())
                except BaseException as error:
                    future.set_exception(error)
            del item, future, task  # a result may be large, and the next task far off
        self._tasks.put(None)  # for the next thread


class Share:
    """One user's hold on the process's one pool of this name, whose threads end with its last user.

    `cancel` must make this user's running tasks end soon.
    """

    def __init__(self, name: str, threads: int, cancel: Callable[[], None]) -> None:
        self._name = name
        self._threads = threads
        self._cancel = cancel
        self._pools = _pools
        self._pool: Pool | None = None
        self._futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        with self._pools.lock:
            if self._pool is None:
                users = self._pools.users.setdefault(self._name, [])
                self._pool = users[0]._pool if users else None
                self._pool = self._pool or Pool(self._name, self._threads, partial(_cancel_all, users))
                users.append(self)
            future = self._pool.submit(task)
        self._futures.add(future)
        return future

    def close(self) -> None:
        with self._pools.lock:
            users = self._pools.users.get(self._name, [])
            if self._pool is None or self not in users:  # as in a forked child
                return
            users.remove(self)
            if is_last := not users:
                del self._pools.users[self._name]
        for future in list(self._futures):
            future.cancel()
        self._cancel()
        if is_last:
            self._pool.close()


class _Pools:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.lock = threading.RLock()  # the garbage collector may close a share inside `submit`
        self.users: dict[str, list[Share]] = {}


_pools = _Pools()
os.register_at_fork(after_in_child=_pools.clear)


def _cancel_all(users: list[Share]) -> None:
    for share in list(users):
        share._cancel()


_own = threading.local()


def is_abandoned() -> bool:
    """Whether this is a thread of `each` whose result nobody waits for, as after an error or Ctrl-C."""
    return hasattr(_own, "is_over") and bool(_own.is_over.is_set())


def each(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """`function` of every item, on up to `threads` threads. The first error stops the rest."""
    if threads == 1 or len(items) <= 1:
        return [function(item) for item in items]
    is_over = threading.Event()
    pool = ThreadPoolExecutor(
        min(threads, len(items)), "tarlake-request", setattr, (_own, "is_over", is_over)
    )
    try:
        return list(pool.map(function, items))
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)
