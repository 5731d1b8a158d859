"""Which moves are legal."""

import numpy as np
from numpy.typing import NDArray

from tarlake.chess.bitboards import (
    ALL,
    ALONG_FILE,
    ALONG_RANK,
    ANTIDIAGONAL,
    DIAGONAL,
    KING_ATTACKS,
    KNIGHT_ATTACKS,
    LAST_RANKS,
    NONE,
    ONE,
    PAWN_ATTACKS,
    PAWN_JUMPS,
    PAWN_STEPS,
    Squares,
    lowest,
    slide,
)
from tarlake.chess.board import (
    BISHOP,
    BLACK,
    CASTLING,
    EN_PASSANT,
    KING,
    KNIGHT,
    PAWN,
    QUEEN,
    ROOK,
    WHITE,
    Board,
    turn,
)
from tarlake.chess.vocabulary import FIRST_MOVE, PROMOTIONS
from tarlake.kernels import subroutine

MOST_MOVES = 256  # no position that a game can reach has over 218

_SHORT_GAP, _LONG_GAP = np.uint64(0b01100000), np.uint64(0b00001110)  # between king and rook, on rank 1


@subroutine
def attackers(board: Board, square: int, occupied: Squares) -> Squares:
    """The opponent's pieces that attack a square, if just these squares block their way."""
    side = turn(board)
    straight = slide(ALONG_RANK, square, occupied) | slide(ALONG_FILE, square, occupied)
    slanted = slide(DIAGONAL, square, occupied) | slide(ANTIDIAGONAL, square, occupied)
    found: Squares = (
        straight & (board[ROOK] | board[QUEEN])
        | slanted & (board[BISHOP] | board[QUEEN])
        | KNIGHT_ATTACKS[square] & board[KNIGHT]
        | KING_ATTACKS[square] & board[KING]
        | PAWN_ATTACKS[side, square] & board[PAWN]
    ) & board[side ^ 1]
    return found


@subroutine
def is_safe(board: Board, source: int, target: int) -> bool:
    """Whether the mover's king is out of check after this move."""
    king, taken = lowest(board[KING] & board[turn(board)]), ONE << target
    if taken == board[EN_PASSANT] and board[PAWN] >> source & ONE:
        taken = ONE << (target ^ 8)
    occupied = (board[WHITE] | board[BLACK]) & ~(ONE << source | taken) | ONE << target
    return not attackers(board, target if source == king else king, occupied) & ~taken


@subroutine
def castling_targets(board: Board, king: int) -> Squares:
    """Where the king may castle to, if it is safe there."""
    rooks, occupied = board[CASTLING] & board[turn(board)], board[WHITE] | board[BLACK]
    targets = NONE
    while rooks:
        way, gap = (1, _SHORT_GAP) if lowest(rooks) > king else (-1, _LONG_GAP)
        rooks &= rooks - ONE
        if not gap << (king & 56) & occupied:
            checks = attackers(board, king, occupied) | attackers(board, king + way, occupied)
            targets |= NONE if checks else ONE << (king + 2 * way)
    return targets


@subroutine
def reach(board: Board, piece: int, source: int) -> Squares:
    """Where a piece can go, but for castling and whether its king is then safe."""
    side, occupied = turn(board), board[WHITE] | board[BLACK]
    targets: Squares = NONE
    if piece == PAWN:
        targets = PAWN_STEPS[side, source] & ~occupied
        targets |= PAWN_JUMPS[side, source] & ~occupied & (ALL if targets else NONE)
        targets |= PAWN_ATTACKS[side, source] & (occupied | board[EN_PASSANT])
    elif piece == KNIGHT:
        targets = KNIGHT_ATTACKS[source]
    elif piece == KING:
        targets = KING_ATTACKS[source]
    else:
        if piece != BISHOP:
            targets |= slide(ALONG_RANK, source, occupied) | slide(ALONG_FILE, source, occupied)
        if piece != ROOK:
            targets |= slide(DIAGONAL, source, occupied) | slide(ANTIDIAGONAL, source, occupied)
    open_to: Squares = ~(board[side] | board[KING])  # after a null move, a king may stand in check
    return np.uint64(targets & open_to)


@subroutine
def _constrained(board: Board) -> Squares:
    """A set with every piece that may have an unsafe move. Only their moves need to be tried out."""
    side, occupied = turn(board), board[WHITE] | board[BLACK]
    own, king = board[side], lowest(board[KING] & board[side])
    if attackers(board, king, occupied):
        return ALL
    pieces: Squares = board[KING]
    if board[EN_PASSANT]:
        pieces |= PAWN_ATTACKS[side ^ 1, lowest(board[EN_PASSANT])]
    for line in range(ANTIDIAGONAL + 1):
        shields = slide(line, king, occupied) & own
        sliders = (board[QUEEN] | board[ROOK if line < DIAGONAL else BISHOP]) & ~own
        pieces |= shields if slide(line, king, occupied ^ shields) & sliders else NONE
    return pieces


@subroutine
def _safe_targets(board: Board, source: int, targets: Squares) -> Squares:
    safe = NONE
    while targets:
        safe |= ONE << lowest(targets) if is_safe(board, source, lowest(targets)) else NONE
        targets &= targets - ONE
    return safe


@subroutine
def add_legal_moves(board: Board, base: int, out: NDArray[np.int64], count: int) -> int:
    """Put `base` plus each legal move's token in `out`, from `count` on, and give the new count.

    `out` must have room for `MOST_MOVES` more.
    """
    own, constrained = board[turn(board)], _constrained(board)
    for piece in range(QUEEN, KING + 1):
        sources = board[piece] & own
        while sources:
            source = lowest(sources)
            sources &= sources - ONE
            targets = reach(board, piece, source)
            if constrained >> source & ONE:
                if piece == KING:
                    targets |= castling_targets(board, source)
                targets = _safe_targets(board, source, targets)
            promotes = piece == PAWN and targets & LAST_RANKS != NONE
            while targets:
                if promotes:
                    for choice in range(KNIGHT - QUEEN + 1):
                        out[count] = base + PROMOTIONS[source, lowest(targets) & 7] + choice
                        count += 1
                else:
                    out[count] = base + FIRST_MOVE + 64 * source + lowest(targets)
                    count += 1
                targets &= targets - ONE
    return count
