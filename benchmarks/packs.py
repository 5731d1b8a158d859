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
    has_litdata = importlib.util.find_spec("litdata")
    if has_litdata:
        write_litdata(parts, folder / "litdata")
    into_page_cache(folder)
    documents = tarlake.open(folder / "documents")
    views = {
        "windows": tarlake.open(folder / "run").windows(WINDOW, stride=WINDOW - 1),
        "packs, fit": documents.pack(WINDOW, "fit"),
        "packs, cut": documents.pack(WINDOW, "cut"),
    }
    columns = []
    for shifts in (False, True):
        contenders = {name: partial(_epoch, view, shifts) for name, view in views.items()}
        if has_litdata:
            contenders["litdata's windows"] = partial(litdata_windows, folder / "litdata", shifts)
        rates = interleaved({name: sustained(rate(one)) for name, one in contenders.items()}, rounds=3)
        columns.append(
            [f"{one * WINDOW / 1e6:,.0f} ({one / rates['windows']:.2f})" for one in rates.values()]
        )
    title = f"packs: of {WINDOW:,} ids, in million tokens a second, and as a share of windows"
    table(title, ["Examples", "As stored", "With `NextToken`"], list(zip(contenders, *columns)))


def _epoch(data: tarlake.Dataset, shifts: bool) -> int:
    """Of a new view, which loads its index again, as each epoch of a large corpus must."""
    stream = data.select("tokens").stream(BATCH)
    if shifts:
        stream = stream.map(T.NextToken())
    return sum(len(batch["tokens"]) for batch in stream)
