"""`tarlake write robot`."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing
from tarlake.cli.write.video import Quality


class Frames(StrEnum):
    jpeg = "jpeg"
    png = "png"
    h264 = "h264"


@writing
def robot(
    source: Annotated[
        str, typer.Argument(metavar="LEROBOT_FOLDER", help="The folder with meta/ and data/, or its URL.")
    ],
    dataset: options.Dataset,
    no_video: Annotated[bool, typer.Option("--no-video", help="Store no camera.")] = False,
    camera: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A camera to store. Repeatable. Default: all.")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="HxW", help="Resize the frames, as in 224x224.")] = None,
    frames: Annotated[
        Frames, typer.Option(help="png is exact, and larger. h264 is far smaller.")
    ] = Frames.jpeg,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="FEATURE", help="A feature to leave out. Repeatable.")
    ] = None,
    quality: Quality = None,
) -> Converter:
    """Store a LeRobot dataset (v2.0, v2.1 or v3.0), one sequence an episode."""
    from tarlake.writers.robot import write_robot

    return partial(
        write_robot,
        source,
        dataset,
        video=not no_video,
        camera=camera,
        size=size,
        frames=frames.value,
        drop=drop,
        quality=quality,
    )
