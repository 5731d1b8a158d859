"""The options that the converters of tables share."""

from typing import Annotated

import typer

Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="That of files without a BOM. Default: utf-8.")
]
TableFormat = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="jsonl, json, csv, tsv or parquet. Default: as each file seems."),
]
Key = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column that names each record. Default: its row's number."),
]
Meta = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN",
        help="Keep a value as metadata: quality, info.source, or with a name, site=info.source. Repeatable.",
    ),
]
