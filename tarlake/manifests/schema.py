"""The fields and metadata columns of a version, and how two schemas combine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import msgspec

from tarlake.errors import InputError

ColumnType: TypeAlias = Literal["null", "bool", "int64", "float64", "text"]
MetaValue: TypeAlias = bool | int | float | str | None

LENGTH, IS_PAD = "_length", "_is_pad"  # what a batch appends to a field's name
# The names of `shards.codecs`, apart from their code, so that reading a manifest needs no NumPy.
COMPRESSED = {"h264", "flac"}  # each is also a feature, which a manifest with such a field requires
CODECS = {"npy", "frames", "text", "int", "json", "msgpack", "bytes", "npy_file", "npz", "tenbin"}
CODECS |= COMPRESSED


class Field(msgspec.Struct, frozen=True):
    """`dtype` and `shape` are those of one record's array, with None for an axis that varies."""

    extension: str
    codec: str
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    timed: bool = False
    optional: bool = False

    @property
    def padded(self) -> bool:
        """Whether a batch of records has `<field>_length`."""
        return self.optional or (self.shape is not None and self.shape[:1] == (None,))


class Column(msgspec.Struct, frozen=True):
    """A metadata column. Its type is `null` until it has held a value."""

    type: ColumnType
    nullable: bool = False

    @property
    def is_text(self) -> bool:
        """Whether a batch has it as a list."""
        return self.type in ("text", "null")


@dataclass(frozen=True)
class Schema(Mapping[str, Field]):
    """A mapping from each field's name to its `Field`, with the metadata columns in `metadata`."""

    fields: dict[str, Field] = field(default_factory=dict)
    metadata: dict[str, Column] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def followed_by(self, later: "Schema", may_widen: bool = False) -> "Schema":
        """The schema of these records and the later ones. `may_widen` lets an int64 column become float64."""
        # Every record has a field, so a schema without any describes no records.
        merged = later
        if self.fields:
            fields = {name: _merge_field(name, self.get(name), later.get(name)) for name in {**self, **later}}
            merged = Schema(fields, merge_metadata(self.metadata, later.metadata, may_widen))
        _check_names(merged)
        return merged


def merge_metadata(old: dict[str, Column], new: dict[str, Column], may_widen: bool) -> dict[str, Column]:
    """The columns of some records and of later ones."""
    return {name: _merge_column(name, old.get(name), new.get(name), may_widen) for name in old | new}


def format_shape(shape: tuple[int | None, ...]) -> str:
    return "[" + ", ".join("*" if size is None else str(size) for size in shape) + "]"


def filled_in(entry: Field, other: Field) -> Field:
    """A field of empty lists alone, which tell nothing, takes the dtype and the further axes of the other."""
    if entry.shape != (0,) or not other.shape:
        return entry
    # A compressed array is read through its own header, so it cannot gain axes.
    axes = () if entry.extension.endswith(".gz") else other.shape[1:]
    return msgspec.structs.replace(entry, dtype=other.dtype, shape=(0, *axes))


def _merge_field(name: str, old: Field | None, new: Field | None) -> Field:
    if old is None or new is None:
        either = old or new
        assert either is not None
        return msgspec.structs.replace(either, optional=True)
    if old.extension != new.extension:
        raise name_clash(name, old.extension, new.extension)
    if old.timed != new.timed:
        was = "timed" if old.timed else "not timed"
        raise InputError(f"The field {name!r} is {was} in earlier records. Keep it so, or use a new name.")
    new = filled_in(new, old)
    old = filled_in(old, new)
    if old.dtype != new.dtype or old.codec != new.codec:
        raise InputError(
            f"The field {name!r} is {new.dtype or new.codec}, but {old.dtype or old.codec} in earlier "
            "records. Convert it, or use a new name."
        )
    shape = old.shape
    if old.shape is not None and new.shape is not None:
        if len(old.shape) != len(new.shape) or (old.timed and old.shape[1:] != new.shape[1:]):
            rule = "Only the first axis of a timed field may vary" if old.timed else "Its rank may not vary"
            raise InputError(
                f"The field {name!r} has the shape {format_shape(new.shape)}, but {format_shape(old.shape)} "
                f"in earlier records. {rule}: reshape it, or use a new name."
            )
        shape = tuple(a if a == b else None for a, b in zip(old.shape, new.shape))
    return msgspec.structs.replace(old, shape=shape, optional=old.optional or new.optional)


def _merge_column(name: str, old: Column | None, new: Column | None, may_widen: bool) -> Column:
    old, new = old or Column("null", True), new or Column("null", True)
    kind = old.type
    if old.type == "null" or (may_widen and (old.type, new.type) == ("int64", "float64")):
        kind = new.type
    elif new.type not in (old.type, "null") and (old.type, new.type) != ("float64", "int64"):
        raise InputError(
            f"The metadata {name!r} is {new.type}, but {old.type} in earlier records. "
            "A column keeps its type: convert the value, or use a new name."
        )
    return Column(kind, old.nullable or new.nullable)


def name_clash(name: str, first: str, second: str) -> InputError:
    return InputError(f"{first!r} and {second!r} would both be the field {name!r}. Rename one of them.")


def _check_names(schema: Schema) -> None:
    by_extension: dict[str, str] = {}
    for name, entry in schema.items():
        other = by_extension.setdefault(entry.extension, name)
        if other != name:
            raise InputError(f"The fields {other!r} and {name!r} differ only in case. Rename one of them.")
        if entry.padded and name + LENGTH in schema:
            raise InputError(
                f"The field {name!r} varies in length or is optional, so batches will give its length as "
                f"{name + LENGTH!r}, which is also a field. Rename or drop that field."
            )
