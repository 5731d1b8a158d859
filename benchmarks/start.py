"""The time to the first batch, the time to resume at 90%, and peak memory, on some data and on ten times it.

Each is measured in a new process, after its imports. webdataset has no state, so it reads its way to 90%.
"""

import json
import statistics
import sys
import time
from itertools import islice
from pathlib import Path

from benchmarks import samples
from benchmarks.measure import table
from benchmarks.processes import anonymous_memory, cost

_SIZES = [samples.SIZES[0]._replace(count=20_000), samples.SIZES[1]._replace(count=2_000)]


def run(folder: Path) -> None:
    rows = []
    for size in (size._replace(count=size.count * times) for size in _SIZES for times in (1, 10)):
        samples.write_tarlake(size(), place := folder / f"{size.dtype}-{size.count}")
        runs = [cost([sys.executable, "-m", __name__, place, job]) for job in ("first", "resume", "first")]
        reports = [json.loads(one.printed.splitlines()[-1]) for one in runs]
        first = statistics.mean(report["seconds"] for report in reports[::2])
        memory = max(one.memory - report["imports"] for one, report in zip(runs, reports))
        shards = sorted(map(str, (place / "shards").iterdir()))
        pipeline, start = samples.webdataset_samples(shards), time.perf_counter()
        sum(1 for _ in islice(pipeline, size.count * 9 // 10))
        theirs = time.perf_counter() - start
        cells = f"{first * 1000:.0f} ms", f"{reports[1]['seconds'] * 1000:.0f} ms", f"{memory >> 20} MB"
        rows.append([f"{size.count:,} of {size.name}", *cells, f"{theirs:.1f} s"])
    header = ["Samples", "First batch", "Resumed at 90%", "Peak memory", "webdataset to 90%"]
    table("start: from opening the dataset", header, rows)


def _measure(url: str, job: str) -> None:
    import tarlake
    import tarlake.readers.dataset
    import tarlake.readers.streams.stream

    imports, start = anonymous_memory(), time.perf_counter()
    data = tarlake.open(url)
    stream = data.stream(samples.BATCH)
    if job == "resume":
        stream.load_state_dict(stream.state_dict() | {"position": len(data) * 9 // 10})
    next(batches := iter(stream))
    seconds = time.perf_counter() - start
    for _ in batches:
        pass
    print(json.dumps({"seconds": seconds, "imports": imports}))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
