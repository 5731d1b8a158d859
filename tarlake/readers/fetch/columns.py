"""For a chunk of steps: where each field's bytes go, and how they become a column of a batch."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests import index
from tarlake.manifests.schema import IS_PAD, LENGTH, Field
from tarlake.readers.batches.collate import stack_padded
from tarlake.readers.fetch.reads import Parts, Reads, cut_at_records, member_reads, row_bytes, row_reads
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import View
from tarlake.readers.views.windows import single_rows
from tarlake.runs import Ints, boundaries, ints
from tarlake.shards import codec_names, codecs, npy, pictures
from tarlake.storage.store import Store

Bytes: TypeAlias = NDArray[np.uint8]
Finish: TypeAlias = Callable[[int, Bytes], Any]  # from a step's number and its bytes to its column

_DENSE_BYTES = 4096  # rows that are at most this far apart are read with those between them


class Undecodable(Exception):
    """The bytes of a read pass their checksum, but not their codec. `args` are the read and the reason."""


class Placement(NamedTuple):
    """A step's reads go to `places` in a buffer of `sizes[step]` bytes, which they may not fill."""

    reads: Reads
    places: Ints
    sizes: list[int]
    finish: Finish
    has_gaps: bool = False


@dataclass(frozen=True)
class Chunk:
    """The examples of several steps, with their first records located. `bounds` are where the steps start."""

    view: View
    table: Table
    store: Store
    bounds: Ints
    slots: Ints
    starts: Ints  # each example's first row
    ends: Ints  # where its rows end: with its record, or for a window with its sequence

    @classmethod
    def locate(cls, view: View, table: Table, store: Store, indices: Ints, counts: Ints) -> "Chunk":
        if view.windows is not None:
            starts, ends = view.windows.locate(indices)
            return cls(view, table, store, boundaries(counts), table.of_rows(store, starts), starts, ends)
        slots = table.of_records(store, view.selection.at(indices))
        starts, ends = table.rows(slots)
        if view.rows is not None:
            starts, ends = (np.clip(rows, view.rows.start, view.rows.stop) for rows in (starts, ends))
        return cls(view, table, store, boundaries(counts), slots, starts, ends)

    @cached_property
    def steps(self) -> Ints:
        """Each example's step."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    def present(self, name: str) -> NDArray[np.bool_]:
        return ints(self.table.column(index.OFFSET + name)[self.slots]) > index.ABSENT

    def lengths(self, name: str) -> Ints:
        """Each example's size in the field's first axis: 1 where there is no axis, and 0 where no value."""
        field = self.view.schema[name]
        if not field.shape or field.shape[0] is not None:
            return ints(self.present(name)) * (field.shape[0] or 0 if field.shape else 1)
        if field.timed:
            return self.present(name) * (self.ends - self.starts)
        sizes, firsts = self.table.lists(index.SHAPE + name)
        lengths, present = np.zeros(len(self.slots), np.int64), self.present(name)
        lengths[present] = sizes[firsts[self.slots[present]]]
        return lengths

    def companions(self, name: str) -> dict[str, NDArray[Any]]:
        """The columns that a batch has beside the field's own."""
        columns: dict[str, NDArray[Any]] = {}
        if self.view.schema[name].padded:
            columns[name + LENGTH] = self.lengths(name)
        shape = self.view.windows and self.view.windows.shape
        if shape and shape.pad and name in shape.rows:
            left = (self.ends - self.starts) * self.present(name)
            columns[name + IS_PAD] = np.arange(shape.rows[name]) * shape.step >= left[:, None]
        return columns

    def place(self, name: str) -> Placement:
        field = self.view.fields[name]
        if field.timed:
            return _place_timed(self, name, field)
        if not is_stacked(field) or field.codec != codec_names.NPY or field.extension.endswith(".gz"):
            return _place_encoded(self, name, field)
        lengths = self.lengths(name)
        reads = member_reads(self.table, name, self.slots, lengths * row_bytes(field))
        return _place_array(self, field, reads, lengths)


def is_stacked(field: Field) -> bool:
    """Whether the field is an array that varies in its first axis at most."""
    return field.shape is not None and None not in field.shape[1:]


def _place_array(chunk: Chunk, field: Field, reads: Reads, lengths: Ints) -> Placement:
    """Straight into the batch's array. `field.shape` is one example's."""
    shape: Any = field.shape
    dtype, row, counts = npy.parse_dtype(field.dtype or ""), row_bytes(field), np.diff(chunk.bounds)
    varies = shape[:1] == (None,)
    widths = (
        np.maximum.reduceat(lengths, chunk.bounds[:-1])
        if varies
        else np.full(len(counts), math.prod(shape[:1]))
    )
    step = chunk.steps[reads.example]
    places = ((reads.example - chunk.bounds[step]) * widths[step] + reads.row) * row
    shapes = [
        (n, width, *shape[1:]) if varies else (n, *shape)
        for n, width in zip(counts.tolist(), widths.tolist())
    ]

    def finish(step: int, data: Bytes) -> Any:
        return np.ndarray(shapes[step], dtype, data)

    return Placement(reads, places, (counts * widths * row).tolist(), finish, field.padded)


