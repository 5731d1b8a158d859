import subprocess
import sys

import h5py
import pytest

from tests.cli.commands import info
from tests.support import well

_PROGRAM = """
import re, sys
from tarlake.writers.well import write_well
write_well(*sys.argv[1:], workers=1)
print(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_trajectory_of_2_gb_peaks_under_600_mb(tmp_path):
    space, steps = (128, 256, 256), 16  # 128 MB a step
    with h5py.File(
        well.write_file(tmp_path / "source/data/train/a.h5", (2, 2, 2), trajectories=1), "a"
    ) as file:
        shapes = {"t0_fields/density": (1, steps, *space), "t1_fields/velocity": (1, steps, *space, 3)}
        shapes |= {f"dimensions/{name}": (size,) for name, size in zip(["time", *"xyz"], [steps, *space])}
        for path, shape in shapes.items():
            attributes = dict(file.pop(path).attrs)
            file.create_dataset(path, shape, "float32").attrs.update(attributes)  # zeros, which take no room
        file["t1_fields/velocity"][0, -1, -1, -1, -1, 2] = float("inf")
    well.write_stats(tmp_path / "source", well.PLAIN, 3)
    command = [sys.executable, "-c", _PROGRAM, tmp_path / "source", tmp_path / "data"]
    peak = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) << 10
    summary = info(tmp_path / "data")
    for shard in (tmp_path / "data/shards").iterdir():
        shard.unlink()
    assert summary["bytes"] > 2 << 30
    assert summary["stats"]["fields"]["inf"] == [0, 0, 0, 1]
    assert peak < 600e6
