"""The selected records of a shard as they are stored: checked, but not decoded."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tarlake.errors import DamageError, MissingFileError
from tarlake.manifests import annotations, index, versions
from tarlake.manifests.schema import MetaValue
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, containing, merge
from tarlake.shards.checksums import PIECE, checksum, piece_checksums
from tarlake.storage.store import Store
from tarlake.workers import each
from tarlake.writers.packing.stored import Stored

_CHUNK_BYTES = 32 << 20
_CHUNK_RECORDS = 8192
_GAP_BYTES = 256 << 10  # fewer unwanted bytes than this cost less to read than to skip


class StoredRecord(NamedTuple):
    """The arguments of `Repacker.record`."""

    key: str
    fields: list[Stored]
    rows: int
    metadata: dict[str, MetaValue] | None
    sequence: str | None
    continues: bool  # it is in the sequence of the record before it, and that is selected too


def records(
    snapshot: Snapshot, selection: Selection, number: int, fields: Sequence[str]
) -> Iterator[StoredRecord]:
    """Those of the shard with this number, in order. Damaged bytes raise, so they get no new checksum."""
    shard = snapshot.manifest.shards[number]
    first = int(snapshot.first_records[number])
    places = selection.within(first, first + shard.records).records() - first
    if not len(places):
        return
    columns = annotations.read_columns(snapshot.store, shard)
    names = [name for name in fields if index.OFFSET + name in columns]
    goes_on = np.append(shard.continues, np.diff(index.numbers(columns[index.SEQUENCE])) == 0)
    goes_on &= selection.flags(first - 1, first + shard.records - 1)
    sizes = sum((index.numbers(columns[index.SIZE + name])[places] for name in names), np.zeros_like(places))
    chunk = np.cumsum(np.maximum(sizes, _CHUNK_BYTES // _CHUNK_RECORDS)) // _CHUNK_BYTES
    for own in np.split(places, np.flatnonzero(np.diff(chunk)) + 1):
        read = partial(_fields, snapshot.store, shard.path, columns, names, own)
        yield from map(
            StoredRecord,
            _values(columns["key"], own),
            versions.patiently(snapshot.store, read),
            index.numbers(columns[index.ROWS])[own].tolist(),
            _metadata(snapshot, columns, own),
            _values(columns.get("sequence"), own),
            goes_on[own].tolist(),
        )


def _values(column: Any, places: Ints) -> list[Any]:
    if column is None:
        return [None] * len(places)
    if places[-1] - places[0] >= 4 * len(places):
        return [column[place].as_py() for place in places.tolist()]
    near = column.slice(places[0], places[-1] - places[0] + 1).to_pylist()
    return list(map(near.__getitem__, (places - places[0]).tolist()))


def _metadata(snapshot: Snapshot, columns: dict[str, Any], places: Ints) -> list[dict[str, MetaValue] | None]:
    names = [name for name in snapshot.manifest.metadata if name in columns]
    if not names:
        return [None] * len(places)
    rows = zip(*(_values(columns[name], places) for name in names))
    return [dict(zip(names, row)) for row in rows]


def _fields(
    store: Store, path: str, columns: dict[str, Any], names: list[str], places: Ints
) -> list[list[Stored]]:
    found: list[list[Stored]] = [[] for _ in places]
    if not names:
        return found
    offsets = np.stack([index.numbers(columns[index.OFFSET + name])[places] for name in names])
    stops = offsets + np.stack([index.numbers(columns[index.SIZE + name])[places] for name in names])
    is_there = offsets != index.ABSENT
    lows, highs = merge(offsets[is_there], stops[is_there], _GAP_BYTES)
    try:
        ranges = each(
            lambda ends: store.read_range(path, *ends),
            list(zip(lows.tolist(), highs.tolist())),
            store.threads,
        )
    except MissingFileError:
        raise versions.missing(store, path) from None
    for row, name in enumerate(names):
        own = np.flatnonzero(is_there[row])
        if not len(own):
            continue
        which = containing(lows, offsets[row, own])
        members = zip(
            own.tolist(),
            which.tolist(),
            (offsets[row, own] - lows[which]).tolist(),
            (stops[row, own] - lows[which]).tolist(),
            *(
                _values(columns.get(kind + name), places[own])
                for kind in (index.CHECKSUMS, index.SHAPE, index.FRAMES)
            ),
        )
        for at, span, start, stop, expected, shape, frame_ends in members:
            data = ranges[span][start:stop]
            if expected != ([checksum(data)] if 0 < len(data) <= PIECE else piece_checksums(b"", data)):
                raise _damaged(store, path, columns["key"][int(places[at])].as_py())
            found[at].append(Stored(name, data, None if shape is None else tuple(shape), frame_ends))
    return found


def _damaged(store: Store, path: str, key: str) -> DamageError:
    return DamageError(
        f"The record {key!r} in {store.name_of(path)} is damaged: its checksum does not match. "
        f"{versions.restore_advice(store)} Or delete the damaged records."
    )
