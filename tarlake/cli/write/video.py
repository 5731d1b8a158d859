"""`tarlake write video`."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing


class Codec(StrEnum):
    raw = "raw"
    h264 = "h264"


Quality = Annotated[
    int | None,
    typer.Option(
        metavar="CRF", help="Of h264, from 0 (exact) to 51 (smallest). Default: 18, or the dataset's."
    ),
]
Sidecars = Annotated[
    bool, typer.Option("--sidecars", help="Also store the .txt, .json and others of each file's name.")
]


@writing
def video(
    sources: options.Sources,
    dataset: options.Dataset,
    sample_axis: Annotated[
        int | None,
        typer.Option(metavar="AXIS", help="The axis that counts an array's clips. Default: 0, if clear."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="HxW", help="Scale video files to this, such as 144x192 or 64.")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(metavar="RATE", help="Frames a second to keep. Default: each file's own.")
    ] = None,
    gray: Annotated[bool, typer.Option("--gray", help="Store video files in gray instead of RGB.")] = False,
    codec: Annotated[
        Codec | None, typer.Option(help="h264 is far smaller, and not exact. Default: raw, or the dataset's.")
    ] = None,
    quality: Quality = None,
    sidecars: Sidecars = False,
) -> Converter:
    """Store video files, or the clips of .npy files, as frames."""
    from tarlake.writers.video import write_video

    return partial(
        write_video,
        sources,
        dataset,
        sample_axis=sample_axis,
        size=size,
        fps=fps,
        gray=gray,
        codec=codec.value if codec else None,
        quality=quality,
        sidecars=sidecars,
    )
