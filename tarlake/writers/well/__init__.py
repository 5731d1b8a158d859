"""`write well`: one sequence for each trajectory in the HDF5 files of a dataset of The Well."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import msgspec
import numpy as np

from tarlake.errors import InputError, listing
from tarlake.manifests import versions
from tarlake.manifests.schema import MetaValue
from tarlake.well import stored
from tarlake.well.stored import Channels, Description
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.well import hdf5
from tarlake.writers.well import sources as well_sources
from tarlake.writers.well import statistics as well_statistics
from tarlake.writers.well.boundaries import read_boundaries
from tarlake.writers.well.header import Header, Variable, check_alike, read_header
from tarlake.writers.well.records import SPATIAL, Stack, Trajectories, convert
from tarlake.writers.well.statistics import Table

log = logging.getLogger("tarlake")

_TRAIN = "train"
_CHANNELLED = (*SPATIAL, stored.SCALARS, stored.CONSTANT_SCALARS)
_TAKEN = ("split", "file", "trajectory", "key", "sequence")
# Small records make a window's bytes one run in its shard. Constant fields, which each repeats, ask for more.
_LEAST_RECORD, _MOST_RECORD, _STEPS_OVER_CONSTANTS = 1 << 20, 64 << 20, 32


def write_well(
    sources: Locations, url: Location, *, compute_stats: bool = False, **settings: Unpack[Settings]
) -> int:
    """Store each trajectory as a sequence, with each step once. Return the new version.

    Args:
        sources: The folder that holds `data/<split>/*.hdf5`, or some of its splits or files, at any URL.
        url: The dataset.
        compute_stats: Measure the train split for normalising, even if there is a `stats.yaml`.
    """
    job = Conversion(url, **settings)
    found = well_sources.find(sources, job.store)
    job.sources += job.unwritten([file.source for file in found.files])
    new = {source.store.url for source in job.sources}
    found = replace(found, files=[file for file in found.files if file.source.store.url in new])
    job.skipped += found.skipped
    # Every header is checked first, so that a fault in the last file does not cost the whole write.
    headers: list[Header] = []
    for file in found.files:
        with hdf5.open_hdf5(file.source, hdf5.HEADER_BLOCK) as root, hdf5.readable():
            headers.append(read_header(root, file))
            read_boundaries(root, headers[-1], 0)
        check_alike(headers[0], headers[-1])
    first, kept = headers[0], _kept_description(job)
    order = _ordered(first, kept, job)
    published = None
    if kept is None and not compute_stats:
        published = well_statistics.read_published(found.stats, {name: order[name] for name in SPATIAL})
    measuring = kept is None and published is None
    has_train = any(file.split == _TRAIN for file in found.files)
    if kept is not None and has_train and kept.stats_from != "stats.yaml":
        log.warning("An append keeps the statistics for normalising, so they leave out its train split.")
    elif measuring and not has_train:
        log.warning("There is no train split to measure and no stats.yaml, so this cannot be normalised.")

    if unknown := {
        name for header in headers for name, values in header.parameters.items() if None in values
    }:
        log.warning(
            "Some files give no value for the parameters %s, so they are null.", listing(sorted(unknown))
        )

    def assets(results: list[Any]) -> dict[str, bytes]:
        tables = published or well_statistics.measured(results)
        origin = "stats.yaml" if published else _TRAIN if tables else None
        return {} if kept else {stored.ASSET: msgspec.json.encode(_description(first, order, tables, origin))}

    stacks = _stacks(headers, order)
    step_bytes = sum(stack.size for stack in stacks if stack.name in stored.TIMED)
    constant_bytes = sum(stack.size for stack in stacks) - step_bytes
    record = min(
        max(_LEAST_RECORD, _STEPS_OVER_CONSTANTS * constant_bytes), _MOST_RECORD, job.shard_size // 2
    )
    job.total = step_bytes * sum(header.trajectories * header.steps for header in headers)
    return job.run(
        "well",
        {"compute_stats": compute_stats, "measured": measuring},
        _units(headers, step_bytes, job.shard_size // 8, measuring),
        partial(convert, stacks, max(record // step_bytes, 1)),
        timed=[stack.name for stack in stacks if stack.name in stored.TIMED],
        stats=[stack.name for stack in stacks if stack.name in _CHANNELLED],
        assets=assets,
    )


def _kept_description(job: Conversion) -> Description | None:
    """That of the dataset which an append adds to."""
    if job.base is None:
        return None
    if stored.ASSET not in job.base.assets:
        raise InputError(f"{job.store} was not written by `write well`. Write to a new dataset.")
    return stored.describe(versions.read_checked(job.store, job.base.assets[stored.ASSET]))


def _ordered(header: Header, kept: Description | None, job: Conversion) -> dict[str, Sequence[Variable]]:
    """The arrays of each stored field in the order of its channels, which an append must keep."""
    order: dict[str, Sequence[Variable]] = dict(header.variables)
    if kept is None:
        return order
    before = {"spatial_dims": kept.spatial_dims} | {name: getattr(kept, name).names for name in _CHANNELLED}
    now = {"spatial_dims": list(header.dims)}
    for name in _CHANNELLED:
        places = {channel: at for at, channel in enumerate(before[name])}
        order[name] = sorted(order[name], key=lambda one: places.get(one.channels(header.dims)[0], 0))
        now[name] = _channels(order[name], header)
    for what, names in before.items():
        if now[what] != names:
            raise InputError(
                f"{header.file.source} has {listing(now[what])} as its {what}, but {job.store} has "
                f"{listing(names)}. Write it as a separate dataset."
            )
    return order


def _channels(variables: Iterable[Variable], header: Header) -> list[str]:
    return [channel for one in variables for channel in one.channels(header.dims)]


def _description(
    header: Header, order: Mapping[str, Sequence[Variable]], tables: Mapping[str, Table], origin: str | None
) -> Description:
    channels = {
        name: Channels(_channels(order[name], header), **tables.get(name, {})) for name in _CHANNELLED
    }
    return Description(header.dataset_name, header.grid_type, list(header.dims), origin, **channels)


def _stacks(headers: Sequence[Header], order: Mapping[str, Sequence[Variable]]) -> list[Stack]:
    """With `fields` last, so that a record's small members lie together."""
    stacks = []
    for name in sorted(order, key=lambda name: (name == stored.FIELDS, name == stored.CONSTANT_FIELDS)):
        if variables := order[name]:
            dtype = _common({one.dtype for header in headers for one in header.variables[name]})
            width = () if name == stored.TIME else (sum(one.width for one in variables),)
            shape = (*headers[0].space, *width) if name in SPATIAL else width
            stacks.append(Stack(name, tuple(one.path for one in variables), dtype, shape))
    return stacks


