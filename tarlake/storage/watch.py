"""Counts what one loop over a dataset asks of its store, and lets the loop's end cut requests short."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import TypeVar

from tarlake.errors import TarlakeError
from tarlake.workers import is_abandoned

Result = TypeVar("Result")

_GLANCE_SECONDS = 0.25


class Cancelled(TarlakeError):
    """Nobody waits for this request any more."""


class Counts:
    """Named sums that several threads add to."""

    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._lock = threading.Lock()

    def add(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._sums[name] += amount

    def take(self) -> Counter[str]:
        """What was added since the last call."""
        with self._lock:
            sums, self._sums = self._sums, Counter()
        return sums


class Watch:
    """Safe to share between threads. Once it is cancelled, every wait raises `Cancelled`."""

    def __init__(self, counts: Counts | None = None) -> None:
        self.count = (counts or Counts()).add
        self._waiting: set[Callable[[], object]] = set()
        self._cancelled = threading.Event()
        self._lock = threading.Lock()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()
            waiting = list(self._waiting)
        for interrupt in waiting:
            interrupt()

    def sleep(self, seconds: float) -> None:
        while not self._cancelled.wait(min(seconds, _GLANCE_SECONDS)) and not is_abandoned():
            seconds -= _GLANCE_SECONDS
            if seconds <= 0:
                return
        raise Cancelled

    def result(self, future: Future[Result], timeout: float | None = None) -> Result:
        """Wait for `future`, and cancel it if the wait ends in any other way."""
        try:
            with self.interrupting(lambda: future.cancel()):  # one of its own, as two may wait for it
                return future.result(timeout)
        except CancelledError:
            raise Cancelled from None
        finally:
            future.cancel()

    @contextmanager
    def interrupting(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Around a wait that `interrupt` can end from another thread."""
        with self._lock:
            if self._cancelled.is_set():
                raise Cancelled
            self._waiting.add(interrupt)
        try:
            yield
        except Exception:
            self.sleep(0)  # raises, if the interruption caused this
            raise
        finally:
            with self._lock:
                self._waiting.discard(interrupt)
