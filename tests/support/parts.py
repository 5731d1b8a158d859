"""A conversion that logs its calls, and can be held up or made to fail through files in a folder."""

import os
import time
from collections import Counter
from pathlib import Path

import numpy as np

RECORDS = 20  # in a part


def convert(folder, part):
    """`hold-<part>` makes it wait while that file exists. `fail-<part>` and `die-<part>` do as they say."""
    with open(Path(folder, "calls"), "a") as calls:
        print(part, file=calls)
    for number in range(RECORDS * part, RECORDS * (part + 1)):
        yield f"r{number}", {"x.npy": np.arange(4, dtype=np.int32) + 1000 * number}, {"part": part}
    wait_until(lambda: not Path(folder, f"hold-{part}").exists())
    if Path(folder, f"fail-{part}").exists():
        raise ZeroDivisionError(part)
    if Path(folder, f"die-{part}").exists():
        os._exit(1)


def calls_in(folder):
    path = Path(folder, "calls")
    return Counter(map(int, path.read_text().split() if path.exists() else ()))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
