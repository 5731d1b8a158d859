"""From a move as people and programs write it to its token."""

import numpy as np

from tarlake.chess.bitboards import ALL, FILE_A, LAST_RANKS, NONE, ONE, RANK_1, Squares, lowest
from tarlake.chess.board import KING, KNIGHT, PAWN, QUEEN, ROOK, START, Board, piece_at, turn
from tarlake.chess.rules import castling_targets, is_safe, reach
from tarlake.chess.scanning import (
    CASTLING,
    CLOSE_VARIATION,
    DIGIT,
    JOINT,
    LETTER,
    OPEN_VARIATION,
    Text,
    after_dash,
    is_in,
    packed,
    peek,
    skip,
    word_at,
)
from tarlake.chess.vocabulary import FIRST_MOVE, PROMOTIONS
from tarlake.kernels import subroutine

# What `read_move` gives in place of a token.
ILLEGAL, NULL_MOVE, PROSE = -1, -2, -3

_ANY_PIECE = _NO_PIECE = 0
_PIECES = np.zeros(256, np.int64)
_PIECES[list(b"QRBNPK")] = range(QUEEN, KING + 1)
_PROMOTED = np.zeros(256, np.int8)
_PROMOTED[list(b"QRBN")] = _PROMOTED[list(b"qrbn")] = range(QUEEN, KNIGHT + 1)
_FIGURINES = np.tile(_PIECES[list(b"KQRBNP")], 2)  # ♔ to ♟
_FIGURINE_PREFIX, _FIRST_FIGURINE = packed("♔") & 0xFFFF, packed("♔") >> 16
_FILE_A, _RANK_1, _EQUALS, _SLASH, _BIG_O, _AT = b"a1=/O@"
_CHESSBASE_NULL = packed("Z0")
_ASCII = 128
# The last bytes of a BOM, a no-break space and an ellipsis, in UTF-8 and in Windows-1252.
_MAY_PRECEDE = np.isin(np.arange(256), list(b"\xbf\xa0\xa6\x85"))


@subroutine
def read_move(board: Board, text: Text, at: int) -> tuple[int, int]:
    """The token of the word at `at`, and where the word ends.

    The word begins with a letter, or is `0-0` or `0-0-0`. The board is not changed.
    """
    piece, sources, target, after = _castling(board, text, at)
    promotion = _NO_PIECE
    if after == at:
        piece, sources, target, after = _squares(text, at)
        if target >= 0 and (piece == PAWN or not piece):
            promotion, after = _promotion(text, after)
    letters = skip(text, after, LETTER)  # such as the `ep` of `exd6ep`
    stop = skip(text, letters, LETTER | DIGIT)
    if target >= 0 and stop == letters:
        return _token(board, piece, sources, target, promotion), stop
    if (stop == at + 2 and word_at(text, at, 2) == _CHESSBASE_NULL) or text[stop - 1] == _AT:
        return NULL_MOVE, stop
    is_part_of_move = stop == after and (after > at + 1 or target >= 0)
    is_lone_o = stop == at + 1 and text[at] == _BIG_O
    return (ILLEGAL if stop > letters or is_part_of_move or is_lone_o else PROSE), stop


@subroutine
def _castling(board: Board, text: Text, at: int) -> tuple[int, Squares, int, int]:
    """As `_squares`, for `O-O`, `0-0-0`, `OO` and the like."""
    count, after, ahead = 0, at, at
    while count <= 3 and is_in(text, ahead, CASTLING):
        count, after = count + 1, ahead + 1
        ahead = after_dash(text, after)
    if not 2 <= count <= 3 or is_in(text, after, LETTER):
        return _ANY_PIECE, NONE, -1, at
    home = 56 * turn(board) + 4
    return _ANY_PIECE, board[KING] & ONE << home, home + (2 if count == 2 else -2), after


@subroutine
def _coordinates(text: Text, at: int) -> tuple[int, int, int]:
    """A file and a rank, each -1 if it is left out, and where they end."""
    file = peek(text, at) - _FILE_A
    file, at = (file, at + 1) if 0 <= file < 8 else (-1, at)
    rank = peek(text, at) - _RANK_1
    return (file, rank, at + 1) if 0 <= rank < 8 else (file, -1, at)


@subroutine
def _squares(text: Text, at: int) -> tuple[int, Squares, int, int]:
    """The piece, the squares that it may come from, its target or else -1, and where all that ends."""
    piece, sources = _PIECES[text[at]], ALL
    if piece:
        at += 1
    elif at > 0 and text[at - 1] >= _ASCII:
        figurine = text[at - 1] - _FIRST_FIGURINE
        if at >= 3 and word_at(text, at - 3, 2) == _FIGURINE_PREFIX and 0 <= figurine < 12:
            piece = _FIGURINES[figurine]
        elif not _MAY_PRECEDE[text[at - 1]]:
            sources = NONE  # a piece in another alphabet, which must not pass for a pawn
    from_file, from_rank, middle = _coordinates(text, at)
    joined = is_in(text, middle, JOINT)
    file, rank, after = _coordinates(text, middle + joined)
    if file < 0 or rank < 0:
        if from_file < 0 or from_rank < 0:
            return piece, NONE, -1, after
        file, rank, after, from_file, from_rank = from_file, from_rank, middle, -1, -1
    if not piece and (from_file < 0 or from_rank < 0):
        piece, from_file = PAWN, file if from_file < 0 else from_file
    if from_file >= 0:
        sources &= FILE_A << from_file
    if from_rank >= 0:
        sources &= RANK_1 << 8 * from_rank
    return piece, sources, 8 * rank + file, after


@subroutine
def _promotion(text: Text, at: int) -> tuple[int, int]:
    """The piece in `Q`, `=Q`, `/Q` or `(Q)`, and where that ends."""
    sign = peek(text, at)
    enclosed = sign == OPEN_VARIATION and peek(text, at + 2) == CLOSE_VARIATION
    letter = at + (enclosed | (sign == _EQUALS) | (sign == _SLASH))
    piece = _PROMOTED[peek(text, letter)]
    return (piece, letter + 1 + enclosed) if piece else (_NO_PIECE, at)


@subroutine
def _token(board: Board, piece: int, sources: Squares, target: int, promotion: int) -> int:
    """The one legal move that fits, or else `ILLEGAL`."""
    own = board[turn(board)]
    sources &= own if piece == _ANY_PIECE else own & board[piece]
    castles = NONE
    if piece == _ANY_PIECE and sources:
        piece = piece_at(board, lowest(sources))
        if piece == KING:
            castles = castling_targets(board, lowest(sources))
            if (own & board[ROOK] & START[ROOK]) >> target & ONE:  # some engines write e1h1
                target += -1 if target & 7 else 2
                sources = sources if castles >> target & ONE else NONE
    found, source = 0, 0
    while sources:
        if (reach(board, piece, lowest(sources)) | castles) >> target & ONE and is_safe(
            board, lowest(sources), target
        ):
            found, source = found + 1, lowest(sources)
        sources &= sources - ONE
    promotes = piece == PAWN and LAST_RANKS >> target & ONE != NONE
    if found != 1 or promotes != (promotion != _NO_PIECE):
        return ILLEGAL
    token: int = PROMOTIONS[source, target & 7] + promotion - QUEEN
    return token if promotes else FIRST_MOVE + 64 * source + target
