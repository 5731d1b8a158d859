import chess
import numpy as np
import pytest
import torch

from tarlake import InputError
from tarlake.chess import vocabulary
from tarlake.chess.replay import next_moves
from tarlake.chess.vocabulary import COMPACT, FULL
from tests.chess import oracle

# As PAWN's engine lists them, and its tests.
PUBLISHED = {0: "a1b1", 8: "a1b2", 21: "a1c2", 22: "a1b3", 23: "b1a1", 317: "e2e4", 1791: "h8f7"}
PUBLISHED |= {1792: "a2a1q", 1795: "a2a1n", 1804: "b2a1q", 1880: "a7a8q", 1967: "h7g8n"}
TOKENS = {FULL: oracle.token, COMPACT: oracle.compact_token}


def test_the_1980_tokens_are_the_published_ones():
    assert {token: COMPACT.uci(token) for token in PUBLISHED} == PUBLISHED
    assert [COMPACT.uci(token) for token in COMPACT.moves] == oracle.COMPACT_MOVES
    assert (COMPACT.token("e2e4"), FULL.token("e2e4"), COMPACT.pad) == (317, 797, 1968)
    with pytest.raises(InputError, match="'a1b4' is no move"):
        COMPACT.token("a1b4")


@pytest.mark.parametrize("own", TOKENS)
def test_the_first_move_of_a_game_tells_its_vocabulary(own):
    for token in [own.pad, *map(TOKENS[own], chess.Board().legal_moves)]:
        assert vocabulary.of_first_moves(np.array([token])) is own


@pytest.mark.parametrize("own", TOKENS)
def test_the_next_moves_are_those_of_python_chess(own):
    (mate,) = oracle.games("1. f3 e5 2. g4 Qh4#")
    games = [[], list(mate.mainline_moves()), *(oracle.random_game(seed, 9 * seed) for seed in range(1, 12))]
    moves = np.full((len(games), 99), own.pad)
    expected = []
    for row, game in zip(moves, games):
        row[: len(game)] = list(map(TOKENS[own], game))
        board = chess.Board()
        for move in game:
            board.push(move)
        expected.append(sorted(map(TOKENS[own], board.legal_moves)) or [own.pad])
    for mask in (next_moves(own, moves), next_moves(own, torch.tensor(moves), list(map(len, games)))):
        assert mask.shape == (len(games), own.size)
        assert [np.flatnonzero(row).tolist() for row in mask] == expected
    assert next_moves(own, [[], []]).sum(1).tolist() == [20, 20]
    with pytest.raises(InputError, match=r"\(e2e4\) is illegal at ply 1"):
        next_moves(own, [[own.token("e2e4")] * 2])
    with pytest.raises(InputError, match=r"\[B, max_ply\]"):
        next_moves(own, [own.token("e2e4")])
