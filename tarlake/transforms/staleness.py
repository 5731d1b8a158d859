"""Refusing a dataset's statistics for a field whose values an earlier map has changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import LENGTH
from tarlake.transforms.layout import Form, Origin


def has_changed(name: str, origin: Origin, widths: Sequence[int]) -> bool:
    """Whether a field has values that are not stored ones. `widths` are the dimensions of each of its parts.

    Where an earlier map is the user's own, a few examples tell. A cast, a crop, another order of the rows and
    zeros in place of values all leave the statistics true enough.
    """
    form = origin.forms.get(name, Form())
    if form.changed:
        return True
    stored, current = origin.probe()
    parts: list[Any] = [stored.get(part) for part in form.joined or [name]]
    values: Any = current.get(name)
    if not _is_numbers(values) or not all(map(_is_numbers, parts)):
        return False
    if len(parts) == 1 and np.array_equal(parts[0], values, equal_nan=True):
        return False
    before = [column for part, width in zip(parts, widths) for column in _dimensions(part, width)]
    after = _dimensions(values, sum(widths))
    if len(before) != len(after):  # the statistics do not fit at all, which has an error of its own
        return False
    is_there = stored.get(name + LENGTH, np.ones(len(parts[0])))
    rows = np.flatnonzero(is_there).tolist()
    return not all(_is_among(new[row], old[row]) for old, new in zip(before, after) for row in rows)


def stale(transform: str, name: str, remedy: str) -> InputError:
    return InputError(
        f"An earlier map changes the values of {name!r}, so {transform} cannot use the dataset's statistics "
        f"of it. {remedy}"
    )


def _is_numbers(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "biuf"


def _dimensions(array: Any, width: int) -> list[NDArray[Any]]:
    if width == 1:
        return [array]
    return list(np.moveaxis(array, -1, 0))


@np.errstate(over="ignore")
def _is_among(new: NDArray[Any], old: NDArray[Any]) -> bool:
    values = np.ravel(new)
    values = values[np.isfinite(values) & (values != 0)]
    known = np.ravel(old)
    if values.dtype.kind == "f":
        known = known.astype(values.dtype)
    return bool(np.isin(values, known).all())
