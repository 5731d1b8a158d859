"""For a chunk of steps: where each field's bytes go, and how they become a batch's array or list."""

import dataclasses
import math
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from tarlake.errors import MissingExtraError
from tarlake.manifests import index
from tarlake.manifests.schema import IS_PAD, LENGTH, Field
from tarlake.readers.batches.collate import stack_padded
from tarlake.readers.fetch.buffers import Bytes
from tarlake.readers.fetch.reads import Reads, member_reads, row_bytes, row_reads
from tarlake.readers.views.kind import Located
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries, ints
from tarlake.shards import codecs, npy
from tarlake.shards.codecs import Codec, Compressed

Finish: TypeAlias = Callable[[int, NDArray[Any]], Any]  # from a step's number and its array to its values
Decoded: TypeAlias = list[tuple[int, int, Any]]  # each read's example, row and value

_FREE_BYTES = 2048  # rows that are at most this far apart are read with those between them


class Undecodable(Exception):
    """The bytes of a read pass their checksum, but not their codec. `args` are the read and the reason."""


class Placement(NamedTuple):
    """A step's reads go to these byte `places` in an array of `shapes[step]`, which they may not fill."""

    reads: Reads
    places: Ints
    sizes: Ints  # each step's bytes
    shapes: list[tuple[int, ...]]
    dtype: np.dtype[Any]
    finish: Finish | None  # None where that array is the batch's
    has_gaps: bool

    @classmethod
    def of_bytes(cls, reads: Reads, places: Ints, sizes: Ints, finish: Finish, has_gaps: bool) -> "Placement":
        return cls(reads, places, sizes, list(zip(sizes.tolist())), np.dtype(np.uint8), finish, has_gaps)


@dataclass(frozen=True)
class Chunk:
    """The examples of several steps. `bounds` are where the steps start among them."""

    view: View
    located: Located
    bounds: Ints
    _lengths: dict[str, Ints] = dataclasses.field(default_factory=dict)

    @cached_property
    def steps(self) -> Ints:
        """Each example's step."""
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))

    def present(self, name: str) -> NDArray[np.bool_]:
        if not self.view.fields[name].optional:
            return np.ones(len(self.located.slots), bool)
        return self.located.table.has(name, self.located.slots)

    def rows_left(self, name: str) -> Ints:
        """The rows of a timed field that each example could have."""
        return self.present(name) * (self.located.ends - self.located.starts)

    def lengths(self, name: str) -> Ints:
        """Each example's size in the field's first axis: 1 where there is no axis, and 0 where no value."""
        if name not in self._lengths:
            self._lengths[name] = self._find_lengths(name)
        return self._lengths[name]

    def _find_lengths(self, name: str) -> Ints:
        field = self.view.schema[name]
        present = self.present(name)
        if (size := field.shape[0] if field.shape else 1) is not None:
            return ints(present) * size
        if field.timed:
            return self.rows_left(name)
        sizes, firsts = self.located.table.lists(index.SHAPE + name)
        if not len(sizes):
            return ints(present)
        return ints(sizes.take(firsts.take(self.located.slots), mode="clip") * present)

    def companions(self, name: str) -> dict[str, NDArray[Any]]:
        """The arrays that a batch has beside the field's own."""
        arrays: dict[str, NDArray[Any]] = {}
        if self.view.schema[name].padded:
            arrays[name + LENGTH] = self.lengths(name)
        if self.view.kind.padded_rows(name):
            arrays[name + IS_PAD] = self.view.kind.outside(name, self.located) | ~self.present(name)[:, None]
        return arrays

    def place(self, name: str) -> Placement:
        field = self.view.fields[name]
        codec = codecs.for_reading(field.extension, field.codec)
        if field.timed:
            return _place_timed(self, name, field, codec)
        if not codec.is_raw or not is_stacked(field):
            return _place_values(self, name, field, codec)
        lengths = self.lengths(name)
        reads = member_reads(self.located.table, name, self.located.slots, lengths * row_bytes(field))
        return _place_array(self, field, reads, lengths)


def is_stacked(field: Field) -> bool:
    """Whether the field is an array that varies in its first axis at most."""
    return field.shape is not None and None not in field.shape[1:]


def _place_array(chunk: Chunk, field: Field, reads: Reads, lengths: Ints) -> Placement:
    """Straight into the batch's array. `field.shape` is one example's."""
    shape: Any = field.shape
    dtype = npy.parse_dtype(field.dtype or "")
    counts = np.diff(chunk.bounds)
    if shape[:1] == (None,):
        widths = np.maximum.reduceat(lengths, chunk.bounds[:-1])
        shapes = list(zip(counts.tolist(), widths.tolist(), *map(repeat, shape[1:])))
    else:
        widths = np.full(len(counts), math.prod(shape[:1]))
        shapes = list(zip(counts.tolist(), *map(repeat, shape)))
    places = np.arange(len(lengths))
    places -= np.repeat(chunk.bounds[:-1], counts)
    places *= np.repeat(widths, counts)
    places = places.take(reads.example)
    places += reads.row
    places *= row_bytes(field)
    return Placement(reads, places, counts * widths * row_bytes(field), shapes, dtype, None, field.padded)


