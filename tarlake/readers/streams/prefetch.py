"""Reading ahead of the loop, in a thread. Batches pass from it in bursts, as each handover takes time."""

import threading
import time
from collections.abc import Generator
from contextlib import closing
from operator import itemgetter
from typing import Any

from tarlake.storage.watch import Watch
from tarlake.workers import ahead

BURST_BYTES = 1 << 20

_BURST_STEPS = 128
_BURSTS_AHEAD = 2
_MOST_THREADS = 8  # of a process. Further streams, as in a wide zip, read in the loop's thread
# A quicker read takes less time than two threads lose in trading the interpreter's lock and their caches.
_SLOW_SECONDS = 0.002
_SLOW_READS = 8  # more than quick ones. Planning a chunk makes a single one slow


def ahead_of_the_loop(
    reads: Generator[tuple[Any, int], None, None], in_thread: bool | None, watch: Watch
) -> Generator[Any, None, None]:
    """From each step's read and its bytes, to the reads alone. With None, slow reads start the thread."""
    if in_thread is None:
        in_thread = yield from _while_quick(reads)
    if not in_thread or sum(one.name == "tarlake-prefetch" for one in threading.enumerate()) >= _MOST_THREADS:
        with closing(reads):
            yield from map(itemgetter(0), reads)
        return
    with ahead(_bursts(reads), _BURSTS_AHEAD, watch.cancel) as coming:
        for burst in coming:
            burst.reverse()
            while burst:  # so that a batch's memory is free once the loop is done with it
                yield burst.pop()


def _while_quick(reads: Generator[tuple[Any, int], None, None]) -> Generator[Any, None, bool]:
    """Says whether it stopped for slow reads. Only then are `reads` left open."""
    slow = 0
    try:
        start = time.perf_counter()
        for read, _ in reads:
            if time.perf_counter() - start > _SLOW_SECONDS:
                slow += 1
            elif slow:
                slow -= 1
            yield read
            if slow == _SLOW_READS:
                return True
            start = time.perf_counter()
    except BaseException:
        reads.close()
        raise
    return False


def _bursts(reads: Generator[tuple[Any, int], None, None]) -> Generator[list[Any], None, None]:
    burst = []
    total = 0
    most = 1  # it doubles, so that the first batch waits for no other
    try:
        with closing(reads):
            for read, size in reads:
                burst.append(read)
                total += size
                if total >= BURST_BYTES or len(burst) >= most:
                    yield burst
                    burst = []
                    total = 0
                    most = min(2 * most, _BURST_STEPS)
    except Exception:
        yield burst  # so that the error comes at its own step
        raise
    yield burst
