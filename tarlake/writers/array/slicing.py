"""NumPy files as units of slices, one record a slice: for `write array`, `write video` and `write audio`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.writers.array import slices
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs.array_files import StoredArray, open_arrays
from tarlake.writers.inputs.sources import Source
from tarlake.writers.units import Output

# From a source and its arrays, to the name of each field and that of its array. It may refuse them.
Choose: TypeAlias = Callable[[Source, Mapping[str, StoredArray]], dict[str, str]]
Stored: TypeAlias = Callable[
    [str, NDArray[Any]], dict[str, Any]
]  # a field's array, as `Writer.write` takes it

USUAL_ROWS = 512  # of features: ten seconds, for most encoders of sound
_MAX_RANK = 64
MEMBER_BYTES = 1024  # about what a tar header, an `.npy` header and padding add
_PAGE = 4096
_REMOTE_RANGE = 16 << 20  # opening a remote file fetches 8 MB for its header


class SlicedArray(NamedTuple):
    """The `field` that one `array` of a file becomes. `shape` is a slice's."""

    field: str
    array: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Slices:
    """The slices `wanted` of a file, whose slice 0 is the dataset's record number `first`.

    `data` has their values, array after array, if the file cannot be entered in the middle.
    """

    source: Source
    sliced: tuple[SlicedArray, ...]
    axis: int
    first: int
    wanted: range
    data: bytes = field(default=b"", repr=False)

    @property
    def work(self) -> int:
        return len(self.wanted) * sum(one.size for one in self.sliced)

    @property
    def size(self) -> int:
        return self.work + len(self.wanted) * len(self.sliced) * MEMBER_BYTES


def checked_axis(sample_axis: int | None) -> int:
    return 0 if sample_axis is None else whole_number("sample_axis", sample_axis, -_MAX_RANK, _MAX_RANK)


def survey(job: Conversion, axis: int, choose: Choose) -> list[Slices]:
    """Each of the job's sources, whole. Only headers are checked, so a fault in the last costs little."""
    files, first = [], job.base.written if job.base else 0
    for source in job.sources:
        with open_arrays(source) as arrays:
            names = choose(source, arrays)
        count = _count(source, {name: arrays[name] for name in names.values()}, axis)
        sliced = tuple(
            SlicedArray(field, name, arrays[name].value_dtype, slice_shape(arrays[name], axis))
            for field, name in names.items()
        )
        if left_out := len(arrays) - len(names):
            job.skipped["other_array"] += left_out
        files.append(Slices(source, sliced, axis, first, range(count)))
        first += count
    job.total = sum(file.work for file in files)
    return files


def slice_shape(array: StoredArray, axis: int) -> tuple[int, ...]:
    at = slices.check_axis(array, axis)
    return array.shape[:at] + array.shape[at + 1 :]


def check_first_axis(
    job: Conversion, files: list[Slices], looks_so: Callable[[tuple[int, ...]], bool]
) -> None:
    """Raises if time may come first in files that no `--sample-axis` was given for.

    Files of one collection are alike. So the dataset's records, or else the slices of the file that has the
    most, are the model for all. `looks_so` is asked about a slice that is longer than the count of slices.
    """
    earlier = job.base.commit.provenance.get("options", {}).get("sample_axis") if job.base else None
    if earlier:
        raise InputError(
            f"{job.store} was written with --sample-axis {earlier}, so the axis of {files[0].source} is in "
            f"doubt. Name it: --sample-axis {earlier} again, or --sample-axis 0."
        )
    stored = {name: one.shape for name, one in job.base.fields.items()} if job.base else {}
    largest = max(files, key=lambda file: len(file.wanted))
    models = {one.field: one.shape for one in largest.sliced}
    for file in files:
        count = len(file.wanted)
        for one in file.sliced:
            if len(one.shape) < 2 or one.shape == stored.get(one.field):
                continue
            swapped = (count, *one.shape[1:])
            fits_swapped = swapped != one.shape and swapped == stored.get(one.field, models.get(one.field))
            if fits_swapped or (file is largest and one.shape[0] > count and looks_so(one.shape)):
                raise InputError(
                    f"{file.source} has the shape {[count, *one.shape]}, so time may come first, as in "
                    f"Moving MNIST. Name the axis: --sample-axis 1 gives {one.shape[0]:,} samples of "
                    f"{list(swapped)}, and --sample-axis 0 gives {count:,} of {list(one.shape)}."
                )


