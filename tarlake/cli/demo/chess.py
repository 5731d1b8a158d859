"""Chess: random games as PGN, read back as sequences with their legal moves."""

import random
from pathlib import Path
from typing import Any

import tarlake
from tarlake import transforms as T
from tarlake.chess.board import START
from tarlake.chess.replay import advance
from tarlake.chess.vocabulary import uci
from tarlake.cli.demo.tour import Tour
from tarlake.writers.chess import write_chess

_GAMES, _PLIES = 400, 80
_RESULTS = ["1-0", "0-1", "1/2-1/2"]


def tour(scratch: Path, url: str) -> Tour:
    rng = random.Random(0)
    source = scratch / "games.pgn"
    source.write_text("".join(_game(rng) for _ in range(_GAMES)))
    write_chess([source], url, mode="overwrite")
    data = tarlake.open(url).where("white_elo >= 1200")
    return Tour(
        [url],
        lambda: data.stream(32, rank=0, world_size=1).map(T.ChessSequence()).map(T.LegalMask()),
        _caption,
    )


def _game(rng: random.Random) -> str:
    board, moves, token = START.copy(), [], None
    for _ in range(rng.randrange(_PLIES // 4, _PLIES)):
        if not (legal := advance(board, token)):
            break
        token = rng.choice(legal)
        moves.append(uci(token))
    result = rng.choice(_RESULTS)
    tags = {"Result": result, "WhiteElo": rng.randrange(800, 2800), "BlackElo": rng.randrange(800, 2800)}
    tags |= {"Date": "2025.01.01", "TimeControl": "60+0", "Termination": "Normal", "ECO": "A00"}
    return (
        "".join(f'[{name} "{value}"]\n' for name, value in tags.items()) + f"\n{' '.join(moves)} {result}\n\n"
    )


def _caption(batch: Any) -> str:
    opening = " ".join(map(uci, batch["move_ids"][0, :4].tolist()))
    moves = len(batch["legal_indices"]) - len(batch["game_length"])
    return f"Its first game opens {opening}. Its positions have {moves:,} legal moves, worked out just now."
