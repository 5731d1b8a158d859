"""Reading shuffled batches of tensors from a local disk, beside other loaders and a plain copy in memory."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers, samples
from benchmarks.measure import interleaved, rate, table


def run(folder: Path) -> None:
    others, columns = peers.installed(), []
    for size in samples.SIZES:
        (place := folder / "data").mkdir()
        samples.write_tarlake(size(), place / "tarlake")
        contenders = {"tarlake": rate(partial(samples.read_tarlake, place / "tarlake"))}
        for name, prepare in others.items():
            settings = prepare(size, place / name)
            contenders[name] = lambda settings=settings: max(setting() for setting in settings)
        contenders["copy in memory"] = rate(partial(_copy, np.stack([array for _, array in size()])))
        columns.append(interleaved(contenders, rounds=3))
        shutil.rmtree(place)
    rows = [[name, *(_cell(rates, name) for rates in columns)] for name in columns[0]]
    header = ["Loader", *(size.name for size in samples.SIZES)]
    table("read: samples a second, and how many times that tarlake reads", header, rows)


def _copy(arrays: np.ndarray) -> int:
    """The limit: each batch gathered from one array into one buffer, with no files and no checks."""
    order = np.random.default_rng(0).permutation(len(arrays))
    out = np.empty((samples.BATCH, *arrays.shape[1:]), arrays.dtype)
    for start in range(0, len(arrays), samples.BATCH):
        places = order[start : start + samples.BATCH]
        torch.from_numpy(arrays.take(places, 0, out[: len(places)], "clip"))
    return len(arrays)


def _cell(rates: dict[str, float], name: str) -> str:
    ratio = rates["tarlake"] / rates[name]
    return f"{rates[name]:,.0f}" + ("" if name == "tarlake" else f" ({ratio:.{1 + (ratio < 1)}f}×)")
