"""Groups the members of a foreign tar into records, as WebDataset does, and collects their index."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from tarlake.errors import InputError, listing
from tarlake.manifests.index_builder import IndexBuilder
from tarlake.manifests.schema import Column, ColumnType, Field, MetaValue, merge_metadata
from tarlake.shards import bombs, codecs, names
from tarlake.shards.scan import Member, Scanner, TarFault
from tarlake.writers import lifting
from tarlake.writers.adoption.members import Payload, examine, widest

MAX_FIELDS = 256
MAX_CELLS = 1 << 25  # a shard's records times its fields: its index is built in memory

_EXACT_IN_FLOAT = 2**53
_RESERVED = re.compile(r"__[^/]*__($|/)")  # what `webdataset` passes over
_TYPES: dict[type, ColumnType] = {bool: "bool", int: "int64", float: "float64", str: "text"}


@dataclass
class Contents:
    """What some records hold. Fields go by their extension, as names depend on all the shards.

    `faults` has, for each extension, the first member that cannot be decoded and why. `used` are the
    requests for metadata that gave a value, and `huge` the columns with an integer that float64 would round.
    """

    records: int = 0
    fields: dict[str, Field] = field(default_factory=dict)
    metadata: dict[str, Column] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    undecodable: Counter[str] = field(default_factory=Counter)
    faults: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    huge: set[str] = field(default_factory=set)

    def add(self, later: "Contents") -> None:
        if later.records:
            self.learn(later.fields, later.metadata)
        self.records += later.records
        self.skipped += later.skipped
        self.undecodable += later.undecodable
        self.faults = later.faults | self.faults
        self.used |= later.used
        self.huge |= later.huge
        self.make_text(self.inexact())

    def inexact(self) -> set[str]:
        """The columns of floats that would round one of their integers."""
        return {name for name in self.huge if self.metadata[name].type == "float64"}

    def make_text(self, names: Iterable[str]) -> None:
        self.metadata = _as_text(self.metadata, names)

    def learn(self, fields: dict[str, Field], metadata: dict[str, Column]) -> None:
        """A column of several types becomes text, as the values in a tar cannot be converted."""
        if not self.fields:
            self.fields = dict(fields)
            self.metadata = metadata
            return
        mixed = [name for name, column in metadata.items() if _clash(column, self.metadata.get(name, column))]
        self.make_text(mixed)
        self.metadata = merge_metadata(self.metadata, _as_text(metadata, mixed), may_widen=True)
        for extension, either in (self.fields | fields).items():
            if extension in fields and extension in self.fields:
                self.fields[extension] = widest(self.fields[extension], either)
            elif extension not in self.fields or not either.optional:
                self.fields[extension] = msgspec.structs.replace(either, optional=True)
        check_fields(self.fields)


def _clash(one: Column, other: Column) -> bool:
    types = {one.type, other.type} - {"null"}
    return len(types) > 1 and types != {"int64", "float64"}


def _as_text(metadata: dict[str, Column], names: Iterable[str]) -> dict[str, Column]:
    return metadata | {name: Column("text", metadata[name].nullable) for name in names if name in metadata}


def check_fields(extensions: dict[str, Field]) -> None:
    if len(extensions) > MAX_FIELDS:
        raise TarFault(
            f"brings the fields to more than {MAX_FIELDS}, such as {listing(list(extensions)[-3:])}. A key "
            "ends at the first dot of a file's name: take further dots out of the keys."
        )


class Grouper:
    """`index` has the members by extension. The tar may expand to `most_bytes`, its `.gz` members too."""

    def __init__(
        self, name: str, wanted: lifting.Lifting, skip_undecodable: bool, stored: int | None
    ) -> None:
        self.index, self.contents = IndexBuilder(), Contents()
        self._name, self._wanted, self._skip_undecodable = name, wanted, skip_undecodable
        self._stored, self._expanded = stored, 0
        self._plain: dict[str, Field] = {}
        self._lifts: dict[str, list[lifting.Lift]] = {}
        self._last_form: object = None

    def read(self, scanner: Scanner) -> None:
        current = ""
        tar = scanner.tars
        before: Iterable[str] = ()
        record: dict[str, tuple[Member, Payload]] = {}
        for member in scanner:
            self._check_expansion(member.offset + member.size)
            key, extension = names.split_member(names.printable(member.name))
            if reason := _left_out(member.name, key, extension):
                self.contents.skipped[reason] += 1
                continue
            if key != current or scanner.tars != tar:
                self._add(current, record)
                before = record.keys()
                current = key
                tar = scanner.tars
                record = {}
            if extension in record:
                raise TarFault(f"has {member.name!r} twice in one record. Pack it again with one of them.")
            if extension not in self._plain:
                self._plain[extension] = Field(extension, codecs.foreign_codec_of(extension).name)
                self._lifts[extension] = self._wanted.lifts(extension)
                check_fields(self._plain)
            try:
                payload = examine(scanner, member.size, self._plain[extension], self._skip_undecodable)
            except bombs.Bomb as bomb:
                raise TarFault(f"holds {member.name!r}, which {bomb}. Pack it again uncompressed.") from None
            self._expanded += payload.expanded
            record[extension] = member, payload
        self._check_expansion(scanner.position)
        if scanner.is_closed or all(extension in record for extension in before):
            self._add(current, record)
        else:
            self.contents.skipped["cut_record"] += 1
        self.contents.skipped += scanner.skipped

    def spell_out(self, texts: Iterable[str]) -> None:
        """Make text of these columns, and of each value in a column of text."""
        contents = self.contents
        contents.make_text({*texts, *contents.inexact()})
        names = [name for name, column in contents.metadata.items() if column.type == "text"]
        for metadata in filter(None, self.index.metadata):
            for name in names:
                if not isinstance(metadata.get(name), str | None):
                    metadata[name] = json.dumps(metadata[name])

    def _check_expansion(self, size: int) -> None:
        if self._stored is not None and size + self._expanded > bombs.limit(self._stored):
            raise bombs.Bomb(self._stored)

    def _add(self, key: str, record: dict[str, tuple[Member, Payload]]) -> None:
        contents, index, number = self.contents, self.index, self.contents.records
        faulty = [extension for extension, (_, payload) in record.items() if payload.fault is not None]
        if faulty and self._skip_undecodable:
            contents.skipped["undecodable"] += 1
        if not record or (faulty and self._skip_undecodable):
            return
        for extension in faulty:
            member, payload = record[extension]
            if payload.is_lost:
                raise TarFault(
                    f"holds {member.name!r}, whose gzip data is bad ({payload.fault}). "
                    "--skip-undecodable leaves such records out."
                )
            contents.undecodable[extension] += 1
            contents.faults.setdefault(extension, f"{member.name!r} in {self._name}: {payload.fault}")
        if (number + 1) * len(self._plain) > MAX_CELLS:
            raise TarFault(f"has more than {MAX_CELLS:,} records times fields. Split it into smaller shards.")
        try:
            self._learn(record, metadata := self._metadata(record) if self._wanted.requests else {})
        except TarFault:
            raise
        except InputError as error:
            raise InputError(f"Cannot take metadata from {key!r} in {self._name}. {error}") from None
        for extension, (member, payload) in record.items():
            is_array = codecs.BY_NAME[self._plain[extension].codec].is_raw
            shape = tuple(size or 0 for size in payload.field.shape or ()) if is_array else None
            index.members.add(extension, number, member.offset, member.size, shape, payload.checksums)
        index.add(key, metadata)
        contents.records += 1

    def _metadata(self, record: dict[str, tuple[Member, Payload]]) -> dict[str, MetaValue]:
        metadata: dict[str, MetaValue] = {}
        for extension, (_, payload) in record.items():
            for lift in self._lifts[extension]:
                if lifting.put(metadata, lift, payload.value):
                    self.contents.used.add(lift.request)
                    if isinstance(value := metadata[lift.column], int) and abs(value) > _EXACT_IN_FLOAT:
                        self.contents.huge.add(lift.column)
        return metadata

    def _learn(self, record: dict[str, tuple[Member, Payload]], metadata: dict[str, MetaValue]) -> None:
        fields = {extension: payload.field for extension, (_, payload) in record.items()}
        types = {name: _TYPES.get(type(value), "null") for name, value in metadata.items()}
        if (fields, types) != self._last_form:
            self.contents.learn(fields, {name: Column(kind, kind == "null") for name, kind in types.items()})
            self._last_form = fields, types


def _left_out(name: str, key: str, extension: str) -> str | None:
    if not extension:
        return "no_extension"
    if not key or key.endswith("/"):
        return "hidden_file"
    if extension.startswith("__") or (name.startswith("__") and _RESERVED.match(name)):
        return "reserved_name"
    return None
