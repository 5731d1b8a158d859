"""Replays games, to list the legal moves before each ply."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.chess.board import START, Board, play, reset
from tarlake.chess.rules import MOST_MOVES, add_legal_moves
from tarlake.chess.vocabulary import FIRST_MOVE, FIRST_OUTCOME, PAD, SIZE, uci
from tarlake.errors import InputError, whole_number
from tarlake.kernels import borrowed, kernel
from tarlake.runs import Ints

_USUAL_MOVES = 40  # a position has about 30
_DONE, _FULL, _ILLEGAL = range(3)


def legal_indices(
    move_ids: NDArray[Any],
    lengths: NDArray[Any],
    seq_len: int,
    vocab_size: int = SIZE,
    name: Callable[[int], str] = "game {} of the batch".format,
) -> Ints:
    """`(game × seq_len + ply) × vocab_size + token` for each legal move, and for PAD after the last ply.

    `move_ids` is `[games, plies]`, and `lengths` says how many of each row are moves. The indices come by
    game and ply. An illegal move is an `InputError`, in which `name` names the game.
    """
    seq_len, vocab_size = whole_number("seq_len", seq_len, 1), whole_number("vocab_size", vocab_size, SIZE)
    kinds = {move_ids.dtype.kind, lengths.dtype.kind}
    if move_ids.ndim != 2 or lengths.shape != move_ids.shape[:1] or not kinds <= {"i", "u"}:
        raise InputError(
            "Legal moves need whole numbers: 'move_ids' as [B, max_ply] and 'game_length' as [B], not "
            f"{move_ids.dtype} {list(move_ids.shape)} and {lengths.dtype} {list(lengths.shape)}."
        )
    most = min(move_ids.shape[1], seq_len - 1)
    for game in np.flatnonzero((lengths < 0) | (lengths > most))[:1]:
        raise InputError(
            f"The 'game_length' of {name(int(game))} is {lengths[game]}, but 'move_ids' has "
            f"{move_ids.shape[1]} places and seq_len is {seq_len}. Make seq_len max_ply + 1."
        )
    # Copies, so that the kernel is compiled for one layout and one dtype.
    moves, lengths = np.array(move_ids, np.int64, order="C"), np.array(lengths, np.int64)
    room = (int(lengths.sum()) + len(lengths)) * _USUAL_MOVES + MOST_MOVES
    while True:
        out = np.empty(room, np.int64)
        status, count, game, ply = _replay(moves, lengths, seq_len, vocab_size, START.copy(), out)
        if status == _DONE:
            return out[:count]
        if status == _ILLEGAL:
            token = move_ids[game, ply]
            move = uci(token) if FIRST_MOVE <= token < FIRST_OUTCOME else "no move"
            raise InputError(
                f"The token {token} ({move}) is illegal at ply {ply}, counted from 0, in {name(game)}. "
                "Games must begin at the usual start, as those of `tarlake write chess` do."
            )
        room *= 2


def advance(board: Board, token: int | None = None) -> list[int]:
    """Make a legal move on the board, if one is given, and list the legal moves that there are then."""
    out = np.empty(MOST_MOVES, np.int64)
    token = PAD if token is None else whole_number("token", token, FIRST_MOVE, FIRST_OUTCOME - 1)
    return list(out[: _advance(board, token, out)].tolist())


@kernel
def _advance(board: Board, token: int, out: Ints) -> int:
    if token != PAD:
        play(board, token)
    return add_legal_moves(board, 0, out, 0)


@kernel
def _replay(
    moves: Ints, lengths: Ints, seq_len: int, vocab_size: int, board: Board, out: Ints
) -> tuple[int, int, int, int]:
    """Gives the status, how much of `out` is filled, and the game and ply at which it stopped."""
    board = borrowed(board)
    out = borrowed(out)
    count = 0
    for game in range(len(lengths)):
        reset(board)
        for ply in range(lengths[game] + 1):
            if count + MOST_MOVES > len(out):
                return _FULL, count, game, ply
            base, first = (game * seq_len + ply) * vocab_size, count
            if ply == lengths[game]:
                out[count] = base + PAD
                count += 1
                break
            count = add_legal_moves(board, base, out, count)
            token, is_legal = moves[game, ply], False
            for at in range(np.uint64(first), np.uint64(count)):
                is_legal |= out[at] - base == token
            if not is_legal:
                return _ILLEGAL, count, game, ply
            play(board, token)
    return _DONE, count, 0, 0
