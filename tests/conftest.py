import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import s3
from tests.support.proxy import Proxy

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
s3.isolate()
os.environ.setdefault("OMP_NUM_THREADS", "1")  # on a busy machine torch's threads mostly spin
for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TARLAKE_CACHE_SIZE"):
    os.environ.pop(name, None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of torch, transformers and Ray


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"In CI this test may not be skipped: {reason}")
    pytest.skip(reason)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TARLAKE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with s3.serve(tmp_path_factory.mktemp("s3")) as server:
        if os.environ.get("CI") and not server.is_minio:
            pytest.fail("CI needs MinIO on PATH.")
        yield server


@pytest.fixture(scope="session")
def minio(s3_server):
    """The server, for a test of something that moto gets wrong: races and credentials."""
    if not s3_server.is_minio:
        skip_outside_ci("needs MinIO, and the S3 server is moto")
    return s3_server


@pytest.fixture
def bucket(s3_server):
    """The URL of a new, empty bucket. Clients find the server through AWS_ENDPOINT_URL."""
    return s3_server.new_bucket()


@pytest.fixture
def proxy(s3_server):
    """A proxy before the S3 server, which logs requests and injects faults. Open with `proxy.options`."""
    with Proxy(s3_server.port) as running:
        yield running


@pytest.fixture(params=["disk", "s3"])
def url(request, tmp_path):
    """A free place for a dataset: the test runs once on disk and once on S3."""
    root = tmp_path if request.param == "disk" else request.getfixturevalue("bucket")
    return f"{root}/data"


@pytest.fixture(scope="session")
def shared():
    """The folder of real public files."""
    folder = Path(os.environ.get("TARLAKE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
    if not folder.is_dir():
        skip_outside_ci(f"needs the real data files: {folder} is absent (set TARLAKE_SHARED)")
    return folder
