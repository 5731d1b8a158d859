"""A table that a user has saved, as lists of its columns' values."""

import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.storage.store import Store
from tarlake.writers.inputs import compression, decoding, delimited, parquet_files, sources, tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import Form, form_of
from tarlake.writers.inputs.sources import Location, Source

_ARROW_SUFFIXES = (".arrow", ".feather", ".ipc")
_ESCAPED = re.compile(
    r"^'(?=\s*[=+\-@＝＋－＠])"
)  # as `tarlake query --csv` guards what looks like a formula


class Columns(NamedTuple):
    """`delimiter` is set if the values are a spreadsheet's cells: text, whatever they stand for."""

    values: dict[str, Any]  # lists, or Arrow arrays
    delimiter: str | None = None


def find(location: Location, dataset: Store) -> Source:
    found, _ = sources.expand(location, None, dataset)
    if len(found) != 1:
        raise InputError(f"{location} has {len(found):,} files. Name one.")
    return found[0]


def text_of(source: Source, encoding: str | None) -> Iterator[str]:
    decoding.check_encoding(encoding)
    return decoding.decode(source, compression.blocks(source), encoding)


def is_delimited(source: Source, column: str, encoding: str | None) -> bool:
    if source.suffix in _ARROW_SUFFIXES:
        return False
    decoding.check_encoding(encoding)
    return form_of(source, column, encoding) in (Form.text, Form.csv, Form.tsv)


def header(source: Source, column: str, encoding: str | None) -> delimited.Layout:
    usual = "\t" if form_of(source, column, encoding) is Form.tsv else ","
    try:
        return delimited.layout(decoding.lines(text_of(source, encoding)), column, usual)
    except BadRow as error:
        raise InputError(f"Line {error.line:,} of {source} {error}") from None


def spelling(names: Iterable[str], column: str) -> str | None:
    """How the table writes the column's name, as in `Key`."""
    alike = [name for name in names if name.lower() == column.lower()]
    return column if column in alike else next(iter(alike), None)


def read(source: Source, column: str, encoding: str | None) -> Columns:
    """All of a table that must have `column`."""
    try:
        columns = _read(source, column, encoding)
    except BadRow as error:
        raise InputError(f"Line {error.line:,} of {source} {error}") from None
    spelled = spelling(columns.values, column)
    if spelled is None:
        raise InputError(
            f"{source} has no column {column!r}, but has {listing(columns.values)}. Name one so."
        )
    values = {column if name == spelled else name: own for name, own in columns.values.items()}
    return columns._replace(values=values)


def cell(text: str) -> str:
    return _ESCAPED.sub("", text)


def _read(source: Source, column: str, encoding: str | None) -> Columns:
    if source.suffix in _ARROW_SUFFIXES:
        return _of_arrow(source, _arrow_file(source))
    if is_delimited(source, column, encoding):
        return _of_cells(source, column, encoding)
    form = form_of(source, column, encoding)
    if form is Form.parquet:
        with parquet_files.opened(source) as file:
            return _of_arrow(source, file.read())
    rows = []
    for number, row in tables.rows(form, lambda: text_of(source, encoding), column):
        if not isinstance(row, dict | str):
            raise BadRow(number, "is neither an object nor a key. Convert the file.")
        rows.append({column: row} if isinstance(row, str) else row)
    names = dict.fromkeys(name for row in rows for name in row) or [column]
    return Columns({name: [row.get(name) for row in rows] for name in names})


def _arrow_file(source: Source) -> Any:
    data = source.read()
    try:
        opener = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
        return opener(io.BytesIO(data)).read_all()
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{source} is cut, damaged or not an Arrow table ({error}). Copy it again."
        ) from None


def _of_arrow(source: Source, table: Any) -> Columns:
    _check_names(source, table.column_names)
    return Columns(dict(zip(table.column_names, table.columns)))


def _of_cells(source: Source, column: str, encoding: str | None) -> Columns:
    layout = header(source, column, encoding)
    names = [name for name in layout.names if name]  # pandas saves its index without one
    _check_names(source, names)
    values: dict[str, list[str]] = {name: [] for name in names}
    usual = "\t" if layout.delimiter == "\t" else ","
    for _, row in delimited.rows(lambda: text_of(source, encoding), column, usual):
        for name, own in values.items():
            own.append(cell(row[name]))
    return Columns(values, layout.delimiter)


def _check_names(source: Source, names: list[str]) -> None:
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{source} has the column {listing(repeated)} more than once. Rename the others.")
