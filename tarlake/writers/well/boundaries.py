"""A trajectory's boundary masks, as one code for each end of each space dimension."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import listing
from tarlake.writers.well import hdf5
from tarlake.writers.well.hdf5 import Unusable
from tarlake.writers.well.header import Header

_CODES = {"WALL": 0, "OPEN": 1, "PERIODIC": 2}


def read_boundaries(root: Any, header: Header, trajectory: int) -> tuple[NDArray[np.float32], Counter[str]]:
    """`[D, 2]` codes, and counts of what they cannot express.

    An end is open unless a mask says otherwise. A wall must cover all of it, and another type any of it.
    """
    codes = np.full((len(header.dims), 2), _CODES["OPEN"], np.float32)
    left_out: Counter[str] = Counter()
    conditions = hdf5.group(root, "boundary_conditions")
    for name in conditions:
        condition = hdf5.group(conditions, name)
        kind = str(hdf5.attribute(condition, "bc_type")).upper()
        dims = hdf5.names(condition, "associated_dims")
        for dim in dims:
            _check(condition, "associated_dims", dim, header.dims)
        mask = _mask(condition, len(dims), header, trajectory)
        covers = np.all if kind == "WALL" else np.any
        for axis, dim in enumerate(dims, -len(dims)):
            for end in (0, -1):
                if covers(mask.take(end, axis)):
                    _check(condition, "bc_type", kind, _CODES)
                    codes[header.dims.index(dim), end] = _CODES[kind]
        inside: Any = (..., *[slice(1, -1)] * len(dims))
        left_out["inner_boundary"] += bool(mask[inside].any())
        left_out["boundary_values"] += "values" in condition and _has_values(condition["values"])
    return codes, +left_out


def _check(condition: Any, attribute: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise Unusable(f"has {value!r} as the {attribute} of {condition.name!r}. Use {listing(known)}.")


def _mask(condition: Any, rank: int, header: Header, trajectory: int) -> NDArray[np.bool_]:
    """This trajectory's, with a first axis for time if it has one."""
    array = hdf5.numbers(condition, "mask")
    lead = array.shape[: len(array.shape) - rank]
    by_sample, by_time = (bool(lead) and hdf5.flag(condition, f"{one}_varying") for one in ("sample", "time"))
    wanted = (header.trajectories,) * by_sample + (header.steps,) * by_time
    if len(array.shape) < rank or lead != wanted or not array.size:
        raise Unusable(
            f"has {array.name!r} in the shape {list(array.shape)}. Give it an axis for each of its {rank} "
            "associated_dims, after those for the trajectory and the step if it varies in them."
        )
    return np.asarray(array[(trajectory,) * by_sample], bool)


def _has_values(values: Any) -> bool:
    return bool(getattr(values, "size", 0) and np.any(values[()]))
