"""A mix's run, as phases that each have one set of weights. docs/format.md specifies it.

A clock counts the mix's positions over all epochs. Each source enters a phase where the one before left it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.hashing import hash_words
from tarlake.readers.order.passes import Stand
from tarlake.readers.order.schedule import Schedule
from tarlake.readers.order.steps import Place
from tarlake.runs import Ints, containing, grouped, ints

Shares: TypeAlias = tuple[float, ...]  # one for each source. They add up to 1
Weights: TypeAlias = tuple[tuple[int, Shares], ...]  # each from its clock on

_FULL_STEPS, _SHORT_STEPS = range(2)  # the two lanes of an alternating mix's schedule


def are_same(shares: Shares, others: Shares) -> bool:
    """The same weights in another unit round differently."""
    return len(shares) == len(others) and all(map(math.isclose, shares, others))


def shares_at(weights: Weights, clock: int) -> Shares:
    return next(shares for start, shares in reversed(weights) if start <= clock)


class Calendar(NamedTuple):
    """`epoch` begins at the clock `start` and has `first` positions. All later epochs have `length`."""

    epoch: int
    start: int
    first: int
    length: int

    def clocks(self, epochs: Ints, positions: Ints) -> Ints:
        later = epochs - self.epoch
        return positions + later * self.length + (later > 0) * (self.first - self.length) + self.start

    def clock(self, place: Place) -> int:
        later = place.epoch - self.epoch
        return place.position + later * self.length + (later > 0) * (self.first - self.length) + self.start

    def around(self, clock: int) -> range:
        """The clocks of the epoch that has this one."""
        end = self.start + self.first
        length = self.first if clock < end else self.length
        start = clock - (clock - end) % length
        return range(start, start + length)


class Opening(NamedTuple):
    """All that a phase takes from those before it."""

    start: int
    shares: Shares
    stands: tuple[Stand, ...]


@dataclass(frozen=True)
class Rules:
    """What all phases share. With a `width`, each step of that many positions has one source."""

    calendar: Calendar
    seed: int
    lanes: int
    width: int | None
    lengths: tuple[int, ...]  # of the sources
    shuffled: tuple[bool, ...]

    def on_a_step(self, clock: int) -> int:
        """The first clock from this one on at which a phase can start."""
        if self.width is None:
            return clock
        epoch = self.calendar.around(clock)
        return min(clock + (epoch.start - clock) % self.width, epoch.stop)


class Timeline:
    """The phases from `opening` on. Each is worked out when it is first needed."""

    def __init__(self, rules: Rules, opening: Opening, weights: Weights) -> None:
        self.calendar = calendar = rules.calendar
        self._rules = rules
        self._weights = weights
        self._kind = Mingled if rules.width is None else Alternating
        self._phases = {0: self._kind(rules, opening)}
        first = opening.start
        starts = {first, *(rules.on_a_step(clock) for clock, _ in weights if clock > first)}
        if calendar.first != calendar.length or not are_same(opening.shares, shares_at(weights, first)):
            starts.add(max(calendar.start + calendar.first, first))  # the end of an interrupted epoch
        self._starts = ints(sorted(starts))

    def phase(self, clock: int) -> "Phase":
        return self._numbered(int(self._starts.searchsorted(clock, "right")) - 1)

    def split(self, clocks: Ints) -> Iterator[tuple["Phase", Ints]]:
        """The phases that these clocks lie in, each with the places of its own."""
        for number, places in grouped(containing(self._starts, clocks)):
            yield self._numbered(number), places

    def _numbered(self, number: int) -> "Phase":
        for new in range(len(self._phases), number + 1):
            start = int(self._starts[new])
            stands = self._phases[new - 1].stands_at(start)
            self._phases[new] = self._kind(
                self._rules, Opening(start, shares_at(self._weights, start), stands)
            )
        return self._phases[number]


class _Phase(ABC):
    def __init__(self, rules: Rules, opening: Opening) -> None:
        self.rules = rules
        self.start, self.shares, self.stands = opening
        seed = int(hash_words(rules.seed, self.start)[0]) if self.start else rules.seed
        used = (at for at, share in enumerate(self.shares) if share)
        self.schedules = {at: Schedule.of(self.shares, at, rules.lanes, seed) for at in used}

    @abstractmethod
    def count(self, at: int, clock: int) -> int:
        """A source's draws in this phase, before this clock."""

    @abstractmethod
    def stands_at(self, clock: int) -> tuple[Stand, ...]: ...

    def in_changed_passes(self, clock: int) -> set[int]:
        """The sources that are still in a pass during which their dataset changed."""
        stands = enumerate(self.stands)
        return {at for at, stand in stands if stand.is_changed and self.count(at, clock) < stand.left}

    def places(self, at: int, numbers: Ints) -> tuple[Ints, Ints]:
        """The passes and positions of these draws of a source."""
        return self.stands[at].places(numbers, self.rules.lengths[at])


