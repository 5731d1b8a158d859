"""A mix's weights: as users give them, and as shares from each count of examples on."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from tarlake.errors import InputError, whole_number
from tarlake.readers.order.phases import Shares, Weights
from tarlake.readers.order.schedule import LEAST_SHARE
from tarlake.shards.checksums import checksum

MOST_PHASES = 1000


def checked(weights: Any, count: int) -> Weights:
    """From a list of `count` weights, or a dict of such lists."""
    if not isinstance(weights, Mapping):
        return ((0, _shares(weights, count)),)
    starts = list(map(_start, weights))
    if len(set(starts)) < len(starts):
        raise InputError(f"Two keys of `weights` are the same count, in {list(weights)!r:.80}. Keep one.")
    if 0 not in starts:
        raise InputError(
            "A dict of weights is keyed by the examples received so far, and needs the key 0 for the start, "
            f"as in {{0: [0.9, 0.1], 1_000_000: [0.5, 0.5]}}. It has {starts!r:.80}."
        )
    if len(starts) > MOST_PHASES:
        raise InputError(
            f"The weights change {len(starts):,} times, but the most is {MOST_PHASES:,}. Use fewer."
        )
    return tuple(sorted((start, _shares(given, count)) for start, given in zip(starts, weights.values())))


def digest(weights: Weights) -> str:
    """A hash that is the same for the same weights in any unit."""
    text = " ".join(f"{start}:" + ",".join(f"{share:.9g}" for share in shares) for start, shares in weights)
    return f"{checksum(text.encode()):016x}"


def shown(weights: Weights) -> str:
    if len(weights) == 1:
        return str(list(weights[0][1]))
    return f"{ {start: list(shares) for start, shares in weights}!r:.200}"


def in_proportion(amounts: Sequence[float]) -> Shares:
    """All 0 if the amounts are."""
    total = math.fsum(amounts) or 1
    return tuple(amount / total for amount in amounts)


def for_amounts(amounts: Sequence[float]) -> Shares:
    """The shares that deal about these amounts. It is empty if none is above 0."""
    shares = in_proportion([max(amount, 0) for amount in amounts])
    return tuple(share * (share >= LEAST_SHARE) for share in shares) if any(shares) else ()


def _start(key: Any) -> int:
    """People write 1e9, and a dict from JSON has its keys as text."""
    if (isinstance(key, float) and key.is_integer()) or (isinstance(key, str) and key.isdecimal()):
        key = int(key)
    return whole_number("A key of `weights`, a count of examples,", key, 0, 2**62)


def _shares(weights: Any, count: int) -> Shares:
    given = weights.tolist() if hasattr(weights, "tolist") else weights
    usable = isinstance(given, Sequence) and all(
        isinstance(one, Real) and 0 <= float(one) < math.inf for one in given
    )
    if not usable or len(given) != count or not any(given):
        raise InputError(
            f"A mix of {count} streams needs {count} weights of 0 or more, not all 0, but got {weights!r}."
        )
    shares = in_proportion([float(one) for one in given])
    if any(0 < share < LEAST_SHARE for share in shares):
        raise InputError(
            f"Of the weights {weights!r}, one is under a millionth of their sum. Raise it, or make it 0."
        )
    return shares
