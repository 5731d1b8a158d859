"""Large reads, straight from files into a batch. The kernel copies, so a second thread can take a share."""

import os
import resource
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeAlias

from xxhash import xxh3_64

from tarlake.shards.checksums import PIECE, checksum
from tarlake.workers import Pool

_SHARED_BYTES = 1 << 20  # for a smaller batch, waking the thread takes as long as it saves
_SHARED_READ_BYTES = 256 << 10  # over smaller reads, two threads only trade the interpreter's lock
_ANNOUNCED_BYTES = 512 << 10  # the kernel may cut a longer hint short

# A file's descriptor, where its range starts in it, and one of its `Copies`.
Read: TypeAlias = tuple[int, int, tuple[int, ...]]


class LargeReads:
    """For one thread to call. The second thread starts when it is first needed."""

    def __init__(self) -> None:
        self._own, self._other = _Reader(), _Reader()
        self._pool = Pool("read", 1, lambda: None)
        self._disk_blocks = _disk_blocks()

    def run(self, reads: list[Read], checksums: memoryview, out: memoryview) -> tuple[int, ...] | None:
        """Gives the first read that is not sound, if any. No descriptor is in use once it returns."""
        self._announce(reads)
        left = iter(reads)
        is_large = len(out) >= max(_SHARED_BYTES, _SHARED_READ_BYTES * len(reads))
        if len(reads) < 2 or not is_large or not self._has_cores:
            return self._own.run(left, checksums, out)
        share = self._pool.submit(partial(self._other.run, left, checksums, out))
        try:
            own = self._own.run(left, checksums, out)
        finally:
            deque(left, maxlen=0)
            other = None if share.cancel() else share.result()
        return next(read for _, _, read in reads if read in (own, other)) if own or other else None

    def close(self) -> None:
        self._pool.close()

    def _announce(self, reads: list[Read]) -> None:
        """If the last batch came from the disk, ask for all of this one at once, which a disk does faster."""
        before, self._disk_blocks = self._disk_blocks, _disk_blocks()
        if self._disk_blocks != before and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                for descriptor, shift, (_, _, _, _, first, last, _) in reads:
                    for start in range(first, last, _ANNOUNCED_BYTES):
                        size = min(last - start, _ANNOUNCED_BYTES)
                        os.posix_fadvise(descriptor, start + shift, size, os.POSIX_FADV_WILLNEED)

    @cached_property
    def _has_cores(self) -> bool:
        return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) > 1


class _Reader:
    """What one thread reads with. The parts of a read's pieces that no batch wants go to a scratch buffer."""

    @cached_property
    def _scratch(self) -> memoryview:
        return memoryview(bytearray(2 * PIECE))

    def run(self, reads: Iterator[Read], checksums: memoryview, out: memoryview) -> tuple[int, ...] | None:
        scratch, hasher = self._scratch, xxh3_64()
        for descriptor, shift, read in reads:
            _, start, stop, at, first, last, piece = read
            lead, body = scratch[: start - first], out[at : at + stop - start]
            tail = scratch[PIECE : PIECE + last - stop]
            count = os.preadv(descriptor, (lead, body, tail), first + shift)
            if count < last - first and not _go_on(descriptor, [lead, body, tail], first + shift, count):
                return read
            edge = PIECE - (start - first)
            hasher.reset()
            hasher.update(lead)
            hasher.update(body[:edge])
            if edge < stop - start:
                if hasher.intdigest() != checksums[piece]:
                    return read
                piece += 1
                while edge + PIECE < stop - start:
                    if checksum(body[edge : edge + PIECE]) != checksums[piece]:
                        return read
                    edge, piece = edge + PIECE, piece + 1
                hasher.reset()
                hasher.update(body[edge:])
            if tail:
                hasher.update(tail)
            if hasher.intdigest() != checksums[piece]:
                return read
        return None


def _disk_blocks() -> int:
    """How much this process has read that was not in the page cache."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def _go_on(descriptor: int, buffers: list[memoryview], offset: int, count: int) -> bool:
    """Finish a read from `offset` that gave only `count` bytes. False if the file ends first."""
    while count:
        offset += count
        for at, buffer in enumerate(buffers):
            buffers[at], count = buffer[count:], max(count - len(buffer), 0)
        if not any(buffers):
            return True
        count = os.preadv(descriptor, buffers, offset)
    return False
