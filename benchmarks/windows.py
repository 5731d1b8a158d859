"""Token windows with their targets, beside a memmap loop as nanoGPT has it, and litdata's token loader."""

import importlib.util
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import tarlake
from benchmarks import peers  # noqa: F401  # it keeps litdata from looking for a newer version
from benchmarks.measure import interleaved, into_page_cache, rate, sustained, table
from benchmarks.samples import BATCH, SHARD_BYTES
from tarlake import transforms as T

WINDOW = 2049
_PARTS = 64
_PART_TOKENS = 1 << 20
_STEPS = _PARTS * _PART_TOKENS // WINDOW // BATCH


def run(folder: Path) -> None:
    tokens = np.random.default_rng(0).integers(50_000, size=(_PARTS, _PART_TOKENS), dtype=np.uint16)
    tokens.tofile(folder / "tokens.bin")
    with tarlake.Writer(folder / "tarlake", shard_size=SHARD_BYTES, timed=["tokens"]) as writer:
        for number, part in enumerate(tokens):
            writer.write(f"{number:09d}", {"tokens.npy": part}, sequence="text")
    contenders = {
        "tarlake": partial(_tarlake, folder / "tarlake"),
        "memmap loop": partial(_memmap, folder / "tokens.bin"),
    }
    if importlib.util.find_spec("litdata"):
        write_litdata(tokens, folder / "litdata")
        contenders["litdata"] = partial(litdata_windows, folder / "litdata")
    into_page_cache(folder)
    rates = interleaved({name: sustained(rate(one)) for name, one in contenders.items()}, rounds=3)
    rows = [[name, f"{found:,.0f}", f"{rates['tarlake'] / found:.1f}×"] for name, found in rates.items()]
    table(
        f"windows: of {WINDOW:,} ids, as int64 inputs and targets",
        ["Loader", "Windows a second", "Ratio"],
        rows,
    )


def _tarlake(url: Path) -> int:
    windows = tarlake.open(url).windows(WINDOW, stride=WINDOW - 1)
    return sum(len(batch["targets"]) for batch in windows.stream(BATCH).map(T.NextToken()))


def _memmap(path: Path) -> int:
    """Random starts, with no epoch, no state and no check."""
    data = np.memmap(path, np.uint16, "r")
    for _ in range(_STEPS):
        starts = torch.randint(len(data) - WINDOW, (BATCH,)).tolist()
        for shift in (0, 1):
            rows = [data[start + shift : start + shift + WINDOW - 1].astype(np.int64) for start in starts]
            torch.stack(list(map(torch.from_numpy, rows)))
    return _STEPS * BATCH


def write_litdata(tokens: np.ndarray, folder: Path) -> None:
    from litdata.streaming import Cache, TokensLoader

    cache = Cache(str(folder), chunk_bytes=SHARD_BYTES, item_loader=TokensLoader())
    for number, part in enumerate(tokens):
        cache[number] = part
    cache.done()
    cache.merge()


def litdata_windows(folder: Path, shifts: bool = True) -> int:
    from litdata.streaming import StreamingDataset, TokensLoader

    data = StreamingDataset(str(folder), item_loader=TokensLoader(block_size=WINDOW), shuffle=True)
    windows = (row for row in data)  # each `iter` of litdata's own iterator would start it again
    count = 0
    while rows := list(islice(windows, BATCH)):
        batch = np.stack(rows)
        if shifts:
            torch.from_numpy(batch[:, :-1].astype(np.int64))
            batch = batch[:, 1:].astype(np.int64)
        count += len(torch.from_numpy(batch))
    return count
