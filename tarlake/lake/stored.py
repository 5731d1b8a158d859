"""The selected records of a shard as they are stored: checked, but not decoded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import lt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import DamageError, MissingFileError
from tarlake.manifests import annotations, index, versions
from tarlake.manifests.model import Shard
from tarlake.manifests.schema import Field, MetaValue
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, boundaries, containing, merge
from tarlake.shards import codecs, npy
from tarlake.shards.checksums import PIECE, checksum, piece_checksums
from tarlake.workers import each
from tarlake.writers.packing.batches import Block
from tarlake.writers.packing.stored import Repacker, Stored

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


@dataclass(frozen=True, eq=False)
class Chunk:
    """The records at some `places` of a shard, few enough to hold at once. `columns` are the whole shard's.

    Damaged bytes raise, so that they get no new checksum.
    """

    snapshot: Snapshot
    shard: Shard
    columns: dict[str, Any]
    names: list[str]
    places: Ints
    goes_on: NDArray[np.bool_]

    @cached_property
    def keys(self) -> list[str]:
        return _values(self.columns["key"], self.places)

    def records(self) -> Iterator[StoredRecord]:
        metadata = self._metadata()
        rows: Any = [None] * len(self.places)
        if metadata:
            rows = [dict(zip(metadata, row)) for row in zip(*metadata.values())]
        return map(
            StoredRecord,
            self.keys,
            versions.patiently(self.snapshot.store, self._fields),
            index.numbers(self.columns[index.ROWS])[self.places].tolist(),
            rows,
            _values(self.columns.get("sequence"), self.places),
            self.goes_on.tolist(),
        )

    def block(self, repacker: Repacker) -> Block | None:
        """The records as columns, which pack far faster, if they are grouped and all alike but for values."""
        fields = [self.snapshot.manifest.fields[name] for name in self.names]
        sequences = self.columns.get("sequence")
        if not self.shard.grouped or not fields or not all(map(_is_small_array, fields)):
            return None
        if sequences is not None and sequences.null_count < len(sequences):
            return None
        stacks = versions.patiently(self.snapshot.store, self._stacks)
        shapes: list[Any] = [field.shape for field in fields]
        members = map(Stored, self.names, [stack[0].tobytes() for stack in stacks], shapes)
        rows = int(index.numbers(self.columns[index.ROWS])[self.places[0]])
        first = repacker.record(self.keys[0], members, rows)
        return Block(self.keys, all(map(lt, self.keys, self.keys[1:])), first, [], stacks, self._metadata())

    def _metadata(self) -> dict[str, list[MetaValue]]:
        names = [name for name in self.snapshot.manifest.metadata if name in self.columns]
        return {name: _values(self.columns[name], self.places) for name in names}

    def _read(self) -> tuple[bytes, Ints, Ints]:
        """The bytes, and by field and record where a payload starts in them, or -1, and its size."""
        store = self.snapshot.store
        offsets = np.stack(
            [index.numbers(self.columns[index.OFFSET + name])[self.places] for name in self.names]
        )
        sizes = np.stack([index.numbers(self.columns[index.SIZE + name])[self.places] for name in self.names])
        is_there = offsets != index.ABSENT
        lows, highs = merge(offsets[is_there], (offsets + sizes)[is_there], _GAP_BYTES)
        ends = list(zip(lows.tolist(), highs.tolist()))
        try:
            data = b"".join(each(lambda own: store.read_range(self.shard.path, *own), ends, store.threads))
        except MissingFileError:
            raise versions.missing(store, self.shard.path) from None
        if len(data) < (highs - lows).sum():
            raise versions.altered(store, self.shard.path)
        which = containing(lows, offsets[is_there])
        offsets[is_there] += boundaries(highs - lows)[which] - lows[which]
        return data, offsets, sizes

    def _fields(self) -> list[list[Stored]]:
        found: list[list[Stored]] = [[] for _ in self.places]
        if not self.names:
            return found
        data, starts, sizes = self._read()
        for name, own_starts, own_sizes in zip(self.names, starts.tolist(), sizes.tolist()):
            kinds = (index.CHECKSUMS, index.SHAPE, index.FRAMES)
            members = zip(
                own_starts,
                own_sizes,
                *(_values(self.columns.get(kind + name), self.places) for kind in kinds),
            )
            for at, (start, size, expected, shape, frame_ends) in enumerate(members):
                if start == index.ABSENT:
                    continue
                payload = data[start : start + size]
                if expected != ([checksum(payload)] if 0 < size <= PIECE else piece_checksums(b"", payload)):
                    raise self._damaged(at)
                found[at].append(Stored(name, payload, None if shape is None else tuple(shape), frame_ends))
        return found

    def _stacks(self) -> list[NDArray[np.void]]:
        """Of each field, an item for each record."""
        data, starts, sizes = self._read()
        stacks = []
        for name, own, size in zip(self.names, starts, sizes[:, 0].tolist()):
            stack = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))[own]
            checksums = self.columns[index.CHECKSUMS + name]
            expected = index.numbers(checksums.values, np.uint64)[index.list_starts(checksums)[self.places]]
            is_wrong = np.fromiter(map(checksum, stack.tolist()), np.uint64) != expected
            if is_wrong.any():
                raise self._damaged(int(is_wrong.argmax()))
            stacks.append(stack)
        return stacks

    def _damaged(self, at: int) -> DamageError:
        store = self.snapshot.store
        return DamageError(
            f"The record {self.keys[at]!r} in {store.name_of(self.shard.path)} is damaged: its checksum does "
            f"not match. {versions.restore_advice(store)} Or delete the damaged records."
        )


def chunks(snapshot: Snapshot, selection: Selection, number: int, fields: Sequence[str]) -> Iterator[Chunk]:
    """The selected records of the shard with this number, in order. It must have one."""
    shard = snapshot.manifest.shards[number]
    first = int(snapshot.first_records[number])
    places = selection.within(first, first + shard.records).records() - first
    columns = annotations.read_columns(snapshot.store, shard)
    names = [name for name in fields if index.OFFSET + name in columns]
    goes_on = np.append(shard.continues, np.diff(index.numbers(columns[index.SEQUENCE])) == 0)
    goes_on &= selection.flags(first - 1, first + shard.records - 1)
    sizes = sum((index.numbers(columns[index.SIZE + name])[places] for name in names), np.zeros_like(places))
    chunk = np.cumsum(np.maximum(sizes, _CHUNK_BYTES // _CHUNK_RECORDS)) // _CHUNK_BYTES
    for own in np.split(places, np.flatnonzero(np.diff(chunk)) + 1):
        yield Chunk(snapshot, shard, columns, names, own, goes_on[own])


def _is_small_array(field: Field) -> bool:
    """Whether every record has its bare values, in one shape and within one piece."""
    if field.optional or not codecs.for_reading(field.extension, field.codec).is_raw:
        return False
    count = math.prod(size or 0 for size in field.shape or ())
    return 0 < count * npy.parse_dtype(field.dtype or "").itemsize <= codecs.COPIED_BYTES


def _values(column: Any, places: Ints) -> list[Any]:
    if column is None:
        return [None] * len(places)
    if places[-1] - places[0] >= 4 * len(places):
        return [column[place].as_py() for place in places.tolist()]
    near = column.slice(places[0], places[-1] - places[0] + 1).to_pylist()
    return list(map(near.__getitem__, (places - places[0]).tolist()))