def units(files: list[Slices], shard_size: int) -> Iterator[Slices]:
    """The files in ranges of slices. These depend on shapes alone, not on how a file is stored."""
    for file in files:
        length = max(1, min(slices.CHUNK_BYTES, shard_size // 8) * len(file.wanted) // file.size)
        with open_arrays(file.source) as arrays:
            chosen = [arrays[one.array] for one in file.sliced]
            if all(_can_enter(array, file.axis, length) for array in chosen):
                for first in file.wanted[::length]:
                    yield replace(file, wanted=file.wanted[first : first + length])
            else:
                yield from _carrying(file, chosen, length)


def as_npy(field: str, array: NDArray[Any]) -> dict[str, Any]:
    return {f"{field}.npy": array}


def convert(unit: Slices, output: Output, stored: Stored = as_npy) -> None:
    meta = {"source": unit.source.name}
    chunks = _unpacked(unit) if unit.data else _read(unit)
    try:
        for at, number in enumerate(unit.wanted):
            # With the ellipsis a single value stays an array, so text keeps the width of its dtype.
            record: dict[str, Any] = {}
            for one, values in zip(unit.sliced, chunks):
                record |= stored(one.field, values[at, ...])
            output.write(f"{unit.first + number:09d}", record, meta)
    except InputError as error:
        raise InputError(f"{unit.source} does not fit the dataset. {error}") from None


def _count(source: Source, arrays: Mapping[str, StoredArray], axis: int) -> int:
    counts = {name: array.shape[slices.check_axis(array, axis)] for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"{name!r} has {count:,}" for name, count in counts.items())
        raise InputError(
            f"The arrays of {source} differ in length along axis {axis}: {lengths}. "
            "Pick those that belong together, with one --field for each."
        )
    return next(iter(counts.values()))


def _can_enter(array: StoredArray, axis: int, length: int) -> bool:
    """Whether reading `length` slices from the middle costs about their own size."""
    rows, width = slices.runs(array, axis)
    if array.path is not None:
        return rows == 1 or width * length >= _PAGE
    return array.is_plain and rows == 1 and width * length >= _REMOTE_RANGE


def _carrying(file: Slices, arrays: list[StoredArray], length: int) -> Iterator[Slices]:
    """Units with their values, from one pass over the file."""
    step = length * max(1, slices.CHUNK_BYTES * len(file.wanted) // (file.work * length))
    readers = [slices.chunks(array, file.axis, file.wanted, step) for array in arrays]
    for first in file.wanted[::step]:
        chunks = [next(reader) for reader in readers]
        for at in range(0, len(chunks[0]), length):
            data = b"".join(values[at : at + length].tobytes() for values in chunks)
            yield replace(file, wanted=file.wanted[first + at : first + at + length], data=data)


def _unpacked(unit: Slices) -> list[NDArray[Any]]:
    chunks: list[NDArray[Any]] = []
    for one in unit.sliced:
        offset = sum(values.nbytes for values in chunks)
        chunks.append(np.ndarray((len(unit.wanted), *one.shape), one.dtype, unit.data, offset))
    return chunks


def _read(unit: Slices) -> list[NDArray[Any]]:
    with open_arrays(unit.source) as arrays:
        return [
            next(slices.chunks(arrays[one.array], unit.axis, unit.wanted, len(unit.wanted)))
            for one in unit.sliced
        ]
