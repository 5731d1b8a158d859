"""The open files of one loop, within a budget that all loops of the process share."""

import os
import resource
import secrets
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake import native
from tarlake.errors import MissingFileError, StorageError
from tarlake.readers.fetch import copying
from tarlake.readers.fetch.copying import CUT, DONE, MISPLACED, NOT_OPEN, Copies, Opened
from tarlake.readers.fetch.supply import Range, Supply
from tarlake.workers import Share

_MOST_DESCRIPTORS = 512  # and at most half of those that the process may have
_MOST_MAPPINGS = 16_384
_REFETCHES = 2
_SHARED_BYTES = 8 << 20  # for a smaller batch, waking a second thread takes as long as it saves
_ANNOUNCED_BYTES = 512 << 10  # the operating system may cut a longer hint short
_FAULTS = {CUT: "lies past the end of the file", MISPLACED: "has an impossible place in the index"}

_descriptors: set[int] = set()
_mappings: set[Any] = set()


class Unreadable(Exception):
    """`args` are the number of a copy and what is wrong with it, or None if its shard is missing."""


class Files:
    """A copy names its file by the place of a range in the list given to `use`."""

    def __init__(self, supply: Supply) -> None:
        self._supply = supply
        self._ranges: list[Range] = []
        self._open: list[Opened | None] = []
        self._maps = False
        self._passing: int | None = None  # one that is over the budget, and is closed before the next opens
        self._copy = native.kernel.copy if native.kernel else copying.copy_in_python
        self._salt = secrets.randbits(64)
        self._second_thread = Share("read", 1, lambda: None)
        self._disk_blocks = _disk_blocks()
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_descriptors = _MOST_DESCRIPTORS if limit < 0 else min(_MOST_DESCRIPTORS, limit // 2)
        # A loop that was left open may be closed after this module's names are gone.
        self._held = _descriptors, _mappings, os.close

    def use(self, ranges: list[Range], maps: bool) -> None:
        """Keep those of the ranges that are open, and close the rest. `maps` suits many small reads."""
        numbers = {wanted: number for number, wanted in enumerate(ranges)}
        kept: list[Opened | None] = [None] * len(ranges)
        for old, wanted in enumerate(self._ranges):
            if wanted in numbers:
                kept[numbers[wanted]] = self._open[old]
            else:
                self._close(old)
        self._ranges = ranges
        self._open = kept
        # Under a limit on address space, mapped shards would leave the program none.
        self._maps = maps and bool(native.kernel) and resource.getrlimit(resource.RLIMIT_AS)[0] < 0

    def close(self) -> None:
        self._second_thread.close()
        for number in range(len(self._open)):
            self._close(number)

    def copy(
        self, copies: memoryview, begin: int, end: int, checksums: memoryview, out: NDArray[Any]
    ) -> None:
        """Make these of the `copies`, which are `Copies` as one array. The first that fails is raised."""
        if not self._maps:
            self._announce(copies, begin, end)
        else:  # steps are small and many, and nearly all need nothing more
            begin = self._copy(copies, begin, end, self._open, checksums, out, self._salt)[1]
        if begin == end:
            return
        if out.nbytes >= _SHARED_BYTES and end - begin > 1 and _has_cores():
            middle = (begin + end) // 2
            copy = partial(self._copy, copies, middle, end, self._open, checksums, out, self._salt)
            other = self._second_thread.submit(copy)
            try:
                begin = self._copy(copies, begin, middle, self._open, checksums, out, self._salt)[1]
            finally:  # no file may be closed under it
                rest = middle if other.cancel() else other.result()[1]
            self._finish(copies, begin, middle, checksums, out)
            begin = rest
        self._finish(copies, begin, end, checksums, out)

    def _finish(
        self, copies: memoryview, begin: int, end: int, checksums: memoryview, out: NDArray[Any]
    ) -> None:
        """It opens files as the copies reach them, and tries again where that could help."""
        failures: list[int] = []
        try:
            while begin < end:
                status, begin = self._copy(copies, begin, end, self._open, checksums, out, self._salt)
                if status == DONE:
                    break
                number = copies[0, begin]
                if status == MISPLACED:
                    raise Unreadable(begin, _FAULTS[status])
                if status != NOT_OPEN:
                    # A mapping does not tell a cut file from a failing disk, or from wrong bytes.
                    was_mapped = self._close(number)
                    failures += [number] * (not was_mapped)
                    if not was_mapped and (
                        not self._supply.forget(self._ranges[number]) or failures.count(number) > _REFETCHES
                    ):
                        raise Unreadable(begin, _FAULTS.get(status, "fails its checksum"))
                self._open_file(number, self._maps and status == NOT_OPEN)
        except MissingFileError:
            raise Unreadable(begin, None) from None
        finally:
            self._close_passing()

    def _open_file(self, number: int, maps: bool) -> None:
        self._close_passing()
        file = self._open[number] = self._supply.open(self._ranges[number])
        if not isinstance(file.content, int):
            return
        if maps and len(_mappings) < _MOST_MAPPINGS and (mapping := native.kernel.map(file.content)):
            self._open[number] = Opened(mapping, file.shift)
            _mappings.add(mapping)
            os.close(file.content)
            return
        _descriptors.add(file.content)
        if len(_descriptors) > self._most_descriptors:
            self._passing = number

    def _close_passing(self) -> None:
        if self._passing is not None:
            self._close(self._passing)
            self._passing = None

    def _close(self, number: int) -> bool:
        """Says whether it was mapped."""
        descriptors, mappings, close = self._held
        file = self._open[number]
        self._open[number] = None
        if file is None or isinstance(file.content, bytes):
            return False
        if isinstance(file.content, int):
            descriptors.discard(file.content)
            close(file.content)
            return False
        mappings.discard(file.content)
        return True

    def _announce(self, copies: memoryview, begin: int, end: int) -> None:
        """If the last batch came from the disk, ask for all of this one at once, which a disk does faster."""
        before = self._disk_blocks
        self._disk_blocks = _disk_blocks()
        if self._disk_blocks == before or not hasattr(os, "posix_fadvise"):
            return
        own = Copies(*np.asarray(copies)[:, begin:end])
        with suppress(OSError, StorageError):  # the copy meets it again
            for number, first, last in zip(own.range.tolist(), own.first.tolist(), own.last.tolist()):
                if self._open[number] is None and len(_descriptors) < self._most_descriptors:
                    self._open_file(number, maps=False)
                if (file := self._open[number]) and isinstance(file.content, int):
                    for start in range(first, last, _ANNOUNCED_BYTES):
                        size = min(last - start, _ANNOUNCED_BYTES)
                        os.posix_fadvise(file.content, start + file.shift, size, os.POSIX_FADV_WILLNEED)


def _has_cores() -> bool:
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) > 1


def _disk_blocks() -> int:
    """How much this process has read that was not in the page cache."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
