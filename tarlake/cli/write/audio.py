"""`tarlake write audio`."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing
from tarlake.cli.write.video import Sidecars


class Codec(StrEnum):
    raw = "raw"
    flac = "flac"


@writing
def audio(
    sources: options.Sources,
    dataset: options.Dataset,
    sample_axis: Annotated[
        int | None,
        typer.Option(metavar="AXIS", help="The axis that counts an array's clips. Default: 0, if clear."),
    ] = None,
    sample_rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="Resample to this rate, as mixed rates need.")
    ] = None,
    mono: Annotated[bool, typer.Option("--mono", help="Store the mean of the channels.")] = False,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="Store this model's features: a Hub name or a folder.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where the encoder runs, such as cuda. Default: cpu.")
    ] = None,
    codec: Annotated[
        Codec | None,
        typer.Option(help="Both are exact. Default: flac if the samples fit it, or the dataset's."),
    ] = None,
    bits: Annotated[
        int | None,
        typer.Option(metavar="16|24", help="Round the samples to this many bits, so that they fit flac."),
    ] = None,
    sidecars: Sidecars = False,
) -> Converter:
    """Store sound files as waveforms or features, or the clips of .npy files as features."""
    from tarlake.writers.audio import write_audio

    return partial(
        write_audio,
        sources,
        dataset,
        sample_axis=sample_axis,
        sample_rate=sample_rate,
        mono=mono,
        encoder=encoder,
        device=device,
        codec=codec.value if codec else None,
        bits=bits,
        sidecars=sidecars,
    )
