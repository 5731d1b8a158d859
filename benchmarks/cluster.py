"""What a cluster fetches, counted at the server, and what a mix of 256 remote sources holds at its peak."""

import os
import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

import tarlake
from benchmarks.measure import table
from tests.support import http_folder

_RECORDS = 24_000
_RECORD_BYTES = 8000
_RANKS_A_NODE = 8
_CLUSTERS = [(5, True), (11, True), (40, True), (56, True), (128, True), (56, False)]
_SOURCES = 256
_MIXED_RECORDS = 6000
_MIXED_STEPS = 100


def run(folder: Path) -> None:
    _write(folder / "data", _RECORDS)
    _write(folder / "source", _MIXED_RECORDS)
    size = sum(path.stat().st_size for path in (folder / "data/shards").iterdir())
    sent: list[tuple[str, int]] = []
    with http_folder.serve(folder, sent=sent) as url:
        rows = []
        for ranks, shuffle in _CLUSTERS:
            sent.clear()
            _epoch(f"{url}/data", folder / f"caches-{ranks}-{shuffle}", ranks, shuffle)
            shards = sum(length for path, length in sent if "/shards/" in path)
            ratios = f"{shards / size:.2f}×", f"{sum(length for _, length in sent) / size:.2f}×"
            rows.append([f"{ranks}{'' if shuffle else ', unshuffled'}", *ratios])
        title = f"cluster: bytes fetched in an epoch over the shards' size, with {_RANKS_A_NODE} ranks a node"
        table(title, ["Ranks", "Of shards", "With indexes"], rows)
        command = [sys.executable, "-m", "benchmarks.cluster", f"{url}/source", folder / "mixed"]
        rows = [
            [size, *subprocess.check_output([*command, size], text=True).split()] for size in ("10GB", "1GB")
        ]
    header = ["Cache", "Open files", "Threads", "Resident MB"]
    table(f"cluster: the peaks of a process that mixes {_SOURCES} remote sources", header, rows)


def _write(url: Path, records: int) -> None:
    noise = np.random.default_rng(0)
    with tarlake.Writer(url, shard_size="32MB") as writer:
        for number in range(records):
            writer.write(f"{number:09d}", {"bin": noise.bytes(_RECORD_BYTES)})


def _epoch(url: str, caches: Path, ranks: int, shuffle: bool) -> None:
    examples = 0
    with patch.dict(os.environ, LOCAL_WORLD_SIZE=str(min(ranks, _RANKS_A_NODE))):
        for rank in range(ranks):
            data = tarlake.open(url, cache_dir=caches / str(rank // _RANKS_A_NODE))
            stream = data.stream(32, shuffle=shuffle, rank=rank, world_size=ranks)
            examples += sum(int(batch["__valid__"].sum()) for batch in stream)
    assert examples == _RECORDS


def _mix(url: str, cache: str, size: str) -> None:
    """Prints the peaks, which a thread samples."""
    peaks = np.zeros(2, int)
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.002):
            np.maximum(peaks, [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")], out=peaks)

    sources = [tarlake.open(url, cache_dir=f"{cache}-{size}", cache_size=size) for _ in range(_SOURCES)]
    mixed = tarlake.mix([data.stream(64, seed=seed) for seed, data in enumerate(sources)])
    (watcher := threading.Thread(target=watch)).start()
    assert sum(1 for _ in islice(mixed, _MIXED_STEPS)) == _MIXED_STEPS
    is_over.set()
    watcher.join()
    status = Path("/proc/self/status").read_text()
    print(peaks[0], peaks[1] - 1, int(status.partition("VmHWM:")[2].split()[0]) >> 10)


if __name__ == "__main__":
    _mix(*sys.argv[1:])
