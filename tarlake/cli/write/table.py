"""`tarlake write table`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing
from tarlake.cli.write.rows import Encoding, Key, TableFormat


@writing
def table(
    sources: options.Sources,
    dataset: options.Dataset,
    key: Key = None,
    file: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Store the files at its paths: path, or image=path. Repeatable."),
    ] = None,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Store it as a field, not metadata. Repeatable."),
    ] = None,
    timed: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Its lists are for windows or packs. Repeatable."),
    ] = None,
    skip_undecodable: Annotated[
        bool, typer.Option("--skip-undecodable", help="Leave out rows whose picture does not decode.")
    ] = False,
    encoding: Encoding = None,
    format: TableFormat = None,
) -> Converter:
    """Store each row of CSV, JSON or Parquet as a record, with its files."""
    from tarlake.writers.table import write_table

    return partial(
        write_table,
        sources,
        dataset,
        key=key,
        file=file or (),
        field=field or (),
        timed=timed or (),
        skip_undecodable=skip_undecodable,
        encoding=encoding,
        format=format,
    )
