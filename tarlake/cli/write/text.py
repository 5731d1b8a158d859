"""`tarlake write text`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing
from tarlake.cli.write.rows import Encoding

Tokenizer = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="gpt2, char, a tiktoken name or hf:NAME-OR-FOLDER. Default: gpt2; to append, the dataset's.",
    ),
]
Column = Annotated[str | None, typer.Option(metavar="NAME", help="A table's column of text. Default: text.")]
Format = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="text, jsonl, json, csv, tsv or parquet. Default: as each file seems."),
]


@writing
def text(
    sources: options.Sources,
    dataset: options.Dataset,
    tokenizer: Tokenizer = None,
    column: Column = None,
    encoding: Encoding = None,
    vocab_size: Annotated[int | None, typer.Option(metavar="N", help="Drop and count ids from N up.")] = None,
    format: Format = None,
) -> Converter:
    """Tokenize text, or a column of JSON, CSV or Parquet, into one sequence."""
    from tarlake.writers.text import write_text

    return partial(
        write_text,
        sources,
        dataset,
        tokenizer=tokenizer,
        column=column,
        encoding=encoding,
        vocab_size=vocab_size,
        format=format,
    )
