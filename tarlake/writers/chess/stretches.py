"""Finds the sections in any stretch of a plain PGN file, so that workers can share the scan of it.

Only a process that scans loads the kernels, which takes a second.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tarlake.runs import Ints
from tarlake.shards.checksums import checksum
from tarlake.writers.inputs.sources import Source

MAX_GAME = 16 << 20
STRETCH_BYTES = 32 << 20

_READ_BYTES = 4 << 20
_GLANCE_BYTES = 64 << 10
_LINE_END = re.compile(rb"[\r\n]|\Z")


class Run(NamedTuple):
    """Whole sections, whose `boundaries` count from `start`, and the checksum of their text."""

    start: int
    boundaries: Ints
    checksum: int


class Scan(NamedTuple):
    """The sections of a stretch. It `is_stuck` if no further one starts for over `MAX_GAME` bytes."""

    runs: list[Run]
    is_stuck: bool


class Stretch(NamedTuple):
    """The sections from the one that `_cut` finds for `start`, up to the one that it finds for `stop`."""

    source: Source
    start: int
    stop: int


def stretches_of(source: Source) -> list[Stretch]:
    return [Stretch(source, start, start + STRETCH_BYTES) for start in range(0, source.size, STRETCH_BYTES)]


def scan(most: int, stretch: Stretch) -> Scan:
    """In runs of up to `most` sections."""
    from tarlake.chess import sections

    source = stretch.source
    at = _cut(source, stretch.start)
    stop = _cut(source, stretch.stop)
    runs: list[Run] = []
    size = _READ_BYTES
    while at is not None and (stop is None or at < stop):
        data = source.read(at, at + size if stop is None else min(at + size, stop + sections.LOOKAHEAD))
        is_last = at + len(data) == source.size
        boundaries = sections.boundaries(data) if is_last else sections.certain_boundaries(data)
        if stop is not None:
            boundaries = boundaries[boundaries <= stop - at]
        if len(boundaries) > 1:
            runs += [run._replace(start=at + run.start) for run in runs_of(data, boundaries, most)]
            at += int(boundaries[-1])
            size = _READ_BYTES
        elif size > MAX_GAME:
            return Scan(runs, True)
        else:
            size = MAX_GAME + sections.LOOKAHEAD
    return Scan(runs, at is None)


def runs_of(data: bytes, boundaries: Ints, most: int) -> Iterator[Run]:
    for at in range(0, len(boundaries) - 1, most):
        own = boundaries[at : at + most + 1]
        yield Run(int(own[0]), own - own[0], checksum(memoryview(data)[own[0] : own[-1]]))


def _cut(source: Source, offset: int) -> int | None:
    """The start of a section soon after `offset`, or the file's end. None if both are too far.

    A start depends only on the line before it. So those after the first whole line are the whole file's too.
    """
    from tarlake.chess import sections

    if not 0 < offset < source.size:
        return min(offset, source.size)
    for size in (_GLANCE_BYTES, 2 * (MAX_GAME + sections.LOOKAHEAD)):
        data = source.read(offset, offset + size)
        line_end = _LINE_END.search(data)
        assert line_end is not None
        is_last = offset + len(data) == source.size
        rest = data[line_end.end() :]
        boundaries = sections.boundaries(rest) if is_last else sections.certain_boundaries(rest)
        if len(boundaries) > 1:
            return offset + line_end.end() + int(boundaries[1])
    return None
