import os
import subprocess
import sys

import pytest

CALLEE = """
from tarlake.kernels import subroutine
@subroutine
def number():
    return {}
"""
CALLER = """
from callee import number
from tarlake.kernels import kernel
@kernel
def double():
    return 2 * number()
print(double(), len(double.__wrapped__.stats.cache_hits))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a kernel in a new process. Gives its result, and whether it came from the cache."""
    (tmp_path / "caller.py").write_text(CALLER)

    def run(number):
        (tmp_path / "callee.py").write_text(CALLEE.format(number))
        settings = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home/cache")}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        output = subprocess.check_output(
            [sys.executable, "-B", tmp_path / "caller.py"], env=environment | settings
        )
        return tuple(map(int, output.split()))

    return run


def test_a_kernel_is_cached_until_what_it_calls_changes(run):
    assert [run(1), run(1), run(5)] == [(2, False), (2, True), (10, False)]


def test_a_read_only_install_caches_at_home_or_else_not_at_all(run, tmp_path):
    # Files in the folders' places, since permissions would not stop root.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    assert run(1) == (2, False)
    (tmp_path / "home").unlink()
    assert [run(1), run(1)] == [(2, False), (2, True)]


def test_a_kernel_runs_though_the_disk_has_no_room_for_its_cache(run, tmp_path):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    (tmp_path / "caller.py").write_text(no_room + CALLER)
    assert [run(1), run(1)] == [(2, False), (2, False)]


@pytest.mark.parametrize(("module", "extra"), [("chess.rules", "chess"), ("robot.bpe", "robot")])
def test_without_numba_the_extra_is_named(module, extra):
    script = f"import sys; sys.modules['numba'] = None; import tarlake.{module}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "MissingExtraError" in done.stderr
    assert f"pip install '.[{extra}]'" in done.stderr
