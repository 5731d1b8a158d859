"""A chunk of steps, planned at once and then read a step at a time."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import DamageError, MissingFileError, StorageError
from tarlake.hashing import Words
from tarlake.manifests import index, versions
from tarlake.manifests.schema import LENGTH
from tarlake.readers.fetch.columns import Bytes, Chunk, Placement, Undecodable
from tarlake.readers.fetch.files import Files, Range, Unreadable
from tarlake.readers.fetch.supply import Around, Extents, Shards
from tarlake.runs import Ints, boundaries
from tarlake.storage.failures import explain

# Tiny reads cost more in Python than in bytes, so a chunk's are made at once, if there are enough of them.
_TINY_READ, _GATHERED_BYTES = 4 << 10, 32 << 20
_GATHERED_READS, _READS_A_RANGE = 2048, 32


# What one step has read, and for each optional field the examples that lack it.
Columns: TypeAlias = tuple[dict[str, Any], dict[str, NDArray[np.bool_]]]


@dataclass
class _FieldReads:
    name: str
    placement: Placement
    bounds: list[int]  # each step's first read
    reads: Ints  # the columns that `Files.copy` takes
    checksums: Words
    gathers: bool  # all steps are yet to be read at once
    gathered: list[Bytes] | None = None

    @cached_property
    def lists(self) -> list[list[int]]:
        lists: list[list[int]] = self.reads.tolist()
        return lists

    def bytes_of(self, step: int, files: Files) -> Bytes:
        if self.gathers:
            self.gathers = False
            # A fault is met again below, at its own step.
            with suppress(Unreadable, StorageError, OSError):
                self.gathered = self._gather(files)
        if self.gathered is not None:
            return self.gathered[step].copy()
        first, stop = self.bounds[step], self.bounds[step + 1]
        data = files.buffers[self.name].take(self.placement.sizes[step], self.placement.has_gaps)
        files.copy([column[first:stop] for column in self.lists], self.checksums, data.data)
        return data

    def _gather(self, files: Files) -> list[Bytes]:
        edges, reads = boundaries(self.placement.sizes), self.reads.copy()
        reads[3] += np.repeat(edges[:-1], np.diff(self.bounds))
        data = files.buffers[self.name].take(int(edges[-1]), self.placement.has_gaps)
        files.gather(reads, self.checksums, data)
        return [data[start:stop] for start, stop in pairwise(edges.tolist())]


class Plan:
    """It keeps what it needs of the index, so the table may change or go while it is read."""

    def __init__(self, chunk: Chunk, supply: Shards, around: Around) -> None:
        view, table = chunk.view, chunk.table
        placements = {name: chunk.place(name) for name in view.fields}
        self._snapshot, self._bounds = view.snapshot, chunk.bounds.tolist()
        self._keys = table.texts("key", chunk.slots)
        self._arrays = {key: column for name in view.fields for key, column in chunk.companions(name).items()}
        self._absent = {name: ~chunk.present(name) for name, field in view.fields.items() if field.optional}
        self._texts: dict[str, list[str | None]] = {}
        for name, column in view.metadata.items():
            valid = table.valid(name)[chunk.slots]
            if column.type in ("text", "null"):
                texts = table.texts(name, chunk.slots)
                self._texts[name] = [text if known else None for text, known in zip(texts, valid.tolist())]
            else:
                self._arrays[name] = table.column(name)[chunk.slots]
            if column.nullable:
                self._arrays[name + LENGTH], self._absent[name] = valid.astype(np.int64), ~valid

        self.ranges, numbers = _assign(supply, list(placements.values()), around)
        bases = np.array([wanted.start for wanted in self.ranges], np.int64)
        self._fields = []
        for (name, placement), number in zip(placements.items(), numbers):
            reads, base, checksums = placement.reads, bases[number], table.lists(index.CHECKSUMS + name)[0]
            columns = [number, reads.start - base, reads.stop - base, placement.places]
            columns += [reads.first - base, reads.last - base, reads.piece]
            gathers = len(number) >= max(_GATHERED_READS, _READS_A_RANGE * len(self.ranges))
            gathers = gathers and sum(placement.sizes) <= min(_GATHERED_BYTES, _TINY_READ * len(number))
            bounds = reads.example.searchsorted(chunk.bounds).tolist()
            self._fields.append(_FieldReads(name, placement, bounds, np.array(columns), checksums, gathers))
        sizes = [[0] * (len(self._bounds) - 1), *(placement.sizes for placement in placements.values())]
        self.sizes: list[int] = np.sum(sizes, 0).tolist()  # the bytes that each step reads

    def read(self, step: int, files: Files) -> Columns:
        """One step's columns, which share no memory with another's. `files` must be using `ranges`."""
        values, absent = {}, {}
        for field in self._fields:
            try:
                values[field.name] = field.placement.finish(step, field.bytes_of(step, files))
            except Unreadable as error:
                read = list(zip(*field.lists[:2])).index(error.args[:2], field.bounds[step])
                raise self._damage(field, read, error.args[2]) from None
            except MissingFileError:
                read = field.lists[0].index(files.opening, field.bounds[step])
                raise self._damage(field, read, None) from None
            except Undecodable as error:
                raise self._damage(field, *error.args) from None
            except OSError as error:
                raise explain(error, "read a shard of", self._snapshot.store.url) from error
        first, stop = self._bounds[step], self._bounds[step + 1]
        for name, array in self._arrays.items():
            values[name] = array[first:stop].copy()
        for name, texts in self._texts.items():
            values[name] = texts[first:stop]
        for name, lacks in self._absent.items():
            absent[name] = lacks[first:stop]
        values["__key__"] = self._keys[first:stop]
        return values, absent

    def _damage(self, field: _FieldReads, read: int, reason: str | None) -> DamageError:
        store, reads = self._snapshot.store, field.placement.reads
        shard = store.name_of(self._snapshot.manifest.shards[reads.shard[read]].path)
        key = self._keys.of_slot(reads.slot[read])
        fault = f"is damaged: the field {field.name!r} of the record {key!r} {reason}"
        fault = fault if reason else f"is missing, and with it the record {key!r}"
        return DamageError(f"The shard {shard} {fault}. {versions.restore_advice(store)}")


def _assign(supply: Shards, placements: list[Placement], around: Around) -> tuple[list[Range], list[Ints]]:
    """The ranges that hold all reads, and for each field which one holds each of its reads."""
    all_reads = [placement.reads for placement in placements]
    edges = boundaries([len(reads.start) for reads in all_reads])
    if not edges[-1]:
        return [], [reads.start for reads in all_reads]
    if len(all_reads) == 1:
        only = all_reads[0]
        ranges, numbers = supply.assign(Extents(only.shard, only.first, only.last), around)
        return ranges, [numbers]
    example, *needed = map(np.concatenate, zip(*((r.example, r.shard, r.first, r.last) for r in all_reads)))
    order = np.argsort(example, kind="stable")  # so that ranges are fetched in the order of their use
    ranges, numbers = supply.assign(Extents(*(column[order] for column in needed)), around)
    numbers[order] = numbers.copy()
    return ranges, np.split(numbers, edges[1:-1])
