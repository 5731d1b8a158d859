"""This checkout against release 1. Each writes its own data, and reads it, in a process of its own."""

import json
import os
import subprocess
import sys
import tarfile
import time
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np

from benchmarks.measure import interleaved, into_page_cache, table

_RELEASE = "6acde53"
_ROOT = Path(__file__).parents[1]
_CASES = ["160 B", "60–260 B", "80 KB", "600 KB", "2,049 ids"]
_LEAST_SECONDS = 0.5


def run(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", _RELEASE, "tarlake"], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        print(f"\nrelease: skipped, as this is no git checkout with the commit {_RELEASE}.")
        return
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder / "release", filter="data")
    rows = []
    with ExitStack() as stack:
        now = stack.enter_context(_server(_ROOT, folder / "new"))
        then = stack.enter_context(_server(folder / "release", folder / "old"))
        for case in _CASES:
            row = [case]
            for work, clock, rounds in ("write", "cpu", 3), ("read", "cpu", 7), ("read", "wall", 7):
                contenders = {"now": now, "then": then}
                found = interleaved(
                    {n: partial(_ask, one, work, case, clock) for n, one in contenders.items()}, rounds
                )
                row.append(f"{found['then'] / found['now']:.2f}×")
            rows.append(row)
    header = ["Example", "Write, CPU time", "Shuffled epoch, CPU time", "Shuffled epoch, elapsed"]
    table("release: how many times as fast as release 1", header, rows)


def _server(code: Path, data: Path) -> subprocess.Popen[str]:
    data.mkdir()
    environment = os.environ | {"PYTHONPATH": f"{code}{os.pathsep}{_ROOT}"}
    command = [sys.executable, "-m", "benchmarks.release", str(code)]
    return subprocess.Popen(
        command, cwd=data, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _ask(server: subprocess.Popen[str], *request: str) -> float:
    print(json.dumps(request), file=server.stdin, flush=True)
    return float(server.stdout.readline())


def _write(case: str) -> None:
    import tarlake
    from benchmarks import samples

    noise = np.random.default_rng(0)
    timed = ["x"] if case == "2,049 ids" else []
    with tarlake.Writer("data", shard_size=samples.SHARD_BYTES, timed=timed) as writer:
        if timed:
            tokens = noise.integers(50_000, size=1 << 20, dtype=np.uint16)
            for number in range(64):
                writer.write(f"{number:09d}", {"x.npy": tokens}, sequence="text")
        elif case == "60–260 B":
            values = noise.integers(256, size=260, dtype=np.uint8)
            for number, size in enumerate(noise.integers(60, 261, 50_000).tolist()):
                writer.write(f"{number:09d}", {"x.npy": values[:size]})
        else:
            for key, array in next(size for size in samples.SIZES if size.name == case)():
                writer.write(key, {"x.npy": array})


def _read(case: str) -> None:
    import tarlake

    data = tarlake.open("data")
    if case == "2,049 ids":
        stream = data.windows(2049, stride=2048).stream(32).map(tarlake.transforms.NextToken("x"))
    else:
        stream = data.stream(32)
    for _ in stream:
        pass


def _serve(code: str) -> None:
    """Answers each line with the seconds that its work takes."""
    import gc
    import shutil

    import tarlake

    assert tarlake.__file__.startswith(code)
    assert tarlake.Stream  # so that its imports are over
    gc.freeze()
    is_cached = False
    for line in sys.stdin:
        work, case, clock = json.loads(line)
        timer = time.process_time if clock == "cpu" else time.perf_counter
        if work == "write":
            shutil.rmtree("data", ignore_errors=True)
        elif not is_cached:
            into_page_cache(Path("data"))
        is_cached = work == "read"
        start = timer()
        repeats = 0
        while not repeats or (work == "read" and timer() - start < _LEAST_SECONDS):
            (_write if work == "write" else _read)(case)
            repeats += 1
        print((timer() - start) / repeats, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
