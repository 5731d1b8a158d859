"""Feeds the kernels damaged input. As a program, under NUMBA_BOUNDSCHECK=1, it fails on any stray index."""

import random
from contextlib import suppress

import numpy as np

from tarlake.chess import pgn, sections
from tarlake.chess.board import START
from tarlake.chess.replay import _replay, legal_indices
from tarlake.errors import InputError
from tests.chess import oracle

_PIECES = [
    *(bytes([byte]) for byte in b'{}()[]"\\;%$\n\r \0\xff.-=@*/x018abhKQNOZ'),
    *(b"\n\n", b"--", b"0-0", b"O-O-O", b"1-0", b"1/2-1/2", b"\n1. ", b'\n[Event "', b'[FEN "8"]\n', b"=Q"),
    *(b"e1h1", b"e8a8", b"a1a8", b"h8h1q", b"Kxe8", "♞".encode(), "\ufeff".encode()),
]


def damaged_texts(count, seed):
    rng = random.Random(seed)
    games = [
        oracle.pgn(oracle.random_game(number, 10 + 5 * number), ECO=number).encode() for number in range(20)
    ]
    for _ in range(count):
        text = bytearray(b"".join(rng.choices(games, k=rng.randrange(4))))
        for _ in range(rng.randrange(8)):
            at = rng.randrange(len(text) + 1)
            added = rng.choice([b"".join(rng.choices(_PIECES, k=rng.randrange(6))), rng.randbytes(3)])
            text[at : at + rng.choice([0, 0, 1, 5, 50])] = added
        yield bytes(text[: rng.randrange(len(text) + 1)] if rng.random() < 0.5 else text)


def main():
    with suppress(IndexError):
        game = np.zeros((1, 0), int), np.ones(1, int)
        _replay(*game, 2, 4278, False, np.zeros(0, np.uint16), START.copy(), np.zeros(999, int))
        raise SystemExit("Bounds are not checked.")
    rng, sound = np.random.default_rng(0), 0
    for data in damaged_texts(5000, seed=0):
        cuts = np.sort(rng.integers(len(data) + 1, size=8))
        max_ply = int(rng.choice([1, 30, 255]))
        list(pgn.read_games(data, cuts, max_ply, are_rows=True))
        for games in pgn.read_games(data, sections.boundaries(data), max_ply):
            for row in games.table[games.table[:, pgn.STATUS] == pgn.SOUND]:
                length = np.minimum(row[pgn.PLIES : pgn.PLIES + 1], max_ply)
                moves = games.tokens[None, row[pgn.FIRST_TOKEN] + 1 :][:, : length[0]].astype(np.int64)
                legal_indices(moves, length, max_ply + 1)  # what the reader accepts is legal
                sound += 1
                if moves.size:
                    moves[0, rng.integers(moves.size)] = rng.choice(
                        [rng.integers(-9, 4300), 2**63 - 1, -(2**63)]
                    )
                with suppress(InputError):
                    legal_indices(moves, length + rng.integers(-1, 2), max_ply + 1)
    print(sound)


if __name__ == "__main__":
    main()
