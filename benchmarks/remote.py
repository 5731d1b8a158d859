"""MinIO on loopback, behind a proxy that makes each request as slow to start as a real object store's."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support import s3

DELAY_SECONDS = 0.03
ROOT = Path(__file__).parents[1]


class Remote(NamedTuple):
    """Write to `bucket` directly. Read it with `options`, or at `http`, to go through the delay."""

    server: s3.Server
    bucket: str
    options: dict[str, str]
    http: str


@contextmanager
def delayed_minio(folder: Path) -> Iterator[Remote]:
    if not shutil.which("minio"):
        sys.exit("This benchmark needs MinIO. Put it on PATH, or use `make bench`.")
    with s3.serve(folder) as server:
        command = [sys.executable, "-m", "tests.support.proxy", str(server.port), str(DELAY_SECONDS)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as proxy:
            endpoint, bucket = f"http://127.0.0.1:{int(proxy.stdout.readline())}", server.new_bucket()
            yield Remote(server, bucket, {"endpoint_url": endpoint}, endpoint + server.publish(bucket))
