"""The keys and metadata of a view's records, as polars sees them."""

import os
import pickle
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from tarlake.errors import InputError, listing
from tarlake.readers.views import dates
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot

_TYPES = {"null": pl.Null, "bool": pl.Boolean, "int64": pl.Int64, "float64": pl.Float64, "text": pl.String}
_SHARDS_AT_ONCE = 32
# polars' plan of a draw with no seed, and of SQL's random(), which hashes row numbers with a 64-bit one.
_UNSEEDED = re.compile(r'"seed":null|"IntRange".{0,80}"Hash":\d{12}')
_IMPORTED_BY = os.getpid()


def frame(snapshot: Snapshot, selection: Selection) -> pl.LazyFrame:
    """One row a record. Indexes are read when it is collected, and only the columns that the query uses."""
    _refuse_after_fork()
    schema = _schema(snapshot)
    manifest = snapshot.manifest
    timed = any(field.timed for field in manifest.fields.values())
    if not (timed or manifest.last_sequence or snapshot.sequences < snapshot.records):
        del schema["sequence"]

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        for table in _read(snapshot, selection, list(schema) if columns is None else columns):
            table = table if limit is None else table.head(limit)
            yield table if predicate is None else table.filter(predicate)
            if limit is not None and not (limit := limit - len(table)):
                return

    return register_io_source(source, schema=schema)


def matching(snapshot: Snapshot, selection: Selection, condition: str | pl.Expr) -> NDArray[np.bool_]:
    """Whether each selected record meets the condition. One for which it is null does not."""
    _refuse_after_fork()
    schema = _schema(snapshot)
    if not isinstance(condition, str | pl.Expr):
        raise InputError(
            f'`where` takes SQL text such as "label < 5", or a polars expression, not {condition!r}.'
        )
    shown = f"Cannot filter {snapshot} by {str(condition)!r}"
    try:
        expression = pl.sql_expr(condition) if isinstance(condition, str) else condition
        if _is_random(condition, expression):
            raise _unrepeatable(shown)
        names = list(dict.fromkeys(expression.meta.root_names()))
        if unknown := [name for name in names if name not in schema]:
            raise InputError(
                f"{shown}: it has no metadata {listing(unknown)}. The columns are {listing(schema)}. "
                "In SQL, text goes in single quotes, and a column's name may go in double quotes."
            )
        names = names if names and not expression.meta.has_multiple_outputs() else list(schema)
        empty = pl.DataFrame(schema={name: schema[name] for name in names})
        if list(map(str, empty.select(expression).dtypes)) not in (["Boolean"], ["Null"]):
            raise InputError(f'{shown}: that is not true or false. Write a condition, such as "label < 5".')
        table = pl.concat([empty, *_read(snapshot, selection, names)])
        dates.check_spelling(expression, table, shown)
        marked = (
            table.lazy().with_columns(__keep=expression.cast(pl.Boolean).fill_null(False)).select("__keep")
        )
        keep = marked.collect().to_series()
        if not isinstance(condition, str) and not keep.equals(
            marked.collect().to_series()
        ):  # a user's function
            raise _unrepeatable(shown)
    except pl.exceptions.PolarsError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"{shown}: {reason}. The columns are {listing(schema)}.") from None
    return keep.to_numpy()


def _is_random(condition: str | pl.Expr, expression: pl.Expr) -> bool:
    if isinstance(condition, str):  # SQL's random() and now() get their values as they are parsed
        return not expression.meta.eq(pl.sql_expr(condition))
    try:
        return bool(_UNSEEDED.search(expression.meta.serialize(format="json")))
    except (pl.exceptions.PolarsError, TypeError, pickle.PicklingError):
        return False


def _unrepeatable(shown: str) -> InputError:
    return InputError(
        f"{shown}: it would keep other records on each rank, and after a resume. For a sample that stays the "
        "same, use a slice, or a hash such as `pl.col('key').hash(0) % 10 < 9`."
    )


def _schema(snapshot: Snapshot) -> dict[str, Any]:
    metadata = {name: _TYPES[column.type] for name, column in snapshot.manifest.metadata.items()}
    return {"key": pl.String, "sequence": pl.String, **metadata}


def _read(snapshot: Snapshot, selection: Selection, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    schema, names = _schema(snapshot), names or ["key"]

    def convert(shard: int, columns: dict[str, Any]) -> pl.DataFrame:
        first, stop = snapshot.first_records[shard : shard + 2].tolist()
        table = pl.DataFrame(
            pl.Series(name, columns[name]).cast(schema[name])
            if name in columns
            else pl.Series(name, dtype=schema[name]).extend_constant(None, stop - first)
            for name in names
        )
        own = selection.within(first, stop)
        return table if len(own) == len(table) else table[own.records() - first]

    shards = selection.touched(snapshot.first_records)
    for start in range(0, len(shards), _SHARDS_AT_ONCE):
        tables = snapshot.scan(shards[start : start + _SHARDS_AT_ONCE], names, lambda *found: found)
        yield from (convert(*found) for found in tables)


def _refuse_after_fork() -> None:
    if os.getpid() != _IMPORTED_BY:
        raise InputError(
            "`where` and `index` use polars, which hangs in a process that was forked after it ran. "
            "Filter the dataset before the fork, or start this process with 'spawn'."
        )