def _common(dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
    """As torch joins them: an integer never widens a float."""
    return np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))


def _units(headers: Sequence[Header], step_bytes: int, most: int, measuring: bool) -> Iterator[Trajectories]:
    casts, place = _casts(headers), 0
    for header in headers:
        size, file = header.steps * step_bytes, header.file
        count = max(most // size, 1)
        for start in range(0, header.trajectories, count):
            numbers = range(start, min(start + count, header.trajectories))
            metadata = [_metadata(header, number, casts) for number in numbers]
            measured = measuring and file.split == _TRAIN
            yield Trajectories(header, numbers, place + start, metadata, size * len(numbers), measured)
        place += header.trajectories


def _casts(headers: Sequence[Header]) -> dict[str, Callable[[Any], MetaValue]]:
    """One type for each parameter: files have 1 beside 0.5."""
    kinds: dict[str, set[type]] = {}
    for header in headers:
        for name, values in header.parameters.items():
            kinds.setdefault(name, set()).update(type(value) for value in values if value is not None)
    widest = (str, float, int, bool)
    return {name: next((one for one in widest if one in found), str) for name, found in kinds.items()}


def _metadata(
    header: Header, number: int, casts: Mapping[str, Callable[[Any], MetaValue]]
) -> dict[str, MetaValue]:
    meta: dict[str, MetaValue] = {"split": header.file.split, "file": header.file.name, "trajectory": number}
    for name, values in header.parameters.items():
        value = values[number % len(values)]
        column = f"parameter_{name}" if name in _TAKEN or name.startswith("__") else name
        meta[column] = None if value is None else casts[name](value)
    return meta
