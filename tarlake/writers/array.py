"""`write array`: one record for each slice of an `.npy` or `.npz`."""

import functools
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, Unpack

from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.shards.names import split_field
from tarlake.workers import ahead
from tarlake.writers import slices
from tarlake.writers.array_files import SUFFIXES, StoredArray, open_arrays
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.sources import Location, Locations, Source
from tarlake.writers.writer import Writer

DEFAULT_FIELD = "array"

_MAX_RANK = 64


def write_array(
    sources: Locations,
    url: Location,
    *,
    field: str | Iterable[str] | None = None,
    sample_axis: int = 0,
    timed: bool = False,
    **settings: Unpack[Settings],
) -> int:
    """Store each slice as a record, with its file's name as the metadata `source`. Return the new version.

    Args:
        sources: `.npy` or `.npz` files, or folders or globs of them, at any fsspec URL.
        url: The dataset.
        field: The name for a file's only array, by default `array`. The arrays of an `.npz` that has several
            keep their names, and this picks some of them.
        sample_axis: The axis to slice along. A negative one counts from the last.
        timed: Whether a slice's first axis is time. Slices that are single values stay untimed.
    """
    axis = whole_number("sample_axis", sample_axis, -_MAX_RANK, _MAX_RANK)
    wanted = [name.removesuffix(".npy") for name in ([field] if isinstance(field, str) else field or ())]
    job = Conversion(url, **settings)
    job.find(sources, SUFFIXES)
    # Every header is checked first, so that a fault in the last file does not cost the whole write.
    timed_fields: set[str] = set()
    job.total = 0
    for source in job.sources:
        with open_arrays(source) as arrays:
            fields = _choose(source, arrays, wanted)
        _count(source, fields, axis)
        job.total += sum(array.size for array in fields.values())
        if left_out := len(arrays) - len(fields):
            job.skipped["other_array"] += left_out
        if timed:
            timed_fields |= _timed(source, fields)
    options = {"field": wanted or None, "sample_axis": axis, "timed": timed}
    with job.writer("array", options, timed=[f"{name}.npy" for name in timed_fields]) as writer:
        for source in job.sources:
            with open_arrays(source) as arrays:
                _write_source(job, writer, source, _choose(source, arrays, wanted), axis)
    assert writer.version is not None
    return writer.version


def _choose(source: Source, arrays: dict[str, StoredArray], wanted: list[str]) -> dict[str, StoredArray]:
    """The arrays to write, by the names of their fields."""
    if len(arrays) == 1:
        if len(wanted) > 1:
            raise InputError(f"{source} holds one array, but --field names {listing(wanted)}. Give one name.")
        fields = dict(zip(wanted or [DEFAULT_FIELD], arrays.values()))
    elif missing := [name for name in wanted if name not in arrays]:
        raise InputError(f"{source} has no {listing(missing)}. Give --field some of {listing(arrays)}.")
    else:
        fields = {name: arrays[name] for name in wanted or arrays}
    for name in fields:
        split_field(f"{name}.npy")
    return fields


def _count(source: Source, fields: dict[str, StoredArray], axis: int) -> int:
    counts = {name: array.shape[slices.check_axis(array, axis)] for name, array in fields.items()}
    if len(set(counts.values())) > 1:
        lengths = ", ".join(f"{name!r} has {count:,}" for name, count in counts.items())
        raise InputError(
            f"The arrays of {source} differ in length along axis {axis}: {lengths}. "
            "Pick those that belong together, with one --field for each."
        )
    return next(iter(counts.values()))


def _timed(source: Source, fields: dict[str, StoredArray]) -> set[str]:
    names = {name for name, array in fields.items() if len(array.shape) > 1}
    if not names:
        raise InputError(f"The slices of {source} are single values, with no axis for time. Drop --timed.")
    return names


def _write_source(
    job: Conversion, writer: Writer, source: Source, fields: dict[str, StoredArray], axis: int
) -> None:
    arrays, labels, meta = list(fields.values()), [f"{name}.npy" for name in fields], {"source": source.name}
    length = slices.chunk_length(arrays, _count(source, fields, axis))
    chunks = _chunks(arrays, axis, length)
    # A chunk of one slice can be of any size, so no further one is held.
    with closing(ahead(chunks, 1) if job.workers > 1 and length > 1 else chunks) as read:
        for chunk in read:
            content = functools.partial(_first_slices, chunk)
            try:
                for at in range(len(chunk[0])):
                    # With the ellipsis a single value stays an array, so text keeps the width of its dtype.
                    record = {label: values[at, ...] for label, values in zip(labels, chunk)}
                    writer.write(job.next_key(content), record, meta)
            except InputError as error:
                raise InputError(f"{source} does not fit the dataset. {error}") from None
            job.advance(sum(values.nbytes for values in chunk))


def _chunks(
    arrays: list[StoredArray], axis: int, length: int
) -> Generator[tuple[NDArray[Any], ...], None, None]:
    first, *others = (slices.chunks(array, axis, length) for array in arrays)
    for values in first:  # `zip` would keep its first result alive to the end
        yield values, *map(next, others)


def _first_slices(chunk: tuple[NDArray[Any], ...]) -> bytes:
    return b"".join(values[:1].tobytes() for values in chunk)
