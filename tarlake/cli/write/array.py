"""`tarlake write array`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing


@writing
def array(
    sources: options.Sources,
    dataset: options.Dataset,
    field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The field's name. Default: array. Repeat it to pick arrays of an .npz."
        ),
    ] = None,
    sample_axis: Annotated[
        int | None, typer.Option(metavar="AXIS", help="The axis to slice along. Default: 0, if clear.")
    ] = None,
    timed: Annotated[bool, typer.Option("--timed", help="A slice's first axis is time.")] = False,
) -> Converter:
    """Store each slice of .npy or .npz files as a record."""
    from tarlake.writers.array import write_array

    return partial(write_array, sources, dataset, field=field, sample_axis=sample_axis, timed=timed)
