"""The first pass over a table. It counts the rows, learns the columns' types, and finds bad rows early."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tarlake.hashing import Words
from tarlake.writers.packing.keys import hashes_of
from tarlake.writers.rows import labels
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.reader import Reader, Span, skip_empty
from tarlake.writers.rows.stretches import Stretch

# It is picklable, may raise `BadRow`, and gives facts.
Inspect: TypeAlias = Callable[[Span, Rows], dict[str, set[str]]]


@dataclass
class Findings:
    """Of one stretch, or of all.

    Attributes:
        names: The columns, in their order.
        sorts: For each path, those of its values, as `inputs.cells` has them.
        facts: What the converter noted, under names of its own.
        keys: A hash of each key, if the rows give them.
        has_unsafe_keys: Whether a tar could not have one of those as a name.
    """

    rows: int = 0
    volume: int = 0
    names: dict[str, None] = field(default_factory=dict)
    sorts: dict[str, set[str]] = field(default_factory=dict)
    facts: dict[str, set[str]] = field(default_factory=dict)
    keys: list[Words] = field(default_factory=list)
    has_unsafe_keys: bool = False
    skipped: Counter[str] = field(default_factory=Counter)

    def add(self, later: "Findings") -> None:
        self.rows += later.rows
        self.volume += later.volume
        self.names |= later.names
        _unite(self.sorts, later.sorts)
        _unite(self.facts, later.facts)
        self.keys += later.keys
        self.has_unsafe_keys |= later.has_unsafe_keys
        self.skipped.update(later.skipped)

    def repeated_keys(self) -> Words:
        """The hashes that come more than once. It lets go of `keys`."""
        hashes = np.concatenate([np.empty(0, np.uint64), *self.keys])
        self.keys = []
        hashes.sort()
        repeated: Words = hashes[1:][hashes[1:] == hashes[:-1]]
        return repeated


@dataclass(frozen=True)
class Survey:
    """What to find out of a stretch.

    Attributes:
        key: The path of the rows' keys.
        typed: The paths whose types are wanted.
        read: The other paths that `inspect` needs, or None for all.
    """

    reader: Reader
    key: str | None
    typed: Collection[str]
    read: Collection[str] | None
    inspect: Inspect

    def __call__(self, stretch: Stretch) -> Findings:
        paths = None if self.read is None else [*self.read, *self.typed, *filter(None, [self.key])]
        findings = Findings()
        for span in stretch.spans:
            before = findings.rows
            with self.reader.naming_rows(span):
                for rows in self.reader.batches(span, paths):
                    findings.add(self._of_rows(span, rows))
            if findings.rows == before and span.stop is None:
                skip_empty(span.source, findings.skipped)
        return findings

    def _of_rows(self, span: Span, rows: Rows) -> Findings:
        findings = Findings(len(rows), rows.volume, dict.fromkeys(rows.names()))
        findings.facts = self.inspect(span, rows)
        findings.sorts = {path: labels.sorts(rows, path) for path in self.typed}
        if self.key is not None:
            given = labels.given_keys(rows, self.key)
            keys = labels.safe_keys(given)
            findings.keys = [hashes_of(keys)]
            findings.has_unsafe_keys = keys != given
        return findings


def _unite(own: dict[str, set[str]], later: dict[str, set[str]]) -> None:
    for name, values in later.items():
        own.setdefault(name, set()).update(values)
