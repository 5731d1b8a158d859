"""`write table`: one record for each row, with all of its columns."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, Unpack

from tarlake.errors import InputError, listing
from tarlake.shards import picture_files
from tarlake.shards.checksums import file_hash
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.images.preparing import prepared
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.rows import labels
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.converter import Records, has_gaps
from tarlake.writers.rows.job import RowJob, table_files
from tarlake.writers.rows.reader import Reader, Span
from tarlake.writers.table import facts
from tarlake.writers.table.fields import Stored
from tarlake.writers.table.files import Files
from tarlake.writers.table.plan import Plan

_ROWS_WITH_FILES = 16  # in a batch, whose files are held in memory together


def write_table(
    sources: Locations,
    url: Location,
    *,
    key: str | None = None,
    file: Iterable[str] = (),
    field: Iterable[str] = (),
    timed: Iterable[str] = (),
    skip_undecodable: bool = False,
    encoding: str | None = None,
    format: str | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store each row as a record, and return the new version.

    Numbers, booleans and short text become metadata. Long text, lists, objects and files become fields.

    Args:
        sources: CSV, TSV, JSON or Parquet files, or folders or globs of them, at any fsspec URL.
        url: The dataset.
        key: The column that names each record. By default its key is its number among the rows.
        file: `[NAME=]COLUMN` for each column of paths or URLs whose files to store. A relative path starts in
            its table's folder.
        field: Columns to store as fields, though they would be metadata.
        timed: Columns of lists whose first axis is time, for `windows` and `pack`.
        skip_undecodable: Leave out and count a row whose picture does not decode. Otherwise it is an error.
        encoding: That of the files without a BOM, by default UTF-8.
        format: `jsonl`, `json`, `csv`, `tsv` or `parquet`. By default a file's start and name tell.
    """
    job = Conversion(url, **settings)
    reader = Reader.of((), encoding, format)
    tables = table_files(job, reader, sources)
    file_names = {column: name for name, column in labels.requested(file).items()}
    as_fields = _listed(field)
    as_timed = _listed(timed)
    files = Files(job.store, frozenset(file_names))
    options = {
        "key": key,
        "file": file_names or None,
        "field": as_fields or None,
        "timed": as_timed or None,
        "skip_undecodable": skip_undecodable or None,
        "encoding": encoding,
        "format": format,
    }
    with RowJob(job, reader, tables, key) as rows:
        rows.survey([], None, partial(facts.of_rows, files))
        found = rows.found
        _refuse_wrapped_table(reader, tables, found.rows)
        if found.rows and (unknown := {*file_names, *as_fields, *as_timed}.difference(found.names)):
            raise InputError(
                f"No row has {listing(sorted(unknown))}. The columns are {listing(found.names)}."
            )
        plan = Plan(rows, job.base, key)
        plan.make(file_names, as_fields, as_timed)
        rows.label(plan.metadata)
        stamps = sorted(fact for own in found.facts.values() for fact in own if fact.startswith(facts.STAMP))
        return rows.run(
            "table",
            options,
            None,
            _Encoder(tuple(plan.fields), files, skip_undecodable),
            plan.timed,
            depends_on=file_hash(repr([plan.fields, stamps]).encode()),
            grouped=not any(one.kind == "file" for one in plan.fields),  # other readers decode a file alone
            most_rows=_ROWS_WITH_FILES if stamps else None,
        )


@dataclass(frozen=True)
class _Encoder:
    fields: tuple[Stored, ...]
    files: Files
    skip_undecodable: bool

    def __call__(self, span: Span, rows: Rows) -> Records:
        columns = {one.label: one.values(span, rows, self.files) for one in self.fields}
        skipped: Counter[str] = Counter()
        kept = [True] * len(rows)
        for one in self.fields:
            if one.label.endswith(picture_files.ANY):
                for row, picture in enumerate(columns[one.label]):
                    if kept[row] and picture is not None and not self._decodes(rows, row, one, picture):
                        kept[row] = False
                        skipped["undecodable"] += 1
        stand_in = next((one for one in self.fields if one.empty is not None), None)
        for row in _without_fields(columns):
            if stand_in is None:
                kept[row] = False
                skipped["null_row"] += 1
            else:
                columns[stand_in.label][row] = stand_in.empty
        if skipped:
            columns = {label: list(compress(values, kept)) for label, values in columns.items()}
        return Records(columns, kept, skipped)

    def _decodes(self, rows: Rows, row: int, field: Stored, picture: bytes) -> bool:
        try:
            prepared(picture, None)
        except (picture_files.Undecodable, picture_files.Unfit) as error:
            if self.skip_undecodable:
                return False
            raise BadRow(
                rows.lines[row],
                f"has a picture in {field.column!r} that does not decode: {str(error).rstrip('.')}. Replace "
                "it, or pass --skip-undecodable, which leaves such rows out and counts them.",
            ) from None
        return True


def _refuse_wrapped_table(reader: Reader, tables: list[Span], row_count: int) -> None:
    """JSON may hold a whole table in one object: by columns, as pandas saves it, or under a name."""
    if row_count != len(tables):
        return
    for span in tables:
        if span.source.suffix != ".json" or reader.form is Form.jsonl or not span.source.named:
            continue
        for rows in reader.batches(span, None):
            if _holds_rows([rows.column(name)[0] for name in rows.names()]):
                raise InputError(
                    f"{span.source} is one object with a table inside, and would become a single record. "
                    "Save it with an object for each row, as in to_json(orient='records'). If it is one "
                    "row, save it on one line and pass --format jsonl."
                )


def _holds_rows(values: list[Any]) -> bool:
    are_columns = len(values) > 1 and all(
        isinstance(value, dict) and len(value) > 1 and value.keys() == values[0].keys() for value in values
    )
    lists = [value for value in values if isinstance(value, list) and len(value) > 1]
    return are_columns or any(isinstance(value[0], dict) for value in lists)


def _without_fields(columns: dict[str, Any]) -> list[int]:
    if not all(map(has_gaps, columns.values())):
        return []
    return [row for row, values in enumerate(zip(*columns.values())) if all(one is None for one in values)]


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
