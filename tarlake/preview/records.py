"""A record or a sequence as the index tells of it, with its values yet to be read."""

from collections.abc import Iterator
from dataclasses import dataclass

from tarlake.manifests.schema import Column, MetaValue
from tarlake.preview.choice import Choice, rows_before
from tarlake.preview.members import Member
from tarlake.readers.views.table import Table
from tarlake.runs import ints


@dataclass(frozen=True)
class Listing:
    """The key, the metadata and the members are those of its first record."""

    noun: str
    number: int
    key: str
    last_key: str
    sequence: str | None
    records: range
    stored_rows: range  # among all rows of the version
    rows: range  # the same ones, as their sequence counts them
    metadata: dict[str, MetaValue]
    members: list[Member]


def listings(choice: Choice, numbers: range) -> Iterator[Listing]:
    snapshot = choice.snapshot
    manifest = snapshot.manifest
    table = Table(snapshot, manifest.fields, manifest.metadata | {"sequence": Column("text")})
    for number in numbers:
        records = choice.records_of(number)
        ends = table.of_records(snapshot.store, ints([records[0], records[-1]]))
        slots = ends[:1]
        first_rows, stop_rows = table.rows(ends)
        stored_rows = range(first_rows[0], stop_rows[1])
        (sequence,) = table.values("sequence", slots)
        before = 0 if sequence is None else rows_before(choice, records[0])
        yield Listing(
            noun=choice.noun,
            number=number,
            key=table.texts("key", slots)[0],
            last_key=table.texts("key", ends)[1],
            sequence=sequence,
            records=records,
            stored_rows=stored_rows,
            rows=range(before, before + len(stored_rows)),
            metadata={name: table.values(name, slots)[0] for name in manifest.metadata},
            members=[
                Member(snapshot, name, table, int(slots[0]))
                for name in manifest.fields
                if table.has(name, slots)[0]
            ],
        )
