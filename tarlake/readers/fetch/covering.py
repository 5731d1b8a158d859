"""The bytes that whole segments of the order will read, so that they can be fetched as blocks."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from tarlake.readers.fetch.columns import Chunk
from tarlake.readers.fetch.reads import Reads, cut_at_records, member_reads, row_reads
from tarlake.readers.fetch.supply import Extents, Segments
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import GAP_BYTES, View
from tarlake.runs import Ints, grouped, ints, unroll
from tarlake.storage.store import Store

_EXAMPLES_AT_ONCE = 4096


def cover(view: View, table: Table, store: Store, segments: Segments) -> Iterator[Extents]:
    """For each segment, all pieces that its examples read."""
    if not segments:
        return
    lows, highs = ints(segments).T
    ends = np.concatenate([lows, highs - 1])
    Chunk.locate(view, table, store, ends, ints([len(ends)]))  # so that their row groups load side by side
    windows, snapshot = view.windows, view.snapshot
    if windows is None or windows.spacing * snapshot.size >= GAP_BYTES * snapshot.rows:
        for _, own in grouped(np.cumsum(highs - lows) // _EXAMPLES_AT_ONCE):
            yield from _by_example(view, table, store, lows[own], highs[own])
        return
    for low, high in segments:  # there may be millions of windows, but they lie close together
        firsts, lasts, stops = windows.cover(low, high)
        reads = []
        for name, entry in view.fields.items():
            parts = cut_at_records(table, store, firsts, np.minimum(lasts + windows.shape.reach(name), stops))
            reads.append(
                row_reads(table, name, entry, parts) if entry.timed else member_reads(table, name, parts.slot)
            )
        yield _pieces(reads)


def _by_example(view: View, table: Table, store: Store, lows: Ints, highs: Ints) -> Iterator[Extents]:
    """These segments, planned as the steps of one chunk."""
    segment, place = unroll(highs - lows)
    chunk = Chunk.locate(view, table, store, lows[segment] + place, highs - lows)
    reads = [chunk.place(name).reads for name in view.fields]
    examples = np.concatenate([one.example for one in reads])
    order = np.argsort(examples, kind="stable")
    pieces = np.array(_pieces(reads))[:, order]
    for first, stop in pairwise(examples[order].searchsorted(chunk.bounds).tolist()):
        yield Extents(*pieces[:, first:stop])


def _pieces(reads: Iterable[Reads]) -> Extents:
    return Extents(*map(np.concatenate, zip(*((one.shard, one.first, one.last) for one in reads))))
