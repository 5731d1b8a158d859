"""What the demo does with each modality: show its manifests, then stream, stop, resume and time it."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch

from tarlake.cli import info
from tarlake.cli.output import say, say_table
from tarlake.errors import TarlakeError
from tarlake.preview.overview import overview, snapshot_of
from tarlake.readers.streams.feed import Feed
from tarlake.storage.store import Store

_STEPS = 3  # before the stop, and again after it
_TIMED_SECONDS = 0.5


class Tour(NamedTuple):
    """Datasets that were just written, and a way to build a stream or a zip of them, of over 6 steps.

    Writes use the mode `overwrite`, so that the demo can run twice in one folder. `caption` tells people
    what a batch holds.
    """

    urls: Sequence[str]
    stream: Callable[[], Feed]
    caption: Callable[[Any], str]


def show(tour: Tour) -> None:
    for url in tour.urls:
        info.show(overview(snapshot_of(Store.at(url))))
        say()

    stream = tour.stream()
    batches = iter(stream)
    first, *_ = islice(batches, _STEPS)
    say("A batch")
    say_table([row for batch in _parts(first) for row in _described(batch)])
    say(f"  {tour.caption(first)}")

    state = json.dumps(stream.state_dict())
    resumed = tour.stream()
    resumed.load_state_dict(json.loads(state))
    for expected, found in zip(islice(batches, _STEPS), islice(resumed, _STEPS), strict=True):
        if not all(map(_are_equal, _parts(expected), _parts(found))):
            raise TarlakeError("The resumed stream gave other batches. This is a bug: please report it.")
    say()
    say(f"Stopped after {_STEPS} steps, and resumed from a state of {len(state)} bytes: the same batches.")
    say(f"Speed: {_speed(resumed):,.0f} examples a second, shuffled and checked, in one process.")


def _parts(step: Any) -> Sequence[Mapping[str, Any]]:
    return step if isinstance(step, tuple) else [step]


def _described(batch: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    return [
        (name, str(column.dtype).removeprefix("torch."), str(list(column.shape)))
        if isinstance(column, torch.Tensor)
        else (name, "list", f"[{len(column)}]")
        for name, column in batch.items()
        if not name.startswith("__")
    ]


def _are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() == second.keys() and all(
        torch.equal(column, second[name]) if isinstance(column, torch.Tensor) else column == second[name]
        for name, column in first.items()
    )


def _speed(stream: Feed) -> float:
    examples, start = 0, time.perf_counter()
    while True:
        for step in stream:
            examples += sum(len(batch["__index__"]) for batch in _parts(step))
            if (elapsed := time.perf_counter() - start) >= _TIMED_SECONDS:
                return examples / elapsed
