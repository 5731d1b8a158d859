"""A Ray cluster of two nodes on loopback, with no dashboard and no usage reports."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

ROOT = Path(__file__).parents[2]

ISOLATION = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
}
_STORE_BYTES = 100 << 20
_QUICK_VERDICTS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


class Cluster(NamedTuple):
    address: str
    process: subprocess.Popen

    def kill_second_node(self):
        self.process.stdin.write("kill\n")
        self.process.stdin.flush()
        assert self.process.stdout.readline() == "killed\n"


@contextmanager
def two_nodes():
    """Its workers have this process's environment, and so its S3 server."""
    with tempfile.TemporaryDirectory(prefix="ray") as home, patch.dict(os.environ, ISOLATION):
        os.environ["RAY_TMPDIR"] = home
        # Without this file the head asks the clouds' metadata addresses who hosts it, even with reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        environment = os.environ | {"HOME": home, "XDG_CACHE_HOME": caches, "PYTHONPATH": str(ROOT)}
        environment |= {"http_proxy": "http://127.0.0.1:9", "https_proxy": "http://127.0.0.1:9"}  # to nowhere
        environment |= {"no_proxy": "127.0.0.1,localhost"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-m", __name__], env=environment, **pipes) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield Cluster(address, process)


def _serve():
    from ray.cluster_utils import Cluster as Nodes

    answers, node = (
        os.fdopen(os.dup(1), "w", buffering=1),
        {"num_cpus": 1, "object_store_memory": _STORE_BYTES},
    )
    os.dup2(2, 1)  # or Ray's own output would pass for answers
    head = {"include_dashboard": False, "_system_config": _QUICK_VERDICTS}
    nodes = Nodes(initialize_head=True, head_node_args=node | head)
    try:
        second = nodes.add_node(**node)
        print(nodes.address, file=answers)
        for _ in sys.stdin:
            nodes.remove_node(second, allow_graceful=False)
            print("killed", file=answers)
    finally:
        nodes.shutdown()


if __name__ == "__main__":
    _serve()
