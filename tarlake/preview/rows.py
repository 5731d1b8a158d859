"""A timed field over the records of a sequence, as one array. Only the rows that are drawn are read."""

import math
from functools import partial

import numpy as np

from tarlake.preview.arrays import Array
from tarlake.preview.members import MOST_BYTES, Member, TooLarge
from tarlake.readers.dataset import Dataset
from tarlake.readers.views.kind import Excerpts
from tarlake.readers.views.records import Records
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.view import View
from tarlake.runs import ints
from tarlake.shards import npy


def timed_array(member: Member, rows: range) -> Array:
    """These rows of the version, of the field of a member whose record has the first of them."""
    dtype = npy.parse_dtype(member.field.dtype or "")
    row_shape = tuple(size or 0 for size in (member.field.shape or ())[1:])
    row_bytes = dtype.itemsize * math.prod(row_shape)
    read = partial(_read, member, rows, row_bytes)
    return Array(dtype, (len(rows), *row_shape), read, threads=member.snapshot.store.threads)


def _read(member: Member, rows: range, row_bytes: int, start: int, stop: int) -> bytes:
    if stop <= start:
        return b""
    first = start // row_bytes
    wanted = rows[first : -(-stop // row_bytes)]
    start -= first * row_bytes
    stop -= first * row_bytes
    if member.codec.is_raw:
        return _stored(member, wanted, row_bytes, start, stop)
    if row_bytes > MOST_BYTES:
        raise TooLarge
    return _decoded(member, wanted)[start:stop]


def _stored(member: Member, rows: range, row_bytes: int, start: int, stop: int) -> bytes:
    """Bytes of these rows. A view would read whole rows, and one step of a volume may have gigabytes."""
    excerpts = Excerpts.of_runs(member.table, member.snapshot.store, ints([rows.start]), ints([rows.stop]))
    parts = []
    for row, slot, first, count in np.transpose(excerpts[1:]).tolist():
        own = Member(member.snapshot, member.name, member.table, slot)
        origin = own.size - (own.shape[0] - first + row) * row_bytes
        low = max(start, row * row_bytes)
        high = min(stop, (row + count) * row_bytes)
        parts.append(own.read(origin + low, origin + high))
    return b"".join(parts)


def _decoded(member: Member, rows: range) -> bytes:
    snapshot = member.snapshot
    first, last = member.table.records(member.table.of_rows(snapshot.store, ints([rows[0], rows[-1]])))
    scope = Scope(snapshot, Selection.of_runs([first], [last + 1]), rows)
    records = Dataset(View(Records(scope), (member.name,)))
    return b"".join(record[member.name].tobytes() for record in records)
