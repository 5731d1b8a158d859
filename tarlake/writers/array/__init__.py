"""`write array`: one record for each slice of an `.npy` or `.npz`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import LENGTH
from tarlake.shards.names import split_field
from tarlake.writers.array import slicing
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.array_files import SUFFIXES, StoredArray
from tarlake.writers.inputs.sources import Location, Locations, Source

DEFAULT_FIELD = "array"


def write_array(
    sources: Locations,
    url: Location,
    *,
    field: str | Iterable[str] | None = None,
    sample_axis: int | None = None,
    timed: bool = False,
    **settings: Unpack[Settings],
) -> int:
    """Store each slice as a record, with its file's name as the metadata `source`. Return the new version.

    Args:
        sources: `.npy` or `.npz` files, or folders or globs of them, at any fsspec URL.
        url: The dataset.
        field: The name for a file's only array, by default `array`. The arrays of an `.npz` that has several
            keep their names, and this picks some of them.
        sample_axis: The axis to slice along. By default 0, unless time seems to be there. A negative one
            counts from the last.
        timed: Whether a slice's first axis is time. Slices that are single values stay untimed.
    """
    axis = slicing.checked_axis(sample_axis)
    wanted = [name.removesuffix(".npy") for name in ([field] if isinstance(field, str) else field or ())]
    job = Conversion(url, **settings)
    job.find(sources, SUFFIXES)
    files = slicing.survey(job, axis, partial(_choose, wanted))
    files = _with_room_for_lengths(job, files)
    labels = sorted({label for file in files for label in _timed(file)}) if timed else []
    if sample_axis is None:
        slicing.check_first_axis(job, files, partial(_looks_like_clips, timed))
    options = {"field": wanted or None, "sample_axis": axis, "timed": timed}
    return job.run("array", options, slicing.units(files, job.shard_size), slicing.convert, timed=labels)


def _looks_like_clips(timed: bool, shape: tuple[int, ...]) -> bool:
    """Any array may be meant as it is, so only one that looks like video or timed features is doubted."""
    if len(shape) > 2:
        return timed or shape[0] > max(shape[1:])
    return timed and shape[0] > slicing.USUAL_ROWS


def _choose(wanted: list[str], source: Source, arrays: Mapping[str, StoredArray]) -> dict[str, str]:
    if len(arrays) == 1:
        if len(wanted) > 1:
            raise InputError(f"{source} holds one array, but --field names {listing(wanted)}. Give one name.")
        fields = dict(zip(wanted or [DEFAULT_FIELD], arrays))
    elif missing := [name for name in wanted if name not in arrays]:
        raise InputError(f"{source} has no {listing(missing)}. Give --field some of {listing(arrays)}.")
    else:
        fields = {name: name for name in wanted or arrays}
    for name in fields:
        split_field(f"{name}.npy")
    return fields


def _with_room_for_lengths(job: Conversion, files: list[slicing.Slices]) -> list[slicing.Slices]:
    """Batches give the length of an `x` that varies as `x_length`, so that array becomes `x_length.npy`."""
    firsts = defaultdict(set)
    for file in files:
        for one in file.sliced:
            firsts[one.field].add(one.shape[:1])
    taken = {name + LENGTH for name, sizes in firsts.items() if len(sizes) > 1}
    if job.base is not None:
        taken |= {name + LENGTH for name, field in job.base.fields.items() if field.padded}

    def renamed(one: slicing.SlicedArray) -> slicing.SlicedArray:
        return one._replace(field=f"{one.field}.npy") if one.field in taken else one

    return [replace(file, sliced=tuple(map(renamed, file.sliced))) for file in files]


def _timed(file: slicing.Slices) -> list[str]:
    labels = [f"{one.field}.npy" for one in file.sliced if one.shape]
    if not labels:
        raise InputError(
            f"The slices of {file.source} are single values, with no axis for time. Drop --timed."
        )
    return labels
