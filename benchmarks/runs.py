"""What a long run asks of a stream: any step at once, a resume on changed data, and little padding."""

import json
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tarlake
from benchmarks.measure import interleaved, table

_BATCH = 32
_STEPS = (10, 10_000_000)
_DOCUMENTS = 123_456  # no round number, or step 10 million would be the start of a pass
_REPEATS = 20


def run(folder: Path) -> None:
    lengths = np.random.default_rng(0).lognormal(4, 1, _DOCUMENTS).astype(int) + 1
    _write(folder / "documents", lengths, 0)
    _any_step(tarlake.open(folder / "documents"))
    _buckets(tarlake.open(folder / "documents"))
    _following(folder / "documents", lengths)


def _write(url: Path, lengths: Any, first: int) -> None:
    with tarlake.Writer(url, timed=["tokens"], grouped=True, mode="append" if first else "create") as writer:
        keys = [f"d{number}" for number in range(first, first + len(lengths))]
        writer.write_batch(keys, {"tokens.npy": [np.ones(length, np.uint16) for length in lengths]})


def _milliseconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) * 1000 / repeats


def _any_step(data: tarlake.Dataset) -> None:
    def mixed(**options: Any) -> Any:
        weights = {0: [9, 1], 1_000_000: [1, 1]}
        return tarlake.mix([data.stream(_BATCH), data.stream(_BATCH)], weights, 10**9, **options)

    streams = {
        "Records": data.stream(_BATCH),
        "Packs": data.pack(512).stream(_BATCH),
        "Records in buckets": data.stream(_BATCH, bucket_by="tokens"),
        "A mix with two phases": mixed(),
        "The same, alternating": mixed(alternate=True),
    }
    rows = []
    for name, stream in streams.items():
        steps = {str(step): partial(_milliseconds, partial(stream.at, step), _REPEATS) for step in _STEPS}
        rows.append([name, *(f"{found:.2f} ms" for found in interleaved(steps).values())])
    table("runs: stream.at, in CPU time", ["Stream", *(f"Step {step:,}" for step in _STEPS)], rows)


def _buckets(data: tarlake.Dataset) -> None:
    rows = []
    for count in (1_000, 10_000, 100_000):
        for field in (None, "tokens"):
            stream = data[:count].stream(_BATCH, bucket_by=field, format="numpy")
            sizes = np.array([(batch["tokens_length"].sum(), batch["tokens"].size) for batch in stream]).sum(
                0
            )
            spent = _milliseconds(partial(deque, stream, 0))
            rows.append(
                [f"{count:,}", str(field), f"{sizes[0] / sizes[1]:.1%}", f"{spent * 1000 / count:.1f} µs"]
            )
    table(
        "runs: log-normal lengths at batch 32",
        ["Documents", "bucket_by", "Useful tokens", "CPU a document"],
        rows,
    )


def _following(url: Path, lengths: Any) -> None:
    stream = tarlake.open(url).pack(512).stream(_BATCH)
    rows = []
    for change in range(1, 11):
        next(iter(stream))
        state = stream.state_dict()
        _write(url, lengths[:1000], _DOCUMENTS + 1000 * change)
        tarlake.delete(url, keys=[f"d{number}" for number in range(change, _DOCUMENTS, 1000)])
        stream = tarlake.open(url).pack(512).stream(_BATCH)
        spent = _milliseconds(partial(stream.load_state_dict, state, follow=True))
        if change in (1, 2, 10):
            rows.append([str(change), f"{len(json.dumps(stream.state_dict())):,} B", f"{spent:.0f} ms"])
    table(
        "runs: following appends and deletes, on packs",
        ["Changes in the epoch", "State", "CPU to load"],
        rows,
    )
