"""From any numbers to places between 0 and 1."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def real(values: NDArray[Any]) -> Floats:
    """As float64, with NaN for whatever is not finite. A complex number gives its magnitude."""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)
    floats[~np.isfinite(floats)] = np.nan
    return floats


def remarks(values: NDArray[Any]) -> list[str]:
    """Notes on what `real` changes."""
    unusable = values.size - np.count_nonzero(np.isfinite(values))
    notes = [f"NaN or infinite: {unusable:,} of the values drawn."] if unusable else []
    return notes + ["Magnitudes of complex numbers."] * (values.dtype.kind == "c")


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        """From the least to the greatest. Both are NaN if all values are."""
        return cls(float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None)))

    def __str__(self) -> str:
        return " to ".join(dict.fromkeys(map(label, (self.low, self.high))))

    def __call__(self, values: Floats) -> Floats:
        """A constant lies in the middle."""
        span = self.high / 2 - self.low / 2  # halves, which cannot overflow
        return (values / 2 - self.low / 2) / span if span else values * 0 + 0.5


def label(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e10 else f"{value:.3g}"
