"""The one copy from files into a batch. A C kernel makes it, or this loop where no compiler built one."""

import os
from typing import Any, NamedTuple

import numpy as np

from tarlake.runs import Ints
from tarlake.shards.checksums import PIECE, checksum

DONE, NOT_OPEN, CUT, ALTERED, MISPLACED = range(5)

_LARGEST = 1 << 60


class Copies(NamedTuple):
    """Bytes `start` to `stop` of a shard, which the file `range` holds, go to `place`.

    They lie in the whole pieces from `first` to `last`, whose checksums start at `piece`.
    """

    range: Ints
    start: Ints
    stop: Ints
    place: Ints
    first: Ints
    last: Ints
    piece: Ints


class Opened(NamedTuple):
    """A descriptor, bytes, or one of the kernel's mappings. A shard's byte `n` is its byte `n + shift`."""

    content: Any
    shift: int


def copy_in_python(
    copies: Any, begin: int, end: int, files: list[Opened | None], checksums: Any, out: Any, salt: int
) -> tuple[int, int]:
    """Make some of the `copies`, which are `Copies` as one array. Gives why it stopped, and at which one.

    The kernel needs `salt` to tell this loop's notes of checked pieces from those of other loops.
    """
    target = np.frombuffer(out, np.uint8).data
    for at, (number, start, stop, place, first, last, piece) in enumerate(
        np.asarray(copies)[:, begin:end].T.tolist(), begin
    ):
        pieces = range(first, last, PIECE)
        is_ordered = 0 <= first <= start < stop <= last <= _LARGEST
        if not is_ordered or start - first >= PIECE or pieces[-1] >= stop or not 0 <= number < len(files):
            return MISPLACED, at
        if not 0 <= place <= len(target) - (stop - start) or not 0 <= piece <= len(checksums) - len(pieces):
            return MISPLACED, at
        if (file := files[number]) is None:
            return NOT_OPEN, at
        if not -first <= file.shift <= _LARGEST:
            return MISPLACED, at
        for low, expected in zip(pieces, checksums[piece:]):
            size = min(PIECE, last - low)
            data = _read(file.content, low + file.shift, size)
            if len(data) < size:
                return CUT, at
            if checksum(data) != expected:
                return ALTERED, at
            wanted = memoryview(data)[max(start - low, 0) : stop - low]
            target[place : place + len(wanted)] = wanted
            place += len(wanted)
    return DONE, end


def _read(content: int | bytes, offset: int, size: int) -> bytes:
    if isinstance(content, bytes):
        return content[offset : offset + size]
    data = b""
    while len(data) < size and (more := os.pread(content, size - len(data), offset + len(data))):
        data += more
    return data
