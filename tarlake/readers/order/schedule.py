"""Which source each position of a mix draws from, and which of that source's positions it takes.

Every lane keeps to the weights by itself, out of step with the other lanes, and a source's lanes follow the
mix's, so ranks still need only their own blocks. docs/format.md specifies it in integer arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tarlake.hashing import hash_words, words
from tarlake.runs import Ints, ints

_BITS = 26
_ONE = 1 << _BITS
_PRIMES = (2, 3, 7, 13, 19, 29, 31, 41, 43, 53, 59, 71)
MOST_SOURCES = 2 ** len(_PRIMES)
LEAST_SHARE = 1e-6
_MARGINS = 6


class _Fork(NamedTuple):
    """One of the two ways at a node of the tree that halves the sources, taken in `share` of the turns."""

    share: int
    is_second: bool
    offset: int
    spacing: int

    def phases(self, lanes: Ints) -> Ints:
        phases = (words(lanes) * np.uint64(self.spacing) + np.uint64(self.offset)) >> np.uint64(64 - _BITS)
        return _ONE - 1 - phases.view(np.int64) if self.is_second else phases.view(np.int64)


@dataclass(frozen=True)
class Schedule:
    """One source's part. A ticket is `turn * lanes + lane`, where `turn` counts its draws in that lane."""

    forks: tuple[_Fork, ...]
    lanes: int

    @classmethod
    def of(cls, weights: Sequence[float], source: int, lanes: int, seed: int) -> "Schedule":
        """For a source whose weight is not zero."""
        sources = [number for number, weight in enumerate(weights) if weight]
        forks: list[_Fork] = []
        node = 1
        while len(sources) > 1:
            first, second = sources[: len(sources) // 2], sources[len(sources) // 2 :]
            part, total = (math.fsum(weights[number] for number in side) for side in (first, sources))
            share, is_second = round(part / total * _ONE), source in second
            # Multiples of a prime's root spread evenly, also when only every k-th is taken.
            spacing = math.isqrt(_PRIMES[len(forks)] << 128) % 2**64
            offset = int(hash_words(seed, node)[0])
            forks.append(_Fork(_ONE - share if is_second else share, is_second, offset, spacing))
            sources, node = second if is_second else first, 2 * node + is_second
        return cls(tuple(forks), lanes)

    def tickets(self, positions: Ints) -> tuple[Ints, Ints]:
        """Which of these positions draw from the source, and their tickets."""
        places = np.arange(len(positions))
        turn, lane = np.divmod(positions, self.lanes)
        for fork in self.forks:
            progress = turn * fork.share + fork.phases(lane)
            taken = (progress & (_ONE - 1)) + fork.share >= _ONE
            places, turn, lane = places[taken], progress[taken] >> _BITS, lane[taken]
        return places, turn * self.lanes + lane

    def turns(self, turns: Ints, lanes: Ints) -> Ints:
        """How often the source is drawn in the first `turns` turns of each of these lanes."""
        for fork in self.forks:
            turns = (turns * fork.share + fork.phases(lanes)) >> _BITS
        return turns

    def next_tickets(self, turns: Ints) -> Ints:
        """Those that come after these turns of all lanes, until well past any that they could swap with."""
        tickets = np.arange(turns.min() * self.lanes, turns.max() * self.lanes + _MARGINS * self._drift)
        return ints(tickets[tickets // self.lanes >= turns[tickets % self.lanes]])

    def draws(self, tickets: Ints, first: int, length: int, in_order: bool) -> Ints:
        """For each ticket, its number among the `first` draws of one pass and the `length` of each later one.

        That is the ticket itself, but near the end of a pass some lanes are ahead of others. Those draws swap
        tickets, so that no pass starts before the last has ended. `in_order` numbers all draws as they come.
        """

        def pass_of(numbers: Ints) -> Ints:
            return np.maximum((numbers - first) // length + 1, 0)

        drift = self._drift
        low = int(tickets.min())
        high = int(tickets.max()) + 1
        earliest, latest = pass_of(ints([max(low - drift, 0), high + drift]))
        if not in_order and earliest == latest:
            return tickets
        low = max(low - _MARGINS * drift, 0)
        places = np.arange(low, high + _MARGINS * drift)
        as_drawn = places[np.argsort(self._positions(places))]
        numbers = places
        if not in_order:
            numbers = as_drawn.copy()
            misfits = pass_of(as_drawn) != pass_of(places)
            numbers[misfits] = np.sort(as_drawn[misfits])
        by_ticket = np.empty_like(places)
        by_ticket[as_drawn - low] = numbers
        return ints(by_ticket[tickets - low])

    @property
    def _drift(self) -> int:
        """The most that lies between a ticket and its place among all draws."""
        return (len(self.forks) + 2) * self.lanes

    def _positions(self, tickets: Ints) -> Ints:
        turn, lane = np.divmod(tickets, self.lanes)
        for fork in reversed(self.forks):
            turn = (((turn + 1) << _BITS) - fork.phases(lane) - 1) // fork.share
        return ints(turn * self.lanes + lane)
