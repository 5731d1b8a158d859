"""A mix's state: saving it, loading it, and going on from it with other data or weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self

from tarlake.errors import InputError
from tarlake.readers.order.order import MOST_LANES
from tarlake.readers.order.passes import Stand
from tarlake.readers.order.phases import Calendar, Opening, are_same, shares_at
from tarlake.readers.order.steps import Place
from tarlake.readers.streams import state
from tarlake.readers.streams.epochs import BEFORE_ALL
from tarlake.readers.streams.mixing import Followed, Mixing
from tarlake.readers.streams.state import ChangedError, entry
from tarlake.readers.streams.weights import digest, for_amounts, in_proportion, shown

log = logging.getLogger("tarlake")


@dataclass(frozen=True, kw_only=True)
class ResumableMix(Mixing):
    by_default: frozenset[str]  # which of `weights` and `examples` the sources' lengths gave

    @property
    def has_changes(self) -> bool:
        return self.followed_at is not None

    def length_of(self, epoch: int) -> int:
        calendar = self.timeline.calendar
        return calendar.first if epoch == calendar.epoch else self.length

    def knows(self, place: Place) -> bool:
        followed = self.followed_at
        if followed is None:
            return True
        clock = followed.calendar.clock(place)
        if place.epoch < followed.calendar.epoch or clock < followed.opening.start:
            return False
        phase = self.timeline.phase(clock)
        return all(self.sources[at].has_changes for at in phase.in_changed_passes(clock))

    def rewound(self, place: Place) -> Self:
        if self.knows(place):
            return self
        sources = tuple(source.rewound(BEFORE_ALL) for source in self.sources)
        return replace(self, sources=sources, followed_at=None)

    def settings(self, place: Place) -> dict[str, Any]:
        calendar = self.timeline.calendar
        start = calendar.clock(Place(place.epoch, 0))
        clock = calendar.clock(place)
        phase = self.timeline.phase(clock)
        changed = phase.in_changed_passes(clock)
        has_phases = self.has_changes or len(self.weights) > 1
        sources = []
        for at, (source, stand) in enumerate(zip(self.sources, phase.stands)):
            # Once a source's pass has ended, the state needs its earlier versions no more.
            own = (source if at in changed else source.rewound(BEFORE_ALL)).settings(Place(0, 0))
            own["weight"] = phase.shares[at]
            if has_phases:
                own["stand"] = state.of_stand(stand)
            sources.append(own)
        settings = {"examples": self.length, "seed": self.seed, "lanes": self.lanes, "sources": sources}
        if has_phases:
            settings["phase"] = {"start": phase.start, "weights": digest(self.weights)}
        if self.has_changes:
            settings["followed"] = {
                "epoch": place.epoch,
                "start": start,
                "length": self.length_of(place.epoch),
            }
        return settings

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        self._check_steps(settings)
        saved = entry(settings, "sources", list)
        examples = entry(settings, "examples", int)
        shares = state.shares_of(saved)
        weights = self.weights
        if "phase" in settings:
            is_same = entry(settings["phase"], "weights", str) == digest(weights)
            is_same &= len(saved) == len(self.sources)
        else:
            is_same = len(weights) == 1 and are_same(shares, weights[0][1])
            weights = ((0, shares),)  # which may round differently, and decide the order
        if not is_same or examples != self.length:
            raise ChangedError(
                f"The state is of a mix with examples={examples} and, at that point, the weights "
                f"{list(shares)}. This one has examples={self.length} and the weights {shown(self.weights)}. "
                "Build the same mix to resume it, or pass follow=True to go on with this one."
            )
        sources = tuple(source.with_settings(own) for source, own in zip(self.sources, saved))
        mixing = replace(self._ordered_as(settings), sources=sources, weights=weights, followed_at=None)
        return mixing._opened(settings) if "followed" in settings else mixing

    def followed(self, saved: Mapping[str, Any]) -> tuple[Self, Place]:
        """A new phase starts at the state's place, with each source where it stood."""
        past = self._as_saved(saved)
        place = past.place_in(saved)
        clock = past.timeline.calendar.clock(place)
        phase = past.timeline.phase(clock)
        sources = list(self.sources)
        stands = [Stand.first(source.length) for source in sources]
        added = [source.length for source in sources]  # the positions that each one's pass has gained
        for at, stand in enumerate(phase.stands_at(clock)):
            if sources[at].length:
                sources[at] = sources[at].following(past.sources[at], stand, (past.seed, at))
                length = sources[at].length_of(stand.epoch)
                stands[at] = stand._replace(length=length, is_changed=sources[at].has_changes)
                added[at] = length - stand.length
        length = self._interrupted_length(past, place, sum(added[at] for at in self.peaks))
        shares = shares_at(self.weights, clock)
        if 0 < place.position < length and self._stays_even(past, saved):
            left = past.length_of(place.epoch) - place.position
            due = [share * left + more for share, more in zip_longest(phase.shares, added, fillvalue=0)]
            shares = for_amounts([own if at in self.peaks else 0 for at, own in enumerate(due)]) or shares
        calendar = Calendar(place.epoch, clock - place.position, length, self.length)
        followed = Followed(calendar, Opening(clock, shares, tuple(stands)))
        mix = replace(self, sources=tuple(sources), seed=past.seed, lanes=past.lanes, followed_at=followed)
        return mix, place

    def as_saved(self, settings: Mapping[str, Any]) -> Self:
        try:
            return self.with_settings(settings)
        except ChangedError:
            raise InputError(
                "Cannot follow a change to a mix that is inside another. Give its streams to the outer mix "
                "from the start of a run, or open the saved versions with the saved weights."
            ) from None

    def following(self, past: Self, stand: Stand, salt: tuple[int, ...]) -> Self:
        return past

    def _as_saved(self, settings: Mapping[str, Any]) -> Self:
        """The mix that saved this state, in its last phase."""
        saved = entry(settings, "sources", list)
        if len(saved) > len(self.sources):
            raise InputError(
                f"The state is of a mix of {len(saved)} streams, but this one has {len(self.sources)}. To "
                "leave one out, keep its place and give it the weight 0. New ones go at the end."
            )
        past = replace(
            self._ordered_as(settings),
            sources=tuple(source.as_saved(own) for source, own in zip(self.sources, saved)),
            weights=((0, state.shares_of(saved)),),
            length=entry(settings, "examples", int, 1),
            followed_at=None,
        )
        return past._opened(settings) if "phase" in settings else past

    def _stays_even(self, past: Self, saved: Mapping[str, Any]) -> bool:
        """Whether both mixes go by their sources' lengths, so that an epoch has about every example once."""
        by_lengths = digest(((0, in_proportion([source.length for source in past.sources])),))
        before = saved["phase"].get("weights") if "phase" in saved else digest(past.weights)
        return before == by_lengths and self.by_default == {"weights", "examples"}

    def _interrupted_length(self, past: Self, place: Place, added: int) -> int:
        before = past.length_of(place.epoch)
        if not place.position:
            return self.length
        if "examples" in self.by_default:
            return max(before + added, place.position)
        return before if self.length == past.length else max(self.length, place.position)

    def _ordered_as(self, settings: Mapping[str, Any]) -> Self:
        seed = entry(settings, "seed", int, most=2**64 - 1)
        if seed != self.seed:
            log.warning("To resume exactly, the mix takes the state's seed, %d.", seed)
        return replace(self, seed=seed, lanes=entry(settings, "lanes", int, 1, MOST_LANES))

    def _opened(self, settings: Mapping[str, Any]) -> Self:
        """With the state's phase as its first."""
        calendar = self.timeline.calendar
        if "followed" in settings:
            own = settings["followed"]
            numbers = entry(own, "epoch", int), entry(own, "start", int), entry(own, "length", int, 1)
            calendar = Calendar(*numbers, self.length)
        saved = settings["sources"]
        stands = tuple(state.stand_of(entry(source, "stand", dict)) for source in saved)
        opening = Opening(entry(settings.get("phase"), "start", int), state.shares_of(saved), stands)
        return replace(self, followed_at=Followed(calendar, opening))

    def _check_steps(self, settings: Mapping[str, Any]) -> None:
        if "alternate" in settings:
            raise InputError("The state is of a mix with alternate=True. Build the same mix to resume it.")
