"""The rows of a table in any form of text, and words for what is wrong with one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.writers.inputs import delimited, json_rows, parquet_files
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Source

_JSON_TYPES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    type(None): "null",
    int: "a number",
    float: "a number",
}


def rows(form: Form, read: Callable[[], Iterable[str]], column: str) -> Iterator[tuple[int, Any]]:
    """Each row's line number and all its values. `read` gives the text. Raises `BadRow`."""
    if form is Form.jsonl:
        return json_rows.of_lines(read())
    if form is Form.json:
        return json_rows.of_values(read())
    return delimited.rows(read, column, "\t" if form is Form.tsv else ",")


def row_groups(source: Source, column: str) -> list[int]:
    """About the bytes of text in each row group."""
    with parquet_files.opened(source) as file:
        check_column(source, file.schema_arrow, column)
        at = file.reader.column_name_idx(column)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return [group.column(at).total_uncompressed_size for group in groups]


def check_column(source: Source, schema: pa.Schema, column: str) -> None:
    if schema.names.count(column) != 1:
        raise InputError(f"{source} {lacks(column, schema.names)}.")
    kind = schema.field(column).type
    if not parquet_files.is_text(kind, also=("binary", "null")):
        raise InputError(f"{source} has {kind} in {column!r}, not text. Choose another with --column.")


def kind_of(value: Any) -> str:
    """What a value is, in JSON's words."""
    return _JSON_TYPES.get(type(value), f"a {type(value).__name__}")


def lacks(column: str, columns: Iterable[str], flag: str = "--column") -> str:
    return f"has no column {column!r}, but has {listing(columns)}. Choose one with {flag}"
