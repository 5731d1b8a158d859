"""From the text of games to records: which are kept, under what key and with what metadata."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from tarlake.chess import pgn, tags, vocabulary
from tarlake.chess.replay import are_over
from tarlake.chess.scanning import RESULTS
from tarlake.runs import Ints
from tarlake.writers.chess import outcomes
from tarlake.writers.chess.units import ChessUnit, Passage, Rules
from tarlake.writers.units import Output

# The first that fits counts.
_REASONS = ("variant", "setup", "illegal", "null_move", "other_text", "short", "no_outcome")


def write_games(rules: Rules, unit: ChessUnit, output: Output) -> int:
    """Gives how many of the kept games were cut to `max_ply`."""
    cut = 0
    for passage in unit.passages():
        for games in pgn.read_games(passage.data, passage.boundaries, rules.max_ply, bool(passage.columns)):
            cut += _write(rules, passage, games, output)
            if rules.room == 0:
                return cut
        output.advance(unit.work * (len(passage.boundaries) - 1) // max(unit.count, 1))
    return cut


def _write(rules: Rules, passage: Passage, games: pgn.Games, output: Output) -> int:
    values = {name: _values(passage, games, name) for name in tags.NAMES}
    plies = games.table[:, pgn.PLIES]
    stored = plies.clip(max=rules.max_ply) if rules.max_ply else plies
    starts = games.table[:, pgn.FIRST_TOKEN]
    stops = starts + 1 + stored
    stated = np.array(tags.each(_result, values["Result"]), np.int64)
    results = np.where(stated, stated, games.table[:, pgn.RESULT])
    tokens = games.tokens
    if rules.vocabulary == vocabulary.SIZE:
        endings = outcomes.full(results)
    else:
        is_sound = games.table[:, pgn.STATUS] == pgn.SOUND
        is_over = are_over(tokens, starts + 1, np.where(is_sound, stops, starts))
        endings = outcomes.compact(results, values["Termination"], is_over, plies > stored)
        tokens = vocabulary.COMPACT.own.take(tokens[: stops.max(initial=0)], mode="clip")
    kept = _choose(rules, games, values, endings, output)
    tokens[starts[kept]] = endings[kept]

    is_kept = np.isin(np.arange(len(plies)), kept).tolist()
    values = {name: list(compress(column, is_kept)) for name, column in values.items()}
    arrays = [tokens[start:stop] for start, stop in zip(starts[kept].tolist(), stops[kept].tolist())]
    keys = compress(_keys(passage, games), is_kept)
    output.write_batch(keys, {"tokens.npy": arrays}, _metadata(values, results[kept], stored[kept]))
    return int((plies > stored)[kept].sum())


def _choose(
    rules: Rules, games: pgn.Games, values: Mapping[str, list[bytes]], endings: Ints, output: Output
) -> Ints:
    """The places of the games to keep. The others are counted."""
    status = games.table[:, pgn.STATUS]
    faults = [
        np.array(tags.each(tags.is_variant, values["Variant"]), bool),
        np.array(tags.each(tags.is_setup, values["FEN"]), bool),
        status == pgn.HAS_ILLEGAL,
        status == pgn.HAS_NULL_MOVE,
        status == pgn.OTHER_TEXT,
        games.table[:, pgn.PLIES] < rules.min_ply,
        endings == outcomes.NONE,
    ]
    reasons = np.select(faults, range(len(_REASONS)), -1)
    kept = np.flatnonzero(reasons < 0)[: rules.room]
    if rules.room is not None:
        rules.room -= len(kept)
        if not rules.room:
            reasons = reasons[: kept[-1] + 1]
    for number, reason in enumerate(_REASONS):
        output.skip(reason, int((reasons == number).sum()))
    return kept


def _keys(passage: Passage, games: pgn.Games) -> list[str]:
    """The section's number, and for a further game in a section also its offset."""
    numbers = games.table[:, pgn.SECTION] + passage.first
    offsets = games.table[:, pgn.OFFSET]
    keys = [str(number).zfill(9) for number in numbers.tolist()]
    for at in np.flatnonzero(offsets):
        keys[at] += f"_{offsets[at]}"
    return keys


def _values(passage: Passage, games: pgn.Games, name: str) -> list[bytes]:
    own = games.values(name)
    if (column := passage.columns.get(name)) is None:
        return own
    return [column[row] or value for row, value in zip(games.table[:, pgn.SECTION].tolist(), own)]


def _result(value: bytes) -> int:
    return RESULTS.index(tags.result(value))


def _metadata(values: Mapping[str, list[bytes]], results: Ints, plies: Ints) -> dict[str, Any]:
    days = tags.each(tags.date, values["Date"])
    dates = values["Date"].copy()
    for at, utc_day in enumerate(tags.each(tags.date, values["UTCDate"])):
        if utc_day and not days[at]:
            dates[at] = values["UTCDate"][at]
    return {
        "result": [RESULTS[result] for result in results.tolist()],
        "ply": plies,
        "white_elo": tags.each(tags.rating, values["WhiteElo"]),
        "black_elo": tags.each(tags.rating, values["BlackElo"]),
        "time_control": tags.each(tags.text, values["TimeControl"]),
        "base": tags.each(tags.base, values["TimeControl"]),
        "increment": tags.each(tags.increment, values["TimeControl"]),
        "date": tags.each(tags.date, dates),
        "year": tags.each(tags.year, dates),
        "termination": tags.each(tags.text, values["Termination"]),
        "eco": tags.each(tags.text, values["ECO"]),
        "event": tags.each(tags.text, values["Event"]),
        "site": list(map(tags.text, values["Site"])),  # too many are distinct to be worth looking up
        "white": list(map(tags.text, values["White"])),
        "black": list(map(tags.text, values["Black"])),
    }