def _place_timed(chunk: Chunk, name: str, field: Field) -> Placement:
    table, starts, ends, shown = chunk.table, chunk.starts, chunk.ends, chunk.view.schema[name]
    windows, every = chunk.view.windows, np.arange(len(starts))
    row_shape = (field.shape or ())[1:]
    picks: Any = None
    if windows is None:
        stored = shown
        parts = Parts(every, every * 0, chunk.slots, starts - table.rows(chunk.slots)[0], ends - starts)
    else:
        count, step = windows.shape.rows.get(name, 1), windows.shape.step
        is_array = field.codec == codec_names.NPY
        if step == 1 or count == 1 or (is_array and step * row_bytes(field) <= _DENSE_BYTES):
            reach = windows.shape.reach(name)
            parts = cut_at_records(table, chunk.store, starts, np.minimum(starts + reach, ends))
            if count > 1 and (step > 1 or windows.shape.pad):
                picks = np.arange(count) * step
        else:
            reach, (window, place, rows) = count, single_rows(starts, ends, count, step)
            parts = cut_at_records(table, chunk.store, rows, rows + 1)._replace(example=window, row=place)
        stored = Field(field.extension, field.codec, field.dtype, (reach, *row_shape), True, field.optional)

    reads = row_reads(table, name, field, parts)
    place_rows = _place_frames if field.codec == codec_names.FRAMES else _place_array
    placement = place_rows(chunk, stored, reads, chunk.present(name) * (ends - starts))
    finish, bounds = placement.finish, chunk.bounds.tolist()

    def pick_rows(step: int, data: Bytes) -> Any:
        last = lasts[bounds[step] : bounds[step + 1]]
        return finish(step, data)[every[: len(last), None], np.minimum(picks, last)]

    if picks is not None:
        lasts = (ends - starts - 1)[:, None]
        return placement._replace(finish=pick_rows)
    if windows is not None and name not in windows.shape.rows:
        return placement._replace(finish=lambda step, data: finish(step, data)[:, 0])
    return placement


def _place_frames(chunk: Chunk, field: Field, reads: Reads, lengths: Ints) -> Placement:
    shape: Any = field.shape
    bounds = chunk.bounds.tolist()

    def build(step: int, decoded: list[tuple[int, int, Any]]) -> Any:
        first, stop = bounds[step : step + 2]
        width = lengths[first:stop].max() if shape[0] is None else shape[0]
        frames = np.zeros((stop - first, width, *shape[1:]), npy.parse_dtype(field.dtype or ""))
        for example, row, frame in decoded:
            frames[example - first, row] = frame
        return frames

    return _place_packed(chunk, reads, pictures.decode, build)


def _place_encoded(chunk: Chunk, name: str, field: Field) -> Placement:
    decode, bounds = codecs.decoder(field.extension, field.codec), chunk.bounds.tolist()
    present = chunk.present(name).tolist()

    def build(step: int, decoded: list[tuple[int, int, Any]]) -> Any:
        found = {example: value for example, _, value in decoded}
        values = [
            found[at] if at in found else decode(b"") if present[at] else None
            for at in range(bounds[step], bounds[step + 1])
        ]
        if field.codec == codec_names.INT:
            return np.array([value or 0 for value in values], np.int64)
        if is_stacked(field):
            return stack_padded(values, npy.parse_dtype(field.dtype or ""), field.shape or ())
        return values

    return _place_packed(chunk, member_reads(chunk.table, name, chunk.slots), decode, build)


def _place_packed(
    chunk: Chunk,
    reads: Reads,
    decode: Callable[[bytes], Any],
    build: Callable[[int, list[tuple[int, int, Any]]], Any],
) -> Placement:
    """End to end, to be decoded one by one. `build` gets each read's example, row and value."""
    edges, firsts = boundaries(reads.stop - reads.start), reads.example.searchsorted(chunk.bounds)
    bases = edges[firsts]
    places = edges[:-1] - bases[chunk.steps[reads.example]]
    entries = list(zip(reads.example.tolist(), reads.row.tolist(), places.tolist(), np.diff(edges).tolist()))

    def finish(step: int, data: Bytes) -> Any:
        decoded, view = [], data.data
        try:
            for example, row, at, size in entries[firsts[step] : firsts[step + 1]]:
                decoded.append((example, row, decode(view[at : at + size].tobytes())))
        except (ValueError, OSError, EOFError, zlib.error) as error:
            raise Undecodable(firsts[step] + len(decoded), f"cannot be decoded ({error})") from None
        return build(step, decoded)

    return Placement(reads, places, np.diff(bases).tolist(), finish)
