"""Copying bytes out of open shards and cached blocks, each piece checked before it is first served."""

import resource
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.hashing import Words
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.fetch.large import LargeReads, Read
from tarlake.readers.fetch.supply import Opened, Range, Supply
from tarlake.runs import Ints, grouped
from tarlake.shards.checksums import PIECE, checksum

_LARGE_READ = 16 << 10  # from here on a system call is cheaper than the page faults of a mapping
_SMALL_PIECE = 4 << 10  # checking this much again is cheaper than remembering that it was checked
_GATHER_BYTES = 128 << 10  # at a time, so that they stay in the processor's cache
_MOST_OPEN = 2048
_REFETCHES = 2


class Copies(NamedTuple):
    """Bytes `start` to `stop` of a range, which go to `place`. The rest is as in `Reads`."""

    range: Ints
    start: Ints
    stop: Ints
    place: Ints
    first: Ints
    last: Ints
    piece: Ints

    def take(self, which: Any) -> "Copies":
        return Copies(*(array[which] for array in self))


class Unreadable(Exception):
    """`args` are the number of a range, where the read starts in it, and what is wrong."""


class _Lazy(dict[int, memoryview]):
    def __init__(self, make: Callable[[int], memoryview]) -> None:
        self._make = make

    def __missing__(self, number: int) -> memoryview:
        view = self[number] = self._make(number)
        return view


class Files:
    """The open ranges of one loop. Reads name a range by its place in the list given to `use`."""

    def __init__(self, supply: Supply) -> None:
        self.opening = -1  # the range that was last asked for
        self.buffers: defaultdict[str, Buffers] = defaultdict(Buffers)  # by field
        self._supply = supply
        self._ranges: list[Range] = []
        self._open: dict[int, Opened] = {}
        self._views = _Lazy(lambda number: self._file(number).view())
        self._most_open = _MOST_OPEN
        self._large = LargeReads()
        self._is_finalizing = sys.is_finalizing

    def use(self, ranges: list[Range]) -> None:
        """Keep those of the ranges that are open, and close the rest."""
        numbers = {wanted: number for number, wanted in enumerate(ranges)}
        before, self._open = self._open, {}
        self._views.clear()
        for old, file in before.items():
            if (number := numbers.get(self._ranges[old])) is None:
                file.close()
            else:
                self._open[number] = file
        self._ranges, self._most_open = ranges, _room_for(len(ranges))

    def refresh(self) -> None:
        """Call before a burst of reads: to touch a mapping past the end of a cut file kills the process."""
        for number in [number for number, file in self._open.items() if file.has_shrunk()]:
            self._close(number)

    def close(self) -> None:
        if self._is_finalizing():  # a loop left open may be closed after this module's names are gone
            return
        self._large.close()
        self.use([])
        self._views = _Lazy(memoryview)  # type: ignore[arg-type]  # so that no cycle holds the supply

    def copy(self, reads: list[list[int]], checksums: Words, out: memoryview) -> None:
        """`reads` are the arrays of `Copies`, as lists."""
        failures: list[int] = []
        while True:
            try:
                return self._copy(zip(*reads), checksums.data, out)
            except Unreadable as error:
                failures.append(number := error.args[0])
                if not self._supply.forget(self._ranges[number]) or failures.count(number) > _REFETCHES:
                    raise
                self._close(number)

    def gather(self, copies: Copies, checksums: Words, out: NDArray[np.uint8]) -> None:
        """As `copy`, for many small reads: those of the usual size whose pieces are checked move at once."""
        size = int((copies.stop - copies.start).max())
        for number, places in grouped(copies.range):
            own = copies if len(places) == len(copies.range) else copies.take(places)
            sizes = own.last - own.first
            is_usual = own.stop - own.start == size
            is_alike = sizes.min() == sizes.max() <= _SMALL_PIECE and is_usual.all()
            if is_alike and own.last.max() <= len(self._views[number]):
                done = _move_and_hash(own, self._views[number], out) == checksums[own.piece]
            elif (done := self._sound(number, own.first, own.last, checksums[own.piece]) & is_usual).any():
                _move(_runs(self._views[number], size), own.start[done], _runs(out, size), own.place[done])
            if not done.all():
                self.copy([array.tolist() for array in own.take(~done)], checksums, out.data)

    def _sound(self, number: int, firsts: Ints, lasts: Ints, expected: Words) -> NDArray[np.bool_]:
        """Which of these pieces are known to be sound. Small ones are checked here."""
        sound: NDArray[np.bool_]
        if (lasts - firsts).max() <= _SMALL_PIECE:
            pieces = map(self._views[number].__getitem__, map(slice, firsts.tolist(), lasts.tolist()))
            sound = np.fromiter(map(checksum, pieces), np.uint64, len(firsts)) == expected
        else:
            distinct, which = np.unique(firsts, return_inverse=True)
            known = map(self._file(number).verified.get, distinct.tolist(), repeat(0))
            sound = np.fromiter(known, np.int64)[which] >= lasts
        return sound

    def _copy(self, reads: Iterable[tuple[int, ...]], checksums: memoryview, out: memoryview) -> None:
        views, files, large = self._views, self._open, list[Read]()
        for read in reads:
            number, start, stop, at, first, last, piece = read
            if large and number not in files and len(files) >= self._most_open:
                self._read(large, checksums, out)  # before one of their files is closed to make room
            if last - first <= _SMALL_PIECE:
                view = views[number]
                if checksum(view[first:last]) != checksums[piece]:
                    raise self._unreadable(number, start, last)
            elif stop - start >= _LARGE_READ and (file := files.get(number) or self._file(number)).descriptor:
                large.append((file.descriptor, file.shift, read))
                continue
            else:
                view = views[number]
                if files[number].verified.get(first, 0) < last:
                    found = [
                        checksum(view[edge : min(edge + PIECE, last)]) for edge in range(first, last, PIECE)
                    ]
                    if found != checksums[piece : piece + len(found)].tolist():
                        raise self._unreadable(number, start, last)
                    files[number].verified[first] = last
            out[at : at + stop - start] = view[start:stop]
        self._read(large, checksums, out)

    def _read(self, reads: list[Read], checksums: memoryview, out: memoryview) -> None:
        """Make these large reads, and empty the list."""
        if reads and (failed := self._large.run(reads, checksums, out)):
            number, start, _, _, _, last, _ = failed
            raise self._unreadable(number, start, last)
        reads.clear()

    def _file(self, number: int) -> Opened:
        if (file := self._open.get(number)) is None:
            if len(self._open) >= self._most_open:
                self._close(next(reversed(self._open)))  # lanes take turns, so the newest is needed last
            self.opening = number
            file = self._open[number] = self._supply.open(self._ranges[number])
        return file

    def _close(self, number: int) -> None:
        self._views.pop(number, None)
        self._open.pop(number).close()

    def _unreadable(self, number: int, start: int, last: int) -> Unreadable:
        is_cut = self._open[number].size < last
        return Unreadable(number, start, "lies past the end of the file" if is_cut else "fails its checksum")


