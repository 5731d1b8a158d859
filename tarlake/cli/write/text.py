"""`tarlake write text`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing


@writing
def text(
    sources: options.Sources,
    dataset: options.Dataset,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="gpt2, char, a tiktoken name or hf:NAME-OR-FOLDER. Default: gpt2; to append, the dataset's.",
        ),
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="A table's column of text. Default: text.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="That of files without a BOM. Default: utf-8.")
    ] = None,
    vocab_size: Annotated[int | None, typer.Option(metavar="N", help="Drop and count ids from N up.")] = None,
) -> Converter:
    """Tokenize text, JSON Lines or Parquet files into one sequence."""
    from tarlake.writers.text import write_text

    return partial(
        write_text,
        sources,
        dataset,
        tokenizer=tokenizer,
        column=column,
        encoding=encoding,
        vocab_size=vocab_size,
    )
