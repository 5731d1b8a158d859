"""Finding records in the index, and sampling its metadata, with few row groups in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tarlake.errors import MissingKeyError
from tarlake.manifests import index
from tarlake.manifests.index import Index
from tarlake.manifests.schema import MetaValue
from tarlake.preview.members import Member
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import containing, ints
from tarlake.workers import each

_SAMPLED_GROUPS = 32


@dataclass(frozen=True)
class Record:
    number: int
    key: str
    sequence: str | None
    metadata: dict[str, MetaValue]
    members: list[Member]


def spread(total: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `total`, evenly from the first to the last."""
    return [round(place) for place in np.linspace(0, total - 1, min(total, most)).tolist()]


def number_of(snapshot: Snapshot, key: str) -> int:
    """The first record with this key. Indexes are read in order until it is found."""
    wanted = key.encode(errors="backslashreplace")
    shards, together = range(len(snapshot.manifest.shards)), snapshot.store.threads

    def place(shard: int, columns: dict[str, Any]) -> int:
        return int(columns["key"].cast("binary").index(wanted).as_py())

    for first in shards[::together]:
        some = shards[first : first + together]
        for shard, found in zip(some, snapshot.scan(some, ["key"], place)):
            if found >= 0:
                return int(snapshot.first_records[shard]) + found
    hint = f" For the record with that number, pass --start {key}." if key.isdecimal() else ""
    raise MissingKeyError(
        f"No record of {snapshot} has the key {key!r}. `tarlake query` lists the keys.{hint}"
    )


def records(snapshot: Snapshot, numbers: range) -> Iterator[Record]:
    """These consecutive records, from the index alone."""
    manifest = snapshot.manifest
    names = ["key", "sequence", *manifest.metadata]
    for prefix in (index.OFFSET, index.SIZE, index.CHECKSUMS, index.FRAMES):
        names += [prefix + name for name in manifest.fields]
    number = numbers.start
    while number < numbers.stop:
        shard = int(containing(snapshot.first_records, ints([number]))[0])
        opened = Index.open(snapshot.store, manifest.shards[shard].index)
        firsts = opened.first_records + snapshot.first_records[shard]
        group = int(containing(firsts, ints([number]))[0])
        columns, (first, stop) = opened.read_group(group, names), firsts[group : group + 2].tolist()
        for own in range(number, min(stop, numbers.stop)):
            row = {name: column[own - first].as_py() for name, column in columns.items()}
            yield _record(snapshot, shard, own, row)
        number = stop


def _record(snapshot: Snapshot, shard: int, number: int, row: dict[str, Any]) -> Record:
    manifest = snapshot.manifest
    members = [
        Member(
            snapshot.store,
            manifest.shards[shard].path,
            row["key"],
            name,
            field,
            row[index.OFFSET + name],
            row[index.SIZE + name],
            row[index.CHECKSUMS + name],
            row.get(index.FRAMES + name, []),
        )
        for name, field in manifest.fields.items()
        if row.get(index.OFFSET + name, index.ABSENT) != index.ABSENT
    ]
    metadata = {name: row.get(name) for name in manifest.metadata}
    return Record(number, row["key"], row.get("sequence"), metadata, members)


def sample(snapshot: Snapshot, names: Sequence[str]) -> list[tuple[int, dict[str, Any]]]:
    """Row groups from all over the dataset, or all of a small one: each one's records, and these columns."""
    store, shards = snapshot.store, snapshot.manifest.shards
    opened = each(
        lambda at: Index.open(store, shards[at].index), spread(len(shards), _SAMPLED_GROUPS), store.threads
    )
    groups = [(one, number) for one in opened for number in range(len(one.groups))]

    def read(at: int) -> tuple[int, dict[str, Any]]:
        one, number = groups[at]
        return one.groups[number].records, one.read_group(number, names)

    return each(read, spread(len(groups), _SAMPLED_GROUPS), store.threads)
