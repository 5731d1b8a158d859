"""`tarlake query`."""

import csv
import json
import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.output import inert, say, say_table
from tarlake.errors import InputError, listing

if TYPE_CHECKING:
    import polars as pl

_TABLE_ROWS = 1000
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # what a spreadsheet would compute
_ALL_BUT_SPACING = re.compile(r"[^\t\r\n]+")


def query(
    dataset: options.Dataset,
    statement: Annotated[str, typer.Argument(metavar="SQL", help="A SELECT on the table `data`.")],
    version: options.Version = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")] = False,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Run SQL over the keys and metadata, without reading a shard."""
    from tarlake.readers.dataset import open as open_dataset

    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    data = open_dataset(dataset, version, options.storage_options(storage_option))
    result = _run(statement, data.index())
    if as_csv:
        _say_csv(result)
    elif as_json:
        _say_json(result)
    else:
        _say_table(result)


def _run(statement: str, table: "pl.LazyFrame") -> "pl.DataFrame":
    import polars as pl

    try:
        return pl.SQLContext(data=table).execute(statement).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot run the query: {reason}. The table is data, with the columns "
            f"{listing(table.collect_schema())}. Text goes in single quotes, and names in double quotes."
        ) from None


def _say_table(result: "pl.DataFrame") -> None:
    say_table(
        [result.columns, *([_text(value, "null") for value in row] for row in result[:_TABLE_ROWS].rows())]
    )
    if len(result) > _TABLE_ROWS:
        say(f"  and {len(result) - _TABLE_ROWS:,} more rows, which --csv and --json give")


def _say_csv(result: "pl.DataFrame") -> None:
    def cell(value: Any) -> str:
        text = _text(value, "")
        if isinstance(value, int | float):
            return text
        is_formula = isinstance(value, str) and _FORMULA.match(text)
        return "'" * bool(is_formula) + _ALL_BUT_SPACING.sub(lambda run: inert(run[0]), text)

    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell, result.columns))
    writer.writerows(map(cell, row) for row in result.iter_rows())


def _say_json(result: "pl.DataFrame") -> None:
    print("[", end="")
    for at, row in enumerate(result.iter_rows(named=True)):
        finite = json.loads(json.dumps(row, default=str), parse_constant=lambda name: None)  # NaN is no JSON
        print(",\n  " if at else "\n  ", json.dumps(finite), sep="", end="")
    print("\n]")


def _text(value: Any, null: str) -> str:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return null if value is None else str(value)