def _place_timed(chunk: Chunk, name: str, field: Field, codec: Codec) -> Placement:
    free_rows = _FREE_BYTES // max(row_bytes(field), 1) if codec.is_raw else 0
    if isinstance(codec, Compressed):
        free_rows = codec.packet_rows
    excerpts, width, arrange, has_gaps = chunk.view.kind.wanted(name, chunk.located, free_rows)
    reads = row_reads(chunk.located.table, name, field, excerpts)
    row_shape: Any = (field.shape or ())[1:]
    lengths = chunk.rows_left(name)
    bounds = chunk.bounds.tolist()

    def build(step: int, decoded: Decoded) -> Any:
        first, stop = bounds[step : step + 2]
        longest = lengths[first:stop].max() if width is None else width
        array = np.zeros((stop - first, longest, *row_shape), npy.parse_dtype(field.dtype or ""))
        for example, row, rows in decoded:
            array[example - first, row : row + len(rows)] = rows
        return array

    if codec.is_raw or isinstance(codec, Compressed):
        placement = _place_array(
            chunk, msgspec.structs.replace(field, shape=(width, *row_shape)), reads, lengths
        )
        placement = placement._replace(has_gaps=placement.has_gaps or has_gaps)
        if isinstance(codec, Compressed):
            placement = _place_compressed(chunk, field, codec, placement)
    else:
        placement = _place_encoded(chunk, reads, codec, build)
    if arrange is None:
        return placement
    finish = placement.finish

    def arranged(step: int, data: NDArray[Any]) -> Any:
        rows = data if finish is None else finish(step, data)
        return arrange(rows, slice(*bounds[step : step + 2]))

    return placement._replace(finish=arranged)


def _place_compressed(chunk: Chunk, field: Field, codec: Compressed, raw: Placement) -> Placement:
    """The stored bytes follow the batch's array, and are decoded to where `raw` would copy them.

    A step decodes each group once, however many of its examples have rows there.
    """
    reads = raw.reads
    dtype = raw.dtype
    row_shape: Any = (field.shape or ())[1:]
    stored = reads.stop - reads.start
    edges = boundaries(stored)
    firsts = reads.example.searchsorted(chunk.bounds)
    bases = edges[firsts]
    places = edges[:-1] + (raw.sizes - bases[:-1])[chunk.steps[reads.example]]
    entries = np.stack([reads.shard, reads.start, stored, places, reads.lead, reads.rows, raw.places], axis=1)

    def finish(step: int, data: Bytes) -> Any:
        longest: dict[tuple[int, int], tuple[int, int, int]] = {}
        wanted = defaultdict(list)
        for read, entry in enumerate(entries[firsts[step] : firsts[step + 1]].tolist(), firsts[step]):
            shard, start, size, place, lead, rows, target = entry
            group = shard, start
            longest[group] = max(longest.get(group, (0, 0, 0)), (size, place, read))
            wanted[group].append((lead, np.ndarray((rows, *row_shape), dtype, data, target)))
        for group, (size, place, read) in longest.items():
            try:
                codec.decode_group(data.data[place : place + size], wanted[group])
            except MissingExtraError:
                raise
            except ValueError as error:
                raise Undecodable(read, f"cannot be decoded ({error})") from None
        return np.ndarray(raw.shapes[step], dtype, data)

    # Rounded up to a power of two, so that a step fits the memory of an earlier one.
    rooms = [1 << own.bit_length() for own in np.diff(bases).tolist()]
    return Placement.of_bytes(reads, places, raw.sizes + rooms, finish, raw.has_gaps)


def _place_values(chunk: Chunk, name: str, field: Field, codec: Codec) -> Placement:
    bounds = chunk.bounds.tolist()
    present = chunk.present(name).tolist()
    shapes = None
    if codec.is_raw:
        shapes = _shapes(chunk, name)
        codec = codecs.BYTES

    def build(step: int, decoded: Decoded) -> Any:
        found = {example: value for example, _, value in decoded}
        values = [
            found[at] if at in found else codec.decode(b"") if present[at] else None
            for at in range(bounds[step], bounds[step + 1])
        ]
        if shapes is not None:
            dtype = npy.parse_dtype(field.dtype or "")
            own = shapes[bounds[step] : bounds[step + 1]]
            return [None if data is None else _array(data, dtype, shape) for data, shape in zip(values, own)]
        if codec.is_number:
            return np.array([value or 0 for value in values], np.int64)
        if is_stacked(field):
            return stack_padded(values, npy.parse_dtype(field.dtype or ""), field.shape or ())
        return values

    return _place_encoded(chunk, member_reads(chunk.located.table, name, chunk.located.slots), codec, build)


def _shapes(chunk: Chunk, name: str) -> list[list[int]]:
    sizes, firsts = chunk.located.table.lists(index.SHAPE + name)
    slots = chunk.located.slots
    return [sizes[first:stop].tolist() for first, stop in zip(firsts[slots], firsts[slots + 1])]


def _array(payload: bytes, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    """The values end the payload. In a group no header comes before them."""
    return np.ndarray(shape, dtype, payload, len(payload) - dtype.itemsize * math.prod(shape)).copy()


def _place_encoded(
    chunk: Chunk, reads: Reads, codec: Codec, build: Callable[[int, Decoded], Any]
) -> Placement:
    """End to end, to be decoded one by one."""
    edges = boundaries(reads.stop - reads.start)
    firsts = reads.example.searchsorted(chunk.bounds)
    bases = edges[firsts]
    places = edges[:-1] - bases[chunk.steps[reads.example]]
    entries = list(zip(reads.example.tolist(), reads.row.tolist(), places.tolist(), np.diff(edges).tolist()))

    def finish(step: int, data: Bytes) -> Any:
        decoded = []
        view = data.data
        try:
            for example, row, at, size in entries[firsts[step] : firsts[step + 1]]:
                decoded.append((example, row, codec.decode(view[at : at + size].tobytes())))
        except MissingExtraError:
            raise
        except (ValueError, OSError, EOFError, zlib.error) as error:
            raise Undecodable(firsts[step] + len(decoded), f"cannot be decoded ({error})") from None
        return build(step, decoded)

    return Placement.of_bytes(reads, places, np.diff(bases), finish, False)
