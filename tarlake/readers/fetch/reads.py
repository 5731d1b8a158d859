"""From records and rows to the bytes that hold them, and the pieces that vouch for those bytes."""

import math
from typing import NamedTuple

import numpy as np

from tarlake.manifests import index
from tarlake.manifests.schema import Field
from tarlake.readers.views.kind import Excerpts
from tarlake.readers.views.table import Table
from tarlake.runs import Ints
from tarlake.shards import codecs, npy
from tarlake.shards.checksums import PIECE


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
    lead: Ints | int = 0  # as in `ByteRanges`
    rows: Ints | int = 0


def row_bytes(field: Field) -> int:
    """The size of one row of an array field: all of it, if it has no axis."""
    assert field.dtype is not None
    assert field.shape is not None
    return npy.parse_dtype(field.dtype).itemsize * math.prod(size or 0 for size in field.shape[1:])


def member_reads(table: Table, name: str, slots: Ints, tails: Ints | None = None) -> Reads:
    """Each record's member, or only its last `tails` bytes: the values of an array follow its header."""
    size = table.column(index.SIZE + name).take(slots)
    start = np.zeros_like(size) if tails is None else size - tails
    return _reads(table, name, np.arange(len(slots)), np.zeros_like(size), slots, size, start, size)


def row_reads(table: Table, name: str, field: Field, excerpts: Excerpts) -> Reads:
    """The rows of a timed field, wherever its codec keeps them."""
    codec = codecs.BY_NAME[field.codec]
    example, row, slots, first, count = excerpts
    frame_ends = None
    if codec.has_frames:
        ends, firsts = table.lists(index.FRAMES + name)
        frame_ends = ends, firsts[slots]
        count = count * table.has(name, slots)
    low, high = table.rows(slots)
    sizes = table.column(index.SIZE + name).take(slots)
    rows = codecs.Rows(first, count, high - low, sizes, row_bytes(field), frame_ends)
    member, skipped, start, stop, lead, counts = codec.byte_ranges(rows)
    row = row[member] + skipped
    reads = _reads(table, name, example[member], row, slots[member], sizes[member], start, stop)
    return reads._replace(lead=lead, rows=counts) if isinstance(codec, codecs.Compressed) else reads


def _reads(
    table: Table, name: str, example: Ints, row: Ints, slots: Ints, size: Ints, start: Ints, stop: Ints
) -> Reads:
    """Bytes `start` to `stop` of members of this `size`. Absent and empty members need no read."""
    offset = table.column(index.OFFSET + name).take(slots)
    needed = (offset != index.ABSENT) & (start < stop)
    if not needed.all():
        return _reads(table, name, *(array[needed] for array in (example, row, slots, size, start, stop)))
    piece = start // PIECE
    first = start & -PIECE
    first += offset
    last = stop + (PIECE - 1)
    last &= -PIECE
    np.minimum(last, size, out=last)
    last += offset
    piece += table.lists(index.CHECKSUMS + name)[1].take(slots)
    return Reads(example, row, slots, table.shards(slots), offset + start, offset + stop, first, last, piece)
