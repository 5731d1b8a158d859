"""`tarlake write`: one command for each converter."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.output import counted, progress_bar, reasons, say
from tarlake.errors import CommitUnknownError, TarlakeError
from tarlake.sizes import format_size

app = typer.Typer(no_args_is_help=True, help="Convert files into a dataset.")


@app.command()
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
    mode: options.Mode = options.WriteMode.create,
    shard_size: options.ShardSize = options.DEFAULT_SHARD_SIZE,
    workers: options.Workers = None,
    storage_option: options.StorageOptions = None,
) -> None:
    """Tokenize text, JSON Lines or Parquet files into one sequence."""
    from tarlake.writers.text import write_text

    _convert(
        write_text,
        sources,
        dataset,
        mode,
        storage_option,
        shard_size=shard_size,
        workers=workers,
        tokenizer=tokenizer,
        column=column,
        encoding=encoding,
        vocab_size=vocab_size,
    )


@app.command()
def array(
    sources: options.Sources,
    dataset: options.Dataset,
    field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The field's name. Default: array. Repeat it to pick arrays of an .npz."
        ),
    ] = None,
    sample_axis: Annotated[int, typer.Option(metavar="AXIS", help="The axis to slice along.")] = 0,
    timed: Annotated[bool, typer.Option("--timed", help="A slice's first axis is time.")] = False,
    mode: options.Mode = options.WriteMode.create,
    shard_size: options.ShardSize = options.DEFAULT_SHARD_SIZE,
    workers: options.Workers = None,
    storage_option: options.StorageOptions = None,
) -> None:
    """Store each slice of .npy or .npz files as a record."""
    from tarlake.writers.array import write_array

    _convert(
        write_array,
        sources,
        dataset,
        mode,
        storage_option,
        shard_size=shard_size,
        workers=workers,
        field=field,
        sample_axis=sample_axis,
        timed=timed,
    )


def _convert(
    converter: Callable[..., int],
    sources: list[str],
    dataset: str,
    mode: options.WriteMode,
    storage_option: list[str] | None,
    **settings: Any,
) -> None:
    """Run a converter under a progress bar, and say what it committed."""
    from tarlake.manifests import versions
    from tarlake.storage.store import Store

    store = Store.at(dataset, options.storage_options(storage_option))
    try:
        with progress_bar("Writing") as show:
            version = converter(
                sources, dataset, mode=mode.value, storage_options=store.options, progress=show, **settings
            )
    except TarlakeError as error:
        if not isinstance(error, CommitUnknownError) and "Nothing was committed" not in str(error):
            error.add_note("Nothing was committed.")
        raise
    manifest = versions.load(store, version)
    rows = f", {counted(manifest.rows, 'row')}" if manifest.rows else ""
    say(f"Wrote {counted(manifest.commit.records, 'record')} to {store}.")
    say(
        f"Version {version} has {counted(manifest.records, 'record')}{rows}: "
        f"{format_size(manifest.size)} in {counted(len(manifest.shards), 'shard')}."
    )
    if manifest.commit.skipped:
        say(f"Skipped: {reasons(manifest.commit.skipped)}.")
