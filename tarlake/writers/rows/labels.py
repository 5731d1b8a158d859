"""`--key` and `--meta`: what a record takes from its row, besides its fields."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tarlake.errors import InputError
from tarlake.manifests.schema import ColumnType
from tarlake.shards import names
from tarlake.writers.inputs import cells, tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.rows.batches import Rows
from tarlake.writers.stems import key_of

_LONGEST_EXTENSION = 100
_EXACT_IN_FLOAT = 2**53


class Meta(NamedTuple):
    """A metadata column, and where a row has its value."""

    name: str
    path: str
    type: ColumnType


@dataclass(frozen=True)
class Labels:
    """`key` is the path of a row's key. Without one, its key is its number among all the rows."""

    key: str | None
    columns: tuple[Meta, ...]

    @property
    def paths(self) -> list[str]:
        paths = [column.path for column in self.columns]
        return paths if self.key is None else [self.key, *paths]

    def keys(self, rows: Rows, first: int) -> list[str]:
        if self.key is None:
            return [f"{number:09d}" for number in range(first, first + len(rows))]
        return safe_keys(given_keys(rows, self.key))

    def metadata(self, rows: Rows) -> dict[str, list[Any]]:
        return {column.name: typed(rows, column.path, column.type) for column in self.columns}


def requested(requests: Iterable[str]) -> dict[str, str]:
    """The path for each name. A request is `[NAME=]COLUMN[.KEY]`, and its name NAME, else the path."""
    paths: dict[str, str] = {}
    for request in [requests] if isinstance(requests, str) else requests:
        name, _, path = request.rpartition("=")
        if paths.setdefault(name or path, path) != path:
            raise InputError(f"Two values would be the metadata {name or path!r}. Name one with NAME=COLUMN.")
    return paths


def free_name(name: str, taken: Iterable[str]) -> str:
    """A name that metadata may have: `key_` for `key`, and so for the others that are reserved or taken."""
    name = re.sub(r"^__+", "_", name)
    reserved = {"key", "sequence", *taken}
    while name in reserved:
        name += "_"
    return name


def sorts(rows: Rows, path: str) -> set[str]:
    if rows.delimiter is None:
        return cells.sorts_of_values(rows.values(path))
    return cells.sorts_of_cells(rows.column(path), rows.delimiter)


def typed(rows: Rows, path: str, kind: ColumnType) -> list[Any]:
    if rows.delimiter is None:
        return cells.typed_values(rows.values(path), kind)
    return cells.typed_cells(rows.column(path), kind)


def given_keys(rows: Rows, path: str) -> list[str]:
    """As text. Raises `BadRow` for a row without one."""
    values = rows.values(path)
    if rows.delimiter is not None:
        values = [(value or "").strip() for value in values]
    kinds = set(map(type, values))
    if kinds == {str} and all(values) and all(map(str.isascii, values)):
        return values
    if kinds == {int}:
        return list(map(str, values))
    return [_key(rows, row, path, value) for row, value in enumerate(values)]


def safe_keys(keys: list[str]) -> list[str]:
    """Each as it is, or if a tar cannot have that name, its safe characters and a hash of it."""
    return keys if names.are_plain_keys(keys) else [key_of(key, _LONGEST_EXTENSION) for key in keys]


def _key(rows: Rows, row: int, path: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_IN_FLOAT:
        return str(int(value))  # pandas turns a column of integers into floats once it has had a gap
    if value is None or value != value or value == "":
        if path.partition(".")[0] not in rows.names_of(row) and path not in rows.names_of(row):
            raise BadRow(rows.lines[row], f"{tables.lacks(path, rows.names_of(row), '--key')}.")
        raise BadRow(rows.lines[row], f"has no value in {path!r}. Give each row a key, or leave --key out.")
    if isinstance(value, bool | list | dict):
        raise BadRow(
            rows.lines[row],
            f"has {tables.kind_of(value)} in {path!r}, but a key is text or a number. Choose another --key.",
        )
    return str(cells.as_text(value))
