"""A chunk of steps, planned at once and then read a step at a time."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from tarlake.errors import DamageError, MissingFileError, StorageError
from tarlake.hashing import Words
from tarlake.manifests import index, versions
from tarlake.manifests.schema import LENGTH
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.texts import Texts
from tarlake.readers.fetch.buffers import Bytes
from tarlake.readers.fetch.columns import Chunk, Placement, Undecodable
from tarlake.readers.fetch.covering import Extents, Segments
from tarlake.readers.fetch.files import Copies, Files, Unreadable
from tarlake.readers.fetch.supply import Range, Supply
from tarlake.runs import Ints, boundaries
from tarlake.storage.failures import explain

# Tiny reads cost more in Python than in bytes, so a chunk's are made at once, if there are enough of them.
_TINY_READ, _GATHERED_BYTES = 4 << 10, 32 << 20
_GATHERED_READS, _READS_A_RANGE = 2048, 32


@dataclass
class _FieldReads:
    name: str
    placement: Placement
    bounds: list[int]  # each step's first read
    copies: Copies
    checksums: Words
    gathers: bool  # all steps are yet to be read at once
    gathered: list[Bytes] | None = None

    @cached_property
    def lists(self) -> list[list[int]]:
        return [array.tolist() for array in self.copies]

    def bytes_of(self, step: int, files: Files) -> Bytes:
        if self.gathers:
            self.gathers = False
            # A fault is met again below, at its own step.
            with suppress(Unreadable, StorageError, OSError):
                self.gathered = self._gather(files)
        if self.gathered is not None:
            return self.gathered[step].copy()
        first, stop = self.bounds[step : step + 2]
        data = files.buffers[self.name].take(self.placement.sizes[step], self.placement.has_gaps)
        files.copy([numbers[first:stop] for numbers in self.lists], self.checksums, data.data)
        return data

    def _gather(self, files: Files) -> list[Bytes]:
        edges = boundaries(self.placement.sizes)
        places = self.copies.place + np.repeat(edges[:-1], np.diff(self.bounds))
        data = files.buffers[self.name].take(int(edges[-1]), self.placement.has_gaps)
        files.gather(self.copies._replace(place=places), self.checksums, data)
        return [data[start:stop] for start, stop in pairwise(edges.tolist())]


class Plan:
    """It keeps what it needs of the index, so the table may grow while it is read."""

    def __init__(self, chunk: Chunk, supply: Supply, segments: Segments) -> None:
        view = chunk.view
        table, _, slots, _, _ = chunk.located
        placements = {name: chunk.place(name) for name in view.fields}
        self._snapshot = view.snapshot
        self._bounds = chunk.bounds.tolist()
        self._table = table
        self._keys = table.texts("key", slots)
        self._arrays = {
            name: array for field in view.fields for name, array in chunk.companions(field).items()
        }
        self._absent = {name: ~chunk.present(name) for name, field in view.fields.items() if field.optional}
        self._texts = {}
        for name, column in view.metadata.items():
            if column.is_text:
                self._texts[name] = table.values(name, slots)
            else:
                self._arrays[name] = table.column(name)[slots]
            if column.nullable:
                self._arrays[name + LENGTH] = table.valid(name)[slots].astype(np.int64)
                self._absent[name] = ~table.valid(name)[slots]

        self.ranges, numbers = _assign(supply, chunk, list(placements.values()), segments)
        bases = np.array([wanted.start for wanted in self.ranges], np.int64)
        self._fields = []
        for (name, placement), number in zip(placements.items(), numbers):
            reads = placement.reads
            start, stop, first, last = (
                at - bases[number] for at in (reads.start, reads.stop, reads.first, reads.last)
            )
            copies = Copies(number, start, stop, placement.places, first, last, reads.piece)
            are_many = len(number) >= max(_GATHERED_READS, _READS_A_RANGE * len(self.ranges))
            are_tiny = sum(placement.sizes) <= min(_GATHERED_BYTES, _TINY_READ * len(number))
            bounds = reads.example.searchsorted(chunk.bounds).tolist()
            checksums = table.lists(index.CHECKSUMS + name)[0]
            self._fields.append(
                _FieldReads(name, placement, bounds, copies, checksums, are_many and are_tiny)
            )
        sizes = [[0] * (len(self._bounds) - 1), *(placement.sizes for placement in placements.values())]
        self.sizes: list[int] = np.sum(sizes, 0).tolist()  # the bytes that each step reads

    def read(self, step: int, files: Files) -> Batch:
        """One step's values, which share no memory with another's. `files` must be using `ranges`."""
        values = {}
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
        own = slice(self._bounds[step], self._bounds[step + 1])
        for name, array in self._arrays.items():
            values[name] = array[own].copy()
        for name, texts in self._texts.items():
            values[name] = texts[own]
        values["__key__"] = Texts(self._keys[own])
        batch = Batch(values)
        for name, lacks in self._absent.items():
            batch.absent[name] = lacks[own]
        return batch

    def _damage(self, field: _FieldReads, read: int, reason: str | None) -> DamageError:
        store = self._snapshot.store
        reads = field.placement.reads
        shard = store.name_of(self._snapshot.manifest.shards[reads.shard[read]].path)
        (key,) = self._table.texts("key", reads.slot[read : read + 1])
        fault = f"is damaged: the field {field.name!r} of the record {key!r} {reason}"
        fault = fault if reason else f"is missing, and with it the record {key!r}"
        return DamageError(f"The shard {shard} {fault}. {versions.restore_advice(store)}")


def _assign(
    supply: Supply, chunk: Chunk, placements: list[Placement], segments: Segments
) -> tuple[list[Range], list[Ints]]:
    """The ranges that hold all reads, and for each field which one holds each of its reads."""
    reads = [placement.reads for placement in placements]
    edges = boundaries([len(one.start) for one in reads])
    if not edges[-1]:
        return [], [one.start for one in reads]
    # Ranges are fetched in the order of their use.
    order = np.argsort(np.concatenate([one.example for one in reads]), kind="stable")
    ranges, numbers = supply.assign(Extents(*(array[order] for array in Extents.of(reads))), chunk, segments)
    numbers[order] = numbers.copy()
    return ranges, np.split(numbers, edges[1:-1])
