"""What one HDF5 file of The Well holds, from its attributes and shapes, and whether files agree."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import MetaValue
from tarlake.well import stored
from tarlake.writers.well import hdf5
from tarlake.writers.well.hdf5 import Unusable
from tarlake.writers.well.sources import WellFile

_MOST_ORDER = 2


@dataclass(frozen=True)
class Variable:
    """An array of the file. Its axes are the trajectory and the step if it varies in them, then `kept`.

    `kept` has for each space dimension the array's length there, or None where it has no such axis.
    `components` is the shape of its value at one point.
    """

    path: str
    dtype: np.dtype[Any]
    sample_varying: bool
    time_varying: bool
    kept: tuple[int | None, ...] = ()
    components: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def width(self) -> int:
        return math.prod(self.components)

    def channels(self, dims: Sequence[str]) -> list[str]:
        """Its components' names: `density`, or `velocity_x` and `velocity_y`."""
        labels = [dims if size == len(dims) else map(str, range(size)) for size in self.components]
        return [self.name + "_" * bool(parts) + "".join(parts) for parts in itertools.product(*labels)]


@dataclass(frozen=True)
class Header:
    """`variables` has, for each stored field but the boundary conditions, the arrays that make it up."""

    file: WellFile
    dataset_name: str
    grid_type: str
    dims: tuple[str, ...]
    space: tuple[int, ...]
    trajectories: int
    steps: int
    variables: dict[str, tuple[Variable, ...]]
    parameters: dict[str, list[MetaValue]]  # with one value, or one for each trajectory


def read_header(root: Any, file: WellFile) -> Header:
    dimensions = hdf5.group(root, "dimensions")
    dims = tuple(hdf5.names(dimensions, "spatial_dims"))
    declared, count = hdf5.attribute(root, "n_spatial_dims"), hdf5.attribute(root, "n_trajectories")
    if declared != len(set(dims)) or not 0 < len(dims) <= len(stored.AXES):
        raise Unusable(
            f"has the spatial_dims {list(dims)} and n_spatial_dims {declared!r}. They must agree, "
            "on 1, 2 or 3 dimensions."
        )
    if not isinstance(count, int | float) or not 1 <= count < math.inf or count % 1:
        raise Unusable(f"has {count!r:.80} as n_trajectories. Make it a count, or leave the file out.")
    trajectories = int(count)
    time, steps = _coordinates(dimensions, "time", trajectories, timed=True)
    axes, space = zip(*(_coordinates(dimensions, dim, trajectories, timed=False) for dim in dims))
    fields = [
        _field(array, order, trajectories, steps, space)
        for order in range(_MOST_ORDER + 1)
        for array in _listed(root, f"t{order}_fields")
    ]
    scalars = [_scalar(array, trajectories, steps) for array in _listed(root, "scalars")]
    if not any(field.time_varying for field in fields):
        raise Unusable("has no field that varies in time. Check its `field_names` and `time_varying`.")
    variables = {
        stored.FIELDS: tuple(one for one in fields if one.time_varying),
        stored.CONSTANT_FIELDS: tuple(one for one in fields if not one.time_varying),
        stored.SCALARS: tuple(one for one in scalars if one.time_varying),
        stored.CONSTANT_SCALARS: tuple(one for one in scalars if not one.time_varying),
        stored.TIME: (time,),
    } | {name: (axis,) for name, axis in zip(stored.AXES, axes)}
    name, grid = (str(hdf5.attribute(root, one)) for one in ("dataset_name", "grid_type"))
    parameters = _parameters(root, trajectories, variables[stored.CONSTANT_SCALARS])
    return Header(file, name, grid, dims, space, trajectories, steps, variables, parameters)


def check_alike(first: Header, other: Header) -> None:
    """Raise unless the trajectories of both can be in one batch. Their fields may be in any order."""
    ours, theirs = _form(first), _form(other)
    for what, value in ours.items():
        if theirs[what] != value:
            raise InputError(
                f"The files disagree on their {what}: {first.file.source} has {listing(value)}, but "
                f"{other.file.source} has {listing(theirs[what])}. Write them as separate datasets."
            )


