"""`tarlake write` on one worker and on two, and on ten times the input. Real files, repeated."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks.measure import shared_data, table
from benchmarks.processes import Cost, cost

_TARLAKE = [sys.executable, "-m", "tarlake"]
# Each converter's source, its copies in the large input, and a shard size that gives over 30 parts.
_CASES = {
    "chess": ("chess/lichess_2021-10.pgn", 600, "256MB"),
    "text": ("text/tinyshakespeare_input.txt", 200, "4MB"),
}


def run(folder: Path) -> None:
    if (shared := shared_data()) is None:
        print("\nconvert: left out, since it needs real files. Set TARLAKE_SHARED.")
        return
    speeds, growth = [], []
    for converter, (name, copies, shard_size) in _CASES.items():
        content, source = (shared / name).read_bytes() + b"\n\n", folder / Path(name).name
        command = [*_TARLAKE, "write", converter, source, folder / "data", "--shard-size", shard_size]
        runs = []
        # The first fills caches. The order of the last four cancels a steady drift in the machine's speed.
        for count, turns in [(1, [1]), (copies // 10, [1]), (copies, [1, 2, 2, 1])]:
            with source.open("wb") as file:
                file.writelines([content] * count)
            os.sync()  # or the first to read it would share the disk with its writing
            runs += [_written([*command, "--workers", workers], folder / "data") for workers in turns]
        (_, small, *costs), shards = zip(*runs)
        assert all(own == shards[2] for own in shards[3:])
        one, two = (
            first._replace(seconds=(first.seconds + second.seconds) / 2)
            for first, second in (costs[::3], costs[1:3])
        )
        megabytes = source.stat().st_size / 2**20
        rates = (f"{megabytes / taken.seconds:.1f}" for taken in (one, two))
        speeds.append([converter, f"{megabytes:,.0f} MB", *rates, f"{one.seconds / two.seconds:.2f}×"])
        times = f"{small.seconds:.1f} s, {one.seconds:.1f} s: {one.seconds / small.seconds:.1f}×"
        memory = f"{small.memory >> 20} MB, {one.memory >> 20} MB: {one.memory / small.memory:.2f}×"
        growth.append([converter, times, memory])
        source.unlink()
    table("convert: MB of source a second", ["Converter", "Source", "1 worker", "2 workers", "Ratio"], speeds)
    table(
        "convert: a tenth of that source, and all of it, on 1 worker",
        ["Converter", "Time", "Peak memory"],
        growth,
    )


def _written(command: list[object], dataset: Path) -> tuple[Cost, list[str]]:
    taken = cost(command)
    shards = json.loads(cost([*_TARLAKE, "info", dataset, "--json"]).printed)["shards"]
    shutil.rmtree(dataset)
    return taken, [shard["hash"] for shard in shards]
