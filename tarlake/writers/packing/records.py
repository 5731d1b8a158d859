"""Checks and encodes the arguments of `Writer.write`, and learns the schema from them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.model import Sequence
from tarlake.manifests.schema import Field, MetaValue, Schema, name_clash
from tarlake.shards import codecs, names, npy, tar
from tarlake.shards.codecs import Encoded
from tarlake.shards.names import check_key, is_plain_key
from tarlake.shards.tar import BLOCK, MAX_MEMBER_BYTES
from tarlake.writers.packing.metadata import (
    Metadata,
    check_exact,
    columns_of,
    huge_in,
    plain_metadata,
    valid_text,
)

_NOTHING = object()
_REMEMBERED_FORMS = 10_000


@dataclass(slots=True, eq=False)
class Slot:
    """How one of a record's fields is stored, and the `forms` of it that the schema is known to cover."""

    label: str  # as in the arguments of `Writer.write`
    name: str
    extension: str
    codec: str
    timed: bool
    encode: Callable[[Any], Encoded]
    forms: set[tuple[Any, ...]] = field(default_factory=set)
    free_axes: int = 0  # 1 once the first axis is known to vary
    last_dtype: Any = _NOTHING
    last_shape: Any = _NOTHING


# A record's slots, the longest extension's bytes, and the longest plain key whose names all fit a tar header.
_Layout: TypeAlias = tuple[tuple[Slot, ...], int, int]


class Record(msgspec.Struct, gc=False):
    key: str
    slots: tuple[Slot, ...]
    payloads: list[Encoded]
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
        self.schema, self.measured = Schema(), measured
        self.sequence: Sequence | None = None
        self.first_sequence: Sequence | None = None
        self._base, self._timed, self._check_first = base, timed, check_first
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self.metadata = Metadata()

    def accept(self, key: str, fields: Mapping[str, Any], meta: Any, sequence: Any) -> Record:
        """This runs for every record, so it does no more for a usual one than to see that it is usual."""
        if type(fields) is not dict and not isinstance(fields, Mapping):
            raise InputError(f"The fields of {key!r} must be a dict, such as {{'image.npy': array}}.")
        labels = tuple(fields)
        slots, longest, room = self._layouts.get(labels) or self._lay_out(labels)
        payloads, total, rows, is_new = [], 0, None, False
        if type(key) is not str or len(key) > room or not is_plain_key(key):
            check_key(key, longest)
            total = sum(len(tar.header(f"{key}.{slot.extension}", 0)) - BLOCK for slot in slots)
        try:
            for slot in slots:
                try:
                    payload = slot.encode(fields[slot.label])
                except InputError as error:
                    raise InputError(f"The field {slot.name!r} {error}.") from None
                if payload.shape != slot.last_shape or payload.dtype is not slot.last_dtype:
                    if payload.shape == (0,):
                        payload = self._empty(slot) or payload
                    is_new |= _form(slot, payload) not in slot.forms
                if (size := payload.size) > MAX_MEMBER_BYTES:
                    raise InputError(f"The field {slot.name!r} is 8 GB or more. Split it over a sequence.")
                if slot.timed:
                    rows = _rows(slot, payload, rows)
                payloads.append(payload)
                total += BLOCK + size + -size % BLOCK
            metadata = None if meta is None else self.metadata.known(meta)
            if metadata is None and (meta is not None or not self.metadata.may_be_absent):
                metadata, is_new = plain_metadata({} if meta is None else meta), True
            belongs = None if sequence is None else self._sequence(sequence, slots, metadata or {})
            if is_new:
                self._learn(slots, payloads, metadata or {}, belongs)
        except InputError as error:
            raise InputError(f"Cannot write the record {key!r}. {error}") from None
        continues = belongs is not None and belongs is self.sequence
        self.sequence = belongs
        return Record(key, slots, payloads, total, rows or 0, metadata, belongs, continues)

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """If a record is refused inside, those accepted before it leave no trace either."""
        schema = self.schema
        sequence = self.sequence
        first_sequence = self.first_sequence
        huge_columns = self.metadata.huge_columns.copy()
        try:
            yield
        except BaseException:
            self.schema = schema
            self.sequence = sequence
            self.first_sequence = first_sequence
            self._layouts = {}
            self.metadata = Metadata()
            self.metadata.huge_columns = huge_columns
            raise

    def _empty(self, slot: Slot) -> Encoded | None:
        """What `[]` stands for in this field, once other records have told."""
        for known in (self._base.get(slot.name), self.schema.get(slot.name)):
            if known is not None and known.dtype and known.shape and known.shape != (0,):
                shape = [0, *(size or 0 for size in known.shape[1:])]
                return slot.encode(np.zeros(shape, npy.parse_dtype(known.dtype)))
        return None

    def _lay_out(self, labels: tuple[str, ...]) -> _Layout:
        if not labels:
            raise InputError("A record needs at least one field, such as {'image.npy': array}.")
        slots: dict[str, Slot] = {}
        for label in labels:
            name, extension = names.split_field(label)
            if name in slots:
                raise name_clash(name, slots[name].extension, extension)
            timed = name in self._timed or (name in self._base and self._base[name].timed)
            codec = codecs.codec_of(extension, timed)
            encode = codecs.encoder(extension, codec, keeps_array=name in self.measured)
            slots[name] = Slot(label, name, extension, codec.name, timed, encode)
        longest = max(len(slot.extension.encode()) for slot in slots.values())
        is_ascii = all(slot.extension.isascii() for slot in slots.values())
        room = tar.NAME_BYTES - longest - 1 if is_ascii else 0
        if len(self._layouts) >= _REMEMBERED_FORMS:
            self._layouts.clear()
        layout = self._layouts[labels] = tuple(slots.values()), longest, room
        return layout

    def _sequence(self, name: Any, slots: tuple[Slot, ...], metadata: dict[str, MetaValue]) -> Sequence:
        if isinstance(name, bool) or not isinstance(name, str | int | np.integer):
            raise InputError(f"Its sequence is {name!r}. Name a sequence with text or a whole number.")
        values: dict[str, MetaValue] = {
            column: value for column, value in metadata.items() if value is not None
        }
        text = valid_text(name, "Its sequence") if isinstance(name, str) else str(int(name))
        new = Sequence(text, tuple(sorted(slot.name for slot in slots)), values)
        old = self.sequence
        if old is None or old.name != new.name:
            return new
        check_same_sequence(old, new)
        return old

    def _learn(
        self,
        slots: tuple[Slot, ...],
        payloads: list[Encoded],
        meta: dict[str, MetaValue],
        belongs: Sequence | None,
    ) -> None:
        """Widen the schema to cover a record, or refuse it."""
        if (is_first := not self.schema) and self._check_first is not None:
            self._check_first(belongs)
        fields = {}
        for slot, payload in zip(slots, payloads):
            dtype = None if payload.dtype is None else npy.dtype_name(payload.dtype)
            fields[slot.name] = Field(slot.extension, slot.codec, dtype, payload.shape, slot.timed)
        schema = self.schema.followed_by(Schema(fields, columns_of(meta)), may_widen=True)
        whole = self._base.followed_by(schema)
        check_exact(whole, {*self.metadata.huge_columns, *huge_in(meta)})
        for slot, payload in zip(slots, payloads):
            if slot.name in self.measured:
                _check_measurable(slot.name, whole[slot.name], payload)

        for slot, payload in zip(slots, payloads):
            free_axes = int((schema[slot.name].shape or ())[:1] == (None,))
            if free_axes != slot.free_axes or len(slot.forms) >= _REMEMBERED_FORMS:
                slot.forms.clear()
            slot.free_axes, slot.last_dtype, slot.last_shape = free_axes, payload.dtype, payload.shape
            slot.forms.add(_form(slot, payload))
        self.metadata.remember(meta)
        self.schema = schema
        if is_first:
            self.first_sequence = belongs


def _form(slot: Slot, payload: Encoded) -> tuple[Any, ...]:
    """All of a payload that the schema depends on."""
    shape = payload.shape or ()
    return payload.dtype, len(shape), shape[slot.free_axes :]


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
