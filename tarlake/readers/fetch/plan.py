"""A chunk of steps, planned at once and then read a step at a time."""

from dataclasses import dataclass

import numpy as np

from tarlake.errors import DamageError
from tarlake.manifests import index, versions
from tarlake.manifests.schema import LENGTH
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.texts import Texts
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.fetch.columns import Chunk, Placement, Undecodable
from tarlake.readers.fetch.copying import Copies
from tarlake.readers.fetch.covering import Extents, Segments
from tarlake.readers.fetch.files import Files, Unreadable
from tarlake.readers.fetch.numbering import Numbering
from tarlake.readers.fetch.supply import Range, Supply
from tarlake.readers.views import strings
from tarlake.runs import Ints, boundaries, ints
from tarlake.storage.failures import explain

_MAPPED_READS = 64  # fewer do not pay for a mapping
_MAPPED_READ_BYTES = 16 << 10  # from here on a system call costs no more than the page faults of a mapping


@dataclass(frozen=True, slots=True)
class _FieldCopies:
    name: str
    placement: Placement
    bounds: list[int]  # each step's first copy
    # As views, because NumPy describes an array anew for each call of the kernel.
    copies: memoryview  # `Copies`, as one array
    checksums: memoryview


class Plan:
    """It keeps what it needs of the index, so the table may grow or go while it is read."""

    def __init__(self, chunk: Chunk, supply: Supply, segments: Segments) -> None:
        view = chunk.view
        table = chunk.located.table
        slots = chunk.located.slots
        placements = {name: chunk.place(name) for name in view.fields}
        self._snapshot = view.snapshot
        self._bounds = chunk.bounds.tolist()
        self._keys = strings.maker(*table.lists("key"), Texts)
        self._slots = np.ascontiguousarray(slots).data
        self._arrays = {
            name: array for field in view.fields for name, array in chunk.companions(field).items()
        }
        self._absent = {name: ~chunk.present(name) for name, field in view.schema.items() if field.optional}
        self._numbering = Numbering(chunk) if view.kind.packed_rows else None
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
        self._fields = []
        for (name, placement), number in zip(placements.items(), numbers):
            reads = placement.reads
            copies = Copies(
                number, reads.start, reads.stop, placement.places, reads.first, reads.last, reads.piece
            )
            bounds = reads.example.searchsorted(chunk.bounds).tolist()
            checksums = table.lists(index.CHECKSUMS + name)[0]
            self._fields.append(_FieldCopies(name, placement, bounds, np.array(copies).data, checksums.data))
        sizes = [
            np.zeros(len(self._bounds) - 1, np.int64),
            *(placement.sizes for placement in placements.values()),
        ]
        self.sizes: list[int] = np.sum(sizes, 0).tolist()  # the bytes that each step reads
        count = sum(map(len, numbers))
        self.maps = count >= _MAPPED_READS and sum(self.sizes) < count * _MAPPED_READ_BYTES

    def read(self, step: int, files: Files, buffers: Buffers) -> Batch:
        """One step's values, which share no memory with another's. `files` must be using `ranges`."""
        values = {}
        for field in self._fields:
            placement = field.placement
            data = buffers.take(placement.shapes[step], placement.dtype, placement.has_gaps)
            try:
                files.copy(field.copies, field.bounds[step], field.bounds[step + 1], field.checksums, data)
                values[field.name] = data if placement.finish is None else placement.finish(step, data)
            except (Unreadable, Undecodable) as error:
                raise self._damage(field, *error.args) from None
            except OSError as error:
                raise explain(error, "read a shard of", self._snapshot.store.url) from error
        own = slice(self._bounds[step], self._bounds[step + 1])
        for name, array in self._arrays.items():
            values[name] = array[own].copy()
        for name, texts in self._texts.items():
            values[name] = texts[own]
        if self._numbering is not None:
            values |= self._numbering.of(step, buffers)
        values["__key__"] = self._keys(self._slots[own])
        batch = Batch(values, memory=buffers.take)
        for name, lacks in self._absent.items():
            batch.absent[name] = lacks[own]
        return batch

    def _damage(self, field: _FieldCopies, read: int, reason: str | None) -> DamageError:
        store = self._snapshot.store
        reads = field.placement.reads
        shard = store.name_of(self._snapshot.manifest.shards[reads.shard[read]].path)
        (key,) = self._keys(ints([reads.slot[read]]))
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
    if len(reads) == 1:
        ranges, numbers = supply.assign(
            Extents(reads[0].shard, reads[0].first, reads[0].last), chunk, segments
        )
        return ranges, [numbers]
    # Ranges are fetched in the order of their use.
    order = np.argsort(np.concatenate([one.example for one in reads]), kind="stable")
    ranges, numbers = supply.assign(Extents(*(array[order] for array in Extents.of(reads))), chunk, segments)
    numbers[order] = numbers.copy()
    return ranges, np.split(numbers, edges[1:-1])
