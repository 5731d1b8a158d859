"""`tarlake write chat`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing
from tarlake.cli.write.rows import Encoding, Key, Meta, TableFormat


@writing
def chat(
    sources: options.Sources,
    dataset: options.Dataset,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="hf:NAME-OR-FOLDER with a template. To append, the dataset's."),
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The column of messages. Default: messages, or conversations."),
    ] = None,
    key: Key = None,
    meta: Meta = None,
    encoding: Encoding = None,
    format: TableFormat = None,
) -> Converter:
    """Tokenize conversations, with a mask of what the assistant says."""
    from tarlake.writers.chat import write_chat

    return partial(
        write_chat,
        sources,
        dataset,
        tokenizer=tokenizer,
        column=column,
        key=key,
        meta=meta or (),
        encoding=encoding,
        format=format,
    )
