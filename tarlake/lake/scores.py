"""The table of an annotation, with the types that metadata has."""

import os
import re
from collections.abc import Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from tarlake.errors import InputError, listing
from tarlake.lake import table_files
from tarlake.manifests.schema import Column, ColumnType
from tarlake.storage.store import Store
from tarlake.writers.inputs.cells import FLOAT, NO_VALUE, THOUSANDS, WHOLE
from tarlake.writers.packing.metadata import plain_metadata

TYPES: dict[ColumnType, Any] = {
    "null": pl.Null,
    "bool": pl.Boolean,
    "int64": pl.Int64,
    "float64": pl.Float64,
    "text": pl.String,
}

_PATTERN = re.compile(r"\*|\^.*\$")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def table_of(
    table: Any, on: str, columns: Mapping[str, Column], dataset: Store, encoding: str | None
) -> pl.DataFrame:
    """`columns` are those of the dataset, with `key` and `sequence`."""
    try:
        frame = _frame(table, on, columns, dataset, encoding)
    except (pl.exceptions.PolarsError, pa.ArrowException, TypeError, OverflowError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read the table: {reason}. Give each column values of one type.") from None
    if on not in frame.columns:
        raise InputError(
            f"The table has no column {on!r}, but has {listing(frame.columns)}. Choose one with `on`."
        )
    names = [name for name in frame.columns if name != on and not _PANDAS_INDEX.fullmatch(name)]
    if not names or frame.is_empty():
        raise InputError(
            f"The table has no values. Give it a row for each record, and a column besides {on!r}."
        )
    if patterns := list(filter(_PATTERN.fullmatch, [on, *names])):
        raise InputError(f"polars would take the name {listing(patterns)} for a pattern. Rename that column.")
    plain_metadata(dict.fromkeys(names))  # refuses reserved names
    return pl.DataFrame([_as_metadata(frame[name]) for name in [on, *names]])


def type_of(values: pl.Series) -> ColumnType:
    if values.null_count() == len(values):
        return "null"
    return next(name for name, dtype in TYPES.items() if values.dtype == dtype)


def _frame(
    table: Any, on: str, columns: Mapping[str, Column], dataset: Store, encoding: str | None
) -> pl.DataFrame:
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    if isinstance(table, pl.DataFrame):
        return table
    if hasattr(table, "__arrow_c_stream__"):
        return pl.DataFrame(pa.table(table))
    if isinstance(table, Mapping):
        return pl.DataFrame([_series(name, values) for name, values in table.items()])
    if not isinstance(table, str | os.PathLike):
        raise InputError(f"Pass a polars or Arrow table, or the path of a file, not {table!r:.80}.")
    source = table_files.find(table, dataset)
    values, delimiter = table_files.read(source, on, encoding)
    if delimiter is None:
        return pl.DataFrame([_series(name, own) for name, own in values.items()])
    cells = pl.DataFrame(values, schema=dict.fromkeys(values, pl.String))
    cells = cells.with_columns(cells[on].str.strip_chars())
    return pl.DataFrame([_typed(one, columns.get(one.name), delimiter) for one in cells.iter_columns()])


def _series(name: str, values: Any) -> pl.Series:
    if isinstance(values, list) and {int, float} <= set(map(type, values)):
        return pl.Series(name, values, pl.Float64)
    return pl.Series(name, values)


def _typed(cells: pl.Series, column: Column | None, delimiter: str) -> pl.Series:
    """A spreadsheet's cells as booleans or numbers if all of them are, and else as they were typed."""
    text = cells.replace("", None)
    if column is not None and column.type == "text":
        return text
    words = cells.str.strip_chars().str.to_lowercase()
    words = words.set(words.is_in(NO_VALUE), None)
    if words.null_count() == len(words):
        return text

    def all_are(pattern: str) -> bool:
        return bool(words.str.contains(f"^({pattern})$").all())

    if all_are("true|false"):
        return words == "true"
    if all_are(WHOLE):
        numbers = words.cast(pl.Int64, strict=False)
        return numbers if numbers.null_count() == words.null_count() else text
    if all_are(FLOAT):
        return words.cast(pl.Float64)
    if not all_are(FLOAT.replace(r"\.", ",")):
        return text
    if delimiter != ";" and all_are(THOUSANDS):
        example = words.filter(words.str.contains(","))[0]
        raise InputError(
            f"The column {cells.name!r} has {example!r}, whose comma may be a decimal one or part thousands. "
            "Save the numbers with a decimal point, and without separators."
        )
    return words.str.replace(",", ".").cast(pl.Float64)


def _as_metadata(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype in (pl.Null, pl.Boolean):
        return values
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return values.cast(pl.String)
    if dtype.is_float() or dtype.is_decimal():
        return values.cast(pl.Float64)
    if dtype.is_integer():
        numbers = values.cast(pl.Int64, strict=False)
        if numbers.null_count() == values.null_count():
            return numbers
    raise InputError(
        f"The column {values.name!r} is {dtype}, but metadata is a bool, a signed 64-bit integer, a float or "
        "text. Convert it, or leave it out."
    )
