"""What python-chess says, in the vocabulary as the manual spells it out."""

import io
import random

import chess
import chess.pgn

OUTCOMES = {"1-0": 4273, "0-1": 4274, "1/2-1/2": 4276}

_FILES = "abcdefgh"
_PAIRS = [
    source + ranks[0] + target + ranks[1]
    for ranks in ("78", "21")
    for sources, targets in ((_FILES, _FILES), (_FILES[1:], _FILES), (_FILES, _FILES[1:]))
    for source, target in zip(sources, targets)
]


def token(move):
    if move.promotion:
        return 4097 + 4 * _PAIRS.index(move.uci()[:4]) + "qrbn".index(move.uci()[4])
    return 1 + 64 * move.from_square + move.to_square


def _compact_moves():
    for source in chess.SQUARES:
        for piece in (chess.QUEEN, chess.KNIGHT):
            board = chess.BaseBoard.empty()
            board.set_piece_at(source, chess.Piece(piece, chess.WHITE))
            yield from (chess.Move(source, target).uci() for target in board.attacks(source))
    for ranks in ("21", "78"):
        for file, targets in zip(_FILES, ["ab", "bac", "cbd", "dce", "edf", "feg", "gfh", "hg"]):
            yield from (file + ranks[0] + target + ranks[1] + piece for target in targets for piece in "qrbn")


COMPACT_MOVES = list(_compact_moves())


def compact_token(move):
    return COMPACT_MOVES.index(move.uci())


def tokens(result, moves):
    return [OUTCOMES.get(result, 4277), *map(token, moves)]


def games(text):
    file = io.StringIO(text)
    return list(iter(lambda: chess.pgn.read_game(file), None))


def legal_indices(games, seq_len, vocab_size=4278):
    """Sorted, for games that are lists of moves."""
    indices = []
    for number, moves in enumerate(games):
        board = chess.Board()
        for ply, move in enumerate(moves):
            indices += [(number * seq_len + ply) * vocab_size + token(one) for one in board.legal_moves]
            board.push(move)
        indices.append((number * seq_len + len(moves)) * vocab_size)
    return sorted(indices)


def random_game(seed, plies=200):
    """It favours pawns, and the rare moves once they are possible."""
    rng, board = random.Random(seed), chess.Board()
    while len(board.move_stack) < plies and (legal := list(board.legal_moves)):
        rare = [one for one in legal if one.promotion or board.is_en_passant(one) or board.is_castling(one)]
        pawns = [one for one in legal if board.piece_type_at(one.from_square) == chess.PAWN]
        board.push(rng.choice(rng.choice([rare, pawns, legal]) or legal))
    return board.move_stack


def movetext(moves):
    return chess.Board().variation_san(moves)


def pgn(moves, result="1-0", **tags):
    header = "".join(
        f'[{name} "{value}"]\n' for name, value in {"Event": "?", "Result": result, **tags}.items()
    )
    return f"{header}\n{moves if isinstance(moves, str) else movetext(moves)} {result}\n\n"
