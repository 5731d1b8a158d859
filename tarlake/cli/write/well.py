"""`tarlake write well`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing


@writing
def well(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE",
            help="The folder or URL that holds data/<split>/*.hdf5, or some splits or files.",
        ),
    ],
    dataset: options.Dataset,
    compute_stats: Annotated[
        bool, typer.Option("--compute-stats", help="Measure the train split, even if there is a stats.yaml.")
    ] = False,
) -> Converter:
    """Store the trajectories of a dataset of The Well, each step once."""
    from tarlake.writers.well import write_well

    return partial(write_well, sources, dataset, compute_stats=compute_stats)
