"""One column of text from a table, row by row. A null is None."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.writers.inputs import delimited, json_rows, parquet_files
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Source

_BATCH_ROWS = 64
_JSON_TYPES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


def rows(form: Form, read: Callable[[], Iterable[str]], column: str) -> Iterator[tuple[int, Any]]:
    """Each row's line number and all its values. `read` gives the text. Raises `BadRow`."""
    if form is Form.jsonl:
        return json_rows.of_lines(read())
    if form is Form.json:
        return json_rows.of_values(read())
    return delimited.rows(read, column, "\t" if form is Form.tsv else ",")


def texts(form: Form, read: Callable[[], Iterable[str]], column: str) -> Iterator[tuple[int, str | None]]:
    """As `rows`, with the value of `column` alone."""
    for number, row in rows(form, read, column):
        yield number, _value(number, row, column)


def row_groups(source: Source, column: str) -> list[int]:
    """About the bytes of text in each row group."""
    with parquet_files.opened(source) as file:
        _check_column(source, file.schema_arrow, column)
        at = file.reader.column_name_idx(column)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return [group.column(at).total_uncompressed_size for group in groups]


def parquet(
    source: Source, column: str, groups: slice, on_read: Callable[[int], None]
) -> Iterator[tuple[int, str | None]]:
    """Each row's number in the file, from 1, and its value."""
    with parquet_files.opened(source, on_read) as file:
        _check_column(source, file.schema_arrow, column)
        wanted = range(file.num_row_groups)[groups]
        number = sum(file.metadata.row_group(group).num_rows for group in range(wanted.start))
        try:
            for batch in file.iter_batches(_BATCH_ROWS, wanted, [column], use_threads=False):
                for value in batch.column(column).to_pylist():
                    yield number + 1, value.decode() if isinstance(value, bytes) else value
                    number += 1
        except UnicodeDecodeError:
            raise InputError(
                f"{source} has bytes that are not UTF-8 in {column!r}, after row {number:,}. Check --column."
            ) from None


def _check_column(source: Source, schema: pa.Schema, column: str) -> None:
    if schema.names.count(column) != 1:
        raise InputError(f"{source} {_lacks(column, schema.names)}.")
    kind = schema.field(column).type
    if not parquet_files.is_text(kind, also=("binary", "null")):
        raise InputError(f"{source} has {kind} in {column!r}, not text. Choose another with --column.")


def _value(line: int, row: Any, column: str) -> str | None:
    value = row  # a row may be its text and no more
    if isinstance(row, dict):
        if column not in row:
            raise BadRow(line, f"{_lacks(column, row)}.")
        value = row[column]
    elif not isinstance(row, str):
        kind = _JSON_TYPES.get(type(row), "a number")
        raise BadRow(line, f"is {kind}, but a row is an object. Convert the file.")
    if value is None or value != value:  # pandas and Python write a missing value as NaN
        return None
    if not isinstance(value, str):
        kind = _JSON_TYPES.get(type(value), "a number")
        raise BadRow(line, f"has {kind} in {column!r}, not text. Mend the line, or choose another --column.")
    return value


def _lacks(column: str, columns: Iterable[str]) -> str:
    return f"has no column {column!r}, but has {listing(columns)}. Choose one with --column"
