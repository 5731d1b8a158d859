"""Shuffled, normalised, channels-first batches of physics fields, beside The Well's `WellDataset`."""

import multiprocessing
import shutil
import time
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

from torch.utils.data import DataLoader, RandomSampler

import tarlake
from benchmarks.measure import interleaved, rate, table
from benchmarks.remote import delayed_minio
from tarlake import transforms as T
from tarlake.writers.well import write_well
from tests.support import well

_FILES, _STEPS, _SPACE = 3, 101, (128, 384)  # each as in turbulent_radiative_layer_2D
_BATCH, _ROUNDS, _REMOTE_ROUNDS = 4, 3, 2
_WINDOWS = [(1, 1), (4, 1)]
_LOCAL_BATCHES, _REMOTE_BATCHES = 16, 4  # in a round of `WellDataset`, which opens a file for every window


def run(folder: Path) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores hide latency
    source, local = folder / "source", folder / "dataset"
    for number in range(_FILES):
        well.write_file(source / f"data/train/{number}.hdf5", _SPACE, well.RADIATIVE, 1, _STEPS, number)
    well.write_stats(source, well.RADIATIVE, len(_SPACE))
    write_well(source, local)

    rows = [_compare("disk", local, source, window, _LOCAL_BATCHES, [0, 2]) for window in _WINDOWS]
    with delayed_minio(folder) as remote:
        for part in (source, local):
            remote.server.filesystem.put(str(part), f"{remote.bucket}/{part.name}", recursive=True)
        urls = f"{remote.bucket}/{local.name}", f"{remote.bucket}/{source.name}"
        options = {"cache": folder / "cache", "storage_options": remote.options}
        rows.append(_compare("MinIO, 30 ms", *urls, _WINDOWS[1], _REMOTE_BATCHES, [4], **options))
    header = ["From", "Steps in, out", "tarlake", "WellDataset", "Its workers", "Ratio"]
    table(f"well: windows a second, in batches of {_BATCH}", header, rows)
    _stages(local, *_WINDOWS[1])


def _compare(place, url, source, window, batches, workers, cache=None, **options) -> list[str]:
    """`WellDataset` counts with the best of these numbers of workers. tarlake has none."""
    dataset = well.oracle(source, "train", *window, normalize="zscore", **options)
    peers = {count: _peer(dataset, count, batches, cache is not None) for count in workers}
    contenders = {"tarlake": partial(_ours, url, *window, cache, **options)}
    contenders |= {count: rate(partial(_theirs, loader)) for count, loader in peers.items()}
    rates = interleaved(contenders, _REMOTE_ROUNDS if cache else _ROUNDS)
    ours, best = rates.pop("tarlake"), max(peers, key=rates.get)
    figures = [f"{ours:,.0f}", f"{rates[best]:,.1f}", str(best), f"{ours / rates[best]:.1f}×"]
    return [place, "{}, {}".format(*window), *figures]


def _ours(url, n_in: int, n_out: int, cache: Path | None, **options) -> float:
    """A whole epoch, from opening the dataset with a cold cache."""

    def epoch() -> int:
        windows = tarlake.open(url, cache_dir=cache, **options).where("split = 'train'").windows(n_in + n_out)
        stream = windows.stream(_BATCH).map(T.WellSteps(n_in, n_out, "zscore")).map(T.ChannelsFirst())
        return sum(len(batch["input_fields"]) for batch in stream)

    if cache is not None:
        shutil.rmtree(cache, ignore_errors=True)
    return rate(epoch)()


def _peer(dataset, workers: int, batches: int, is_remote: bool) -> DataLoader:
    """Its workers start in the round that is dropped. s3fs does not work in forked ones."""
    sampler = RandomSampler(dataset, num_samples=batches * _BATCH)
    multiprocessing.set_forkserver_preload(["the_well.data", "s3fs", __name__])
    context = "forkserver" if is_remote else None
    return DataLoader(
        dataset,
        _BATCH,
        sampler=sampler,
        num_workers=workers,
        persistent_workers=workers > 0,
        multiprocessing_context=context,
    )


def _theirs(loader: DataLoader) -> int:
    """With its channels last: its users may turn them on a GPU."""
    return sum(len(batch["input_fields"]) for batch in loader)


def _stages(url: Path, n_in: int, n_out: int) -> None:
    """Where tarlake's time goes: the CPU time that each stage adds."""

    def milliseconds(stream) -> float:
        start = time.process_time()
        count = sum(len(batch["__index__"]) for batch in stream)
        return 1000 * (time.process_time() - start) / count

    read = tarlake.open(url).windows(n_in + n_out).stream(_BATCH)
    steps = read.map(T.WellSteps(n_in, n_out, "zscore"))
    streams = {"Read and check": read, "WellSteps": steps, "ChannelsFirst": steps.map(T.ChannelsFirst())}
    totals = interleaved({name: partial(milliseconds, stream) for name, stream in streams.items()}, _ROUNDS)
    added = [f"{after - before:.2f}" for before, after in pairwise([0, *totals.values()])]
    table(f"well: tarlake's CPU milliseconds for a window of {n_in} + {n_out} steps", list(totals), [added])
