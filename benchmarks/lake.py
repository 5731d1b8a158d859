"""Small records in groups, and changes to a dataset beside Lance's.

Bytes written are those of the files that an operation adds. tarlake calls `fsync`, and the others do not.
"""

import importlib
import importlib.util
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import webdataset

import tarlake
from benchmarks import samples
from benchmarks.measure import interleaved, into_page_cache, rate, seconds, sustained, table

_RECORDS = 200_000
_RECORD_BYTES = 160
_PEER_RECORDS = 20_000  # webdataset takes the same time for each, and long
_APPENDS = 20
_ROUNDS = 3

_KEYS = [f"{number:09d}" for number in range(_RECORDS)]
_VALUES = np.random.default_rng(0).integers(0, 256, (_RECORDS, _RECORD_BYTES), np.uint8)
_SCORES = pa.table({"key": _KEYS, "score": np.random.default_rng(1).random(_RECORDS)})
_DELETED = _KEYS[_RECORDS // 2]


class _Tarlake:
    name = "tarlake"

    def write(self, url: Path, span: slice = slice(None)) -> None:
        with tarlake.Writer(url, "append", grouped=True) as writer:
            writer.write_batch(_KEYS[span], {"x.npy": _VALUES[span]})

    def delete(self, url: Path) -> None:
        tarlake.delete(url, keys=[_DELETED])

    def annotate(self, url: Path) -> None:
        tarlake.annotate(url, _SCORES)

    def compact(self, url: Path) -> None:
        tarlake.compact(url)

    def scores(self, url: Path) -> list[float]:
        return tarlake.open(url).index().select("score").collect()["score"].to_list()


class _Lance:
    name = "Lance"

    def __init__(self) -> None:
        self._lance = importlib.import_module("lance")

    def write(self, url: Path, span: slice = slice(None)) -> None:
        values = pa.FixedSizeListArray.from_arrays(_VALUES[span].ravel(), _RECORD_BYTES)
        mode = "append" if url.exists() else "create"
        self._lance.write_dataset(pa.table({"key": _KEYS[span], "x": values}), url, mode=mode)

    def delete(self, url: Path) -> None:
        self._lance.dataset(url).delete(f"key = '{_DELETED}'")

    def annotate(self, url: Path) -> None:
        self._lance.dataset(url).merge(_SCORES, "key")

    def compact(self, url: Path) -> None:
        self._lance.dataset(url).optimize.compact_files()

    def scores(self, url: Path) -> list[float]:
        return self._lance.dataset(url).to_table(["score"])["score"].to_pylist()


def run(folder: Path) -> None:
    _small_records(folder)
    lakes: list[Any] = [_Tarlake()]
    if importlib.util.find_spec("lance"):
        lakes.append(_Lance())
    else:
        print("\nlake: Lance is left out, since pylance is not installed.")
    costs = defaultdict(list)
    for _ in range(1 + _ROUNDS):  # the first warms caches and is dropped
        for lake in lakes:
            for operation, cost in _operations(lake, folder / "lake").items():
                costs[operation, lake.name].append(cost)
    rows: dict[str, list[str]] = {}
    for (operation, _), (_, *found) in costs.items():
        times, sizes = zip(*found)
        cells = [f"{1000 * statistics.median(times):,.0f}", f"{statistics.median(sizes) / 1000:,.1f}"]
        rows.setdefault(operation, [operation]).extend(cells)
    header = [f"{lake.name}, {unit}" for lake in lakes for unit in ("ms", "kB written")]
    table(f"lake: {_RECORDS:,} records of {_RECORD_BYTES} B", ["Operation", *header], list(rows.values()))


def _operations(lake: Any, url: Path) -> dict[str, tuple[float, int]]:
    costs = {"Write them": _cost(lake.write, url)}
    shutil.rmtree(url)
    for start in range(0, _RECORDS, _RECORDS // _APPENDS):
        lake.write(url, slice(start, start + _RECORDS // _APPENDS))
    costs["Add a column of floats"] = _cost(lake.annotate, url)
    costs["Delete one by key"] = _cost(lake.delete, url)
    costs[f"Compact {_APPENDS} appends"] = _cost(lake.compact, url)
    assert lake.scores(url) == np.delete(_SCORES["score"], _KEYS.index(_DELETED)).tolist()
    shutil.rmtree(url)
    return costs


def _cost(operation: Callable[[Path], None], url: Path) -> tuple[float, int]:
    into_page_cache(url)
    before = _sizes(url)
    elapsed = seconds(partial(operation, url))
    return elapsed, sum(size for path, size in _sizes(url).items() if path not in before)


def _sizes(url: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in url.rglob("*") if path.is_file()}


def _small_records(folder: Path) -> None:
    writes = {
        "`write_batch`, grouped": (_Tarlake().write, _RECORDS),
        "`write`, grouped": (partial(_write_each, True), _RECORDS),
        "`write`": (partial(_write_each, False), _RECORDS),
        "webdataset's `TarWriter`": (_write_tar, _PEER_RECORDS),
    }
    places = {name: folder / str(number) for number, name in enumerate(writes)}
    cpu_rates = defaultdict(list)

    def written(name: str) -> float:
        write, count = writes[name]
        shutil.rmtree(places[name], ignore_errors=True)
        start = time.process_time()
        wall_start = time.perf_counter()
        write(places[name])
        cpu_rates[name].append(count / (time.process_time() - start))
        return count / (time.perf_counter() - wall_start)

    rates = interleaved({name: sustained(partial(written, name)) for name in writes}, _ROUNDS)
    *ours, peer = writes
    for name in ours:
        into_page_cache(places[name])
    reads = interleaved({name: sustained(rate(partial(samples.read_tarlake, places[name]))) for name in ours})
    rows = []
    for name, (_, count) in writes.items():
        in_cpu = statistics.median(cpu_rates[name]) / statistics.median(cpu_rates[peer])
        size = sum(_sizes(places[name]).values()) / (count * _RECORD_BYTES)
        ratios = [f"{rates[name] / rates[peer]:.1f}×", f"{in_cpu:.1f}×", f"{size:.2f}×"]
        rows.append([name, f"{rates[name]:,.0f}", *ratios, f"{reads[name]:,.0f}" if name in reads else ""])
    header = ["Way", "Written a second", "Ratio", "In CPU time", "Size to payload", "Streamed a second"]
    table(f"lake: records of {_RECORD_BYTES} B", header, rows)


def _write_each(grouped: bool, url: Path) -> None:
    with tarlake.Writer(url, grouped=grouped) as writer:
        for key, values in zip(_KEYS, _VALUES):
            writer.write(key, {"x.npy": values})


def _write_tar(folder: Path) -> None:
    folder.mkdir()
    with webdataset.TarWriter(str(folder / "0.tar")) as writer:
        for key, values in zip(_KEYS[:_PEER_RECORDS], _VALUES):
            writer.write({"__key__": key, "x.npy": values})
