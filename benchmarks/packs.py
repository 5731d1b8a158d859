"""Planning packs of ten million documents, and streaming packs beside plain windows and litdata."""

import importlib.util
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import tarlake
from benchmarks.measure import interleaved, into_page_cache, rate, sustained, table
from benchmarks.samples import BATCH, SHARD_BYTES
from benchmarks.windows import WINDOW, litdata_windows, write_litdata
from tarlake import transforms as T

_PLANNED = 10_000_000
_STREAMED = 120_000
_AT_ONCE = 100_000
_PLAN = """
import sys, time, tarlake
data = tarlake.open(sys.argv[1])
start = time.perf_counter()
packs = data.pack(int(sys.argv[2]), sys.argv[3])
seconds = time.perf_counter() - start
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, int(peak.split()[1]) / 1000, len(packs))
"""


def run(folder: Path) -> None:
    _plan(folder / "many")
    _stream(folder / "few")


def _lengths(count: int) -> np.ndarray:
    """Log-normal, as those of web pages are: a median of 330 tokens, and a mean of 600."""
    return np.random.default_rng(0).lognormal(5.8, 1.1, count).astype(np.int64) + 1


def _write(url: Path, lengths: np.ndarray, tokens: np.ndarray) -> None:
    """Each batch of documents takes its tokens from the start of `tokens`."""
    with tarlake.Writer(url, shard_size=SHARD_BYTES, timed=["tokens"], grouped=True) as writer:
        for first in range(0, len(lengths), _AT_ONCE):
            stops = np.cumsum(lengths[first : first + _AT_ONCE]).tolist()
            documents = [tokens[start:stop] for start, stop in zip([0, *stops], stops)]
            keys = [f"{first + number:09d}" for number in range(len(stops))]
            writer.write_batch(keys, {"tokens.npy": documents})


def _plan(url: Path) -> None:
    """Planning reads lengths alone. So these rows have no bytes, which spares 12 GB of shards."""
    lengths = _lengths(_PLANNED)
    _write(url, lengths, np.zeros((lengths.sum(), 0), np.uint8))
    rows = []
    for strategy in ("fit", "cut"):
        command = [sys.executable, "-c", _PLAN, url, str(WINDOW), strategy]
        seconds, megabytes, packs = map(float, subprocess.check_output(command).split())
        rows.append([strategy, f"{seconds:.2f}", f"{megabytes:.0f}", f"{lengths.sum() / packs / WINDOW:.2%}"])
    table(f"packs: planning {_PLANNED:,} documents", ["Strategy", "Seconds", "Peak MB", "Full"], rows)


def _stream(folder: Path) -> None:
    lengths = _lengths(_STREAMED)
    tokens = np.random.default_rng(0).integers(50_000, size=lengths.sum(), dtype=np.uint16)
    _write(folder / "documents", lengths, tokens)
    parts = np.array_split(tokens, 64)
    with tarlake.Writer(folder / "run", shard_size=SHARD_BYTES, timed=["tokens"]) as writer:
        for number, part in enumerate(parts):
            writer.write(f"{number:09d}", {"tokens.npy": part}, sequence="text")
    contenders = {
        "windows": partial(_windows, folder / "run"),
        "packs, fit": partial(_packs, folder / "documents", "fit"),
        "packs, cut": partial(_packs, folder / "documents", "cut"),
    }
    if importlib.util.find_spec("litdata"):
        write_litdata(parts, folder / "litdata")
        contenders["litdata's windows"] = partial(litdata_windows, folder / "litdata")
    into_page_cache(folder)
    rates = interleaved({name: sustained(rate(one)) for name, one in contenders.items()}, rounds=3)
    rows = [
        [name, f"{found * WINDOW / 1e6:,.0f}", f"{found / rates['windows']:.2f}"]
        for name, found in rates.items()
    ]
    table(
        f"packs: of {WINDOW:,} ids, as int64 inputs and targets",
        ["Examples", "Million tokens a second", "Share of windows"],
        rows,
    )


def _windows(url: Path) -> int:
    return _epoch(tarlake.open(url).windows(WINDOW, stride=WINDOW - 1))


def _packs(url: Path, strategy: str) -> int:
    return _epoch(tarlake.open(url).pack(WINDOW, strategy))


def _epoch(data: tarlake.Dataset) -> int:
    return sum(len(batch["targets"]) for batch in data.stream(BATCH).map(T.NextToken()))
