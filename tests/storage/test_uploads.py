"""A write lives through each answer that S3 tells its clients to retry."""

import random

import pytest

from tarlake import StorageError, Writer
from tarlake.storage import uploads
from tests.support import stored
from tests.support.proxy import reply, s3_error
from tests.support.writing import problems

LARGE = random.Random(0).randbytes(6 << 20)
STEPS = {
    "put": lambda one: one.method == "PUT" and one.path.endswith(".tar") and not one.query,
    "begin": lambda one: one.method == "POST" and one.query.startswith("uploads"),
    "part": lambda one: one.method == "PUT" and "partNumber" in one.query,
    "complete": lambda one: one.method == "POST" and "uploadId" in one.query,
}
ANSWERS = {
    "500": s3_error(500, "InternalError"),
    "503": s3_error(503, "SlowDown"),
    "400": s3_error(400, "RequestTimeout"),
    "200 with an error": s3_error(200, "InternalError"),
}


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(uploads, "PART_BYTES", 5 << 20)


def write(url, options):
    """One shard of two parts, and one that is a single PUT."""
    with Writer(url, shard_size="1MB", storage_options=options) as writer:
        writer.write("large", {"bin": LARGE})
        writer.write("small", {"bin": b"small"})


def is_whole(url):
    return [fields["bin"] for _, fields in stored.records(url)] == [LARGE, b"small"] and not problems(url)


def once_each(fault):
    """A hook of the proxy that spoils the first request of each step, and the steps that are yet to come."""
    waiting = dict(STEPS)

    def hook(request):
        step = next((step for step, is_step in waiting.items() if is_step(request)), None)
        return fault if waiting.pop(step, None) else None

    return hook, waiting


@pytest.mark.parametrize("answer", ANSWERS)
def test_each_step_of_an_upload_is_sent_again(bucket, proxy, clock, answer):
    proxy.intercept, waiting = once_each(ANSWERS[answer])
    write(f"{bucket}/data", proxy.options)
    assert not waiting
    assert is_whole(f"{bucket}/data")


def test_a_200_that_ends_before_its_result_does_not_count_as_a_finished_upload(bucket, proxy, clock):
    blanks = iter([reply(200, b"  "), reply(200)])
    proxy.intercept = lambda request: next(blanks, None) if STEPS["complete"](request) else None
    write(f"{bucket}/data", proxy.options)
    assert len(proxy.intercepted) == 2
    assert is_whole(f"{bucket}/data")


def test_an_upload_lives_through_a_lost_answer_to_each_step(minio, proxy, clock):
    url = f"{minio.new_bucket()}/data"
    proxy.fault, waiting = once_each("lost")
    write(url, proxy.options)
    assert (waiting, sum(map(STEPS["complete"], proxy.requests))) == ({}, 2)
    assert is_whole(url)


@pytest.mark.parametrize("kind", ["_writes/", ".tar", ".parquet", "_manifests/"])
def test_a_write_lives_through_a_minute_of_slow_down(bucket, proxy, clock, kind):
    def intercept(request):
        return ANSWERS["503"] if request.method == "PUT" and kind in request.path and clock.now < 60 else None

    proxy.intercept = intercept
    write(f"{bucket}/data", proxy.options)
    assert len(proxy.intercepted) > 6
    assert is_whole(f"{bucket}/data")


def test_an_upload_that_the_store_has_dropped_commits_nothing(bucket, proxy):
    proxy.intercept = lambda request: s3_error(404, "NoSuchUpload") if STEPS["complete"](request) else None
    with pytest.raises(StorageError, match=r"shards/.*\.tar"):
        write(f"{bucket}/data", proxy.options)
    assert (len(proxy.intercepted), stored.files(f"{bucket}/data")) == (1, [])


def test_storage_options_reach_every_step(minio, proxy):
    url = f"{minio.new_bucket()}/data"
    write(url, proxy.options | {"s3_additional_kwargs": {"ChecksumAlgorithm": "SHA256"}})
    parts = list(filter(STEPS["part"], proxy.requests))
    assert ["x-amz-checksum-sha256" in part.head for part in parts] == [True, True]
    assert is_whole(url)
