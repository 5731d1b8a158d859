"""The `.npy` samples that the read and write benchmarks share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tarlake

BATCH = 32
SHARD_BYTES = 64 << 20

_DISTINCT = 256


class Samples(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    count: int

    def __call__(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each sample's key and array. The arrays are made at the call, so no contender pays for them."""
        size = np.dtype(self.dtype).itemsize * int(np.prod(self.shape))
        noise = np.random.default_rng(0).bytes(_DISTINCT * size)
        arrays = list(np.frombuffer(noise, self.dtype).reshape(_DISTINCT, *self.shape))
        return iter([(f"{number:09d}", arrays[number % _DISTINCT]) for number in range(self.count)])


SIZES = [
    Samples("160 B", (80,), "uint16", 50_000),
    Samples("80 KB", (20, 64, 64), "uint8", 8_000),
    Samples("600 KB", (200, 768), "float32", 1_200),
]


def write_tarlake(samples: Iterator[tuple[str, np.ndarray]], url: Path | str) -> None:
    with tarlake.Writer(url, shard_size=SHARD_BYTES) as writer:
        for key, array in samples:
            writer.write(key, {"x.npy": array})


def write_webdataset(samples: Iterator[tuple[str, np.ndarray]], folder: Path) -> None:
    import webdataset

    folder.mkdir()
    with webdataset.ShardWriter(f"{folder}/%06d.tar", maxsize=SHARD_BYTES, verbose=0) as writer:
        for key, array in samples:
            writer.write({"__key__": key, "x.npy": array})


def read_tarlake(url: Path | str, **options: object) -> int:
    """One shuffled epoch, from opening the dataset. Gives the number of samples."""
    return sum(len(batch["x"]) for batch in tarlake.open(url, **options).stream(BATCH))


def webdataset_samples(shards: list[str]) -> Any:
    import webdataset

    return webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)


def read_webdataset(shards: list[str]) -> int:
    import torch

    batches = webdataset_samples(shards).shuffle(1000).decode().to_tuple("x.npy").batched(BATCH)
    return sum(len(torch.from_numpy(batch)) for (batch,) in batches)
