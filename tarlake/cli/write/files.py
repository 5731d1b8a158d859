"""`tarlake write files`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.adopt import Meta
from tarlake.cli.write.command import Converter, writing


@writing
def files(
    sources: options.Sources,
    dataset: options.Dataset,
    meta: Meta = None,
    raw: Annotated[
        list[str] | None, typer.Option(metavar="EXTENSION", help="Keep these files as bytes. Repeatable.")
    ] = None,
    last_dot: Annotated[
        bool, typer.Option("--last-dot", help="An extension starts at a name's last dot, not its first.")
    ] = False,
) -> Converter:
    """Store loose files, with those of one stem as one record."""
    from tarlake.writers.files import write_files

    return partial(write_files, sources, dataset, meta=meta or (), raw=raw or (), last_dot=last_dot)
