"""Finished parts, joined in their order into what one writer would have made of all their records."""

from typing import Any

import msgspec

from tarlake.errors import InputError
from tarlake.manifests.commit import Change
from tarlake.manifests.model import Manifest
from tarlake.manifests.statistics import Moments
from tarlake.writers.packing.metadata import check_exact
from tarlake.writers.packing.packer import joined
from tarlake.writers.packing.records import check_same_sequence
from tarlake.writers.parts.journal import Finished
from tarlake.writers.parts.keys import PartKeys
from tarlake.writers.transaction import contents, whole_contents


class Assembly:
    """Fills `change`. Parts may be added in any order.

    With `keys`, a key may come only once, and a part whose very bytes `base` has is passed over.
    """

    def __init__(self, change: Change, base: Manifest | None, keys: PartKeys | None) -> None:
        self.keys = keys
        self.passed_over = 0
        self._change = change
        self._stored = whole_contents(base) if base and keys else set()
        self.results: list[Any] = []
        self.notes: list[str] = []
        self._huge_columns: set[str] = set()
        self._early: dict[int, Finished] = {}

    def add(self, part: Finished) -> None:
        self._early[part.number] = part
        while (due := self._early.pop(len(self.notes), None)) is not None:
            self.notes.append(due.path)
            self.results += due.results
            if due.shards and contents(due.shards) <= self._stored:
                self.passed_over += 1
                continue
            if self.keys is not None:
                self.keys.add(due.number, due.shards)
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
            old = change.moments.get(name)
            new = Moments.from_stored(stored)
            if old is not None and old.count.ndim == new.count.ndim and old.count.shape != new.count.shape:
                raise InputError(f"The last axis of {name!r} varies in size. Take it out of `stats`.")
            change.moments[name] = joined(old, new)
        first, *others = part.shards
        before, after = change.last_sequence, part.first_sequence
        if before is not None and after is not None and before.name == after.name:
            check_same_sequence(before, after)
            first = msgspec.structs.replace(first, continues=True)
        if not change.shards:
            change.first_sequence = after
        change.shards += [first, *others]
        change.last_sequence = part.last_sequence
