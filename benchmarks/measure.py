"""Timing contenders in turns, and printing the result as a Markdown table."""

import gc
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

ROUNDS = 5

_LEAST_SECONDS = 0.7


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rate(work: Callable[[], float]) -> Callable[[], float]:
    """From work that returns how much it did, to a function that gives how much it does a second."""

    def measure() -> float:
        done: list[float] = []
        elapsed = seconds(lambda: done.append(work()))
        return done[0] / elapsed

    return measure


def sustained(measure: Callable[[], float]) -> Callable[[], float]:
    """A rate over repeats that last a while: a shared machine's speed swings many times a second."""

    def repeated() -> float:
        found, start = [], time.perf_counter()
        while not found or time.perf_counter() - start < _LEAST_SECONDS:
            found.append(measure())
        return statistics.harmonic_mean(found)

    return repeated


def interleaved(
    contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS, warm_up: bool = True
) -> dict[str, float]:
    """The median of each one's results. They take turns, after a round that warms caches and is dropped."""
    gc.collect()
    gc.freeze()  # or whoever makes the most objects would pay for scanning everyone's imports
    results: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, contender in contenders.items():
            results[name].append(contender())
    gc.unfreeze()
    return {name: statistics.median(found[warm_up:]) for name, found in results.items()}


def into_page_cache(folder: Path) -> None:
    """The peers' files are there from their writing, but tarlake drops the shards that it has synced."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    print(f"\n{title}\n")
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|", flush=True)


def shared_data() -> Path | None:
    """The folder of real public files, if it is there."""
    folder = Path(os.environ.get("TARLAKE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
    return folder if folder.is_dir() else None
