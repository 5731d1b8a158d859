"""Where the sequences of a selection start and end, in records and in rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tarlake.manifests import index
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, boundaries, ints


class Spans(NamedTuple):
    """A span is a sequence, or as much of one as is selected without a gap."""

    first_record: Ints
    stop_record: Ints
    first_row: Ints
    stop_row: Ints


def find_spans(snapshot: Snapshot, selection: Selection) -> Spans:
    """Reads the index of a shard only where the manifest does not tell."""
    shards = snapshot.manifest.shards
    first_records = snapshot.first_records
    selected = np.diff(selection.count_below(first_records))
    sequences = ints([shard.sequences for shard in shards])
    is_told = (selected == np.diff(first_records)) & (sequences <= 2)
    unknown = np.flatnonzero((selected > 0) & ~is_told).tolist()
    found = snapshot.scan(unknown, [index.SEQUENCE, index.ROWS], partial(_from_index, snapshot, selection))

    # First as if every shard ended its last sequence.
    counts = sequences * is_told
    counts[unknown] = [len(spans.first_row) for spans in found]
    places = boundaries(counts)
    spans = Spans(*(np.empty(places[-1], np.int64) for _ in Spans._fields))
    for number in reversed(unknown):
        for array, own in zip(spans, found.pop()):
            array[places[number] : places[number + 1]] = own
    told = np.flatnonzero(is_told & (sequences > 0))
    head_records = first_records[told] + ints([shards[number].head_records for number in told.tolist()])
    head_rows = snapshot.first_rows[told] + ints([shards[number].head_rows for number in told.tolist()])
    tails = head_records, first_records[told + 1], head_rows, snapshot.first_rows[told + 1]
    heads = first_records[told], head_records, snapshot.first_rows[told], head_rows
    for array, tail, head in zip(spans, tails, heads):
        array[places[told + 1] - 1] = tail
        array[places[told]] = head  # in place of the tail, where there is one sequence

    continuing = np.flatnonzero(np.array([shard.continues for shard in shards], bool) & (counts > 0))
    at = places[continuing]
    edges = first_records[continuing]
    at = at[(at > 0) & (spans.first_record[at] == edges) & (spans.stop_record[at - 1] == edges)]
    if not len(at):
        return spans
    return Spans(*(np.delete(array, gone) for array, gone in zip(spans, (at, at - 1, at, at - 1))))


def _from_index(snapshot: Snapshot, selection: Selection, shard: int, columns: dict[str, Any]) -> Spans:
    first, stop = snapshot.first_records[shard : shard + 2].tolist()
    is_selected = selection.flags(first, stop)
    goes_on = is_selected[:-1] & is_selected[1:] & (np.diff(index.numbers(columns[index.SEQUENCE])) == 0)
    starts = np.flatnonzero(is_selected & ~np.append(False, goes_on))
    stops = np.flatnonzero(is_selected & ~np.append(goes_on, False)) + 1
    rows = boundaries(index.numbers(columns[index.ROWS])) + snapshot.first_rows[shard]
    return Spans(starts + first, stops + first, rows[starts], rows[stops])
