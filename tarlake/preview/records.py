"""Records as the index tells of them, and a sample of their metadata."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tarlake.manifests.index_builder import GROUP_RECORDS
from tarlake.manifests.schema import Column, MetaValue
from tarlake.preview.members import Member
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.table import Table
from tarlake.runs import ints

_SAMPLED_GROUPS = 32


@dataclass(frozen=True)
class Listing:
    """One record, with its members yet to be read. `data[number]` gives it."""

    number: int
    key: str
    sequence: str | None
    metadata: dict[str, MetaValue]
    members: list[Member]


def spread(total: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `total`, evenly from the first to the last."""
    return [round(place) for place in np.linspace(0, total - 1, min(total, most)).tolist()]


def listings(snapshot: Snapshot, numbers: range) -> Iterator[Listing]:
    manifest = snapshot.manifest
    table = Table(snapshot, manifest.fields, manifest.metadata | {"sequence": Column("text")})
    for number in numbers:
        slots = table.of_records(snapshot.store, snapshot.live.at(ints([number])))
        (key,) = table.texts("key", slots)
        shard = manifest.shards[table.shards(slots)[0]].path
        members = [
            Member(snapshot.store, shard, key, name, field, table, int(slots[0]))
            for name, field in manifest.fields.items()
            if table.has(name, slots)[0]
        ]
        metadata = {name: table.values(name, slots)[0] for name in manifest.metadata}
        yield Listing(number, key, table.values("sequence", slots)[0], metadata, members)


def sample(snapshot: Snapshot, columns: Mapping[str, Column]) -> dict[str, list[MetaValue]]:
    """These columns of row groups from all over the dataset, or of all of a small one."""
    touched = ints(snapshot.live.touched(snapshot.first_records))
    shards = touched[spread(len(touched), _SAMPLED_GROUPS)]
    whole = Selection.of_runs(snapshot.first_records[shards], snapshot.first_records[shards + 1])
    chosen = whole.without(whole.without(snapshot.live))
    is_small = len(chosen) <= _SAMPLED_GROUPS * GROUP_RECORDS
    table = Table(snapshot, {}, columns)
    table.of_records(
        snapshot.store,
        chosen.records() if is_small else chosen.at(ints(spread(len(chosen), _SAMPLED_GROUPS))),
    )
    records = table.records(np.arange(len(table)))
    slots = np.flatnonzero(chosen.count_below(records + 1) > chosen.count_below(records))
    return {name: table.values(name, slots) for name in columns}