class Mingled(_Phase):
    """Every position is dealt by itself."""

    def owners(self, clocks: Ints) -> Ints:
        owners = np.empty_like(clocks)
        positions = clocks - self.start
        for at, schedule in self.schedules.items():
            owners[schedule.tickets(positions)[0]] = at
        return owners

    def draws(self, at: int, clocks: Ints) -> tuple[Ints, Ints]:
        """Which of these clocks draw from a source, and the numbers of those draws."""
        places, tickets = self.schedules[at].tickets(clocks - self.start)
        return places, self._numbers(at, tickets) if len(places) else tickets

    def count(self, at: int, clock: int) -> int:
        return int(self._turns(at, clock).sum()) if at in self.schedules else 0

    def stands_at(self, clock: int) -> tuple[Stand, ...]:
        stands = list(self.stands)
        for at, schedule in self.schedules.items():
            turns = self._turns(at, clock)
            coming = self._numbers(at, schedule.next_tickets(turns))
            first = int(coming.min())
            early = np.setdiff1d(np.arange(first, coming.max()), coming, assume_unique=True)[
                : turns.sum() - first
            ]
            stands[at] = stands[at].after(first, early, self.rules.lengths[at])
        return tuple(stands)

    def _turns(self, at: int, clock: int) -> Ints:
        count = self.rules.lanes
        lanes = np.arange(count)
        return self.schedules[at].turns((clock - self.start - lanes + count - 1) // count, lanes)

    def _numbers(self, at: int, tickets: Ints) -> Ints:
        in_order = not self.rules.shuffled[at]
        return self.schedules[at].draws(tickets, self.stands[at].left, self.rules.lengths[at], in_order)


class Alternating(_Phase):
    """Whole steps are dealt. Epochs' short last steps are dealt apart, so that a count is a product."""

    def draws(self, at: int, clocks: Ints) -> tuple[Ints, Ints]:
        """Which of the steps at these clocks draw from a source, and the number of each one's first draw."""
        full, short, is_short = self._steps_before(clocks)
        numbers = self._count(at, full, short)
        places = np.flatnonzero(self._count(at, full + ~is_short, short + is_short) > numbers)
        return places, numbers[places]

    def sizes(self, clocks: Ints) -> Ints:
        """Of the steps at these clocks."""
        return np.where(self._steps_before(clocks)[2], len(self._epoch) % self._width, self._width)

    def count(self, at: int, clock: int) -> int:
        if at not in self.schedules:
            return 0
        full, short, _ = self._steps_before(ints([clock]))
        return int(self._count(at, full, short)[0])

    def stands_at(self, clock: int) -> tuple[Stand, ...]:
        stands = list(self.stands)
        for at in self.schedules:
            stands[at] = stands[at].after(self.count(at, clock), ints([]), self.rules.lengths[at])
        return tuple(stands)

    def _steps_before(self, clocks: Ints) -> tuple[Ints, Ints, NDArray[np.bool_]]:
        """The phase's full and short steps before the step of each clock, and whether that one is short."""
        epochs, positions = np.divmod(clocks - self._epoch.start, len(self._epoch))
        steps = positions // self._width
        each = len(self._epoch) // self._width
        return epochs * each + steps - (self.start - self._epoch.start) // self._width, epochs, steps == each

    def _count(self, at: int, full: Ints, short: Ints) -> Ints:
        schedule = self.schedules[at]
        in_full = schedule.turns(full, ints([_FULL_STEPS])) * self._width
        return in_full + schedule.turns(short, ints([_SHORT_STEPS])) * (len(self._epoch) % self._width)

    @property
    def _epoch(self) -> range:
        """The first that it has. Any others are as long."""
        return self.rules.calendar.around(self.start)

    @property
    def _width(self) -> int:
        assert self.rules.width is not None
        return self.rules.width


Phase: TypeAlias = Mingled | Alternating
