"""A position, and how a move changes it."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.chess.bitboards import NONE, ONE, Squares
from tarlake.chess.vocabulary import MOVES
from tarlake.kernels import subroutine

Board: TypeAlias = NDArray[Squares]

# What a board holds. Sides index the pawns' tables, and QUEEN to KNIGHT are in the vocabulary's order.
WHITE, BLACK, QUEEN, ROOK, BISHOP, KNIGHT, PAWN, KING = range(8)
CASTLING = 8  # the rooks that may still castle
EN_PASSANT = 9  # the square that a pawn has just jumped over
TURN = 10  # WHITE or BLACK

START = np.zeros(TURN + 1, np.uint64)
START[WHITE], START[BLACK] = 0x000000000000FFFF, 0xFFFF000000000000
START[QUEEN], START[KING] = 0x0800000000000008, 0x1000000000000010
START[BISHOP], START[KNIGHT] = 0x2400000000000024, 0x4200000000000042
START[ROOK] = START[CASTLING] = 0x8100000000000081
START[PAWN] = 0x00FF00000000FF00

_HOME_RANKS = np.array([0xFF, 0xFF << 56], np.uint64)


@subroutine
def reset(board: Board) -> None:
    for part in range(len(START)):
        board[part] = START[part]


@subroutine
def turn(board: Board) -> int:
    return np.int64(board[TURN]) & 1  # type: ignore[return-value]


@subroutine
def piece_at(board: Board, square: int) -> int:
    """The kind of piece on an occupied square."""
    piece = 0
    for kind in range(QUEEN, KING + 1):
        piece += kind if board[kind] >> square & ONE else 0
    return piece


@subroutine
def pass_turn(board: Board) -> None:
    board[EN_PASSANT] = NONE
    board[TURN] ^= ONE


@subroutine
def play(board: Board, token: int) -> None:
    """Make a move, which must be legal."""
    source, target, promotion = MOVES[token, 0] & 63, MOVES[token, 1] & 63, MOVES[token, 2]
    side, piece = turn(board), piece_at(board, source)
    left, entered = ONE << source, ONE << target
    emptied = left | entered
    if piece == PAWN and entered == board[EN_PASSANT]:
        emptied |= ONE << (target ^ 8)
    for part in range(CASTLING + 1):
        board[part] &= ~emptied
    board[side] |= entered
    board[piece if promotion < 0 else QUEEN + promotion] |= entered
    pass_turn(board)

    passed = ONE << ((source + target) >> 1)
    if piece == PAWN and source ^ target == 16:
        board[EN_PASSANT] = passed
    elif piece == KING:
        board[CASTLING] &= ~_HOME_RANKS[side]
        if target - source == 2 or source - target == 2:
            rook_move = passed | ONE << (source + 3 if target > source else source - 4)
            board[ROOK] ^= rook_move
            board[side] ^= rook_move
