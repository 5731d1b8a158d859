"""Running statistics of a field, which merge across records and appends: exactly, but for quantiles."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests.model import Statistics
from tarlake.manifests.quantiles import MOST_DIMENSIONS, Sketch

_COUNTS = ("count", "nan", "inf")
_QUANTILES = {"q01": 0.01, "q99": 0.99}
_GRID_VALUES = 4096  # a field with more values in a row is a picture or a grid, too large to sort
_SLICE_VALUES, _SLICE_ROWS = 1 << 16, 16
_overflow_gives_null = np.errstate(over="ignore", invalid="ignore")  # as JSON writes NaN and infinity


@dataclass(frozen=True)
class Moments:
    """One entry for each dimension. NaN and infinite values are counted, and left out of the rest."""

    count: NDArray[Any]
    nan: NDArray[Any]
    inf: NDArray[Any]
    mean: NDArray[Any]
    squares: NDArray[Any]  # the sum of squared distances from the mean
    min: NDArray[Any]
    max: NDArray[Any]
    sketch: Sketch | None  # None for a field that is too large, or has rows that were stored without one

    @classmethod
    def of(cls, array: NDArray[Any], timed: bool) -> "Moments":
        """Of one record's array. The dimensions are its last axis, unless that is time or there is none."""
        shape = array.shape[-1:] if array.ndim > timed else ()
        rows, width = array.reshape(-1 if array.size else 0, *shape), math.prod(shape)
        sketched = 0 < width <= MOST_DIMENSIONS and math.prod(array.shape[1:]) <= _GRID_VALUES
        step = max(_SLICE_VALUES // max(width, 1), _SLICE_ROWS)
        slices = (rows[start : start + step] for start in range(0, max(len(rows), 1), step))
        return reduce(cls.merged, (cls._of_rows(own, sketched) for own in slices))

    @classmethod
    @_overflow_gives_null
    def _of_rows(cls, rows: NDArray[Any], sketched: bool) -> "Moments":
        # NumPy is quick only along the axis that is contiguous, so that is to be the longer one.
        values = rows.astype(np.float64, "F" if len(rows) ** 2 > rows.size else "C")
        sketch = Sketch.of(values if values.ndim > 1 else values[:, None]) if sketched else None
        finite: Any = True
        sums = values.sum(0)
        count, nan = np.full(np.shape(sums), len(values)), np.zeros(np.shape(sums), np.int64)
        if not np.isfinite(sums).all():
            finite = np.isfinite(values)
            count, nan, sums = finite.sum(0), np.isnan(values).sum(0), values.sum(0, where=finite)
        mean = sums / np.maximum(count, 1)
        squares = np.square(values - mean).sum(0, where=finite)
        low, high = values.min(0, where=finite, initial=np.inf), values.max(0, where=finite, initial=-np.inf)
        return cls(count, nan, len(values) - count - nan, mean, squares, low, high, sketch)

    @classmethod
    @_overflow_gives_null
    def from_stored(cls, stored: Statistics) -> "Moments":
        values = as_arrays(stored)
        return cls(
            values["count"],
            values["nan"],
            values["inf"],
            np.where(values["count"], values["mean"], 0),
            np.where(values["count"], values["std"] ** 2 * values["count"], 0),
            np.nan_to_num(values["min"], nan=np.inf),
            np.nan_to_num(values["max"], nan=-np.inf),
            None if stored.sketch is None else Sketch.from_text(stored.sketch, values["count"].size),
        )

    @_overflow_gives_null
    def merged(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        shift, share = other.mean - self.mean, other.count / np.maximum(count, 1)
        return Moments(
            count,
            self.nan + other.nan,
            self.inf + other.inf,
            self.mean + shift * share,
            self.squares + other.squares + (shift * self.count) * (shift * share),
            np.minimum(self.min, other.min),
            np.maximum(self.max, other.max),
            self.sketch.merged(other.sketch) if self.sketch and other.sketch else None,
        )

    def stored(self) -> Statistics:
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        values = {name: np.ravel(getattr(self, name)).tolist() for name in _COUNTS}
        for name, array in {"mean": self.mean, "std": std, "min": self.min, "max": self.max}.items():
            values[name] = [x if n else None for x, n in zip(np.ravel(array).tolist(), values["count"])]
        if self.sketch is None:
            return Statistics(np.shape(self.count), values)
        sketch = self.sketch.settled()
        values |= {name: sketch.quantile(share) for name, share in _QUANTILES.items()}
        return Statistics(np.shape(self.count), values, sketch.text())


def as_arrays(stored: Statistics) -> dict[str, NDArray[Any]]:
    """Counts as int64, the rest as float64 with NaN where there is no value."""
    return {
        name: np.array(values, np.int64 if name in _COUNTS else np.float64).reshape(stored.shape)
        for name, values in stored.values.items()
    }
