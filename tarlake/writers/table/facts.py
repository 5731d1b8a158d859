"""What the survey notes of each column, as words that can be gathered from all its rows."""

from types import NoneType
from typing import Any

import numpy as np

from tarlake.shards import picture_files
from tarlake.shards.checksums import file_hash
from tarlake.writers.inputs import cells
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.reader import Span
from tarlake.writers.table import lists
from tarlake.writers.table.files import Files, Given, is_file

LONGEST_METADATA = 1000  # characters. Every index that is read for a filter holds its column whole

# These start a fact, and its value follows.
SORT = "sort "  # of a scalar, as `inputs.cells` has them
ARRAY = "array "  # its dtype, a space, and its shape after the first axis
SUFFIX = "suffix "  # of a file, empty if it has none
STAMP = "stamp "  # a hash of the sizes and times of some files that are read from their paths

LONG = "long text"
EMPTY = "empty list"
NESTED = "nested"
BINARY = "bytes inside"
PICTURE = "picture"
PATH = "path"
PAIR = "bytes and path"
WORDS = "cell of text"  # a cell that is text, and spells no list or object
SCALAR = "scalar"  # of JSON or Parquet

_COMPOUND = {np.ndarray, list, dict}


def of_rows(files: Files, span: Span, rows: Rows) -> dict[str, set[str]]:
    return {column: _of_column(files, span, rows, column) for column in rows.names()}


def values_of(facts: set[str], start: str) -> set[str]:
    return {fact.removeprefix(start) for fact in facts if fact.startswith(start)}


def _of_column(files: Files, span: Span, rows: Rows, column: str) -> set[str]:
    if column in files.named:
        return _of_files(files, span, rows, column)
    values = lists.with_arrays(rows, column)
    kinds = set(map(type, values)) - {NoneType}
    if kinds and kinds <= {bytes, dict} and all(is_file(value) for value in values if value is not None):
        return _of_files(files, span, rows, column)
    facts = set()
    if kinds & _COMPOUND:
        facts = {_of_compound(value) for value in values if type(value) in _COMPOUND}
        values = [value for value in values if type(value) not in _COMPOUND]
    if kinds - _COMPOUND:
        facts.add(SCALAR if rows.delimiter is None else WORDS)
    if rows.delimiter is None:
        sorts = cells.sorts_of_values(values)
    else:
        values = rows.column(column)
        sorts = cells.sorts_of_cells(values, rows.delimiter)
    if "text" in sorts and any(type(text) is str and len(text) > LONGEST_METADATA for text in values):
        facts.add(LONG)
    return facts | {SORT + sort for sort in sorts}


def _of_compound(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return BINARY if _has_bytes(value) else NESTED
    if value.shape == (0,):
        return EMPTY
    return f"{ARRAY}{value.dtype} {'x'.join(map(str, value.shape[1:]))}"


def _has_bytes(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_bytes, value.values()))
    if isinstance(value, list | tuple):
        return any(map(_has_bytes, value))
    return isinstance(value, bytes)


def _of_files(files: Files, span: Span, rows: Rows, column: str) -> set[str]:
    given = files.given(rows, column)
    facts = {_of_file(file) for file in given if file is not None}
    if any(file is not None and file.path for file in given):
        facts.add(PATH)
    if any(type(value) is dict for value in rows.column(column)):
        facts.add(PAIR)
    if stamps := files.each(span.source, rows, column, given, lambda file: (file.size, file.stamp())):
        facts.add(STAMP + file_hash(repr(stamps).encode()))
    return facts


def _of_file(file: Given) -> str:
    is_named_so = file.suffix in picture_files.SUFFIXES
    if is_named_so or picture_files.true_name(picture_files.ANY, file.data or b"") != picture_files.ANY:
        return PICTURE
    return SUFFIX + file.suffix
