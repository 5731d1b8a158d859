import chess
import numpy as np
import pytest

from tarlake.chess import board as parts
from tarlake.chess import vocabulary
from tarlake.chess.diagrams import board_after
from tarlake.chess.replay import advance, legal_indices
from tarlake.errors import InputError
from tests.chess import oracle

# From "Perft Results" on the Chess Programming Wiki: the counts at depths 1, 2, …
PERFT = {
    chess.STARTING_FEN: [20, 400, 8_902, 197_281, 4_865_609],
    "r3k2r/p1ppqpb1/bn2pnp1/3PN3/1p2P3/2N2Q1p/PPPBBPPP/R3K2R w KQkq - 0 1": [48, 2_039, 97_862, 4_085_603],
    "8/2p5/3p4/KP5r/1R3p1k/8/4P1P1/8 w - - 0 1": [14, 191, 2_812, 43_238, 674_624],
    "r3k2r/Pppp1ppp/1b3nbN/nP6/BBP1P3/q4N2/Pp1P2PP/R2Q1RK1 w kq - 0 1": [6, 264, 9_467, 422_333],
    "rnbq1k1r/pp1Pbppp/2p5/8/2B5/8/PPP1NnPP/RNBQK2R w KQ - 1 8": [44, 1_486, 62_379, 2_103_487],
    "r4rk1/1pp1qppp/p1np1n2/2b1p1B1/2B1P1b1/P1NP1N2/1PP1QPPP/R4RK1 w - - 0 10": [
        46,
        2_079,
        89_890,
        3_894_594,
    ],
}


def position(fen):
    known, board = chess.Board(fen), np.zeros_like(parts.START)
    board[parts.WHITE], board[parts.BLACK] = known.occupied_co[chess.WHITE], known.occupied_co[chess.BLACK]
    for name in ("QUEEN", "ROOK", "BISHOP", "KNIGHT", "PAWN", "KING"):
        board[getattr(parts, name)] = getattr(known, f"{name.lower()}s")
    board[parts.CASTLING] = known.castling_rights
    board[parts.EN_PASSANT] = 0 if known.ep_square is None else 1 << known.ep_square
    board[parts.TURN] = parts.WHITE if known.turn == chess.WHITE else parts.BLACK
    return board


def indices_of(games, seq_len):
    moves = np.zeros((len(games), seq_len - 1), np.int16)
    for row, game in zip(moves, games):
        row[: len(game)] = list(map(oracle.token, game))
    return sorted(legal_indices(moves, np.array(list(map(len, games))), seq_len).tolist())


@pytest.mark.parametrize(("fen", "published"), PERFT.items())
def test_perft_gives_the_published_counts(fen, published):
    counts = [0] * len(published)

    def visit(board, move, depth):
        legal = advance(board, move)
        counts[depth] += len(legal)
        if depth + 1 < len(counts):
            for token in legal:
                visit(board.copy(), token, depth + 1)

    visit(position(fen), None, 0)
    assert counts == published


@pytest.mark.parametrize(
    ("fen", "move", "is_legal"),
    [
        ("8/8/8/K2pP2r/8/8/8/7k w - d6 0 1", "e5d6", False),  # both pawns would leave the king's rank
        ("7k/5b2/8/3pP3/8/1K6/8/8 w - d6 0 1", "e5d6", False),  # the taken pawn shields the king
        ("7k/8/8/3pP3/4K3/8/8/8 w - d6 0 1", "e5d6", True),  # it takes the pawn that gives check
        ("1b5k/8/8/3pP3/8/6K1/8/8 w - d6 0 1", "e5d6", True),  # along its pin
        ("1k3r2/8/8/8/8/8/8/R3K2R w KQ - 0 1", "e1g1", False),
        ("1k2r3/8/8/8/8/8/8/R3K2R w KQ - 0 1", "e1c1", False),
        ("1r5k/8/8/8/8/8/8/R3K3 w Q - 0 1", "e1c1", True),  # only the rook passes an attacked square
        ("r3k3/1P6/8/8/8/8/8/7K w q - 0 1", "b7a8n", True),
        ("R6R/3Q4/1Q4Q1/4Q3/2Q4Q/Q4Q2/pp1Q4/kBNN1KB1 w - - 0 1", "b1a2", True),  # 218 moves
    ],
)
def test_a_hard_position_has_the_moves_of_python_chess(fen, move, is_legal):
    found = sorted(map(vocabulary.uci, advance(position(fen))))
    assert found == sorted(one.uci() for one in chess.Board(fen).legal_moves)
    assert (move in found) == is_legal


def test_random_games_have_the_legal_moves_of_python_chess():
    games = [oracle.random_game(seed) for seed in range(60)]
    assert {move.promotion for game in games for move in game} == {None, 2, 3, 4, 5}
    assert indices_of(games, 201) == oracle.legal_indices(games, 201)


@pytest.mark.parametrize("name", ["lichess_2021-10.pgn", "pychess_dortmund.pgn"])
def test_real_games_have_the_legal_moves_of_python_chess(shared, name):
    games = [
        list(one.mainline_moves()) for one in oracle.games((shared / "chess" / name).read_text("latin-1"))
    ]
    assert indices_of(games, 400) == oracle.legal_indices(games, 400)


def test_games_with_many_moves_outgrow_the_first_buffer():
    board, moves = chess.Board(), "e4 e5 d4 d5 Qh5 Qh4 Bc4 Bc5 Bf4 Bf5 Nc3 Nc6" + " Nf3 Nf6 Ng1 Ng8" * 40
    for move in moves.split():
        board.push_san(move)
    expected = oracle.legal_indices([board.move_stack], 200)
    assert len(expected) > 45 * len(board.move_stack)
    assert indices_of([board.move_stack], 200) == expected


def test_every_move_has_the_token_that_the_manual_gives():
    assert [vocabulary.uci(token) for token in (2, 4097, 4132, 4157, 4185, 4272)] == [
        *("a1b1", "a7a8q", "b7a8n", "a7b8q", "a2a1q", "g2h1n")
    ]
    for token in range(1, 4273):
        if (text := vocabulary.uci(token))[:2] != text[2:]:
            assert oracle.token(chess.Move.from_uci(text)) == token
    for token in (0, 4273, -1):
        with pytest.raises(InputError, match="from 1 to 4272"):
            vocabulary.uci(token)


def test_a_diagram_shows_the_board_of_python_chess():
    for seed in range(12):
        moves, board = oracle.random_game(seed, 120), chess.Board()
        tokens = np.array([*oracle.tokens("1-0", moves), 0, 0], np.uint16)
        for ply, move in enumerate(moves):
            assert board_after(tokens, ply) == str(board).replace(" ", "").split()
            board.push(move)
        assert board_after(tokens) == str(board).replace(" ", "").split()
