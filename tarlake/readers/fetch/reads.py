"""From records and rows to the bytes that hold them, and the pieces that vouch for those bytes."""

import math
from typing import NamedTuple

import numpy as np

from tarlake.manifests import index
from tarlake.manifests.schema import Field
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, unroll
from tarlake.shards import codec_names, npy
from tarlake.shards.checksums import PIECE
from tarlake.storage.store import Store


class Parts(NamedTuple):
    """Some rows of a record, from its row `first`, which become an example's rows from `row` on."""

    example: Ints
    row: Ints
    slot: Ints
    first: Ints
    rows: Ints


class Reads(NamedTuple):
    """Bytes `start` to `stop` of a shard, in the order of their examples.

    They lie in the whole pieces from `first` to `last`, whose checksums start at `piece` in the table.
    """

    example: Ints
    row: Ints
    slot: Ints
    shard: Ints
    start: Ints
    stop: Ints
    first: Ints
    last: Ints
    piece: Ints


def row_bytes(field: Field) -> int:
    """The size of one step along the first axis of an array field."""
    assert field.dtype is not None
    assert field.shape is not None
    return npy.parse_dtype(field.dtype).itemsize * math.prod(size or 0 for size in field.shape[1:])


def cut_at_records(table: Table, store: Store, starts: Ints, stops: Ints) -> Parts:
    """The parts of runs of rows, none of them empty. Each run counts as an example."""
    example, slots = np.arange(len(starts)), table.of_rows(store, starts)
    low, high = table.rows(slots)
    if len(longer := np.flatnonzero(stops > high)):
        first = table.records(slots)
        counts = np.ones(len(starts), np.int64)
        counts[longer] += table.records(table.of_rows(store, stops[longer] - 1)) - first[longer]
        example, later = unroll(counts)
        slots = table.of_records(store, first[example] + later)
        (low, high), starts, stops = table.rows(slots), starts[example], stops[example]
    begin = np.maximum(low, starts)
    return Parts(example, begin - starts, slots, begin - low, np.minimum(high, stops) - begin)


def member_reads(table: Table, name: str, slots: Ints, tails: Ints | int | None = None) -> Reads:
    """Each record's member, or only its last `tails` bytes: the values of an array follow its header."""
    size = table.column(index.SIZE + name)[slots]
    start = np.zeros_like(size) if tails is None else size - tails
    return _reads(table, name, np.arange(len(slots)), np.zeros_like(size), slots, start, size)


def row_reads(table: Table, name: str, field: Field, parts: Parts) -> Reads:
    """The rows of a timed field: one read for each part of an array, and one for each encoded frame."""
    example, row, slots, first, count = parts
    if field.codec != codec_names.FRAMES:
        low, high = table.rows(slots)
        start = table.column(index.SIZE + name)[slots] - (high - low - first) * row_bytes(field)
        return _reads(table, name, example, row, slots, start, start + count * row_bytes(field))
    part, later = unroll(count * (table.column(index.OFFSET + name)[slots] != index.ABSENT))
    ends, firsts = table.lists(index.FRAMES + name)
    frame = first[part] + later
    at = firsts[slots[part]] + frame
    start = np.where(frame > 0, ends[at - 1], 0)
    return _reads(table, name, example[part], row[part] + later, slots[part], start, ends[at])


def _reads(table: Table, name: str, example: Ints, row: Ints, slots: Ints, start: Ints, stop: Ints) -> Reads:
    """`start` and `stop` count from the member's own start. Absent and empty members need no read."""
    offset = table.column(index.OFFSET + name)[slots]
    needed = (offset != index.ABSENT) & (start < stop)
    if not needed.all():
        example, row, slots, start, stop, offset = (
            a[needed] for a in (example, row, slots, start, stop, offset)
        )
    piece = start // PIECE
    last = np.minimum((stop + (PIECE - 1)) & -PIECE, table.column(index.SIZE + name)[slots])
    checksums = table.lists(index.CHECKSUMS + name)[1][slots] + piece
    first, last = offset + piece * PIECE, offset + last
    return Reads(
        example, row, slots, table.shards(slots), offset + start, offset + stop, first, last, checksums
    )
