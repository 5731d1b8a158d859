"""A game's board as text, for people to look at."""

from collections.abc import Iterable

from tarlake.chess.vocabulary import FIRST_MOVE, FIRST_OUTCOME, MOVES, PROMOTION_PIECES

_EMPTY = "."
_START = "RNBQKBNR" + "P" * 8 + _EMPTY * 32 + "p" * 8 + "rnbqkbnr"


def board_after(tokens: Iterable[int], plies: int | None = None) -> list[str]:
    """The ranks, from the eighth down, after the first `plies` moves or else all: `rnbqkbnr`, `pppp.ppp`, …

    White is in capitals. Tokens that are not moves are passed over, and moves are not checked.
    """
    squares = list(_START)
    moves = [int(token) for token in tokens if FIRST_MOVE <= token < FIRST_OUTCOME]
    for source, target, promotion in MOVES[moves[:plies]].tolist():
        piece, rank = squares[source], source - source % 8
        if piece in "Pp" and squares[target] == _EMPTY:
            squares[rank + target % 8] = _EMPTY  # en passant; in a push this is the pawn's own square
        if piece in "Kk" and abs(target - source) == 2:
            corner = rank + 7 * (target > source)
            squares[corner], squares[(source + target) // 2] = _EMPTY, squares[corner]
        if promotion >= 0:
            piece = PROMOTION_PIECES[promotion].upper() if piece.isupper() else PROMOTION_PIECES[promotion]
        squares[source], squares[target] = _EMPTY, piece
    return ["".join(squares[rank : rank + 8]) for rank in range(56, -8, -8)]
