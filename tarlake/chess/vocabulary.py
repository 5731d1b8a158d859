"""The two vocabularies. Squares are numbered a1 = 0, b1 = 1, … h8 = 63.

The constants are those of the 4,278 tokens, which the rules work in.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number

ASSET = "chess.json"

PAD = 0
FIRST_MOVE = 1  # plus 64 × source + target
FIRST_PROMOTION = 4097  # plus 4 × pair + piece
FIRST_OUTCOME = 4273
SIZE = 4278

PROMOTION_PIECES = "qrbn"
OUTCOMES = {"1-0": 4273, "0-1": 4274, "1/2-1/2": 4276, "*": 4277}  # 4275, stalemate, is never written

# The outcomes of the 1,980 tokens.
WHITE_MATES, BLACK_MATES, STALEMATE, DRAW_BY_RULE, CUT = range(1969, 1974)
WHITE_WINS, BLACK_WINS, DRAW_AGREED = range(1974, 1977)  # the first two by resignation
WHITE_WINS_ON_TIME, BLACK_WINS_ON_TIME, DRAW_ON_TIME = range(1977, 1980)

# Each side's pushes, its captures towards the a-file, and those towards the h-file.
_PAIRS = [
    (8 * source_rank + file, 8 * target_rank + file + sideways)
    for source_rank, target_rank in ((6, 7), (1, 0))
    for sideways in (0, -1, 1)
    for file in range(8)
    if 0 <= file + sideways < 8
]

# The source, the target and the place in PROMOTION_PIECES (else -1) of each token below FIRST_OUTCOME.
MOVES = np.array(
    [(0, 0, -1)]
    + [(source, target, -1) for source in range(64) for target in range(64)]
    + [(source, target, piece) for source, target in _PAIRS for piece in range(len(PROMOTION_PIECES))],
    np.int8,
)

# The token that promotes to a queen, by the source square and the target's file.
PROMOTIONS = np.zeros((64, 8), np.int16)
for _pair, (_source, _target) in enumerate(_PAIRS):
    PROMOTIONS[_source, _target % 8] = FIRST_PROMOTION + len(PROMOTION_PIECES) * _pair

# The sources and targets of the 20 moves that can open a game.
_OPENINGS = [(1, 16), (1, 18), (6, 21), (6, 23)]
_OPENINGS += [(pawn, pawn + step) for pawn in range(8, 16) for step in (8, 16)]


def uci(token: int) -> str:
    """A move's text, such as `e2e4`, `e1g1` or `a7a8q`."""
    source, target, piece = MOVES[whole_number("A move's token", token, FIRST_MOVE, FIRST_OUTCOME - 1)]
    squares = "".join("abcdefgh"[square % 8] + "12345678"[square // 8] for square in (source, target))
    return squares + (PROMOTION_PIECES[piece] if piece >= 0 else "")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One numbering of moves, padding and outcomes.

    Attributes:
        size: How many tokens there are.
        pad: The token that follows a game.
        moves: The tokens of moves.
        results: The result, as PGN writes it, that each outcome's token stands for.
        full: For each token, that of its move among the 4,278, or else 0.
    """

    size: int
    pad: int
    moves: range
    results: Mapping[int, str]
    full: NDArray[np.int64]

    def __repr__(self) -> str:
        return f"<the chess vocabulary of {self.size:,} tokens>"

    @cached_property
    def own(self) -> NDArray[np.uint16]:
        """The inverse of `full`, with `pad` for what is not a move here."""
        tokens = np.full(SIZE, self.pad, np.uint16)
        tokens[self.full[self.moves]] = self.moves
        return tokens

    def uci(self, token: int) -> str:
        """A move's text, such as `e2e4`, `e1g1` or `a7a8q`."""
        return uci(self.full[whole_number("A move's token", token, self.moves[0], self.moves[-1])])

    def token(self, move: str) -> int:
        """The inverse of `uci`."""
        if move not in self._by_text:
            raise InputError(f"{move!r} is no move of this vocabulary. Write it as in e2e4, e1g1 or a7a8q.")
        return self._by_text[move]

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {self.uci(token): token for token in self.moves}

    @cached_property
    def _starts(self) -> NDArray[np.uint16]:
        """What the first place of a game's moves can hold."""
        return self.own[[PAD, *(FIRST_MOVE + 64 * source + target for source, target in _OPENINGS)]]


def _possible_moves() -> list[int]:
    """Those of the 4,278 tokens that a piece can ever make, in the order of the 1,980."""
    tokens = []
    for source in range(64):
        files = abs(np.arange(64) % 8 - source % 8)
        ranks = abs(np.arange(64) // 8 - source // 8)
        of_queen = ((files == 0) != (ranks == 0)) | ((files == ranks) & (files > 0))
        for reached in (of_queen, files * ranks == 2):
            tokens += (FIRST_MOVE + 64 * source + np.flatnonzero(reached)).tolist()
    for source in (*range(8, 16), *range(48, 56)):
        for file in (source % 8, source % 8 - 1, source % 8 + 1):
            if 0 <= file < 8:
                tokens += range(PROMOTIONS[source, file], PROMOTIONS[source, file] + len(PROMOTION_PIECES))
    return tokens


FULL = Vocabulary(
    SIZE,
    PAD,
    range(FIRST_MOVE, FIRST_OUTCOME),
    {token: result for result, token in OUTCOMES.items()} | {4275: "1/2-1/2"},
    np.pad(np.arange(FIRST_OUTCOME), (0, SIZE - FIRST_OUTCOME)),
)
COMPACT = Vocabulary(
    1980,
    1968,
    range(1968),
    {
        **dict.fromkeys([WHITE_MATES, WHITE_WINS, WHITE_WINS_ON_TIME], "1-0"),
        **dict.fromkeys([BLACK_MATES, BLACK_WINS, BLACK_WINS_ON_TIME], "0-1"),
        **dict.fromkeys([STALEMATE, DRAW_BY_RULE, DRAW_AGREED, DRAW_ON_TIME], "1/2-1/2"),
        CUT: "*",
    },
    np.pad(_possible_moves(), (0, 12)),
)


def of_size(size: int) -> Vocabulary:
    for vocabulary in (FULL, COMPACT):
        if size == vocabulary.size:
            return vocabulary
    raise InputError(f"vocabulary is {size!r}. Pass the number of its tokens: 4278 or 1980.")


class _Dataset(Protocol):
    @property
    def assets(self) -> list[str]: ...

    def asset(self, name: str) -> bytes: ...


def of(data: _Dataset) -> Vocabulary:
    """The one that a dataset was written with."""
    return load(data.asset(ASSET)) if ASSET in data.assets else FULL


def of_outcome(token: int) -> Vocabulary:
    """The one of a game that starts with this outcome. The two have none in common."""
    return COMPACT if token in COMPACT.results else FULL


def of_first_moves(tokens: NDArray[Any]) -> Vocabulary:
    """The one of games that open with these. The two have no opening move in common, and no `pad`."""
    return COMPACT if len(tokens) and tokens[0] in COMPACT._starts else FULL


def dump(vocabulary: Vocabulary) -> bytes:
    """The content of a dataset's `ASSET`."""
    return b'{"vocabulary":%d}' % vocabulary.size


def load(content: bytes) -> Vocabulary:
    try:
        return of_size(json.loads(content)["vocabulary"])
    except (ValueError, TypeError, KeyError):
        raise InputError(f"The asset {ASSET} names no vocabulary of this release. Upgrade tarlake.") from None
