"""`annotate`: new values of metadata, in files beside the indexes."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec.structs import replace

from tarlake.errors import InputError, MissingKeyError, listing
from tarlake.lake import key_lists, scores
from tarlake.lake.operation import Attempt, Options, Outcome, Url, require, run, writable
from tarlake.manifests import annotations
from tarlake.manifests.index import Index
from tarlake.manifests.model import Manifest, Shard
from tarlake.manifests.schema import Column
from tarlake.readers.views import metadata
from tarlake.readers.views.snapshot import Snapshot
from tarlake.runs import Ints, containing, grouped, ints
from tarlake.workers import each

_NAMES = {"key": Column("text"), "sequence": Column("text")}
_EXACT_IN_FLOAT = 2**53


def annotate(
    url: Url, table: Any, on: str = "key", *, encoding: str | None = None, storage_options: Options = None
) -> int:
    """Add or replace metadata columns, and give the new version. No shard or index is rewritten.

    A record that the table leaves out keeps its values, and is null in a new column.

    Args:
        url: A folder, or any fsspec URL.
        table: A polars or Arrow table, or a file of CSV, TSV, JSON Lines, Parquet or Arrow.
        on: What matches rows to records: `key`, `sequence` or a metadata column. Each row must match some.
        encoding: That of a text file which is neither UTF-8 nor has a BOM.
        storage_options: Passed to fsspec.
    """
    return perform(url, table, on, encoding, storage_options).version()


def perform(url: Url, table: Any, on: str, encoding: str | None, options: Options) -> Outcome:
    if hasattr(table, "read_all"):  # a stream of Arrow batches could not be read by a second attempt
        table = table.read_all()
    return run(writable(url, options), partial(_annotate, table, on, encoding))


def _annotate(given: Any, on: str, encoding: str | None, attempt: Attempt) -> Outcome:
    base = attempt.base
    snapshot = attempt.snapshot
    known = _NAMES | base.metadata
    if not isinstance(on, str) or on not in known:
        raise InputError(f"{snapshot} has no column {on!r} to annotate on. Choose from {listing(known)}.")
    table = scores.table_of(given, on, known, attempt.store, encoding)
    if fields := [name for name in table.columns if name != on and name in base.fields]:
        raise InputError(f"{listing(fields)} is a field of {snapshot}. Give the column another name.")
    records, matched = _match(snapshot, table, on)
    values = matched.drop(on)
    is_whole = len(records) == base.records
    columns = {one.name: _column(snapshot, one, is_whole) for one in values.iter_columns()}
    values = values.cast({name: scores.TYPES[column.type] for name, column in columns.items()})

    shards = list(base.shards)

    def write(touched: tuple[int, Ints]) -> None:
        number, own = touched
        places = records[own] - snapshot.first_records[number]
        shards[number] = _annotated(attempt, number, places, values[own], is_whole)

    touched = list(grouped(containing(snapshot.first_records, records)))
    each(write, touched, attempt.store.threads)

    def follow(latest: Manifest) -> Manifest:
        require(latest.shards[: len(shards)] == base.shards)
        require(latest.deletions[: len(base.deletions)] == base.deletions)
        require(all(latest.metadata.get(name) == base.metadata.get(name) for name in columns))
        require(columns.keys().isdisjoint(latest.fields))
        appended = latest.shards[len(shards) :]
        merged = {
            name: _with_appended(base, name, column) if appended else column
            for name, column in columns.items()
        }
        manifest = attempt.following(latest, "annotate", len(records), {"on": on, "columns": list(columns)})
        return replace(manifest, metadata=latest.metadata | merged, shards=(*shards, *appended))

    manifest = attempt.commit(follow, [shards[number].annotations[-1] for number, _ in touched])
    repeated = (
        matched[on].filter(matched[on].is_duplicated()).value_counts() if on == "key" else pl.DataFrame()
    )
    return Outcome(manifest, True, key_lists.repeats(dict(repeated.iter_rows()), "annotated"))


def _match(snapshot: Snapshot, table: pl.DataFrame, on: str) -> tuple[Ints, pl.DataFrame]:
    """The records that the table is for, in order, and the row of each."""
    frame = metadata.frame(snapshot, snapshot.live)
    if on not in frame.collect_schema():
        raise InputError(f"{snapshot} has no sequences. Annotate on 'key'.")
    own = frame.select(on).collect().to_series()
    wanted = table[on].cast(own.dtype, strict=False)
    is_same = wanted.cast(table[on].dtype, strict=False) == table[on]
    is_found = (wanted.is_in(own.implode()) & is_same).fill_null(False)
    if not is_found.all():
        missing = table[on].filter(~is_found).to_list()
        raise MissingKeyError(
            f"No record of {snapshot} has the {on} {listing(missing)}. {key_lists.advice(missing)} "
            "Nothing was committed."
        )
    rows = table.with_columns(wanted).unique(maintain_order=True)
    if len(torn := rows[on].filter(rows[on].is_duplicated()).unique(maintain_order=True)):
        raise InputError(f"The table has different rows for the {on} {listing(torn)}. Keep one row for each.")
    places = pl.DataFrame({"on": own}).with_row_index("place")
    numbers = pl.DataFrame({"on": rows[on]}).with_row_index("row")
    pairs = places.join(numbers, on="on").sort("place")
    return snapshot.live.at(ints(pairs["place"].to_numpy())), rows[pairs["row"]]


def _column(snapshot: Snapshot, values: pl.Series, is_whole: bool) -> Column:
    """What the column becomes. Its type can change freely only if none of its old values stays."""
    name = values.name
    kind = scores.type_of(values)
    old = snapshot.manifest.metadata.get(name, Column("null", True))
    nullable = values.has_nulls() or (old.nullable and not is_whole)
    if kind in (old.type, "null"):
        return Column(old.type, nullable)
    if (old.type, kind) == ("float64", "int64") and _fits_float(values):
        return Column(old.type, nullable)
    if is_whole or old.type == "null":
        return Column(kind, nullable)
    if (old.type, kind) == ("int64", "float64"):
        stored = metadata.frame(snapshot, snapshot.live).select(name).collect()
        if _fits_float(stored.to_series()):
            return Column(kind, nullable)
    raise InputError(
        f"The column {name!r} is {kind} in the table, but {old.type} in {snapshot}. To change its type, give "
        "every record a row. Otherwise convert it, or use a new name."
    )


def _fits_float(numbers: pl.Series) -> bool:
    return bool(numbers.is_between(-_EXACT_IN_FLOAT, _EXACT_IN_FLOAT).all())


def _with_appended(base: Manifest, name: str, column: Column) -> Column:
    """The column, once records that the table knows nothing of have been appended."""
    old = base.metadata.get(name, Column("null", True))
    require(old.type in (column.type, "null"))
    return Column(column.type, column.nullable or old.nullable)


def _annotated(attempt: Attempt, number: int, places: Ints, values: pl.DataFrame, is_whole: bool) -> Shard:
    shard = attempt.base.shards[number]
    staying = [name for name in values.columns if name in attempt.base.metadata and not is_whole]
    (old,) = attempt.snapshot.scan([number], staying, lambda _, found: found)
    picks = np.arange(shard.records)
    picks[places] = shard.records + np.arange(len(places))
    columns = {}
    for new in values.iter_columns():
        before = pl.Series(new.name, dtype=new.dtype).extend_constant(None, shard.records)
        if new.name in old and new.dtype != pl.Null:
            before = pl.Series(new.name, old[new.name]).cast(new.dtype)
        columns[new.name] = (
            pl.concat([before, new]).gather(picks).to_arrow(compat_level=pl.CompatLevel.oldest())
        )
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    groups = Index.open(attempt.store, shard.index).groups
    data, file = annotations.encode(f"_index/{attempt.id}-{number:06d}.parquet", table, groups)
    attempt.transaction.store_file(file.path, data)
    return annotations.added(shard, file)