def _move(source: NDArray[np.void], starts: Ints, target: NDArray[np.void], places: Ints) -> None:
    count = max(_GATHER_BYTES // source.itemsize, 1)
    for at in range(0, len(starts), count):
        target[places[at : at + count]] = source[starts[at : at + count]]


def _move_and_hash(copies: Copies, view: memoryview, out: NDArray[np.uint8]) -> Words:
    """Make reads of one size, from pieces of one size, and give each piece's checksum."""
    _, starts, stops, places, firsts, lasts, _ = copies
    size, piece_size = int(stops[0] - starts[0]), int(lasts[0] - firsts[0])
    source, target, pieces = _runs(view, size), _runs(out, size), _runs(view, piece_size)
    found, count = np.empty(len(starts), np.uint64), _GATHER_BYTES // piece_size
    for at in range(0, len(starts), count):
        own = slice(at, at + count)
        gathered = pieces[firsts[own]].tolist()  # a gather waits for many cache misses at once
        found[own] = np.fromiter(map(checksum, gathered), np.uint64, len(gathered))
        target[places[own]] = source[starts[own]]
    return found


def _runs(data: Any, size: int) -> NDArray[np.void]:
    """The `size` bytes from each offset, as one element."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))


def _room_for(files: int) -> int:
    """How many files may be open. Raises the process's soft limit, where that is in the way."""
    share = 8  # a mapped file takes two descriptors, and other streams need theirs
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < share * min(files, _MOST_OPEN):
        with suppress(ValueError, OSError):
            wanted = min(share * _MOST_OPEN, hard) if hard > 0 else share * _MOST_OPEN
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    return max(min(soft // share, _MOST_OPEN), 1) if soft > 0 else _MOST_OPEN
