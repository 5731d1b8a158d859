"""Chess on one thread, beside python-chess and the Rust `pgn-reader`.

The games are real, and each comes once in a round. `TARLAKE_PGN` names a plain PGN file to use instead.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import chess
import chess.pgn
import numpy as np
import rust_pgn_reader_python_binding as rust

import tarlake
from benchmarks.measure import interleaved, seconds, shared_data, table
from tarlake import transforms as T
from tarlake.chess.vocabulary import FIRST_OUTCOME, PAD, SIZE, uci
from tarlake.writers.chess import write_chess

_BATCH = 256
_MAX_PLY = 511  # so that hardly a game is cut
_MEMORY_GAMES = 100_000, 1_000_000
_WRITE = [sys.executable, "-m", "tarlake", "write", "chess", "--workers", "1"]
_START_UP = """
import time
import numpy as np
from tarlake.transforms import LegalMask
import tarlake.writers.conversion
start = time.perf_counter()
from tarlake.writers.chess import write_chess
from tarlake.chess import pgn, sections
list(pgn.read_games(b"1. e4", sections.boundaries(b"1. e4"), 255))
LegalMask()({"move_ids": np.array([797]), "game_length": 1})
print(time.perf_counter() - start)
"""


def run(folder: Path) -> None:
    shared = shared_data()
    source = os.environ.get("TARLAKE_PGN") or (shared and shared / "chess/lichess_2021-10.pgn")
    if not source:
        print("\nchess: left out, since it needs real games. Set TARLAKE_PGN to a file of about a thousand.")
        return
    _writing(Path(source), folder / "data")
    _legal_moves(folder / "data")
    _costs(Path(source), folder)


def _writing(source: Path, place: Path) -> None:
    def write() -> float:
        shutil.rmtree(place, ignore_errors=True)
        return seconds(partial(write_chess, source, place, max_ply=_MAX_PLY, workers=1))

    def parse() -> None:
        file = io.StringIO(source.read_text(errors="replace"))
        while chess.pgn.read_game(file):
            pass

    games = re.split(r"(?<=\n)(?=\[Event )", source.read_text(errors="replace"))
    times = interleaved(
        {
            "tarlake, PGN to committed shards": write,
            "rust-pgn-reader-python-binding, parsing alone": partial(
                seconds, partial(rust.parse_games_from_strings, games, num_threads=1)
            ),
            "python-chess, parsing alone": partial(seconds, parse),
        }
    )
    _compare(f"chess: reading {len(games):,} games", "Games a second", len(games), times)


def _legal_moves(place: Path) -> None:
    data = tarlake.open(place)
    batches = list(data.stream(_BATCH, shuffle=False, rank=0, world_size=1).map(T.ChessSequence(_MAX_PLY)))
    tokens = {uci(token): token for token in range(1, FIRST_OUTCOME) if token % 65 != 1 or token > 4096}
    moves = {token: chess.Move.from_uci(text) for text, token in tokens.items()}
    by_parts = {(move.from_square, move.to_square, move.promotion): token for token, move in moves.items()}

    def replay(batch: dict) -> np.ndarray:
        indices = []
        for game, (row, length) in enumerate(zip(batch["move_ids"].tolist(), batch["game_length"].tolist())):
            board, base = chess.Board(), game * (len(row) + 1) * SIZE
            for token in islice(row, length):
                legal = board.generate_legal_moves()
                indices += [base + by_parts[one.from_square, one.to_square, one.promotion] for one in legal]
                board.push(moves[token])
                base += SIZE
            indices.append(base + PAD)
        return np.array(indices)

    def each(work) -> None:
        for batch in batches:
            work(batch)

    np.testing.assert_array_equal(
        np.sort(T.LegalMask().batch(batches[0])["legal_indices"]), np.sort(replay(batches[0]))
    )
    contenders = {"tarlake": T.LegalMask().batch, "python-chess": replay}
    times = interleaved({name: partial(seconds, partial(each, work)) for name, work in contenders.items()}, 3)
    plies = sum(int(batch["game_length"].sum()) for batch in batches)
    _compare(f"chess: legal indices, in batches of {_BATCH} games", "Positions a second", plies, times)


def _compare(title: str, unit: str, count: int, times: dict[str, float]) -> None:
    *_, slowest = times.values()
    rows = [[name, f"{count / taken:,.0f}", f"{slowest / taken:.0f}×"] for name, taken in times.items()]
    table(title, ["", unit, "Ratio"], rows)


def _costs(source: Path, folder: Path) -> None:
    start_up = float(
        subprocess.run([sys.executable, "-c", _START_UP], capture_output=True, check=True).stdout
    )
    rows = [["Start-up: importing numba, and loading all kernels from the cache", f"{start_up:.2f} s"]]
    # Here the games repeat. Without their comments, a million of them take under 1 GB.
    text = re.sub(rb"\{[^}]*\}", b"", source.read_bytes()) + b"\n\n"
    for count in _MEMORY_GAMES:
        with (folder / "many.pgn").open("wb") as file:
            file.writelines([text] * -(-count // text.count(b"[Event ")))
        peak = _peak_memory([*_WRITE, str(folder / "many.pgn"), str(folder / "many")])
        rows.append([f"Peak memory of `write chess`, imports included: {count:,} games", f"{peak >> 20} MB"])
        shutil.rmtree(folder / "many")
    table("chess: costs", ["", "Measured"], rows)


def _peak_memory(command: list[str]) -> int:
    """The most anonymous memory that the process has, in bytes. Linux only."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) << 10 if found else 0)
            time.sleep(0.02)
        if process.returncode:
            raise RuntimeError(process.stderr.read().decode())
    return peak
