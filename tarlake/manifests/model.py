"""A manifest, in the words of docs/format.md."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from tarlake.manifests.schema import Column, Field, MetaValue, Schema

FORMAT_VERSION = 2  # the newest that this release reads
FEATURES = frozenset({"grouped"})  # what a manifest may require of its readers

Mode: TypeAlias = Literal["create", "append", "overwrite"]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class File(msgspec.Struct, frozen=True, gc=False):
    path: str
    size: Count
    hash: str


class IndexFile(File, frozen=True, gc=False):
    """The footer has its own hash, and holds one for each row group, so any part can be checked alone."""

    footer_size: Count
    footer_hash: str


class Shard(File, frozen=True, gc=False, omit_defaults=True):
    """`sequences` counts those with a record here. The first of them has the `head_` records and rows."""

    index: IndexFile
    records: Annotated[int, msgspec.Meta(ge=1)]
    rows: Count
    sequences: Count
    head_records: Count
    head_rows: Count
    continues: bool = False  # its first sequence goes on from the shard before
    adopted: bool = False  # it lies outside the dataset, and is not ours to delete


class Statistics(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each statistic of one field is an array of `shape`, flattened, with None where it is not defined."""

    shape: tuple[int, ...]
    values: dict[str, list[int | float | None]]
    sketch: str | None = None  # what an append needs to keep the quantiles true


class Sequence(msgspec.Struct, frozen=True):
    """What a record must share with the one before it to belong to its sequence."""

    name: str
    fields: tuple[str, ...]
    metadata: dict[str, MetaValue]


class Commit(msgspec.Struct, frozen=True):
    """The write that made a version. `records` and `skipped` count that write alone."""

    id: str
    mode: Mode
    time: str
    release: str
    records: Count
    skipped: dict[str, int]
    provenance: dict[str, Any]


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `count` sources of one write, in `table` or, if they are many, in `file`."""

    terms: dict[str, Any]
    count: Count
    table: bytes = b""
    file: File | None = None


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    commit: Commit
    fields: dict[str, Field]
    metadata: dict[str, Column]
    stats: dict[str, Statistics]
    assets: dict[str, File]
    skipped: dict[str, int]
    last_sequence: Sequence | None
    shards: tuple[Shard, ...]
    receipts: tuple[Receipt, ...] | None = None  # release 1 kept none
    requires: tuple[str, ...] = ()  # in alphabetical order

    @property
    def format_version(self) -> int:
        """The oldest that can hold it, so that release 1 reads whatever it can read right."""
        return 2 if self.requires else 1

    @property
    def schema(self) -> Schema:
        return Schema(self.fields, self.metadata)

    @property
    def side_files(self) -> list[File]:
        """The files that it needs besides its shards and their indexes."""
        tables = [receipt.file for receipt in self.receipts or () if receipt.file is not None]
        return [*self.assets.values(), *tables]

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def sequences(self) -> int:
        return sum(shard.sequences - shard.continues for shard in self.shards)

    @property
    def size(self) -> int:
        """The bytes of all shards."""
        return sum(shard.size for shard in self.shards)
