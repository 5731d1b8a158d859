"""The things that users count in a dataset: its sequences where records run on, and else its records."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tarlake.manifests import deletions
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.spans import Spans, find_spans
from tarlake.runs import Ints, boundaries, containing, ints
from tarlake.workers import each


@dataclass(frozen=True)
class Choice:
    """Some records, numbered from 0 as records or as sequences. Indexes are read only where they must be."""

    snapshot: Snapshot
    selection: Selection
    by_sequence: bool

    @classmethod
    def of(cls, snapshot: Snapshot, selection: Selection) -> "Choice":
        has_sequences = snapshot.manifest.last_sequence is not None or snapshot.sequences < snapshot.records
        return cls(snapshot, selection, has_sequences and snapshot.rows > 0)

    def __len__(self) -> int:
        return int(self.firsts[-1])

    @property
    def noun(self) -> str:
        return "sequence" if self.by_sequence else "record"

    @cached_property
    def firsts(self) -> Ints:
        """The number of the first that begins in each shard, and then the total."""
        snapshot = self.snapshot
        edges = snapshot.first_records
        below = self.selection.count_below(edges)
        if not self.by_sequence:
            return below
        shards = snapshot.manifest.shards
        selected = np.diff(below)
        is_joined = below > self.selection.count_below(edges - 1)
        continues = np.array([shard.continues for shard in shards], bool) & is_joined[:-1]
        counts = (ints([shard.sequences for shard in shards]) - continues) * (selected > 0)
        partial = np.flatnonzero((selected > 0) & (selected < np.diff(edges))).tolist()
        counts[partial] = each(lambda shard: len(self.spans_in(shard)[0]), partial, snapshot.store.threads)
        return boundaries(counts)

    def records_of(self, number: int) -> range:
        """The records of one of them."""
        if not self.by_sequence:
            record = int(self.selection.at(ints([number]))[0])
            return range(record, record + 1)
        shard = int(containing(self.firsts, ints([number]))[0])
        spans = self.spans_in(shard)
        place = number - self.firsts[shard]
        return range(spans.first_record[place], spans.stop_record[place])

    def spans_in(self, shard: int) -> Spans:
        """The sequences that begin in a shard, each to its end."""
        shards = self.snapshot.manifest.shards
        first, stop = self.snapshot.first_records[shard : shard + 2].tolist()
        reach = stop
        for later in range(shard + 1, len(shards)):
            if not shards[later].continues:
                break
            reach += shards[later].head_records
            if shards[later].sequences > 1:
                break
        spans = find_spans(self.snapshot, self.selection.within(first, reach))
        is_own = spans.first_record < stop
        if shards[shard].continues and len(self.selection.within(first - 1, first)):
            is_own &= spans.first_record > first
        return Spans(*(array[is_own] for array in spans))


def rows_before(choice: Choice, record: int) -> int:
    """How many rows its sequence had before a record when it was written, deleted ones too."""
    snapshot = choice.snapshot
    first = record
    held = 0
    follows_another = choice.by_sequence and len(choice.selection.within(record - 1, record))
    if not follows_another:
        first = _first_of_sequence(snapshot, record)
        earlier = find_spans(snapshot, Selection.of_runs([first], [record]))
        held = int((earlier.stop_row - earlier.first_row).sum())
    return held + int(deletions.rows_dropped_before(snapshot.manifest, snapshot.ids.at(ints([first])))[0])


def _first_of_sequence(snapshot: Snapshot, record: int) -> int:
    """Among all records that the shards hold."""
    shards = snapshot.manifest.shards
    shard = int(containing(snapshot.first_records, ints([record]))[0])
    is_in_head = record - snapshot.first_records[shard] < shards[shard].head_records
    while is_in_head and shards[shard].continues:
        shard -= 1
        is_in_head = shards[shard].sequences == 1
    reach = Selection.of_runs([snapshot.first_records[shard]], [record + 1])
    return int(find_spans(snapshot, reach).first_record[-1])
