"""Reading shuffled batches of tensors from a local disk, beside webdataset."""

import shutil
from functools import partial
from pathlib import Path

from benchmarks import samples
from benchmarks.measure import interleaved, rate, table


def run(folder: Path) -> None:
    rows = []
    for size in samples.SIZES:
        ours, theirs = folder / "tarlake", folder / "webdataset"
        samples.write_tarlake(size(), ours)
        samples.write_webdataset(size(), theirs)
        shards = sorted(map(str, theirs.iterdir()))
        readers = {
            "tarlake": partial(samples.read_tarlake, ours),
            "webdataset": partial(samples.read_webdataset, shards),
        }
        rates = interleaved({name: rate(reader) for name, reader in readers.items()}, rounds=3)
        ratio = rates["tarlake"] / rates["webdataset"]
        rows.append([size.name, *(f"{value:,.0f}" for value in rates.values()), f"{ratio:.1f}×"])
        shutil.rmtree(ours)
        shutil.rmtree(theirs)
    table("read: samples a second", ["Sample", "tarlake", "webdataset", "Ratio"], rows)
