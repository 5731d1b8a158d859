"""A manifest, in the words of docs/format.md."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from tarlake.manifests.schema import COMPRESSED, Column, Field, MetaValue, Schema

FORMAT_VERSION = 2  # the newest that this release reads
# What a manifest may require of its readers.
FEATURES = frozenset({"annotations", "deletions", "grouped", "lineage", "segments", "tags", *COMPRESSED})

Mode: TypeAlias = Literal["create", "append", "overwrite"]
Operation: TypeAlias = Literal["delete", "annotate", "compact", "tag"]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
Rate: TypeAlias = Annotated[float, msgspec.Meta(gt=0)]


class File(msgspec.Struct, frozen=True, gc=False):
    path: str
    size: Count
    hash: str


class IndexFile(File, frozen=True, gc=False):
    """The footer has its own hash, and holds one for each row group, so any part can be checked alone."""

    footer_size: Count
    footer_hash: str


class Annotation(IndexFile, frozen=True, gc=False):
    """A file like an index, from which these metadata `columns` of a shard are taken."""

    columns: tuple[str, ...]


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
    grouped: bool = False  # many of its records share a sample
    annotations: tuple[Annotation, ...] = ()


class Written(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A shard as it was first committed."""

    hash: str
    index_hash: str
    records: Count


class Deletion(msgspec.Struct, frozen=True, omit_defaults=True):
    """The ids of some deleted records, and by how much they lower the counts of the shards that hold them."""

    runs: bytes
    records: Annotated[int, msgspec.Meta(ge=1)]
    rows: Count = 0
    sequences: int = 0  # negative where it has cut some in two
    compacted: bool = False  # no shard holds them any more
    cuts: bytes = b""  # then, how far into its sequence each record that follows a gap was written


class Segment(File, frozen=True):
    """The first entries of a manifest's long lists: `counts` of each, in `text_size` bytes of JSON."""

    text_size: Count
    counts: dict[str, int]


class Tag(File, frozen=True):
    """A copy of that version's manifest, which no `gc` that was already running can take away."""

    version: int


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


CLOSED = Sequence("", (), {})  # ends a version that has sequences, but none that an append may continue


class Commit(msgspec.Struct, frozen=True, omit_defaults=True):
    """What made a version. `records` and `skipped` count what it alone added, deleted or changed."""

    id: str
    mode: Mode | Operation
    time: str
    release: str
    records: Count
    skipped: dict[str, int]
    provenance: dict[str, Any]
    restores: int | None = None  # an overwrite may bring back this version, which release 1 can then read

    @property
    def operation(self) -> str:
        return self.mode if self.restores is None else "restore"


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    """The `count` sources of one write, in `table` or, if they are many, in `file`."""

    terms: dict[str, Any]
    count: Count
    table: bytes = b""
    file: File | None = None


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its lists are whole here, though its file lacks the entries that its `segments` have."""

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
    deletions: tuple[Deletion, ...] = ()
    lineage: tuple[Written, ...] = ()  # empty while the shards are those that were written
    released: tuple[str, ...] = ()  # adopted shards that a compaction replaced, as they have deleted records
    tags: dict[str, Tag] = {}
    segments: tuple[Segment, ...] = ()
    rates: dict[str, Rate] = {}  # rows a second, of the timed fields whose records are known to share one

    @property
    def format_version(self) -> int:
        """The oldest that can hold it, so that release 1 reads whatever it can read right."""
        return 2 if self.requires else 1

    @property
    def schema(self) -> Schema:
        return Schema(self.fields, self.metadata)

    @property
    def side_files(self) -> list[File]:
        """The files that it needs besides its shards and their indexes. Tags belong to the latest alone."""
        tables = [receipt.file for receipt in self.receipts or () if receipt.file is not None]
        annotations = [file for shard in self.shards for file in shard.annotations]
        return [*self.assets.values(), *tables, *self.segments, *annotations]

    @property
    def written_shards(self) -> tuple[Written, ...]:
        """All since the last overwrite. Their records, in this order, have the ids 0, 1, 2 and so on."""
        return self.lineage or as_written(self.shards)

    @property
    def pending(self) -> list[Deletion]:
        """The deletions whose records the shards and the statistics still hold."""
        return [deletion for deletion in self.deletions if not deletion.compacted]

    @property
    def written(self) -> int:
        """How many ids have been given out."""
        return sum(shard.records for shard in self.lineage or self.shards)

    @property
    def records(self) -> int:
        """Like `rows` and `sequences`, without the deleted ones."""
        return sum(shard.records for shard in self.shards) - sum(one.records for one in self.pending)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards) - sum(one.rows for one in self.pending)

    @property
    def sequences(self) -> int:
        stored = sum(shard.sequences - shard.continues for shard in self.shards)
        return stored - sum(one.sequences for one in self.pending)

    @property
    def size(self) -> int:
        """The bytes of all shards."""
        return sum(shard.size for shard in self.shards)


def as_written(shards: tuple[Shard, ...]) -> tuple[Written, ...]:
    return tuple(Written(shard.hash, shard.index.hash, shard.records) for shard in shards)
