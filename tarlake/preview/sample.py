"""A bounded part of the index, from all over a dataset. Of a small dataset it is the whole."""

from typing import NamedTuple

import numpy as np

from tarlake.manifests.index_builder import GROUP_RECORDS
from tarlake.preview.choice import Choice
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.spans import Spans
from tarlake.readers.views.table import Table
from tarlake.runs import Ints, ints
from tarlake.workers import each

_GROUPS = 32  # and so at most as many shards


class Sample(NamedTuple):
    """Records or sequences: the slot of the first record of each, and its rows."""

    slots: Ints
    rows: Ints


def spread(total: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `total`, evenly from the first to the last."""
    return [round(place) for place in np.linspace(0, total - 1, min(total, most)).tolist()]


def sample(choice: Choice, table: Table) -> Sample:
    """Loads it into the table."""
    snapshot = choice.snapshot
    touched = np.flatnonzero(np.diff(choice.firsts))
    shards = touched[spread(len(touched), _GROUPS)]
    if not len(shards):
        return Sample(ints([]), ints([]))
    if choice.by_sequence:
        found = each(choice.spans_in, shards.tolist(), snapshot.store.threads)
        spans = Spans(*map(np.concatenate, zip(*found)))
        slots = _loaded(choice, table, Selection.of_runs(spans.first_record, spans.first_record + 1))
        own = spans.first_record.searchsorted(table.records(slots))
        return Sample(slots, spans.stop_row[own] - spans.first_row[own])
    whole = Selection.of_runs(snapshot.first_records[shards], snapshot.first_records[shards + 1])
    slots = _loaded(choice, table, whole.without(whole.without(choice.selection)))
    first_rows, stop_rows = table.rows(slots)
    return Sample(slots, stop_rows - first_rows)


def _loaded(choice: Choice, table: Table, wanted: Selection) -> Ints:
    """The slots of all these records or, if they are many, of those in a few row groups."""
    if len(wanted) <= _GROUPS * GROUP_RECORDS:
        return table.of_records(choice.snapshot.store, wanted.records())
    table.of_records(choice.snapshot.store, wanted.at(ints(spread(len(wanted), _GROUPS))))
    records = table.records(np.arange(len(table)))
    return np.flatnonzero(wanted.count_below(records + 1) > wanted.count_below(records))
