"""How each other loader writes the samples and reads one shuffled epoch of them as batches of tensors."""

import contextlib
import importlib.util
import io
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks import samples
from benchmarks.measure import rate
from benchmarks.samples import BATCH, SHARD_BYTES, Samples

Epoch = Callable[[], float]  # gives the samples that it read a second

_SLOW_SECONDS = 1.0
_TRIALS = 2  # of each setting

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"


def installed() -> dict[str, Callable[[Samples, Path], Epoch]]:
    """For each peer, a function that writes the samples into a folder and gives its best way to read them."""
    peers = {
        ("webdataset", "webdataset"): _webdataset,
        ("litdata", "litdata"): _litdata,
        ("Energon", "megatron"): _energon,
        ("streaming", "streaming"): _streaming,
    }
    if absent := [name for name, module in peers if not importlib.util.find_spec(module)]:
        print(f"\nNot installed, and left out: {', '.join(absent)}. `make bench` installs every peer.")
    return {name: peer for (name, _), peer in peers.items() if name not in absent}


def _webdataset(size: Samples, folder: Path) -> Epoch:
    samples.write_webdataset(size(), folder)
    return rate(partial(samples.read_webdataset, sorted(map(str, folder.iterdir()))))


def _litdata(size: Samples, folder: Path) -> Epoch:
    import litdata
    from litdata.streaming import Cache

    cache = Cache(str(folder), chunk_bytes=SHARD_BYTES)
    for number, (_, array) in enumerate(size()):
        cache[number] = {"x": array}
    cache.done()
    cache.merge()

    def arrays(batch_decode: int | str) -> Iterator[np.ndarray]:
        data = litdata.StreamingDataset(str(folder), shuffle=True, batch_decode=batch_decode)
        return (sample["x"] for sample in data)

    best = max(["auto", 0] * _TRIALS, key=lambda setting: _steady(arrays(setting)))
    print(f"litdata reads {size.name} fastest with batch_decode={best!r}.")
    return rate(lambda: _batched(arrays(best)))


def _energon(size: Samples, folder: Path) -> Epoch:
    from megatron import energon
    from megatron.energon.flavors import BaseWebdatasetFactory
    from megatron.energon.savable_loader import BasicDataLoader

    samples.write_webdataset(size._replace(count=size.count // 4)(), folder)  # it indexes slowly
    names = sorted(path.name for path in folder.iterdir())
    with _quiet():
        BaseWebdatasetFactory.prepare_dataset(folder, names, split_parts_ratio=[("train", 1.0)], workers=1)
    description = "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
    (folder / ".nv-meta/dataset.yaml").write_text(description)

    @energon.stateless
    def cook(sample: dict[str, Any]) -> Any:
        return energon.ImageSample(**energon.basic_sample_keys(sample), image=sample["x.npy"])

    class Encoder(energon.TaskEncoder):
        cookers = (energon.Cooker(cook),)

    def read() -> float:
        options = {"batch_size": None, "shuffle_buffer_size": 100, "max_samples_per_sequence": None}
        config = energon.WorkerConfig(rank=0, world_size=1, num_workers=0)
        with _quiet():
            data = energon.get_train_dataset(
                folder, worker_config=config, task_encoder=Encoder(), repeat=False, **options
            )
            # By default it collects garbage every ten samples, which takes most of its time.
            loader = BasicDataLoader(data, gc_collect_every_n_steps=0, watchdog_timeout_seconds=None)
            return _steady(sample.image for sample in loader)

    return read


def _streaming(size: Samples, folder: Path) -> Epoch:
    # Its ready-made vision datasets, which are not used here, import torchvision.
    sys.modules.setdefault("streaming.vision", ModuleType("streaming.vision"))
    import streaming

    logging.getLogger("streaming").setLevel(logging.ERROR)
    column = f"ndarray:{size.dtype}:{','.join(map(str, size.shape))}"
    with streaming.MDSWriter(out=str(folder), columns={"x": column}, size_limit=SHARD_BYTES) as writer:
        for _, array in size():
            writer.write({"x": array})

    def read() -> float:
        data = streaming.StreamingDataset(local=str(folder), shuffle=True, batch_size=BATCH)
        try:
            return _steady(sample["x"] for sample in data)
        finally:
            data._iterator.exit()  # or its threads would go on polling, in the others' turns

    return read


def _steady(arrays: Iterator[np.ndarray]) -> float:
    """For a peer whose epoch takes too long: its rate for a while after its first batch."""
    _batched(islice(arrays, BATCH))
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < _SLOW_SECONDS and (more := _batched(islice(arrays, BATCH))):
        count += more
    return count / (time.perf_counter() - start)


def _batched(arrays: Iterator[np.ndarray]) -> int:
    """One `stack` a batch, which is faster than the collation of torch's `DataLoader`."""
    count = 0
    while batch := list(islice(arrays, BATCH)):
        count += len(torch.from_numpy(np.stack(batch)))
    return count


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield
