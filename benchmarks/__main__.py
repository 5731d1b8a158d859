"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all of them."""

import argparse
import importlib
import os
import platform
import tempfile
import time
from pathlib import Path

# Modules with `run(folder)`.
NAMES = [
    "read",
    "write",
    "release",
    "lake",
    "windows",
    "jpeg",
    "packs",
    "runs",
    "cluster",
    "start",
    "s3",
    "convert",
    "documents",
    "media",
    "trimodal",
    "chess",
    "fast",
    "well",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    names = parser.parse_args().names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]!r}: choose from {', '.join(NAMES)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    start = time.monotonic()
    for name in names:
        with tempfile.TemporaryDirectory(prefix="tarlake-benchmark-") as folder:
            importlib.import_module(f"benchmarks.{name}").run(Path(folder))
    print(f"\nThat took {(time.monotonic() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
