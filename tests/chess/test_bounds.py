import os
import subprocess
import sys

from tests.support.docs import ROOT


def test_damaged_text_and_tokens_never_lead_a_kernel_out_of_bounds():
    done = subprocess.run(
        [sys.executable, "-m", "tests.chess.fuzzing"],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 1000  # so many games were whole enough to be replayed
