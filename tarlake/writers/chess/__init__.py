"""`write chess`: one record of tokens for each game of PGN or Parquet files."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Literal, TypeAlias, Unpack

from tarlake.chess import vocabulary as vocabularies
from tarlake.chess.vocabulary import Vocabulary
from tarlake.errors import InputError, whole_number
from tarlake.manifests import versions
from tarlake.writers.chess import pgn, stretches, tables
from tarlake.writers.chess.units import RECORD_BYTES, ChessUnit, Rules
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.units import Output

log = logging.getLogger("tarlake")

SUFFIXES = (".pgn", ".parquet", ".pq")  # what a folder gives

_MOST_PLIES = 32_767  # more than the rules allow a game
_PARTS = 32  # of a large source, at the least. A full shard would take gigabytes of PGN on one core

_Kind: TypeAlias = Literal["table", "plain", "streamed"]


def write_chess(
    sources: Locations,
    url: Location,
    *,
    min_ply: int = 10,
    max_ply: int | None = None,
    max_games: int | None = None,
    vocabulary: int | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store each game as `tokens`: its outcome, then its moves. Return the new version.

    Args:
        sources: PGN, which may be compressed, or Parquet; files, folders or globs, at any fsspec URL.
        url: The dataset.
        min_ply: A game with fewer plies is skipped.
        max_ply: A game with more is cut to this many. By default games are whole.
        max_games: Stop once this many games are kept.
        vocabulary: The number of its tokens, 4278 or 1980. By default the dataset's, or else 4278.
    """
    job = Conversion(url, **settings)
    rules = Rules(
        whole_number("min_ply", min_ply, 0, _MOST_PLIES),
        None if max_ply is None else whole_number("max_ply", max_ply, 1, _MOST_PLIES),
        None if max_games is None else whole_number("max_games", max_games, 1),
        _vocabulary(job, vocabulary).size,
    )
    options = {"min_ply": rules.min_ply, "max_ply": rules.max_ply, "max_games": rules.room}
    if rules.vocabulary != vocabularies.SIZE:  # so that a write of release 1 has the same terms
        options["vocabulary"] = rules.vocabulary
    job.find(sources, SUFFIXES)
    cut: list[int] = []

    def assets(results: list[int]) -> Mapping[str, bytes]:
        cut.extend(results)
        return {vocabularies.ASSET: vocabularies.dump(vocabularies.of_size(rules.vocabulary))}

    version = job.run(
        "chess",
        options,
        _units(job, rules),
        partial(_convert, rules),
        assets=assets,
        grouped=True,
        serial=max_games is not None,
        part_work=max(job.total // _PARTS, stretches.STRETCH_BYTES),
    )
    if count := sum(cut):
        games = "1 game was" if count == 1 else f"{count:,} games were"
        log.warning("%s cut to %d plies. Leave --max-ply out to keep all moves.", games, max_ply)
    return version


def _vocabulary(job: Conversion, size: int | None) -> Vocabulary:
    """The one that is asked for, or else that of the dataset."""
    wanted = None if size is None else vocabularies.of_size(size)
    if job.base is None:
        return wanted or vocabularies.FULL
    own = vocabularies.FULL
    if (file := job.base.assets.get(vocabularies.ASSET)) is not None:
        own = vocabularies.load(versions.read_checked(job.store, file))
    if wanted not in (None, own):
        raise InputError(
            f"{job.store} has the vocabulary of {own.size} tokens, not {size}. Leave --vocabulary out, or "
            "write to another dataset."
        )
    return own


def _convert(rules: Rules, unit: ChessUnit, output: Output) -> int:
    from tarlake.writers.chess.records import write_games  # a parent that has workers needs no kernel

    return write_games(rules, unit, output)


def _units(job: Conversion, rules: Rules) -> Iterator[ChessUnit]:
    _check_dates(job)
    most = max(job.shard_size // 8 // RECORD_BYTES, 1)
    scan = partial(stretches.scan, most)
    kinds: Iterable[_Kind] = map(_checked, job.sources)
    scans = None
    if rules.room is None:  # a write with a limit may need just one source of thousands
        kinds = list(kinds)  # so that a fault in the last does not cost the whole write
        plain = [source for source, kind in zip(job.sources, kinds) if kind == "plain"]
        if sum(source.size for source in plain) > stretches.STRETCH_BYTES:
            scans = job.pool.map(scan, [one for source in plain for one in stretches.stretches_of(source)])
    first = 0
    for source, kind in zip(job.sources, kinds):
        units: Iterator[ChessUnit]
        if kind == "plain":
            own = stretches.stretches_of(source)
            units = pgn.plain_units(
                source, map(scan, own) if scans is None else islice(scans, len(own)), first
            )
        elif kind == "streamed":
            units = pgn.streamed_units(source, first, most)
        else:
            units = tables.units(source, first, most)
        for unit in units:
            yield unit
            if rules.room == 0:
                return
            first += unit.count


def _check_dates(job: Conversion) -> None:
    """Dates of two spellings in one column would be filtered wrongly."""
    base = job.base
    if base is not None and vocabularies.ASSET not in base.assets and "date" in base.metadata:
        raise InputError(
            f"{job.store} has dates as release 1 wrote them, such as 2021.10.01, and new games would have "
            "2021-10-01. Write all its sources again with --mode overwrite, or write the new ones to another "
            "dataset and mix the two."
        )


def _checked(source: Source) -> _Kind:
    if tables.is_table(source):
        tables.check(source)
        return "table"
    return "plain" if pgn.check(source) else "streamed"
