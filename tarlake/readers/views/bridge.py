"""The examples of an epoch that began on an earlier version, found in the latest one.

Each version adds a leg to the epoch: those of its examples that no earlier leg has.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.readers.views.anchors import Anchors, shared_rows
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.view import View
from tarlake.runs import Ints, ints

NO_INDEX = -1  # of an example that the latest version does not have as such


class Leg(NamedTuple):
    view: View
    members: Selection  # of its examples


class Crossed(NamedTuple):
    """Examples of the view that is read, each with a run of them that will be read soon."""

    indices: Ints
    low: Ints
    high: Ints
    is_there: NDArray[np.bool_]  # where not, an example nearby stands in


# From the legs so far and a version's place among them, to each leg's examples that had their turn on it.
Passed: TypeAlias = Callable[[Sequence[Leg], int], Iterator[tuple[int, Ints]]]


class Bridge(Protocol):
    legs: list[Leg]
    view: View  # to read from. It is of the latest version

    def crossed(self, leg: int | None, indices: Ints, low: Ints, high: Ints) -> Crossed:
        """From examples of a leg's view, or with None of the latest view."""

    def latest(self, indices: Ints) -> Ints:
        """From examples of the view that is read, to their numbers in the latest view."""


class Anchored:
    """For records, sequences and windows. An example is the same as long as its anchor is.

    A deletion inside a sequence moves the later windows of a stride. The epoch keeps its old ones, or it
    would serve their rows twice, and then reads from a view that has a window at every row. A deletion also
    makes a new sequence of the part after it, which is a filler if it has come as part of the old one.
    """

    def __init__(self, views: Sequence[View], passed: Passed) -> None:
        latest = views[-1]
        rows: Sequence[Selection | None] = [None] * len(views)
        if latest.kind.anchors().in_rows:
            rows = shared_rows([view.snapshot for view in views])
        self._anchors = [view.kind.anchors().lasting(view.snapshot, own) for view, own in zip(views, rows)]
        dense = [view.kind.dense().anchors().lasting(view.snapshot, own) for view, own in zip(views, rows)]
        self._dense = dense[-1]
        self.legs = self._legs(views, [anchors.cover for anchors in dense], passed)
        self._served = self._served_tails(passed)
        self.view = latest
        self._read = self._anchors[-1]
        if self._read.spacing > 1 and any(map(self._is_shifted, self._anchors[:-1])):
            self.view = replace(latest, kind=latest.kind.dense())
            self._read = self._dense

    def crossed(self, leg: int | None, indices: Ints, low: Ints, high: Ints) -> Crossed:
        latest = self._anchors[-1]
        if leg is None and self._read is latest:
            return Crossed(indices, low, high, np.ones(len(indices), bool))
        own = latest if leg is None else self._anchors[leg]
        anchors = own.at(indices)
        is_there = self._dense.has(anchors)
        if leg is not None:
            is_there &= ~self._served.has(anchors)
        gone = np.flatnonzero(~is_there)
        anchors[gone] = latest.at(np.minimum(latest.count_below(anchors[gone]), len(latest) - 1))
        indices = self._read.count_below(anchors)
        low = self._read.count_below(own.at(low))
        high = self._read.count_below(own.at(high - 1) + 1)
        is_outside = (indices < low) | (indices >= high)
        low[is_outside] = indices[is_outside]
        high[is_outside] = indices[is_outside] + 1
        return Crossed(indices, low, high, is_there)

    def latest(self, indices: Ints) -> Ints:
        latest = self._anchors[-1]
        if self._read is latest:
            return indices
        anchors = self._read.at(indices)
        return np.where(latest.has(anchors), latest.count_below(anchors), NO_INDEX)

    def _legs(self, views: Sequence[View], servable: Sequence[Selection], passed: Passed) -> list[Leg]:
        legs: list[Leg] = []
        covered = Selection.of_runs([], [])
        left = covered  # what some version has taken away
        missed = ints([])  # the anchors whose turn came while they were away
        searched = 1  # the versions whose turns `missed` knows of. The first lacked nothing
        for at, (view, anchors) in enumerate(zip(views, self._anchors)):
            if len(left.common(servable[at])):  # a restore or an annotation has brought some back
                for earlier in range(searched, at):
                    turns = (self._anchors[leg].at(indices) for leg, indices in passed(legs, earlier))
                    missed = np.concatenate([missed, *(own[~servable[earlier].has(own)] for own in turns)])
                searched = at
                is_back = servable[at].has(missed)
                covered = covered.without(
                    Selection.of_runs(missed[is_back], missed[is_back] + anchors.spacing)
                )
                missed = missed[~is_back]
            legs.append(Leg(view, anchors.among(anchors.cover.without(covered))))
            covered = covered.joined(anchors.covered_by(legs[-1].members))
            if at:
                left = left.joined(servable[at - 1].without(servable[at]))
        return legs

    def _served_tails(self, passed: Passed) -> Selection:
        """What has come inside sequences. It is searched for only if a later sequence starts in one."""
        served = Selection.of_runs([], [])
        *earlier, latest = self._anchors
        if latest.ends is None:
            return served
        if not any(len(one.tails(np.arange(len(one))).common(latest.cover)) for one in earlier):
            return served
        for version, anchors in enumerate(earlier):
            before = served
            for leg, indices in passed(self.legs, version):
                turns = self._anchors[leg].at(indices)
                turns = turns[anchors.has(turns) & ~before.has(turns)]
                served = served.joined(anchors.tails(anchors.count_below(turns)))
        return served

    def _is_shifted(self, earlier: Anchors) -> bool:
        """Whether the latest view could have one of these examples, but its stride passes over it."""
        firsts = earlier.count_below(np.append(earlier.starts, self._dense.starts))
        anchors = earlier.at(firsts[firsts < len(earlier)])
        return bool((self._dense.has(anchors) & ~self._anchors[-1].has(anchors)).any())
