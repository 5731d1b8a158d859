"""Times a dataset's stream, and then each of its fields alone, to show where the time goes."""

import json
import math
import tempfile
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from tarlake import native
from tarlake.errors import InputError
from tarlake.readers import dataset

_MOST_FIELDS = 16
_LEAST_SHARE = 0.1  # of its seconds that a pass takes, in several epochs if one is too short to time


@dataclass(frozen=True)
class Trial:
    """How to read. With no `select`, all fields."""

    url: str
    version: int | None
    storage_options: Mapping[str, Any]
    select: Sequence[str]
    windows: int | None
    batch_size: int
    shuffle: bool
    workers: int
    seconds: float


def measure(trial: Trial) -> dict[str, Any]:
    """Plain JSON values, as docs/cli.md lists them. Each pass starts with an empty cache."""
    import torch  # noqa: F401  # or the first batch would pay for it

    if not 0 < trial.seconds < math.inf:
        raise InputError(f"seconds must be above 0, not {trial.seconds}.")
    whole = _pass(trial, trial.select or None, trial.seconds, None)
    fields, pinned = whole.pop("fields"), replace(trial, version=whole["version"], workers=0)

    def cost(names: Sequence[str]) -> float:
        part = _pass(pinned, names, trial.seconds / max(len(fields), 2), whole["batches"])
        return float(part["seconds"] / part["examples"])

    # What a field adds to a batch that has none. The sum differs from the whole where reads overlap.
    base = cost([])
    alone = {name: max(cost([name]) - base, 0) for name in fields[:_MOST_FIELDS]}
    return whole | {"seconds_per_example": {"order_and_index": base, "fields": alone}}


def _pass(trial: Trial, names: Sequence[str] | None, seconds: float, batches: int | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="tarlake-bench-", ignore_cleanup_errors=True) as cache:
        start = time.perf_counter()
        data = dataset.open(trial.url, trial.version, trial.storage_options, cache_dir=cache)
        data = data if names is None else data.select(names)
        data = data if trial.windows is None else data.windows(trial.windows)
        stream = data.stream(trial.batch_size, shuffle=trial.shuffle, rank=0, world_size=1)
        feed = stream.loader(trial.workers) if trial.workers else stream
        opened, times, counts, first = time.perf_counter(), list[float](), [], None

        def epochs() -> Generator[Any, None, None]:
            yield from feed
            # A later epoch would find a remote dataset in the cache.
            while times and times[-1] - opened < seconds * _LEAST_SHARE and not stream.metrics()["requests"]:
                yield from feed

        with closing(epochs()) as loop:
            for batch in islice(loop, batches):
                times.append(time.perf_counter())
                counts.append(len(batch["__key__"]))
                first = first or batch
                if times[-1] - times[0] >= seconds:
                    break
    if first is None:
        raise InputError(f"{data.url} has no example to read.")
    elapsed, metrics = times[-1] - opened, stream.metrics()
    size = sum(_size(value) for name, value in first.items() if not name.startswith("__")) / counts[0]
    return {
        "url": data.url,
        "version": data.version,
        "fields": list(data.schema),
        "copied_by": native.description(),
        "batches": len(counts),
        "examples": sum(counts),
        "seconds": elapsed,
        "examples_per_second": sum(counts) / elapsed,
        "mb_per_second": sum(counts) * size / elapsed / 2**20,
        "open_seconds": opened - start,
        "first_batch_seconds": times[0] - opened,
        **{name: metrics[name] for name in ("bytes_fetched", "requests", "retries")},
    }


def _size(value: Any) -> int:
    """About the bytes of a batch's column."""
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list | dict):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(json.dumps(value, default=str))
