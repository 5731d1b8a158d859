"""Checks and encodes the arguments of `Writer.write`, and learns the schema from them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.model import Sequence
from tarlake.manifests.schema import Column, ColumnType, Field, MetaValue, Schema, name_clash
from tarlake.shards import codecs, names, npy, tar
from tarlake.shards.codecs import Encoded

_COLUMN_TYPES: dict[type, ColumnType] = {bool: "bool", int: "int64", float: "float64", str: "text"}
_EXACT_IN_FLOAT = 2**53
_REMEMBERED_FORMS = 10_000


@dataclass(frozen=True, slots=True)
class Slot:
    """How one of a record's fields is stored."""

    label: str  # as in the arguments of `Writer.write`
    name: str
    extension: str
    codec: str
    timed: bool
    encode: Callable[[Any], Encoded]


class Record(msgspec.Struct, gc=False):
    key: str
    members: list[tuple[Slot, bytes, Encoded, int]]  # each with its tar header and its payload's size
    size: int  # the bytes that it takes in a tar
    rows: int
    metadata: dict[str, MetaValue] | None
    sequence: Sequence | None
    continues: bool  # it is in the same sequence as the record before


class Intake:
    """Turns arguments into `Record`s. One that is refused leaves no trace, so the write can go on.

    `base` is the schema that the records must fit, and `schema` is that of the accepted records alone.
    `check_first` may refuse the first record by its sequence, and is then asked again about the next.
    """

    def __init__(
        self,
        base: Schema,
        timed: Collection[str],
        measured: Collection[str],
        check_first: Callable[[Sequence | None], None] | None = None,
    ) -> None:
        self.schema = Schema()
        self.sequence: Sequence | None = None
        self.first_sequence: Sequence | None = None
        self._check_first: Callable[[Sequence | None], None] | None = check_first or (lambda first: None)
        self._base, self._timed, self.measured = base, timed, measured
        self._layouts: dict[tuple[str, ...], tuple[tuple[Slot, ...], int]] = {}
        # The forms (names, dtypes and shapes) that the schema is known to cover already.
        self._forms: set[tuple[Any, ...]] = set()
        self.huge_columns: set[str] = set()

    def accept(self, key: str, fields: Mapping[str, Any], meta: Any, sequence: Any) -> Record:
        if type(fields) is not dict and not isinstance(fields, Mapping):
            raise InputError(f"The fields of {key!r} must be a dict, such as {{'image.npy': array}}.")
        labels = tuple(fields)
        slots, longest = self._layouts.get(labels) or self._lay_out(labels)
        names.check_key(key, longest)
        try:
            members, total, rows = [], 0, None
            form: tuple[Any, ...] = (labels,)
            for slot in slots:
                try:
                    payload = slot.encode(fields[slot.label])
                except InputError as error:
                    raise InputError(f"The field {slot.name!r} {error}.") from None
                size = len(payload.head) + len(payload.body)
                if size > tar.MAX_MEMBER_BYTES:
                    raise InputError(f"The field {slot.name!r} is 8 GB or more. Split it over a sequence.")
                if slot.timed:
                    rows = _rows(slot, payload, rows)
                header = tar.header(f"{key}.{slot.extension}", size)
                members.append((slot, header, payload, size))
                total += len(header) + size + -size % tar.BLOCK
                form += (payload.dtype, payload.shape)
            metadata = None
            if meta is not None:
                metadata, meta_form = _plain_metadata(meta)
                form += meta_form
            belongs = None if sequence is None else self._sequence(sequence, slots, metadata or {})
            if self._check_first is not None:
                self._check_first(belongs)
            if form not in self._forms:
                self._learn(form, [(slot, payload) for slot, _, payload, _ in members], metadata or {})
        except InputError as error:
            raise InputError(f"Cannot write the record {key!r}. {error}") from None
        if self._check_first is not None:
            self.first_sequence, self._check_first = belongs, None
        continues = belongs is not None and belongs is self.sequence
        self.sequence = belongs
        return Record(key, members, total, rows or 0, metadata, belongs, continues)

    def _lay_out(self, labels: tuple[str, ...]) -> tuple[tuple[Slot, ...], int]:
        if not labels:
            raise InputError("A record needs at least one field, such as {'image.npy': array}.")
        slots: dict[str, Slot] = {}
        for label in labels:
            name, extension = names.split_field(label)
            if name in slots:
                raise name_clash(name, slots[name].extension, extension)
            timed = name in self._timed or (name in self._base and self._base[name].timed)
            codec = codecs.codec_of(extension, timed)
            slots[name] = Slot(label, name, extension, codec, timed, codecs.encoder(extension, codec))
        layout = tuple(slots.values()), max(len(slot.extension.encode()) for slot in slots.values())
        if len(self._layouts) >= _REMEMBERED_FORMS:
            self._layouts.clear()
        self._layouts[labels] = layout
        return layout

    def _sequence(self, name: Any, slots: tuple[Slot, ...], metadata: dict[str, MetaValue]) -> Sequence:
        if isinstance(name, bool) or not isinstance(name, str | int | np.integer):
            raise InputError(f"Its sequence is {name!r}. Name a sequence with text or a whole number.")
        values: dict[str, MetaValue] = {
            column: value for column, value in metadata.items() if value is not None
        }
        text = _text(name, "Its sequence") if isinstance(name, str) else str(int(name))
        new = Sequence(text, tuple(sorted(slot.name for slot in slots)), values)
        old = self.sequence
        if old is None or old.name != new.name:
            return new
        check_same_sequence(old, new)
        return old

    def _learn(
        self, form: tuple[Any, ...], payloads: list[tuple[Slot, Encoded]], meta: dict[str, MetaValue]
    ) -> None:
        fields = {}
        for slot, payload in payloads:
            dtype = None if payload.dtype is None else npy.dtype_name(payload.dtype)
            fields[slot.name] = Field(slot.extension, slot.codec, dtype, payload.shape, slot.timed)
        columns = {name: _column(value) for name, value in meta.items()}
        schema = self.schema.followed_by(Schema(fields, columns), may_widen=True)
        whole = self._base.followed_by(schema)
        huge = self.huge_columns | {name for name, value in meta.items() if _is_huge(value)}
        check_exact(whole, huge)
        for slot, payload in payloads:
            if slot.name in self.measured:
                _check_measurable(slot.name, whole[slot.name], payload)
        if len(self._forms) >= _REMEMBERED_FORMS:
            self._forms.clear()
        self._forms.add(form)
        self.schema, self.huge_columns = schema, huge


