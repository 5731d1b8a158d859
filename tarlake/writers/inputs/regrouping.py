"""Cuts a stream of arrays anew, as for the records of one sequence."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


def regrouped(blocks: Iterable[NDArray[Any]], length: int) -> Iterator[NDArray[Any]]:
    """The same rows, in blocks of `length` and then the rest."""
    held: list[NDArray[Any]] = []
    count = 0
    for block in blocks:
        while len(block):
            held.append(block[: length - count])
            block = block[length - count :]
            count += len(held[-1])
            if count == length:
                yield np.concatenate(held)
                held.clear()
                count = 0
    if held:
        yield np.concatenate(held)
