"""An epoch during which the dataset changed. It finishes its order, and then runs what each version added."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tarlake.errors import InputError
from tarlake.hashing import Words, hash_words, words
from tarlake.manifests import versions
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.stages import Pipeline, Vectorised
from tarlake.readers.order.order import GROUP_BLOCKS, LEGS, Placed, example_seeds
from tarlake.readers.streams import state
from tarlake.readers.streams.arrangement import Arrangement
from tarlake.readers.views.bridge import Anchored, Bridge, Leg
from tarlake.readers.views.repacked import Repacked
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries, containing, grouped, ints
from tarlake.storage.store import Store
from tarlake.transforms.context import Flags
from tarlake.transforms.layout import Origin

_SEARCHED_AT_ONCE = 1 << 18


class Departure(NamedTuple):
    """A version that the epoch has left, and the positions that had been drawn by then."""

    view: View
    block: int
    position: int
    ahead: tuple[int, ...]

    @property
    def drawn(self) -> Selection:
        ahead = ints(self.ahead)
        return Selection.of_runs(np.append(0, ahead), np.append(self.position, ahead + 1))


@dataclass(frozen=True, eq=False)
class Changes:
    """Use `of` or `loaded`, which read all that they need, so that no worker has to."""

    epoch: int
    key: int  # the epoch's seed
    departures: tuple[Departure, ...]
    latest: Arrangement

    @classmethod
    def of(cls, epoch: int, key: int, departures: Sequence[Departure], latest: Arrangement) -> "Changes":
        changes = cls(epoch, key, tuple(departures), latest)
        if changes.length < departures[-1].position:
            raise InputError("This state's changes contradict its position. Pass what `state_dict` returned.")
        return changes

    @classmethod
    def loaded(cls, saved: Mapping[str, Any], latest: Arrangement) -> "Changes":
        departures = []
        for one in state.entry(saved, "versions", list):
            view = saved_view(one, latest.view)
            departures.append(Departure(view, state.entry(one, "block", int, 1), *state.drawn_of(one)))
        if not departures:
            raise InputError("This state's changes have no version. Pass what `state_dict` returned.")
        key = state.entry(saved, "key", int, most=2**64 - 1)
        return cls.of(state.entry(saved, "epoch", int), key, departures, latest)

    def saved(self) -> dict[str, Any]:
        left = [
            state.of_view(view) | {"block": block} | state.of_drawn(position, ahead)
            for view, block, position, ahead in self.departures
        ]
        return {"epoch": self.epoch, "key": self.key, "versions": left}

    @cached_property
    def bridge(self) -> Bridge:
        views = [*(departure.view for departure in self.departures), self.latest.view]
        if self.latest.view.kind.packed_rows:
            return Repacked(views)
        return Anchored(views, self._passed)

    @property
    def length(self) -> int:
        return sum(len(leg.members) for leg in self.bridge.legs)

    def arrange(
        self, epochs: Ints, keys: Words, positions: Ints, store: Store
    ) -> tuple[Placed, Words, Flags]:
        """Like `Arrangement.arrange`, for positions of this epoch or later ones, in the bridge's view.

        The flags are false for an example that stands in for one that is gone.
        """
        legs = self.bridge.legs
        firsts = _firsts(legs)
        keys = np.broadcast_to(keys, len(positions))
        placed = np.empty((3, len(positions)), np.int64)
        seeds = np.empty(len(positions), np.uint64)
        is_there = np.empty(len(positions), bool)
        for leg, places in grouped(np.where(epochs == self.epoch, containing(firsts, positions), -1)):
            if leg < 0:
                own, seeds[places] = self.latest.arrange(keys[places], positions[places], store)
            else:
                own = self._place(legs, leg, positions[places] - firsts[leg], store)
                seeds[places] = example_seeds(self._key(leg), own.indices)
            crossed = self.bridge.crossed(None if leg < 0 else leg, *own)
            placed[:, places] = crossed[:3]
            is_there[places] = crossed.is_there
        return Placed(*placed), seeds, is_there

    def relabelled(self, reads: Iterator[tuple[Batch, int]]) -> Iterator[tuple[Batch, int]]:
        """Batches of the bridge's view, as those of the latest. A pack with nothing left is a filler."""
        for batch, size in reads:
            values = batch.values
            values["__index__"] = self.bridge.latest(values["__index__"])
            if not all(values.get("__keys__", ())):
                batch.mark(values["__valid__"] & np.array(list(map(bool, values["__keys__"]))))
            yield batch, size

    def _key(self, leg: int) -> Words:
        return hash_words(self.key, LEGS, leg) if leg else words(self.key)

    def _place(self, legs: Sequence[Leg], leg: int, positions: Ints, store: Store) -> Placed:
        """Among all examples of the leg's view."""
        view, members = legs[leg]
        order = self.latest.order
        whole = self.departures[leg].block if leg < len(self.departures) else order.block
        block = whole
        if leg and order.shuffle:
            block = min(whole, -(-len(members) // (order.lanes * GROUP_BLOCKS)))
        arrangement = replace(self.latest, view=view, order=replace(order, length=len(members), block=block))
        own = arrangement.place(self._key(leg), positions, store, members)
        indices = members.at(own.indices)
        low = members.at(own.low)
        high = members.at(own.high - 1) + 1
        # Where members lie far apart, what is between them is not worth fetching.
        is_sparse = high - low > 2 * whole
        return Placed(indices, np.where(is_sparse, indices, low), np.where(is_sparse, indices + 1, high))

    def _passed(self, legs: Sequence[Leg], version: int) -> Iterator[tuple[int, Ints]]:
        drawn = self.departures[version].drawn
        if version:
            drawn = drawn.without(self.departures[version - 1].drawn)
        firsts = _firsts(legs)
        for start in range(0, len(drawn), _SEARCHED_AT_ONCE):
            positions = drawn.at(np.arange(start, min(start + _SEARCHED_AT_ONCE, len(drawn))))
            for leg, places in grouped(containing(firsts[:-1], positions)):
                store = legs[leg].view.snapshot.store
                yield leg, self._place(legs, leg, positions[places] - firsts[leg], store).indices


def saved_view(saved: Mapping[str, Any], view: View) -> View:
    """The view that a state was saved on. Raises `InputError` unless `view` is it, on a later version."""
    latest = view.snapshot
    version = state.entry(saved, "version", int, 1)
    cannot = f"Cannot follow from version {version} to {latest}"
    reopen = _opening(latest.store, version)
    if version > latest.manifest.version:
        raise InputError(f"{cannot}, which is an earlier one. Open the latest, or {reopen}.")
    try:
        manifest = versions.load(latest.store, version)
    except versions.ExpiredError:
        raise InputError(
            f"{cannot}: `gc` has expired version {version}, whose order the epoch needs to its end. Start a "
            "new epoch without the state. Next time, keep the run's version with `tarlake.tag`."
        ) from None
    written = manifest.written_shards
    if latest.manifest.written_shards[: len(written)] != written:
        raise InputError(
            f"{cannot}: an overwrite or a restore has replaced its records, so nothing tells which were "
            f"served. To finish the epoch, use {reopen}."
        )
    advice = "Open the dataset that it was saved on, with the same `where`, `split`, `windows` or `pack`."
    try:
        earlier = view.on(replace(latest, manifest=manifest))
    except InputError as error:
        raise InputError(f"{cannot}: this view cannot be made of version {version}. {error}") from None
    if earlier.fingerprint != state.entry(saved, "fingerprint", str):
        raise InputError(
            f"{cannot}: the state was saved on other examples than this view has there. {advice}"
        )
    return earlier


def check_statistics(pipeline: Pipeline, before: Origin, now: Origin, earlier: View) -> None:
    """Refuse a pipeline with a transform that takes other numbers from the statistics than it did before."""
    if _is_same(before.stats, now.stats):
        return
    for stage in pipeline.stages:
        if not isinstance(stage, Vectorised) or stage.transform is stage.given:
            continue
        origins = (replace(now, stats=one.stats).renamed(pipeline.renames) for one in (before, now))
        forms, certain = stage.layout
        old, new = (vars(stage.given.bind(replace(one, forms=forms, certain=certain))) for one in origins)
        if not all(_is_same(new[name], old.get(name)) for name in new):
            snapshot = earlier.snapshot
            raise InputError(
                f"Cannot follow from {snapshot}: {type(stage.given).__name__} would take other statistics "
                "from the new version, so the model would get other values for the same data. To keep the "
                f"old ones, pass stats={_opening(snapshot.store, snapshot.manifest.version)}.stats."
            )


def _is_same(one: Any, other: Any) -> bool:
    """What cannot be compared counts as changed."""
    try:
        return one is other or pickle.dumps(one) == pickle.dumps(other)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def _opening(store: Store, version: int) -> str:
    return f"tarlake.open({str(store)!r}, version={version})"


def _firsts(legs: Sequence[Leg]) -> Ints:
    return boundaries([len(leg.members) for leg in legs])
