"""`tarlake write chess`."""

from functools import partial
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.write.command import Converter, writing


@writing
def chess(
    sources: options.Sources,
    dataset: options.Dataset,
    min_ply: Annotated[int, typer.Option(metavar="N", help="Skip games with fewer plies.")] = 10,
    max_ply: Annotated[
        int | None, typer.Option(metavar="N", help="Cut games to N plies. Default: whole games.")
    ] = None,
    max_games: Annotated[int | None, typer.Option(metavar="N", help="Stop after keeping N games.")] = None,
    vocabulary: Annotated[
        int | None, typer.Option(metavar="N", help="4278 or 1980 tokens. Default: the dataset's, or 4278.")
    ] = None,
) -> Converter:
    """Store each game of PGN or Parquet files as a record of move tokens."""
    from tarlake.writers.chess import write_chess

    return partial(
        write_chess,
        sources,
        dataset,
        min_ply=min_ply,
        max_ply=max_ply,
        max_games=max_games,
        vocabulary=vocabulary,
    )