def _form(header: Header) -> dict[str, list[Any]]:
    form: dict[str, list[Any]] = {
        "dataset_name": [header.dataset_name],
        "grid_type": [header.grid_type],
        "spatial_dims": list(header.dims),
        "resolution": list(header.space),
    }
    for name in (stored.FIELDS, stored.CONSTANT_FIELDS):
        variables, what = sorted(header.variables[name], key=lambda one: one.path), name.replace("_", " ")
        form[what] = [channel for one in variables for channel in one.channels(header.dims)]
        form[f"dtypes of {what}"] = [f"{one.name}: {one.dtype}" for one in variables]
    for name in (stored.SCALARS, stored.CONSTANT_SCALARS):
        form[name.replace("_", " ")] = sorted(one.name for one in header.variables[name])
    return form


def _listed(root: Any, name: str) -> list[Any]:
    parent = hdf5.group(root, name)
    return [hdf5.numbers(parent, one) for one in dict.fromkeys(hdf5.names(parent, "field_names"))]


def _coordinates(dimensions: Any, name: str, trajectories: int, timed: bool) -> tuple[Variable, int]:
    """The array, and how many points it has."""
    array = hdf5.numbers(dimensions, name)
    varies, length = hdf5.flag(array, "sample_varying"), array.shape[-1] if array.shape else 0
    if not length:
        raise Unusable(f"has no values in {array.name!r}. Leave the file out.")
    if array.shape != (wanted := (trajectories,) * varies + (length,)):
        raise _misshapen(array, wanted)
    return Variable(array.name, _native(array), varies, timed, components=() if timed else (length,)), length


def _scalar(array: Any, trajectories: int, steps: int) -> Variable:
    by_sample, by_time = hdf5.flag(array, "sample_varying"), hdf5.flag(array, "time_varying")
    wanted = (trajectories,) * by_sample + (steps,) * by_time
    if array.shape not in (wanted, (*wanted, 1)):
        raise _misshapen(array, wanted)
    return Variable(array.name, _native(array), by_sample, by_time)


def _field(array: Any, order: int, trajectories: int, steps: int, space: tuple[int, ...]) -> Variable:
    by_sample, by_time = hdf5.flag(array, "sample_varying"), hdf5.flag(array, "time_varying")
    by_dim = hdf5.flags(array, "dim_varying", len(space))
    lead, square = (trajectories,) * by_sample + (steps,) * by_time, (len(space),) * order
    # A value has a component for each dimension, but 2-D flows may have three. A tensor may be flattened.
    values = [(square, square), ((math.prod(square),), square), ((3,) * order, (3,) * order)]
    lengths = [(size,) if varies else (1, None, size) for size, varies in zip(space, by_dim)]
    for value, components in values if order else values[:1]:
        for kept in itertools.product(*lengths):
            if array.shape == (*lead, *(size for size in kept if size is not None), *value):
                return Variable(array.name, _native(array), by_sample, by_time, kept, components)
    raise _misshapen(array, (*lead, *(size if varies else 1 for size, varies in zip(space, by_dim)), *square))


def _native(array: Any) -> np.dtype[Any]:
    return np.dtype(str(array.dtype.name))


def _misshapen(array: Any, wanted: tuple[int, ...]) -> Unusable:
    return Unusable(
        f"has {array.name!r} in the shape {list(array.shape)}, but n_trajectories, the dimensions and its "
        f"`*_varying` attributes call for {list(wanted)}. Correct the one or the other."
    )


def _parameters(root: Any, trajectories: int, scalars: Sequence[Variable]) -> dict[str, list[MetaValue]]:
    """Each is an attribute of the file. A scalar of its name stands in if it varies, or if there is none."""
    by_name, parameters = {one.name: one for one in scalars}, {}
    for name in hdf5.names(root, "simulation_parameters") if "simulation_parameters" in root.attrs else ():
        scalar = by_name.get(name)
        if scalar is not None and (scalar.sample_varying or name not in root.attrs):
            value = hdf5.plain(np.ravel(root[scalar.path][()]))
        else:
            value = hdf5.plain(root.attrs.get(name))
        values = value if isinstance(value, list) else [value]
        if len(values) not in (1, trajectories) or any(isinstance(one, list | tuple) for one in values):
            values = [json.dumps(value, default=str)]
        parameters[name] = values
    return parameters
