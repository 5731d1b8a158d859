"""`tarlake write array`."""

from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import convert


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

    convert(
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
