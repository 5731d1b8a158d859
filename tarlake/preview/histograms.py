"""How the values of each metadata column are spread, from a sample of the index."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from tarlake.manifests.model import Manifest
from tarlake.manifests.schema import Column
from tarlake.markup import Html, shortened, tag
from tarlake.preview.choice import Choice
from tarlake.preview.figure import first_of
from tarlake.preview.sample import sample
from tarlake.preview.scales import Scale, label
from tarlake.readers.views.table import Table

_COLUMNS = 36
_BINS = 24
_COMMONEST = 5


@dataclass(frozen=True)
class Histogram:
    """`bars` are bins of equal width from `ends[0]` to `ends[1]`, or without `ends` the commonest values."""

    bars: list[tuple[str, int]]
    ends: tuple[str, str] | None
    rest: dict[str, int]  # those that are in no bar, by reason


def columns_of(manifest: Manifest) -> dict[str, Column]:
    """Those that get a histogram."""
    return dict(islice(manifest.metadata.items(), _COLUMNS))


def section(choice: Choice, table: Table) -> list[Html]:
    """For a page, from a table of `columns_of`. A sequence counts once, however many records it has."""
    manifest = choice.snapshot.manifest
    columns = columns_of(manifest)
    total = len(choice)
    has_lengths = manifest.rows > 0 and total > 1
    if not columns and not has_lengths:
        return []
    slots, rows = sample(choice, table)
    cards = []
    if has_lengths:
        cards.append(_card("rows", f"of a {choice.noun}", histogram(Counter(rows.tolist()), "int64")))
    for name, column in columns.items():
        cards.append(_card(name, column.type, histogram(Counter(table.values(name, slots)), column.type)))
    notes = first_of(len(columns), len(manifest.metadata), "columns")
    if total > 1:
        scope = f"A sample of {len(slots):,} of the" if len(slots) < total else "All"
        notes.insert(0, f"{scope} {total:,} {choice.noun}s.")
    return [tag("h2", "Metadata", tag("small", " ".join(notes))), tag("div", *cards, class_="histograms")]


def histogram(counts: Counter[Any], kind: str) -> Histogram:
    """From how often each value occurs in a column of this type."""
    known = Counter({value: count for value, count in counts.items() if value is not None})
    rest, is_number = {"null": counts[None]}, kind in ("int64", "float64")
    if is_number:
        known = Counter({value: count for value, count in known.items() if math.isfinite(value)})
        rest["NaN or infinite"] = counts.total() - counts[None] - known.total()
    if not is_number or len(known) <= _COMMONEST:
        bars = sorted(known.items()) if is_number else known.most_common(_COMMONEST)
        rest[f"with {len(known) - len(bars):,} other values"] = known.total() - sum(n for _, n in bars)
        return Histogram([(str(value), count) for value, count in bars], None, rest)
    low, high = min(known), max(known)
    if kind == "int64":  # in Python's integers, so that every bin has as many and none is rounded
        width = (high - low) // _BINS + 1
        places = [(value - low) // width for value in known]
        spans = [(first, min(first + width - 1, high)) for first in range(low, high + 1, width)]
        names, ends = [" to ".join(map(str, dict.fromkeys(span))) for span in spans], (str(low), str(high))
    else:
        shares = Scale(low, high)(np.array(list(known), np.float64))
        places = np.minimum((shares * _BINS).astype(int), _BINS - 1).tolist()
        edges = [label(low * (1 - at / _BINS) + high * (at / _BINS)) for at in range(_BINS + 1)]
        names, ends = [f"{edges[at]} to {edges[at + 1]}" for at in range(_BINS)], (edges[0], edges[-1])
    totals = np.bincount(places, list(known.values()), len(names)).astype(int).tolist()
    return Histogram(list(zip(names, totals)), ends, rest)


def _card(name: str, kind: str, drawn: Histogram) -> Html:
    most, parts = max((count for _, count in drawn.bars), default=1), []
    for text, count in drawn.bars:
        share = f"{max(100 * count / most, 2) if count else 0:.0f}%"
        if drawn.ends:
            parts.append(tag("span", style=f"height:{share}", title=f"{text}: {count:,}"))
        else:
            value = tag("span", shortened(text, 80) or '""', title=shortened(text, 400))
            parts.append(tag("div", value, tag("i", f"{count:,}"), class_="bar", style=f"--share:{share}"))
    if drawn.ends:
        ends = tag("div", *(tag("span", end) for end in drawn.ends), class_="ends")
        parts = [tag("div", *parts, class_="bins"), ends]
    rest = ", ".join(f"{count:,} {reason}" for reason, count in drawn.rest.items() if count)
    caption = tag("figcaption", tag("b", shortened(name, 80)), tag("code", kind))
    return tag("figure", caption, *parts, *[tag("small", rest)] * bool(rest), class_="card")
