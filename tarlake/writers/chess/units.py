"""What a unit of games is, whatever its source. None of this needs the compiled kernels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tarlake.runs import Ints
from tarlake.writers.units import Unit

RECORD_BYTES = 200  # in a group, for a game of about 95 plies


@dataclass
class Rules:
    """What becomes of games. `room` is how many more may be kept, and a write that has one is serial."""

    min_ply: int
    max_ply: int | None
    room: int | None
    vocabulary: int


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
