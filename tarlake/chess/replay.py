"""Replays games, to list the legal moves before each ply."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.chess.board import START, Board, play, reset
from tarlake.chess.rules import MOST_MOVES, add_legal_moves
from tarlake.chess.vocabulary import FIRST_MOVE, FIRST_OUTCOME, FULL, PAD, SIZE, Vocabulary, of_first_moves
from tarlake.errors import InputError, whole_number
from tarlake.kernels import borrowed, kernel
from tarlake.runs import Ints
from tarlake.tensors import copy_to_array

_USUAL_MOVES = 40  # a position has about 30
_DONE, _FULL, _ILLEGAL = range(3)


def legal_indices(
    move_ids: NDArray[Any],
    lengths: NDArray[Any],
    seq_len: int,
    vocab_size: int = SIZE,
    name: Callable[[int], str] = "game {} of the batch".format,
    after_last: bool = False,
    vocabulary: Vocabulary | None = None,
) -> Ints:
    """`(game × seq_len + ply) × vocab_size + token` for each legal move, and for PAD after the last ply.

    `move_ids` is `[games, plies]`, and `lengths` says how many of each row are moves. The indices come by
    game and ply. An illegal move is an `InputError`, in which `name` names the game. With `after_last`,
    the moves that could follow the last ply take the place of PAD, if there are any. By default the games'
    first moves tell their `vocabulary`.
    """
    seq_len = whole_number("seq_len", seq_len, 1)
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
    if vocabulary is None:
        played = move_ids[lengths > 0]
        vocabulary = of_first_moves(played[:, 0] if len(played) else move_ids.ravel())
    if len(move_ids):
        vocab_size = whole_number("vocab_size", vocab_size, vocabulary.size)
    # Copies, so that the kernel is compiled for one layout and one dtype.
    moves = np.array(move_ids, np.int64, order="C")
    lengths = np.array(lengths, np.int64)
    own = vocabulary.own[:0]
    if vocabulary is not FULL:
        moves = vocabulary.full[np.where((moves >= 0) & (moves < vocabulary.size), moves, vocabulary.pad)]
        own = vocabulary.own
    room = (int(lengths.sum()) + len(lengths)) * _USUAL_MOVES + MOST_MOVES
    while True:
        out = np.empty(room, np.int64)
        status, count, game, ply = _replay(
            moves, lengths, seq_len, vocab_size, bool(after_last), own, START.copy(), out
        )
        if status == _DONE:
            return out[:count]
        if status == _ILLEGAL:
            token = int(move_ids[game, ply])
            move = vocabulary.uci(token) if token in vocabulary.moves else "no move"
            raise InputError(
                f"The token {token} ({move}) is illegal at ply {ply}, counted from 0, in {name(game)}. "
                "Games must begin at the usual start and have one vocabulary, as in `tarlake write chess`."
            )
        room *= 2


def next_moves(vocabulary: Vocabulary, move_ids: Any, game_length: Any = None) -> NDArray[np.bool_]:
    """The legal moves after each game's last, as a mask `[B, vocabulary.size]`. A game that has none has PAD.

    `move_ids` is `[B, plies]`. A game has `game_length` moves, or else those before its first PAD.
    """
    moves = np.asarray(copy_to_array(move_ids))
    if not moves.size:
        moves = moves.astype(np.int64)
    if game_length is None:
        lengths = np.logical_and.accumulate(np.atleast_1d(moves != vocabulary.pad), -1).sum(-1)
    else:
        lengths = np.asarray(copy_to_array(game_length))
    seq_len = max(moves.shape[-1:], default=0) + 1
    indices = legal_indices(moves, lengths, seq_len, vocabulary.size, after_last=True, vocabulary=vocabulary)
    games, plies, tokens = np.unravel_index(indices, (max(len(moves), 1), seq_len, vocabulary.size))
    is_last = plies == lengths[games]
    mask = np.zeros((len(moves), vocabulary.size), bool)
    mask[games[is_last], tokens[is_last]] = True
    return mask


def are_over(tokens: NDArray[np.uint16], starts: Ints, stops: Ints) -> NDArray[np.bool_]:
    """Whether no move can follow those from each start to its stop, which must be legal."""
    result = np.empty(len(starts), bool)
    _are_over(tokens, starts.copy(), stops.copy(), START.copy(), np.empty(MOST_MOVES, np.int64), result)
    return result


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
def _are_over(
    tokens: NDArray[np.uint16], starts: Ints, stops: Ints, board: Board, out: Ints, result: NDArray[np.bool_]
) -> None:
    board = borrowed(board)
    out = borrowed(out)
    for game in range(len(starts)):
        reset(board)
        for at in range(starts[game], stops[game]):
            play(board, tokens[at])
        result[game] = add_legal_moves(board, 0, out, 0) == 0


@kernel
def _replay(
    moves: Ints,
    lengths: Ints,
    seq_len: int,
    vocab_size: int,
    after_last: bool,
    own: NDArray[np.uint16],
    board: Board,
    out: Ints,
) -> tuple[int, int, int, int]:
    """Gives the status, how much of `out` is filled, and the game and ply at which it stopped.

    Unless `own` is empty, it has the token to list for each of the 4,278.
    """
    board = borrowed(board)
    out = borrowed(out)
    count = 0
    for game in range(len(lengths)):
        reset(board)
        for ply in range(lengths[game] + 1):
            if count + MOST_MOVES > len(out):
                return _FULL, count, game, ply
            base = (game * seq_len + ply) * vocab_size
            first = count
            if ply < lengths[game] or after_last:
                count = add_legal_moves(board, base, out, count)
            if ply < lengths[game]:
                token = moves[game, ply]
                is_legal = False
                for at in range(np.uint64(first), np.uint64(count)):
                    is_legal |= out[at] - base == token
                if not is_legal:
                    return _ILLEGAL, count, game, ply
                play(board, token)
            elif count == first:
                out[count] = base + PAD
                count += 1
            if len(own):
                for at in range(np.uint64(first), np.uint64(count)):
                    out[at] = base + own[out[at] - base]
    return _DONE, count, 0, 0
