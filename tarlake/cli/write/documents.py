"""`tarlake write documents`."""

from functools import partial

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing
from tarlake.cli.write.rows import Encoding, Key, Meta
from tarlake.cli.write.text import Column, Format, Tokenizer


@writing
def documents(
    sources: options.Sources,
    dataset: options.Dataset,
    tokenizer: Tokenizer = None,
    column: Column = None,
    key: Key = None,
    meta: Meta = None,
    encoding: Encoding = None,
    format: Format = None,
) -> Converter:
    """Tokenize each row or text file into a record, to filter and pack."""
    from tarlake.writers.documents import write_documents

    return partial(
        write_documents,
        sources,
        dataset,
        tokenizer=tokenizer,
        column=column,
        key=key,
        meta=meta or (),
        encoding=encoding,
        format=format,
    )
