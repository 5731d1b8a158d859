"""Shuffled batches from an object store with a cold cache, beside webdataset and beside bare s3fs."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import fsspec

from benchmarks import samples
from benchmarks.measure import interleaved, rate, table
from benchmarks.remote import Remote, delayed_minio

_RANGE_BYTES, _RANGES_AT_ONCE = 8 << 20, 16


def run(folder: Path) -> None:
    rows = []
    with delayed_minio(folder) as remote:
        for size in (one._replace(count=3 * one.count) for one in samples.SIZES[1:]):  # about 2 GB
            samples.write_tarlake(size(), url := f"{remote.bucket}/data")
            shards = remote.server.filesystem.find(f"{url}/shards", detail=True)
            links = [f"{remote.http}/{name.partition('/')[2]}" for name in shards]
            rates = interleaved(
                {
                    "tarlake": partial(_cold, url, remote, folder / "cache"),
                    "webdataset": rate(partial(samples.read_webdataset, links)),
                    "s3fs": rate(partial(_raw, remote, shards, size.count)),
                },
                rounds=3,
            )
            ours, theirs, raw = rates.values()
            megabytes = sum(entry["size"] for entry in shards.values()) / size.count / 2**20
            speeds = (f"{value * megabytes:,.0f}" for value in rates.values())
            rows.append([size.name, *speeds, f"{ours / theirs:.1f}×", f"{ours / raw:.0%}"])
            remote.server.filesystem.rm(url, recursive=True)
    header = ["Sample", "tarlake", "webdataset", "s3fs, raw", "Against webdataset", "Of raw"]
    table("s3: MB a second, with 30 ms added to each request", header, rows)


def _cold(url: str, remote: Remote, cache: Path) -> float:
    shutil.rmtree(cache, ignore_errors=True)
    return rate(partial(samples.read_tarlake, url, storage_options=remote.options, cache_dir=cache))()


def _raw(remote: Remote, shards: dict[str, dict], count: int) -> int:
    """Fetch all bytes as concurrent ranges, and do nothing with them."""
    settings = {"max_pool_connections": 2 * _RANGES_AT_ONCE}
    filesystem = fsspec.filesystem("s3", config_kwargs=settings, **remote.options)
    ranges = [
        (name, start, min(start + _RANGE_BYTES, entry["size"]))
        for name, entry in shards.items()
        for start in range(0, entry["size"], _RANGE_BYTES)
    ]
    with ThreadPoolExecutor(_RANGES_AT_ONCE) as pool:  # `cat_ranges` would hold them all, which is slower
        sizes = pool.map(lambda one: len(filesystem.cat_file(one[0], start=one[1], end=one[2])), ranges)
        assert list(sizes) == [stop - start for _, start, stop in ranges]
    return count
