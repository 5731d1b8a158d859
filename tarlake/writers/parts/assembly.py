"""Finished parts, joined in their order into what one writer would have made of all their records."""

from typing import Any

import msgspec

from tarlake.errors import InputError
from tarlake.manifests.commit import Change
from tarlake.manifests.statistics import Moments
from tarlake.writers.packing.metadata import check_exact
from tarlake.writers.packing.records import check_same_sequence
from tarlake.writers.parts.journal import Finished


class Assembly:
    """Fills `change`. Parts may be added in any order."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self.results: list[Any] = []
        self.notes: list[str] = []
        self._huge_columns: set[str] = set()
        self._early: dict[int, Finished] = {}

    def add(self, part: Finished) -> None:
        self._early[part.number] = part
        while (due := self._early.pop(len(self.notes), None)) is not None:
            self.notes.append(due.path)
            self.results += due.results
            self._change.skipped.update(due.skipped)
            try:
                if due.shards:
                    self._join(due)
            except InputError as error:
                raise InputError(
                    f"Part {due.number} of the source does not fit the others. {error}"
                ) from None

    def _join(self, part: Finished) -> None:
        change = self._change
        change.schema = change.schema.followed_by(part.schema, may_widen=True)
        self._huge_columns.update(part.huge_columns)
        check_exact(change.schema, self._huge_columns)
        for name, stored in part.stats.items():
            new, old = Moments.from_stored(stored), change.moments.get(name)
            if old is not None and old.count.shape != new.count.shape:
                raise InputError(f"The last axis of {name!r} varies in size. Take it out of `stats`.")
            change.moments[name] = new if old is None else old.merged(new)
        first, *others = part.shards
        before, after = change.last_sequence, part.first_sequence
        if before is not None and after is not None and before.name == after.name:
            check_same_sequence(before, after)
            first = msgspec.structs.replace(first, continues=True)
        if not change.shards:
            change.first_sequence = after
        change.shards += [first, *others]
        change.last_sequence = part.last_sequence
