"""Writing shards to a local disk, beside webdataset's `ShardWriter`.

That one never calls `fsync`, so the time that tarlake spends in it is shown apart.
"""

import os
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

from benchmarks import samples
from benchmarks.measure import interleaved, seconds, sustained, table


def run(folder: Path) -> None:
    rows = []
    for size in samples.SIZES:
        shares: list[float] = []
        contenders = {
            "tarlake": partial(_rate, samples.write_tarlake, size, folder / "data", shares),
            "webdataset": partial(_rate, samples.write_webdataset, size, folder / "data", []),
        }
        rates = interleaved({name: sustained(one) for name, one in contenders.items()}, rounds=3)
        ratio, share = rates["tarlake"] / rates["webdataset"], statistics.median(shares)
        rows.append(
            [size.name, *(f"{value:,.0f}" for value in rates.values()), f"{ratio:.1f}×", f"+{share:.0%}"]
        )
    table("write: samples a second", ["Sample", "tarlake", "webdataset", "Ratio", "Time in fsync"], rows)


def _rate(write: Callable[..., None], size: samples.Samples, place: Path, shares: list[float]) -> float:
    """Samples a second outside `fsync`. The time inside it, as a share of the rest, is added to `shares`."""
    syncing, fsync = 0.0, os.fsync

    def timed_fsync(descriptor: int) -> None:
        nonlocal syncing
        start = perf_counter()
        fsync(descriptor)
        syncing += perf_counter() - start

    with patch("os.fsync", timed_fsync):
        elapsed = seconds(partial(write, size(), place)) - syncing
    shares.append(syncing / elapsed)
    shutil.rmtree(place)
    return size.count / elapsed
