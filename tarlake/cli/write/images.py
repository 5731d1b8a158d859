"""`tarlake write images`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing


@writing
def images(
    sources: options.Sources,
    dataset: options.Dataset,
    label_from_folder: Annotated[
        bool, typer.Option("--label-from-folder", help="Each folder is a class. Adds `class` and `label`.")
    ] = False,
    max_side: Annotated[
        int | None, typer.Option(metavar="N", help="Scale down pictures whose longer side is above this.")
    ] = None,
    skip_undecodable: Annotated[
        bool, typer.Option("--skip-undecodable", help="Leave out and count files that do not decode.")
    ] = False,
    sidecars: Annotated[
        bool, typer.Option("--sidecars", help="Store cat.txt or cat.json beside cat.jpg as a field.")
    ] = False,
) -> Converter:
    """Store picture files of any format as they are, in the one field `image`."""
    from tarlake.writers.images import write_images

    return partial(
        write_images,
        sources,
        dataset,
        label_from_folder=label_from_folder,
        max_side=max_side,
        skip_undecodable=skip_undecodable,
        sidecars=sidecars,
    )
