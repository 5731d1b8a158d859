"""Dealing sequences, records or stretches of rows out to parts, by a hash of their names alone.

A saved model's validation set depends on this arithmetic, so it must never change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tarlake.errors import InputError, listing, whole_number
from tarlake.hashing import Words, hash_words
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.stretches import Stretches
from tarlake.runs import Ints, ints, unroll
from tarlake.shards.checksums import checksum

MOST_STRETCHES = 1 << 25  # each takes about 100 bytes while they are dealt

_NAMES_AT_ONCE = 1 << 16
_FRACTION_BITS = 53


@dataclass(frozen=True)
class Split:
    """The arguments of `Dataset.split`. `depth` counts earlier splits, whose draws it must not repeat."""

    shares: tuple[float, ...]
    seed: int
    by: str | None
    rows: int | None
    depth: int

    @classmethod
    def of(cls, shares: Any, seed: int, by: str | None, rows: int | None, depth: int) -> "Split":
        given = shares.tolist() if hasattr(shares, "tolist") else shares
        if not isinstance(given, Sequence) or len(given) < 2 or not all(map(_is_share, given)):
            raise InputError(
                f"A split takes two or more shares above 0, such as [0.9, 0.1], not {shares!r:.80}."
            )
        total = math.fsum(given)
        seed = whole_number("seed", seed, 0, 2**64 - 1)
        if rows is not None:
            rows = whole_number("rows", rows, 1, 2**62)
        return cls(tuple(float(one) / total for one in given), seed, by, rows, depth)

    def scopes(self, scope: Scope) -> list[Scope]:
        """One for each share. Raises `InputError` if one would be empty."""
        hashes = self._hashes(scope)
        if self.rows is not None:
            return self._of_rows(scope, hashes, self.rows)
        parts = self._parts(scope, hash_words(self.seed, self.depth, hashes))
        return [scope.keeping(scope.selection.where(parts == part)) for part in range(len(self.shares))]

    def _of_rows(self, scope: Scope, hashes: Words, rows: int) -> list[Scope]:
        spans = scope.spans
        origins = scope.sequence_starts()
        first = (spans.first_row - origins) // rows
        last = (spans.stop_row - 1 - origins) // rows
        counts = (last + 1 - first) * (spans.stop_row > spans.first_row)
        if counts.sum() > MOST_STRETCHES:
            raise InputError(
                f"rows={rows:,} cuts {scope.snapshot} into {counts.sum():,} stretches, but the most is "
                f"{MOST_STRETCHES:,}. Ask for longer ones."
            )
        span, later = unroll(counts)
        number = first[span] + later
        names = hashes[scope.selection.count_below(spans.first_record)]
        parts = self._parts(scope, hash_words(self.seed, self.depth, names[span], number))
        # Neighbours in one part are one run, so that windows cross between them.
        heads = np.flatnonzero((later == 0) | (np.diff(parts, prepend=-1) != 0))
        tails = np.append(heads[1:], len(parts)) - 1
        span = span[heads]
        starts = np.maximum(origins[span] + number[heads] * rows, spans.first_row[span])
        stops = np.minimum(origins[span] + (number[tails] + 1) * rows, spans.stop_row[span])
        own = (parts[heads] == part for part in range(len(self.shares)))
        return [Stretches.of(scope, starts[runs], stops[runs]) for runs in own]

    def _parts(self, scope: Scope, draws: Words) -> Ints:
        fractions = (draws >> np.uint64(64 - _FRACTION_BITS)) / 2.0**_FRACTION_BITS
        parts = ints(np.cumsum(self.shares)[:-1].searchsorted(fractions, "right"))
        sizes = np.bincount(parts, minlength=len(self.shares))
        if not sizes.all():
            raise self._empty(scope, int(sizes.argmin()), len(np.unique(draws)))
        return parts

    def _empty(self, scope: Scope, part: int, count: int) -> InputError:
        units = "sequences or records"
        remedy = "Try another seed or a larger share. To cut sequences into stretches, pass `rows=`."
        if self.by is not None:
            units = f"values of {self.by!r}"
        if self.rows is not None:
            units = "stretches"
            remedy = "Try fewer `rows`, another seed or a larger share."
        return InputError(
            f"Part {part} of the split of {scope.snapshot} would be empty: its share is "
            f"{self.shares[part]:.3g}, and the {units} to deal out number {count:,}. {remedy}"
        )

    def _hashes(self, scope: Scope) -> Words:
        """Of each selected record's name: its value of `by`, else its sequence's name, else its key."""
        import polars as pl

        from tarlake.readers.views import metadata

        frame = metadata.frame(scope.snapshot, scope.selection)
        columns = frame.collect_schema().names()
        if self.by is None:
            name = pl.coalesce([column for column in ("sequence", "key") if column in columns])
        elif self.by in columns:
            name = pl.selectors.by_name(self.by)
        else:
            raise InputError(
                f"Cannot split {scope.snapshot} by {self.by!r}: it has no such metadata. "
                f"The columns are {listing(columns)}."
            )
        names = frame.select(name).collect().to_series()
        hashes = np.empty(len(names), np.uint64)
        for start in range(0, len(names), _NAMES_AT_ONCE):
            values = names[start : start + _NAMES_AT_ONCE].to_list()
            hashes[start : start + len(values)] = [checksum(_spelled(value)) for value in values]
        return hashes


def _spelled(value: Any) -> bytes:
    """3.0 is spelled as 3, since an append may turn a column of whole numbers into one of floats."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).encode()


def _is_share(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf
