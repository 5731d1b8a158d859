"""Decides, from what the survey found, which columns are metadata and which are fields."""

import logging
import re

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.model import Manifest
from tarlake.manifests.schema import LENGTH
from tarlake.shards import names, npy, picture_files
from tarlake.writers.inputs import cells
from tarlake.writers.rows import labels
from tarlake.writers.rows.job import RowJob
from tarlake.writers.rows.labels import Meta
from tarlake.writers.table import facts
from tarlake.writers.table.fields import Stored

log = logging.getLogger("tarlake")

_LONGEST_NAME = 20  # characters of up to 4 bytes, in an extension of 100
_UNNAMED = "index"  # pandas saves its index without a name


class Plan:
    """`make` fills it. An append stores a column as the dataset has it."""

    def __init__(self, rows: RowJob, base: Manifest | None, key: str | None) -> None:
        self.fields: list[Stored] = []
        self.metadata: list[Meta] = []
        self.timed: list[str] = []
        self._rows = rows
        self._key = key
        self._stored_fields = base.schema.fields if base else {}
        self._stored_metadata = base.schema.metadata if base else {}
        self._facts = {column: rows.found.facts.get(column, set()) for column in rows.found.names}
        self._field_names: dict[str, str] = {}

    def make(self, file_names: dict[str, str], as_fields: list[str], as_timed: list[str]) -> None:
        """`file_names` has the field's name for each column of paths."""
        scalars = []
        for column, known in self._facts.items():
            if column in file_names or facts.PICTURE in known or facts.values_of(known, facts.SUFFIX):
                self._add_file(column, file_names.get(column, column))
            elif self._is_compound(known):
                self._add_compound(column)
            elif column != self._key or column != "key":
                scalars.append(column)
        for column in scalars:
            name = self._name(column)
            was_metadata = labels.free_name(column, ()) in self._stored_metadata
            is_long = facts.LONG in self._facts[column] and not was_metadata
            is_field = is_long or column in as_fields or name in self._stored_fields
            if is_field:
                self._add_scalar(column)
            if was_metadata or not is_field:
                self._add_metadata(column or _UNNAMED, column)
        if not self.fields:  # a record needs one
            for column in [column for column in scalars if column != self._key] or self._facts:
                self._add_scalar(column)
        for column in as_timed:
            if not any(one.column == column and one.kind == "array" for one in self.fields):
                raise InputError(f"Only lists of numbers can be timed, and {column!r} has other values.")
            self.timed.append(self._name(column))
        for field in self.fields:
            name = self._name(field.column)
            if name != field.column and field.column not in file_names:
                log.warning("The column %r cannot name a field, so it is stored as %r.", field.column, name)

    def _is_compound(self, known: set[str]) -> bool:
        """A CSV's cells are text unless all of them spell lists or objects."""
        has_compounds = known & {facts.EMPTY, facts.NESTED, facts.BINARY} or facts.values_of(
            known, facts.ARRAY
        )
        return bool(has_compounds) and facts.WORDS not in known

    def _add_metadata(self, name: str, path: str, sorts: set[str] | None = None) -> None:
        if sorts is None:
            sorts = facts.values_of(self._facts[path], facts.SORT)
        others = [column for column in self._facts if column != path]
        name = self._rows.free_name(name, [*others, *(one.name for one in self.metadata)])
        self.metadata.append(Meta(name, path, self._rows.type_of(name, path, sorts)))

    def _add_scalar(self, column: str) -> None:
        name = self._name(column)
        kind = cells.type_of(column, facts.values_of(self._facts[column], facts.SORT))
        if (stored := self._stored_fields.get(name)) is not None:
            if stored.dtype is None:
                kind = "text"
            elif stored.dtype == "float64" and kind == "int64":
                kind = "float64"
        self.fields.append(Stored(column, f"{name}.txt" if kind in ("text", "null") else f"{name}.npy", kind))

    def _add_compound(self, column: str) -> None:
        name = self._name(column)
        known = self._facts[column]
        arrays = [one.split(" ") for one in facts.values_of(known, facts.ARRAY)]
        shapes = {shape for _, shape in arrays}
        stored = self._stored_fields.get(name)
        is_regular = len(shapes) == 1 and not known & {facts.NESTED, facts.BINARY, facts.SCALAR}
        if stored is not None and stored.dtype and stored.shape and known == {facts.EMPTY}:
            inner = tuple(size or 0 for size in stored.shape[1:])
            self.fields.append(Stored(column, f"{name}.npy", "array", stored.dtype, inner))
        elif is_regular and (stored is None or stored.dtype):
            dtype = np.result_type(*(dtype for dtype, _ in arrays))
            if stored is not None and stored.dtype and np.can_cast(dtype, npy.parse_dtype(stored.dtype)):
                dtype = npy.parse_dtype(stored.dtype)
            inner = tuple(map(int, filter(None, shapes.pop().split("x"))))
            self.fields.append(Stored(column, f"{name}.npy", "array", dtype.name, inner))
        elif facts.BINARY in known or (stored is not None and stored.codec == "msgpack"):
            self.fields.append(Stored(column, f"{name}.mp", "msgpack"))
        else:
            self.fields.append(Stored(column, f"{name}.json", "json"))

    def _add_file(self, column: str, wanted: str) -> None:
        name = self._name(column, wanted)
        known = self._facts[column]
        if facts.SCALAR in known or self._is_compound(known):
            raise InputError(f"The column {column!r} has files in some rows, and other values in others.")
        self.fields.append(Stored(column, self._file_label(name, known), "file"))
        if facts.PATH in known:
            path = f"{column}.path" if facts.PAIR in known else column
            self._add_metadata(f"{column}_path" if name == column else column, path, {"text"})

    def _file_label(self, name: str, known: set[str]) -> str:
        if name in self._stored_fields:
            return name + "." + self._stored_fields[name].extension.rpartition(".")[2]
        suffixes = facts.values_of(known, facts.SUFFIX)
        if facts.PAIR in known or facts.PATH in known:
            suffixes.discard("")  # it is one of the others' kind, and perhaps damaged
        if facts.PICTURE in known:
            return f"{name}.bin" if suffixes else name + picture_files.ANY
        label = f"{name}.{suffixes.pop()}" if len(suffixes) == 1 else f"{name}.bin"
        try:
            names.split_field(label)
        except InputError:
            return f"{name}.bin"
        return label

    def _name(self, column: str, wanted: str | None = None) -> str:
        """That of its field: a name that a tar can have, and that differs from the others in any case."""
        if column not in self._field_names:
            name = re.sub(r"[^\w+=@#-]+|^__+", "_", column if wanted is None else wanted) or _UNNAMED
            if len(name.encode()) > 4 * _LONGEST_NAME:
                name = name[:_LONGEST_NAME]
            taken = {one.lower() for one in self._field_names.values()}
            taken |= {one for one in self._facts if one != column}
            while name.lower() in taken or name in taken or name.removesuffix(LENGTH) in self._padded():
                name += "_"
            self._field_names[column] = name
        return self._field_names[column]

    def _padded(self) -> set[str]:
        """The fields that may have a `_length` in a batch."""
        return {self._field_names[field.column] for field in self.fields}
