"""`write chess`: one record of tokens for each game of PGN or Parquet files."""

import logging
from collections.abc import Iterator, Mapping
from typing import Unpack

from tarlake.errors import whole_number
from tarlake.writers.chess import pgn, tables
from tarlake.writers.chess.records import RECORD_BYTES, ChessUnit, GameWriter
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.sources import Location, Locations, Source

log = logging.getLogger("tarlake")

SUFFIXES = (".pgn", ".parquet", ".pq")  # what a folder gives

_MOST_PLIES = 32_767  # more than the rules allow a game


def write_chess(
    sources: Locations,
    url: Location,
    *,
    min_ply: int = 10,
    max_ply: int | None = None,
    max_games: int | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store each game as `tokens`: its outcome, then its moves. Return the new version.

    Args:
        sources: PGN, which may be compressed, or Parquet; files, folders or globs, at any fsspec URL.
        url: The dataset.
        min_ply: A game with fewer plies is skipped.
        max_ply: A game with more is cut to this many. By default games are whole.
        max_games: Stop once this many games are kept.
    """
    writer = GameWriter(
        whole_number("min_ply", min_ply, 0, _MOST_PLIES),
        None if max_ply is None else whole_number("max_ply", max_ply, 1, _MOST_PLIES),
        None if max_games is None else whole_number("max_games", max_games, 1),
    )
    options = {"min_ply": writer.min_ply, "max_ply": writer.max_ply, "max_games": writer.room}
    job = Conversion(url, **settings)
    job.find(sources, SUFFIXES)
    cut: list[int] = []

    def no_assets(results: list[int]) -> Mapping[str, bytes]:
        cut.extend(results)
        return {}

    units = _units(job.sources, max(job.shard_size // 8 // RECORD_BYTES, 1), writer)
    version = job.run("chess", options, units, writer, assets=no_assets, serial=max_games is not None)
    if count := sum(cut):
        games = "1 game was" if count == 1 else f"{count:,} games were"
        log.warning("%s cut to %d plies. Leave --max-ply out to keep all moves.", games, max_ply)
    return version


def _units(sources: list[Source], most: int, writer: GameWriter) -> Iterator[ChessUnit]:
    # All are checked first, so that a fault in the last does not cost the whole write. A write with a limit
    # may need just one of thousands.
    formats = map(_checked, sources)
    first = 0
    for source, is_table in zip(sources, list(formats) if writer.room is None else formats):
        units: Iterator[ChessUnit] = (tables if is_table else pgn).units(source, first, most)
        for unit in units:
            yield unit
            if writer.room == 0:
                return
            first += unit.count


def _checked(source: Source) -> bool:
    """Whether it is Parquet, and not PGN."""
    is_table = tables.is_table(source)
    (tables if is_table else pgn).check(source)
    return is_table
