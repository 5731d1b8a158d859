"""One column of text from a JSON Lines or Parquet source, row by row. A null is None."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.writers.inputs import parquet_files
from tarlake.writers.inputs.sources import Source

MAX_LINE = 128 << 20  # characters; a line is parsed whole

_BATCH_ROWS = 64
_JSON_TYPES = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
_ONE_A_LINE = "JSON Lines has one whole object on each line"


def json_lines(
    source: Source, text: Iterable[str], column: str, lines_before: Callable[[], int]
) -> Iterator[tuple[int, str | None]]:
    """Each row's line number in `text`, and its value. Blank lines are not rows."""
    for number, line in enumerate(_lines(source, text), 1):
        if line and not line.isspace():
            try:
                yield number, _value(line, column)
            except InputError as error:
                raise InputError(f"{source}, line {lines_before() + number:,}, {error}") from None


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


def _lines(source: Source, text: Iterable[str]) -> Iterator[str]:
    # Not `splitlines`: JSON allows U+2028 and others inside a string.
    started: list[str] = []
    for block in chain(text, ["\n"]):
        *lines, rest = block.split("\n")
        if lines:
            lines[0], started = "".join([*started, lines[0]]), []
            yield from lines
        started.append(rest)
        if sum(map(len, started)) > MAX_LINE:
            raise InputError(f"{source} has a line of over {MAX_LINE:,} characters. {_ONE_A_LINE}: split it.")


def _value(line: str, column: str) -> str | None:
    if line.startswith("["):
        raise InputError(f"begins a JSON array. {_ONE_A_LINE}: convert it, as with `jq -c '.[]'`.")
    try:
        row = json.loads(line.removeprefix("\ufeff"), strict=False)  # files joined by `cat` keep their BOMs
    except (ValueError, RecursionError) as error:
        fault = f"{error.msg}: column {error.colno:,}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(
            f"is not JSON ({fault}). {_ONE_A_LINE}: mend the line, or copy the file again if it was cut."
        ) from None
    if not isinstance(row, dict):
        raise InputError(f"is {_JSON_TYPES.get(type(row), 'a number')}. {_ONE_A_LINE}: convert the file.")
    if column not in row:
        raise InputError(f"{_lacks(column, row)}, or give this row the value null.")
    value = row[column]
    if value is None or value != value:  # pandas and Python write a missing value as NaN
        return None
    if not isinstance(value, str):
        kind = _JSON_TYPES.get(type(value), "a number")
        raise InputError(f"has {kind} in {column!r}, not text. Mend the line, or choose another --column.")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"has half of a surrogate pair, {value[error.start]!a}. Mend the line.") from None
    return value


def _lacks(column: str, columns: Iterable[str]) -> str:
    return f"has no column {column!r}, but has {listing(columns)}. Choose one with --column"
