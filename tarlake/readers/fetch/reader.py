"""Reading a view's examples: the look-ups in its index, and reads that need no stream."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from tarlake.errors import TarlakeError
from tarlake.manifests.schema import IS_PAD
from tarlake.readers.batches.batch import Batch
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.fetch.columns import Chunk, is_stacked
from tarlake.readers.fetch.covering import Segments
from tarlake.readers.fetch.files import Files
from tarlake.readers.fetch.plan import Plan
from tarlake.readers.fetch.supply import Ranges, Shards, Supply
from tarlake.readers.views.kind import PACK_IDS
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries, ints
from tarlake.shards import codecs, npy
from tarlake.storage.store import Store
from tarlake.storage.watch import Counts, Watch
from tarlake.transforms.layout import Form, Layout

CHUNK_EXAMPLES = 16_384
_TABLE_BYTES = 256 << 20


@dataclass
class _Kept:
    table: Table | None = None
    size: int = 0
    limit: int = _TABLE_BYTES
    lock: threading.Lock = field(default_factory=threading.Lock)


# Apart from the views, so that those pickle small and a forked child inherits no lock.
_tables: weakref.WeakKeyDictionary[View, _Kept] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_tables.clear)


def layout_of(view: View) -> Layout:
    """What the view's batches hold."""
    forms = {}
    for name, entry in view.schema.items():
        form = Form(padded=entry.padded, optional=entry.optional)
        if codecs.BY_NAME[entry.codec].is_number:
            form = form._replace(dtype=np.dtype(np.int64), shape=(), number=True)
        elif is_stacked(entry):
            form = form._replace(dtype=npy.parse_dtype(entry.dtype or ""), shape=entry.shape)
        elif entry.shape is not None:
            form = form._replace(ragged=True)
        if entry.timed:
            form = form._replace(offsets=view.kind.offsets(name))
        forms[name] = form
        if rows := view.kind.padded_rows(name):
            forms[name + IS_PAD] = Form(np.dtype(bool), (len(rows),))
    if view.kind.packed_rows:
        forms |= dict.fromkeys(PACK_IDS, Form(np.dtype(np.int32), (view.kind.packed_rows,)))
    for name, column in view.metadata.items():
        forms[name] = Form(padded=column.nullable, optional=column.nullable)
        if not column.is_text:
            forms[name] = forms[name]._replace(dtype=np.dtype(column.type), shape=(), number=True)
    return Layout(forms)


def chunk_examples(view: View, size: int, waste: int = 0) -> int:
    """How many examples to plan at once, for about `size` bytes, if each takes `waste` more than its own."""
    each = view.kind.example_bytes(view.fields.values()) + waste
    return max(min(size // (each + 1), CHUNK_EXAMPLES // view.kind.example_records), 1)


def plan(view: View, supply: Supply, indices: Ints, counts: Ints, segments: Segments) -> Plan:
    """Plan steps of `counts` examples each. Any fetches that they need begin."""
    with _table_of(view) as table:
        chunk = Chunk(view, view.kind.locate(table, supply.store, indices), boundaries(counts))
        return Plan(chunk, supply, segments)


def read(view: View, indices: Ints, counts: Counts | None = None) -> Batch:
    """These examples as one batch, at once and past the cache."""
    supply = (Shards if view.snapshot.is_local else Ranges)(view.snapshot, Watch(counts))
    with closing(supply), closing(Files(supply)) as files:
        planned = plan(view, supply, indices, ints([len(indices)]), [])
        files.use(planned.ranges, planned.maps)
        return planned.read(0, files, Buffers())


def lengths_of(view: View, name: str, store: Store, indices: Ints) -> Ints:
    """These examples' sizes in a field's first axis. It reads indexes only."""
    with _table_of(view) as table:
        return Chunk(view, view.kind.locate(table, store, indices), ints([0, len(indices)])).lengths(name)


def keys_of(view: View, records: Ints) -> list[str]:
    with _table_of(view) as table:
        return table.texts("key", table.of_records(view.snapshot.store, records))


@contextmanager
def _table_of(view: View) -> Iterator[Table]:
    kept = _tables.setdefault(view, _Kept())
    with kept.lock:
        table = kept.table
        kept.table = None  # an interruption may leave it half updated
        is_new = table is None or table.size > kept.limit
        if table is None or is_new:
            table = Table(view.snapshot, view.fields, view.metadata)
        try:
            yield table
        except TarlakeError:
            kept.table = table
            raise
        kept.size = 0
        # The views of a wide mix cannot all keep theirs.
        if sum(other.size for other in list(_tables.values())) <= _TABLE_BYTES:
            kept.table = table
            kept.size = table.size
        if is_new:  # room for what one chunk needs, however much that is
            kept.limit = max(_TABLE_BYTES, 2 * table.size)
