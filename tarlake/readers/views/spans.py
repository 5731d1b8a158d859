"""Where the sequences of a selection start and end, in records and in rows."""

from typing import Any, NamedTuple

import numpy as np

from tarlake.manifests import index
from tarlake.manifests.model import Shard
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, boundaries, containing, ints


class Spans(NamedTuple):
    """A span is a sequence, or as much of one as is selected without a gap."""

    first_record: Ints
    stop_record: Ints
    first_row: Ints
    stop_row: Ints


def find_spans(snapshot: Snapshot, selection: Selection) -> Spans:
    """Reads the index of a shard only where the manifest does not tell."""
    shards, first_records = snapshot.manifest.shards, snapshot.first_records
    selected = np.diff(selection.count_below(first_records)).tolist()
    told = [count == shard.records and shard.sequences <= 2 for count, shard in zip(selected, shards)]

    def from_index(number: int, columns: dict[str, Any]) -> Ints:
        first = int(first_records[number])
        own = selection.within(first, first + shards[number].records)
        starts, stops = own.starts - first, own.stops - first
        changes = np.flatnonzero(np.diff(index.numbers(columns[index.SEQUENCE]))) + 1
        cuts = np.union1d(changes, np.append(starts, stops))
        run = containing(starts, cuts[:-1])
        inside = (run >= 0) & (cuts[:-1] < stops[run])
        low, high = cuts[:-1][inside], cuts[1:][inside]
        rows = boundaries(index.numbers(columns[index.ROWS]))
        return np.stack([np.full(len(low), number), low, high, rows[low], rows[high]], axis=1)

    unknown = [number for number, count in enumerate(selected) if count and not told[number]]
    known = [piece for number, shard in enumerate(shards) if told[number] for piece in _pieces(number, shard)]
    pieces = np.concatenate(
        [ints(known).reshape(-1, 5), *snapshot.scan(unknown, [index.SEQUENCE, index.ROWS], from_index)]
    )
    shard, low, high, low_row, high_row = pieces[np.argsort(pieces[:, 0], kind="stable")].T
    goes_on = np.array([entry.continues for entry in shards], bool)[shard] & (low == 0)
    low, high = low + first_records[shard], high + first_records[shard]
    goes_on &= low == np.append(-1, high)[:-1]
    heads, tails = ~goes_on, ~np.append(goes_on, False)[1:]
    rows = snapshot.first_rows[shard]
    return Spans(low[heads], high[tails], (low_row + rows)[heads], (high_row + rows)[tails])


def _pieces(number: int, shard: Shard) -> list[tuple[int, int, int, int, int]]:
    """The one or two sequences of a shard: its number, and their records and rows within it."""
    head = (number, 0, shard.head_records, 0, shard.head_rows)
    return [head, (number, shard.head_records, shard.records, shard.head_rows, shard.rows)][: shard.sequences]
