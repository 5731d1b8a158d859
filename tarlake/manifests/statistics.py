"""Running statistics of a field, which merge exactly across records and appends."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests.model import Statistics

_COUNTS = ("count", "nan", "inf")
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

    @classmethod
    @_overflow_gives_null
    def of(cls, array: NDArray[Any], timed: bool) -> "Moments":
        """Of one record's array. The dimensions are its last axis, unless that is time or there is none."""
        shape = array.shape[-1:] if array.ndim > timed else ()
        values = array.reshape(-1 if array.size else 0, *shape).astype(np.float64)
        finite = np.isfinite(values)
        count, nan = finite.sum(0), np.isnan(values).sum(0)
        mean = values.sum(0, where=finite) / np.maximum(count, 1)
        squares = np.square(values - mean).sum(0, where=finite)
        low, high = values.min(0, where=finite, initial=np.inf), values.max(0, where=finite, initial=-np.inf)
        return cls(count, nan, len(values) - count - nan, mean, squares, low, high)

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
        )

    def stored(self) -> Statistics:
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        values = {name: np.ravel(getattr(self, name)).tolist() for name in _COUNTS}
        for name, array in {"mean": self.mean, "std": std, "min": self.min, "max": self.max}.items():
            values[name] = [x if n else None for x, n in zip(np.ravel(array).tolist(), values["count"])]
        return Statistics(np.shape(self.count), values)


def as_arrays(stored: Statistics) -> dict[str, NDArray[Any]]:
    """Counts as int64, the rest as float64 with NaN where there is no value."""
    return {
        name: np.array(values, np.int64 if name in _COUNTS else np.float64).reshape(stored.shape)
        for name, values in stored.values.items()
    }
