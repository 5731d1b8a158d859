"""The bytes that whole segments of the order will read, so that they can be fetched as blocks."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from tarlake.readers.fetch.columns import Chunk
from tarlake.readers.fetch.reads import Reads, member_reads, row_reads
from tarlake.readers.views.kind import Excerpts
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries, grouped, ints, unroll
from tarlake.storage.store import Store

Segments: TypeAlias = list[tuple[int, int]]  # runs of examples that will all be read soon

_EXAMPLES_AT_ONCE = 4096


class Extents(NamedTuple):
    """Runs of bytes, each in one shard."""

    shard: Ints
    start: Ints
    stop: Ints

    @classmethod
    def of(cls, reads: Iterable[Reads]) -> "Extents":
        """The whole pieces of these reads."""
        return cls(*map(np.concatenate, zip(*((one.shard, one.first, one.last) for one in reads))))


def cover(view: View, table: Table, store: Store, segments: Segments) -> Iterator[Extents]:
    """For each segment, all pieces that its examples read."""
    if not segments:
        return
    lows, highs = ints(segments).T
    view.kind.locate(table, store, np.append(lows, highs - 1))  # so that their row groups load side by side
    if view.kind.runs(view.names[0], *segments[0]) is None:
        for _, own in grouped(np.cumsum(highs - lows) // _EXAMPLES_AT_ONCE):
            yield from _by_example(view, table, store, lows[own], highs[own])
        return
    for low, high in segments:
        reads = []
        for name, field in view.fields.items():
            runs = view.kind.runs(name, low, high)
            assert runs is not None
            excerpts = Excerpts.of_runs(table, store, *runs)
            if field.timed:
                reads.append(row_reads(table, name, field, excerpts))
            else:
                reads.append(member_reads(table, name, excerpts.slot))
        yield Extents.of(reads)


def _by_example(view: View, table: Table, store: Store, lows: Ints, highs: Ints) -> Iterator[Extents]:
    """These segments, planned as the steps of one chunk."""
    segment, place = unroll(highs - lows)
    chunk = Chunk(view, view.kind.locate(table, store, lows[segment] + place), boundaries(highs - lows))
    reads = [chunk.place(name).reads for name in view.fields]
    examples = np.concatenate([one.example for one in reads])
    order = np.argsort(examples, kind="stable")
    pieces = np.array(Extents.of(reads))[:, order]
    for first, stop in pairwise(examples[order].searchsorted(chunk.bounds).tolist()):
        yield Extents(*pieces[:, first:stop])
