"""Reading shuffled batches of tensors from a local disk, beside other loaders and a plain copy in memory."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers, samples
from benchmarks.measure import interleaved, into_page_cache, rate, sustained, table

_COLD = ["tarlake", "webdataset", "litdata"]  # those whose whole epoch is timed


def run(folder: Path) -> None:
    others, warm, cold = peers.installed(), {}, {}
    for size in samples.SIZES:
        (place := folder / "data").mkdir()
        samples.write_tarlake(size(), place / "tarlake")
        contenders = {"tarlake": rate(partial(samples.read_tarlake, place / "tarlake"))}
        contenders |= {name: prepare(size, place / name) for name, prepare in others.items()}
        contenders["copy in memory"] = rate(partial(_copy, np.stack([array for _, array in size()])))
        into_page_cache(place)
        warm[size.name] = interleaved({name: sustained(one) for name, one in contenders.items()}, rounds=3)
        if size in samples.SIZES[1:] and hasattr(os, "posix_fadvise"):
            chosen = [name for name in _COLD if name in contenders]
            evicting = {name: partial(_from_disk, place / name, contenders[name]) for name in chosen}
            cold[size.name] = interleaved(evicting, rounds=3, warm_up=False)
        shutil.rmtree(place)
    _show("read: samples a second, and how many times that tarlake reads", warm)
    if cold:
        _show("read: the same, with the files dropped from the page cache before each epoch", cold)


def _from_disk(folder: Path, epoch: peers.Epoch) -> float:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return epoch()


def _show(title: str, columns: dict[str, dict[str, float]]) -> None:
    names = next(iter(columns.values()))
    table(
        title,
        ["Loader", *columns],
        [[name, *(_cell(one, name) for one in columns.values())] for name in names],
    )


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
