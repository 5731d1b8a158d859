"""Reading a view's examples: the look-ups in its index, and reads that need no stream."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tarlake.errors import TarlakeError
from tarlake.manifests import index
from tarlake.readers.fetch.columns import Chunk, is_stacked
from tarlake.readers.fetch.covering import cover
from tarlake.readers.fetch.files import Files
from tarlake.readers.fetch.plan import Columns, Plan
from tarlake.readers.fetch.supply import Around, Ranges, Segments, Shards
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import View
from tarlake.runs import Ints, ints
from tarlake.shards import codec_names, npy
from tarlake.storage.watch import Counts, Watch
from tarlake.transforms.layout import Key, Layout

CHUNK_EXAMPLES = 16_384
_TABLE_BYTES = 256 << 20


@dataclass
class _Kept:
    table: Table | None = None
    limit: int = _TABLE_BYTES
    lock: threading.Lock = field(default_factory=threading.Lock)


# Apart from the views, so that those pickle small and a forked child inherits no lock.
_tables: weakref.WeakKeyDictionary[View, _Kept] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_tables.clear)


def layout_of(view: View) -> Layout:
    """What the view's batches hold."""
    keys = {}
    for name, entry in view.schema.items():
        key = Key(
            padded=entry.padded,
            optional=entry.optional,
            ragged=entry.shape is not None and not is_stacked(entry),
        )
        if entry.codec == codec_names.INT:
            key = key._replace(dtype=np.dtype(np.int64), shape=(), number=True)
        elif is_stacked(entry):
            key = key._replace(dtype=npy.parse_dtype(entry.dtype or ""), shape=entry.shape)
        keys[name] = key
    for name, column in view.metadata.items():
        keys[name] = Key(padded=column.nullable, optional=column.nullable)
        if column.type not in ("text", "null"):
            keys[name] = keys[name]._replace(dtype=np.dtype(column.type), shape=(), number=True)
    if view.windows is not None and view.windows.shape.pad:
        for name, count in view.windows.shape.rows.items():
            if name in keys:
                keys[f"{name}_is_pad"] = Key(np.dtype(bool), (count,))
    return Layout(keys)


def chunk_examples(view: View, size: int) -> int:
    """How many examples to plan at once, for about `size` bytes."""
    snapshot, windows = view.snapshot, view.windows
    each = snapshot.size // snapshot.records
    if windows is not None:
        all_timed = all(entry.timed for entry in view.fields.values())
        each = snapshot.size * windows.shape.extent // snapshot.rows + (0 if all_timed else each)
    return min(max(size // (each + 1), 1), CHUNK_EXAMPLES)


def plan(
    view: View, supply: Shards, indices: Ints, counts: Ints, segments: Callable[[], Segments] = list
) -> Plan:
    """Plan steps of `counts` examples each. Any fetches that they need begin."""
    with _table_of(view) as table:
        chunk = Chunk.locate(view, table, supply.store, indices, counts)
        return Plan(chunk, supply, Around(segments, partial(cover, view, table, supply.store)))


def read(view: View, indices: Ints, counts: Counts | None = None) -> Columns:
    """These examples as one batch, at once and past the cache."""
    supply = (Shards if view.snapshot.is_local else Ranges)(view.snapshot, Watch(counts))
    with closing(supply), closing(Files(supply)) as files:
        planned = plan(view, supply, indices, ints([len(indices)]))
        files.use(planned.ranges)
        return planned.read(0, files)


def keys_of(view: View, records: Ints) -> list[str]:
    with _table_of(view) as table:
        slots = table.of_records(view.snapshot.store, records)
        return list(table.texts("key", slots))


@contextmanager
def _table_of(view: View) -> Iterator[Table]:
    kept = _tables.setdefault(view, _Kept())
    with kept.lock:
        is_new = kept.table is None or kept.table.size > kept.limit
        table = _new_table(view) if kept.table is None or is_new else kept.table
        kept.table = None  # an interruption may leave it half updated
        try:
            yield table
        except TarlakeError:
            kept.table = table
            raise
        kept.table = table
        if is_new:  # room for what one chunk needs, however much that is
            kept.limit = max(_TABLE_BYTES, 2 * table.size)


def _new_table(view: View) -> Table:
    plain: dict[str, Any] = {}
    lists: dict[str, Any] = {"key": np.uint8}
    for name, entry in view.fields.items():
        plain |= {index.OFFSET + name: np.int64, index.SIZE + name: np.int64}
        lists[index.CHECKSUMS + name] = np.uint64
        if entry.codec == codec_names.FRAMES:
            lists[index.FRAMES + name] = np.int64
        elif not entry.timed and (entry.shape or ())[:1] == (None,):
            lists[index.SHAPE + name] = np.int64
    for name, column in view.metadata.items():
        if column.type in ("text", "null"):
            lists[name] = np.uint8
        else:
            plain[name] = np.dtype(column.type)
    return Table(view.snapshot, plain, lists)
