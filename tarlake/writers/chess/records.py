"""From the text of games to records: which are kept, under what key and with what metadata."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tarlake.chess import pgn, tags
from tarlake.chess.scanning import RESULTS
from tarlake.chess.vocabulary import OUTCOMES
from tarlake.runs import Ints
from tarlake.writers.units import Output, Unit

RECORD_BYTES = 1024  # in a tar, for a game of up to 191 plies

_REASONS = ("variant", "setup", "illegal", "null_move", "other_text", "short")  # the first that fits counts
_OUTCOMES = np.array([OUTCOMES[result] for result in RESULTS])


class Passage(NamedTuple):
    """Sections of PGN, numbered from `first`. For a table's rows, `columns` has tags that overrule theirs."""

    first: int
    data: bytes
    boundaries: Ints
    columns: Mapping[str, list[bytes]]


class ChessUnit(Unit, Protocol):
    @property
    def count(self) -> int:
        """How many sections it has."""

    def passages(self) -> Iterable[Passage]: ...


@dataclass
class GameWriter:
    """Converts units. `room` is how many more games it may keep, and a write that has one is serial."""

    min_ply: int
    max_ply: int | None
    room: int | None

    def __call__(self, unit: ChessUnit, output: Output) -> int:
        """Gives how many of the kept games were cut to `max_ply`."""
        cut = 0
        for passage in unit.passages():
            for games in pgn.read_games(
                passage.data, passage.boundaries, self.max_ply, bool(passage.columns)
            ):
                cut += self._write(passage, games, output)
                if self.room == 0:
                    return cut
            output.advance(unit.work * (len(passage.boundaries) - 1) // max(unit.count, 1))
        return cut

    def _write(self, passage: Passage, games: pgn.Games, output: Output) -> int:
        values = {name: _values(passage, games, name) for name in tags.NAMES}
        status, plies = games.table[:, pgn.STATUS], games.table[:, pgn.PLIES]
        faults = [
            np.array(tags.each(tags.is_variant, values["Variant"]), bool),
            np.array(tags.each(tags.is_setup, values["FEN"]), bool),
            status == pgn.HAS_ILLEGAL,
            status == pgn.HAS_NULL_MOVE,
            status == pgn.OTHER_TEXT,
            plies < self.min_ply,
        ]
        reasons = np.select(faults, range(len(_REASONS)), -1)
        kept = np.flatnonzero(reasons < 0)[: self.room]
        if self.room is not None:
            self.room -= len(kept)
            reasons = reasons if self.room else reasons[: kept[-1] + 1]
        for number, reason in enumerate(_REASONS):
            output.skip(reason, int((reasons == number).sum()))

        stated = np.array(tags.each(_result, values["Result"]), np.int64)
        results = np.where(stated, stated, games.table[:, pgn.RESULT])
        starts = games.table[:, pgn.FIRST_TOKEN]
        stored = plies.clip(max=self.max_ply) if self.max_ply else plies
        games.tokens[starts] = _OUTCOMES[results]
        rows = zip(
            _keys(passage, games), (reasons < 0).tolist(), starts.tolist(), _metadata(values, results, stored)
        )
        write, tokens = output.write, games.tokens
        for key, is_kept, start, meta in rows:
            if is_kept:
                write(key, {"tokens.npy": tokens[start : start + 1 + meta["ply"]]}, meta)
        return int((plies > stored)[kept].sum())


def _keys(passage: Passage, games: pgn.Games) -> list[str]:
    """The section's number, and for a further game in a section also its offset."""
    numbers, offsets = games.table[:, pgn.SECTION] + passage.first, games.table[:, pgn.OFFSET]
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


def _metadata(values: Mapping[str, list[bytes]], results: Ints, plies: Ints) -> list[dict[str, Any]]:
    ratings = (tags.each(tags.rating, values[name]) for name in ("WhiteElo", "BlackElo"))
    texts = (
        tags.each(tags.text, values[name])
        for name in ("TimeControl", "Date", "UTCDate", "Termination", "ECO")
    )
    return [
        {
            "result": RESULTS[result],
            "ply": ply,
            "white_elo": white_elo,
            "black_elo": black_elo,
            "time_control": time_control,
            "date": date or utc_date,
            "termination": termination,
            "eco": eco,
        }
        for result, ply, white_elo, black_elo, time_control, date, utc_date, termination, eco in zip(
            results.tolist(), plies.tolist(), *ratings, *texts
        )
    ]
