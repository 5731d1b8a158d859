"""The `Bridge` for packs. Any change moves records between packs, so an epoch keeps its first ones."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import cast

import numpy as np

from tarlake.errors import InputError
from tarlake.readers.views.bridge import NO_INDEX, Crossed, Leg
from tarlake.readers.views.kind import Contents, Excerpts, Located
from tarlake.readers.views.packs import Packs
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.stretches import Stretches
from tarlake.readers.views.table import Table
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries, containing, grouped, ints
from tarlake.storage.store import Store


class Repacked:
    """Each version's new records are packed by themselves. A record that is gone leaves padding."""

    def __init__(self, views: Sequence[View]) -> None:
        latest = views[-1]
        _check_whole_records(latest)
        ids = [view.snapshot.ids_of(view.selection) for view in views]
        self.legs = []
        earlier = []
        covered = Selection.of_runs([], [])
        for at, view in enumerate(views):
            if at and len(covered.without(ids[at - 1]).common(ids[at])):
                before = views[at - 1].snapshot.manifest.version
                raise InputError(
                    f"Cannot follow packs to {view.snapshot}: it brings back records that were taken out "
                    f"earlier in this epoch. Finish the epoch on version {before}."
                )
            new = ids[at].without(covered)
            covered = covered.joined(new)
            packs = view.kind
            if at:
                packs = packs.within(packs.scope.keeping(view.snapshot.numbers_of(new)))
            self.legs.append(Leg(replace(view, kind=packs), Selection.of_runs([0], [len(packs)])))
            earlier.append(
                replace(cast(Packs, packs), blanked=view.snapshot.numbers_of(new.without(ids[-1])))
            )
        own = {field.name: getattr(latest.kind, field.name) for field in fields(Packs)}
        self._kind = _WithEarlier(**own, earlier=tuple(earlier))
        self.view = replace(latest, kind=self._kind)

    def crossed(self, leg: int | None, indices: Ints, low: Ints, high: Ints) -> Crossed:
        first = 0 if leg is None else int(self._kind.firsts[leg + 1])
        return Crossed(indices + first, low + first, high + first, np.ones(len(indices), bool))

    def latest(self, indices: Ints) -> Ints:
        return np.where(indices < len(self._kind), indices, NO_INDEX)


@dataclass(frozen=True, eq=False, kw_only=True)
class _WithEarlier(Packs):
    """After its own packs come those of `earlier` versions, whose rows it finds in its own shards."""

    earlier: tuple[Packs, ...]

    @cached_property
    def firsts(self) -> Ints:
        return boundaries([len(self), *map(len, self.earlier)])

    def neighbourhoods(self, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
        found = []
        bounds = ints(runs).reshape(-1, 2)
        for part, places in grouped(containing(self.firsts, bounds[:, 0])):
            first = int(self.firsts[part])
            around = self.earlier[part - 1].neighbourhoods if part else super().neighbourhoods
            found += [(low + first, high + first) for low, high in around((bounds[places] - first).tolist())]
        return found

    def locate(self, table: Table, store: Store, indices: Ints) -> Located:
        slots = np.empty_like(indices)
        parts = []
        for part, places in grouped(containing(self.firsts, indices)):
            own = indices[places] - self.firsts[part]
            if part:
                located = self._moved(self.earlier[part - 1], table, store, own)
            else:
                located = super().locate(table, store, own)
            assert located.contents is not None
            excerpts, segment, position = located.contents
            slots[places] = located.slots
            parts.append(np.stack([places[excerpts.example], *excerpts[1:], segment, position]))
        joined = np.hstack(parts)
        *columns, segment, position = joined[:, np.argsort(joined[0], kind="stable")]
        contents = Contents(Excerpts(*columns), segment, position)
        return Located(table, store, slots, np.zeros_like(slots), np.full_like(slots, self.n), contents)

    def _moved(self, packs: Packs, table: Table, store: Store, indices: Ints) -> Located:
        """They are laid out by their own version's index, which knows the lengths of dropped records."""
        before = packs.scope.snapshot
        tables = _earlier_tables.setdefault(table, {})
        if packs not in tables:
            tables[packs] = Table(before)
        located = packs.locate(tables[packs], store, indices)
        selection = self.scope.selection

        def now(slots: Ints) -> Ints:
            """An empty pack takes the key of the next record that is still there."""
            ids = before.ids.at(located.table.records(slots))
            places = selection.count_below(self.scope.snapshot.ids.count_below(ids))
            return table.of_records(store, selection.at(np.minimum(places, len(selection) - 1)))

        assert located.contents is not None
        excerpts = located.contents.excerpts
        contents = located.contents._replace(excerpts=excerpts._replace(slot=now(excerpts.slot)))
        return located._replace(slots=now(located.slots), contents=contents)


_earlier_tables: weakref.WeakKeyDictionary[Table, dict[Packs, Table]] = weakref.WeakKeyDictionary()


def _check_whole_records(view: View) -> None:
    """Refuse packs that were chosen by their place, which a change moves across parts of records."""
    scope = view.kind.scope
    is_sliced = any(operation in (View.sliced, View.partition) for operation, _ in view.recipe)
    cuts_records = scope.rows is not None or isinstance(scope, Stretches)
    if cast(Packs, view.kind).kept is not None or (is_sliced and cuts_records):
        raise InputError(
            f"Cannot follow these packs to {view.snapshot}: a slice or a partition chose them by their "
            "place, which has moved. Choose records with `where` or `split`, and then pack them."
        )
