"""Vectorised arithmetic on runs of whole numbers: rows, records, pieces and bytes."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints: TypeAlias = NDArray[np.int64]

_FEW_RUNS = 16


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, dtype=np.int64)


def boundaries(counts: ArrayLike) -> Ints:
    """Where runs of these lengths start when laid end to end, and then their total."""
    lengths = ints(counts)
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def containing(starts: Ints, values: Ints) -> Ints:
    """For each value, the last run that starts at or before it. Empty runs are thus passed over."""
    if len(starts) <= _FEW_RUNS <= values.size >> 6:  # a search would guess wrong at every branch
        found = np.full(values.shape, -1, np.int8)
        for start in starts.tolist():
            found += values >= start
        return ints(found)
    return starts.searchsorted(values, side="right") - 1


def unroll(counts: Ints) -> tuple[Ints, Ints]:
    """For every element of every run: the run's number, and the element's place in it."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - boundaries(counts)[run]


def merge(starts: Ints, stops: Ints, gap: int = 0) -> tuple[Ints, Ints]:
    """Sorted runs that cover the given ones, joined where at most `gap` lies between them."""
    if not len(starts):
        return starts, stops
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(stops[order])
    cut = np.flatnonzero(starts[1:] > reach[:-1] + gap)
    return starts[np.append(0, cut + 1)], reach[np.append(cut, -1)]


def grouped(labels: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct label in ascending order, with the places that hold it."""
    if not len(labels):
        return
    if labels.min() == labels.max():
        yield int(labels[0]), np.arange(len(labels))
        return
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()]
    for label, start, stop in zip(ordered[starts].tolist(), starts, [*starts[1:], len(labels)]):
        yield label, order[start:stop]