def check_same_sequence(old: Sequence, new: Sequence) -> None:
    if old.fields != new.fields:
        raise InputError(
            f"It has the fields {list(new.fields)}, but the sequence {old.name!r} has "
            f"{list(old.fields)}. Give every record of a sequence the same fields."
        )
    for column in old.metadata | new.metadata:
        before, now = old.metadata.get(column), new.metadata.get(column)
        if before != now and (before == before or now == now):  # NaN is as constant as any value
            raise InputError(
                f"Its metadata {column!r} is {now!r}, but {before!r} in the sequence {old.name!r}. "
                "A sequence has constant metadata: store what changes as a field."
            )


def check_exact(schema: Schema, huge_columns: Collection[str]) -> None:
    for name in huge_columns:
        if schema.metadata[name].type == "float64":
            raise InputError(
                f"The metadata {name!r} mixes floats with integers too large for float64. Use one type."
            )


def _rows(slot: Slot, payload: Encoded, rows: int | None) -> int:
    if not payload.shape:
        raise InputError(f"The field {slot.name!r} is timed but has no axis. Give it time as its first axis.")
    if rows is not None and payload.shape[0] != rows:
        raise InputError(
            f"The timed field {slot.name!r} has {payload.shape[0]} rows, but the one before it has {rows}. "
            "Give a record's timed fields equal row counts."
        )
    return payload.shape[0]


def _check_measurable(name: str, field: Field, payload: Encoded) -> None:
    shape = field.shape or ()
    last_varies = len(shape) > field.timed and shape[-1] is None
    if payload.array is None or payload.array.dtype.kind not in "biuf" or last_varies:
        raise InputError(
            f"The field {name!r} cannot have statistics, which need an '.npy' of real numbers whose last "
            "axis has a fixed size. Take it out of `stats`."
        )


def _plain_metadata(meta: Any) -> tuple[dict[str, MetaValue], tuple[Any, ...]]:
    """A copy with Python's own scalars, and all of it that the schema depends on."""
    if type(meta) is not dict and not isinstance(meta, Mapping):
        raise InputError("Its metadata must be a dict, such as {'label': 3}.")
    plain = {}
    form: tuple[Any, ...] = ()
    for label, given in meta.items():
        name = _column_name(label)
        value = given if given is None or type(given) in _COLUMN_TYPES else _scalar(given)
        if isinstance(value, str):
            value = _text(value, f"The metadata {name!r}")
        elif value is not None and (type(value) not in _COLUMN_TYPES or _is_huge(value, 2**63)):
            raise InputError(
                f"The metadata {name!r} is {given!r:.80}, but metadata is a bool, a 64-bit integer, a float, "
                "text or None. Convert it, or store it as a field."
            )
        plain[name] = value
        form += (name, type(value), _is_huge(value))
    return plain, form


def _scalar(given: Any) -> Any:
    """The value in an enum, or in a scalar of NumPy or torch. Anything else comes back as it is."""
    if isinstance(given, Enum):
        return given.value
    # `item` would turn a time into a count of unknown units, and a masked value into 0.
    if isinstance(given, np.ndarray | np.generic) and (given.dtype.kind in "mM" or np.ma.is_masked(given)):
        return given
    return given.item() if getattr(given, "ndim", None) == 0 else given


def _is_huge(value: MetaValue, limit: int = _EXACT_IN_FLOAT) -> bool:
    return type(value) is int and not -limit <= value < limit


def _text(value: str, what: str) -> str:
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode ({error.reason}). Repair the text.") from None
    return names.plain_text(value)


@lru_cache(maxsize=1024)
def _column_name(name: object) -> str:
    if not isinstance(name, str) or not name or name in ("key", "sequence") or name.startswith("__"):
        raise InputError(
            f"{name!r} cannot name metadata: 'key', 'sequence' and names that start with '__' are reserved. "
            "Choose other text."
        )
    return _text(name, "The name of its metadata")


def _column(value: MetaValue) -> Column:
    return Column("null", True) if value is None else Column(_COLUMN_TYPES[type(value)])
