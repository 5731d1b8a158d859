"""The integer hash behind the epoch's order and each example's randomness.

docs/format.md specifies it bit for bit: saved stream states depend on it.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Words: TypeAlias = NDArray[np.uint64]

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def words(values: ArrayLike) -> Words:
    # At least one axis, because NumPy warns when a scalar wraps around.
    return np.array(values, dtype=np.uint64, ndmin=1, copy=None)


def scramble(values: Words) -> Words:
    """One step of SplitMix64: a bijection of 64-bit words."""
    x = values + _INCREMENT
    x ^= x >> np.uint64(30)
    x *= _MULTIPLIERS[0]
    x ^= x >> np.uint64(27)
    x *= _MULTIPLIERS[1]
    x ^= x >> np.uint64(31)
    return x


def hash_words(*parts: ArrayLike) -> Words:
    """A hash of a tuple of whole numbers. Parts that are arrays broadcast."""
    state = words(0)
    for part in parts:
        state = scramble(state ^ words(part))
    return state
