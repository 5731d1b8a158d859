"""Checks of the arguments that the transforms of pictures take."""

import math
from numbers import Real
from typing import Any

import numpy as np

from tarlake.errors import InputError, whole_number

_MOST_SIDE = 2**14


def side(size: Any) -> int:
    return whole_number("size", size, 1, _MOST_SIDE)


def sides(size: Any) -> tuple[int, int]:
    """The height and the width, from both or from one side."""
    if not isinstance(size, list | tuple):
        return side(size), side(size)
    if len(size) != 2:
        raise InputError(f"size is a side or (height, width), not {size!r}.")
    return side(size[0]), side(size[1])


def numbers(name: str, given: Any, least: float = -math.inf, most: float = math.inf) -> tuple[float, ...]:
    """One finite number or several, within the bounds."""
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(values, list | tuple):
        values = [values]
    for value in values:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or not least <= value <= most:
            bounds = f" from {least:g} to {most:g}" if math.isfinite(most) else ""
            raise InputError(f"{name} takes finite numbers{bounds}, not {given!r}.")
    return tuple(map(float, values))


def number(name: str, given: Any, least: float, most: float) -> float:
    values = numbers(name, given, least, most)
    if len(values) != 1:
        raise InputError(f"{name} is one number, not {given!r}.")
    return values[0]


def span(name: str, given: Any, least: float, most: float) -> tuple[float, float]:
    values = numbers(name, given, least, most)
    if len(values) != 2 or values[0] > values[1]:
        raise InputError(f"{name} is (least, most), not {given!r}.")
    return values[0], values[1]
