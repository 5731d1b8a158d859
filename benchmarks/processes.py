"""The time and memory of a command in a process of its own. Linux only."""

import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_POLL_SECONDS = 0.1  # each poll takes time from the workers, which have all cores


class Cost(NamedTuple):
    seconds: float
    memory: int  # the most anonymous bytes that the process, or any one of its children, had
    printed: str


def cost(command: Sequence[object]) -> Cost:
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as out:
        with subprocess.Popen(list(map(str, command)), stdout=out, stderr=out) as process:
            while process.poll() is None:
                with suppress(OSError):  # one of them has just ended
                    files = Path(f"/proc/{process.pid}/task").glob("*/children")
                    children = [int(child) for file in files for child in file.read_text().split()]
                    peak = max(peak, *map(anonymous_memory, [process.pid, *children]))
                time.sleep(_POLL_SECONDS)
        elapsed, printed = time.perf_counter() - start, (out.seek(0), out.read())[1]
    if process.returncode:
        raise RuntimeError(printed)
    return Cost(elapsed, peak, printed)


def anonymous_memory(process: int | str = "self") -> int:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) << 10 if found else 0
