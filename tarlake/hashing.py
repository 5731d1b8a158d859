"""The integer hash behind the epoch's order and each example's randomness.

docs/format.md specifies it bit for bit: saved stream states depend on it.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Words: TypeAlias = NDArray[np.uint64]

# Arrays without axes, as NumPy would convert a scalar at every use.
_INCREMENT, _FIRST, _SECOND, *_SHIFTS = (
    np.array(value, np.uint64)
    for value in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 30, 27, 31)
)


def words(values: ArrayLike) -> Words:
    # At least one axis, because NumPy warns when a scalar wraps around.
    return np.array(values, dtype=np.uint64, ndmin=1, copy=None)


def scramble(values: Words) -> Words:
    """One step of SplitMix64: a bijection of 64-bit words."""
    x: Words = values + _INCREMENT
    x ^= x >> _SHIFTS[0]
    x *= _FIRST
    x ^= x >> _SHIFTS[1]
    x *= _SECOND
    x ^= x >> _SHIFTS[2]
    return x


def hash_words(first: ArrayLike, *parts: ArrayLike) -> Words:
    """A hash of a tuple of whole numbers. Parts that are arrays broadcast."""
    state = scramble(words(first))
    for part in parts:
        state = scramble(state ^ words(part))
    return state
