"""The token that tells how a game ended, in either vocabulary."""

import re

import numpy as np
from numpy.typing import NDArray

from tarlake.chess import tags, vocabulary
from tarlake.chess.scanning import RESULTS
from tarlake.runs import Ints

NONE = -1

_OVER_THE_BOARD, _TIME, _RULE, _UNPLAYED = range(4)
_ENDINGS = {  # Lichess's and the standard's words, and the ends of Chess.com's sentences
    _TIME: re.compile(r"^time forfeit|(won on time|drawn by timeout vs insufficient material)$"),
    _RULE: re.compile(r"^(game drawn by )?insufficient material$"),
    _UNPLAYED: re.compile(r"abandoned$|^rules infraction|^unterminated"),
}
# By the way that it ended, then by the place of its result in `RESULTS`.
_COMPACT = np.array(
    [
        [NONE, vocabulary.WHITE_WINS, vocabulary.BLACK_WINS, vocabulary.DRAW_AGREED],
        [NONE, vocabulary.WHITE_WINS_ON_TIME, vocabulary.BLACK_WINS_ON_TIME, vocabulary.DRAW_ON_TIME],
        [vocabulary.DRAW_BY_RULE] * 4,
        [NONE] * 4,
    ]
)
_WITH_NO_MOVE = np.array([NONE, vocabulary.WHITE_MATES, vocabulary.BLACK_MATES, vocabulary.STALEMATE])
_FULL = np.array([vocabulary.OUTCOMES[result] for result in RESULTS])


def full(results: Ints) -> Ints:
    """Among the 4,278 tokens, for places in `RESULTS`."""
    return _FULL[results]


def compact(
    results: Ints, terminations: list[bytes], is_over: NDArray[np.bool_], is_cut: NDArray[np.bool_]
) -> Ints:
    """Among the 1,980 tokens, or `NONE`. A game `is_over` if no move can follow its last."""
    endings = np.array(tags.each(_ending, terminations), np.int64)
    tokens: Ints = _COMPACT[endings, results]
    on_board = is_over & (endings == _OVER_THE_BOARD)
    tokens[on_board] = _WITH_NO_MOVE[results[on_board]]
    tokens[is_cut] = vocabulary.CUT
    return tokens


def _ending(termination: bytes) -> int:
    text = (tags.text(termination) or "").lower()
    return next((ending for ending, words in _ENDINGS.items() if words.search(text)), _OVER_THE_BOARD)
