"""An S3 server on loopback: MinIO where it is on PATH, else moto."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import fsspec

KEY, SECRET = "tarlake-tests", "not-a-real-secret"

# With these, no client looks for real credentials, and no server calls home.
ISOLATION = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "MINIO_UPDATE": "off",
    "MINIO_BROWSER": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def isolate():
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL"):
        os.environ.pop(name, None)
    os.environ.update(ISOLATION)
    os.environ["TARLAKE_RETRY_SECONDS"] = "0"  # a fault that lasts gets a few tries, not minutes


@dataclass(frozen=True)
class Server:
    port: int
    is_minio: bool

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def filesystem(self):
        return fsspec.filesystem("s3", endpoint_url=self.endpoint, use_listings_cache=False)

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.filesystem.mkdir(name)
        return f"s3://{name}"

    def publish(self, url):
        """Let anyone read the bucket of `url`, and give the path at which plain HTTP finds `url`."""
        bucket = url.removeprefix("s3://").partition("/")[0]
        rule = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:GetObject",
            "Resource": f"arn:aws:s3:::{bucket}/*",
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.filesystem.call_s3("put_bucket_policy", Bucket=bucket, Policy=policy)
        return url.removeprefix("s3:/")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serve(folder):
    """Start a server that keeps its objects in `folder`, and point this process's S3 clients at it."""
    isolate()
    minio = shutil.which("minio")
    server = Server(free_port(), minio is not None)
    if minio:
        command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{server.port}", f"{folder}/objects"]
        command += ["--certs-dir", f"{folder}/certs"]
        ready = "/minio/health/cluster"
    else:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(server.port)]
        ready = "/moto-api/data.json"
    environment = os.environ | {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_CI_CD": "on"}
    with open(f"{folder}/server.log", "wb") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        _wait_for(server.endpoint + ready, process, f"{folder}/server.log")
        os.environ["AWS_ENDPOINT_URL"] = server.endpoint
        yield server
    finally:
        isolate()
        process.kill()
        process.wait()


def _wait_for(url, process, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(url, timeout=5).close()
            return
        except OSError:
            time.sleep(0.05)
    with open(log) as lines:
        raise RuntimeError(f"The S3 server did not start:\n{lines.read()}")
