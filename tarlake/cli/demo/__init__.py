"""`tarlake demo`. Each modality is a module here whose `tour(scratch, url)` is a `Tour`."""

import importlib
import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from tarlake.cli.output import say
from tarlake.errors import MissingExtraError

MODALITIES = ["documents", "pictures", "text", "trimodal", "chess", "robot", "well"]


def demo(
    folder: Annotated[
        str | None, typer.Argument(metavar="[DIR]", help="Keep the datasets here. Default: keep nothing.")
    ] = None,
) -> None:
    """Make sample data, write it, show the manifests, and stream, stop and resume. Needs no network."""
    from tarlake.cli.demo.tour import show

    with tempfile.TemporaryDirectory(prefix="tarlake-demo-") as temporary:
        for name in MODALITIES:
            say(f"== {name} ==")
            scratch = Path(temporary, name)
            scratch.mkdir()
            url = os.path.join(folder or temporary, f"demo-{name}")
            try:
                show(importlib.import_module(f"{__name__}.{name}").tour(scratch, url))
            except MissingExtraError as error:
                say(f"Left out. {error}")
            say()
    if folder is None:
        say("To keep these datasets and look into them, run `tarlake demo DIR`.")
    else:
        say(f"The datasets are in {folder}. Try `tarlake info {os.path.join(folder, 'demo-text')}`.")
