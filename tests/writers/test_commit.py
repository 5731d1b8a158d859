import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from tarlake import CommitUnknownError, DamageError, InputError, StorageError, Writer
from tarlake.manifests import commit, versions
from tarlake.storage import failures
from tests.support import stored
from tests.support.writing import problems, write_keys

APPENDER = """
import sys, tarlake
url, name = sys.argv[1:]
for turn in range(4):
    with tarlake.Writer(url, "append", shard_size=3072, stats=["x"]) as writer:
        for number in range(3):
            writer.write(f"{name}-{turn}-{number}", {"x.npy": 1.0})
        print(flush=True)
        input()
"""


@pytest.mark.parametrize("place", ["disk", "minio"])
def test_processes_that_append_at_once_keep_every_record_exactly_once(request, tmp_path, place):
    url = str(tmp_path) if place == "disk" else request.getfixturevalue("minio").new_bucket() + "/data"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen([sys.executable, "-c", APPENDER, url, name], **pipes) for name in "abcd"]
    try:
        for _ in range(4):  # all wait just before their commits, and are let go together
            assert [process.stdout.readline() for process in processes] == [b"\n"] * 4
            for process in processes:
                process.stdin.write(b"\n")
        assert [process.wait(60) for process in processes] == [0] * 4
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    expected = [f"{name}-{turn}-{number}" for name in "abcd" for turn in range(4) for number in range(3)]
    assert sorted(stored.keys(url)) == expected
    assert [len(stored.manifest(url, version)["shards"]) for version in range(1, 17)] == list(range(2, 33, 2))
    assert stored.manifest(url)["stats"]["x"]["values"]["count"] == [48]
    assert (stored.orphans(url), problems(url)) == ([], [])


@contextmanager
def first_creation(monkeypatch, behaviour):
    """The first attempt to create a manifest calls `behaviour` with a function that really makes it."""
    real = commit.create_file

    def create(*args):
        monkeypatch.setattr(commit, "create_file", real)
        return behaviour(lambda: real(*args))

    monkeypatch.setattr(commit, "create_file", create)
    monkeypatch.setattr(failures, "pause", lambda attempt: 0)
    yield
    assert commit.create_file is real


def overtaken_by(url, mode):
    return lambda create: write_keys(url, ["rival"], mode) and create()


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("append", "append", ["old", "rival", "ours"]),
        ("append", "overwrite", ["rival", "ours"]),
        ("overwrite", "append", ["ours"]),
    ],
)
def test_the_loser_of_a_race_follows_the_winner(url, monkeypatch, ours, theirs, expected):
    write_keys(url, ["old"])
    with first_creation(monkeypatch, overtaken_by(url, theirs)):
        assert write_keys(url, ["ours"], ours) == 3
    assert (stored.keys(url), stored.orphans(url)) == (expected, [])


def test_of_two_creates_the_second_is_refused_and_removes_its_files(url, monkeypatch):
    with first_creation(monkeypatch, overtaken_by(url, "create")), pytest.raises(InputError, match="exists"):
        write_keys(url, ["ours"])
    assert (stored.keys(url), stored.orphans(url)) == (["rival"], [])


@pytest.mark.timeout(30)
def test_a_listing_that_lags_behind_does_not_stall_the_commit(tmp_path, monkeypatch):
    write_keys(tmp_path, "a")
    write_keys(tmp_path, "b", "append")
    monkeypatch.setattr(versions, "latest", lambda store: 1)
    assert write_keys(tmp_path, "c", "append") == 3
    assert stored.keys(tmp_path) == list("abc")


def start(url, value=(1.0,), label=1, asset=b"v", sequence="s", **options):
    writer = Writer(url, "append", **{"stats": ["x"]} | options)
    writer.write("key", {"x.npy": np.array(value)}, {"label": label}, sequence)
    writer.add_asset("vocab", asset)
    return writer


@pytest.mark.parametrize(
    ("rival", "words"),
    [
        ({"value": [1]}, "float64, but int64"),
        ({"value": [1.0, 2.0]}, r"statistics of the shape \[2\]"),
        ({"label": "one"}, "int64, but text"),
        ({"asset": b"other"}, "asset 'vocab' differs"),
        ({"stats": []}, "only part of it"),
        ({"sequence": "other"}, "Cannot continue"),
    ],
)
def test_an_append_that_no_longer_fits_after_a_race_is_refused(tmp_path, rival, words):
    ours = start(tmp_path, continue_sequence=True)
    start(tmp_path, **rival).close()
    with pytest.raises(InputError, match=words):
        ours.close()
    assert (stored.versions(tmp_path), stored.orphans(tmp_path)) == ([1], [])


def timeout():
    raise StorageError("Cannot write: timed out.") from TimeoutError()


@pytest.mark.parametrize(
    "behaviour",
    [lambda create: create() and timeout(), lambda create: create() and create()],
    ids=["the answer is lost", "the client sends it again"],
)
def test_a_commit_that_took_effect_unseen_is_found_and_not_repeated(url, monkeypatch, behaviour):
    write_keys(url, "a")
    with first_creation(monkeypatch, behaviour):
        assert write_keys(url, "b", "append") == 2
    assert (stored.versions(url), stored.keys(url)) == ([1, 2], ["a", "b"])


def test_a_commit_whose_request_is_lost_is_sent_again(bucket, monkeypatch):
    with first_creation(monkeypatch, lambda create: timeout()):
        assert write_keys(f"{bucket}/data", "a") == 1
    assert stored.keys(f"{bucket}/data") == ["a"]


def test_a_commit_that_fails_while_another_takes_its_number_follows_that_one(url, monkeypatch):
    with first_creation(monkeypatch, lambda create: write_keys(url, "a") and timeout()):
        assert write_keys(url, "b", "append") == 2
    assert stored.keys(url) == ["a", "b"]


def test_a_commit_that_cannot_be_read_back_is_unknown_and_keeps_its_files(url, monkeypatch):
    def go_dark(create):
        create()
        monkeypatch.setattr(versions, "read_head", lambda *args: timeout())
        timeout()

    writer = Writer(url)
    writer.write("a", {"txt": "a"})
    with (
        first_creation(monkeypatch, go_dark),
        pytest.raises(CommitUnknownError, match="--version 1") as error,
    ):
        writer.close()
    assert stored.manifest(url)["commit"]["id"] in str(error.value)
    writer.abort()
    assert stored.keys(url) == ["a"]
    with pytest.raises(InputError, match="may have taken effect"):
        writer.close()


def test_a_commit_that_is_never_answered_keeps_its_files_and_lease_for_a_late_arrival(bucket, monkeypatch):
    url, real, sent = f"{bucket}/data", commit.create_file, []
    monkeypatch.setattr(commit, "create_file", lambda *args: sent.append(args) or timeout())
    monkeypatch.setattr(failures, "pause", lambda attempt: 0)
    with pytest.raises(CommitUnknownError):
        write_keys(url, "a")
    assert "_writes" in {path.partition("/")[0] for path in stored.files(url)}
    assert real(*sent[0])
    assert (stored.keys(url), problems(url)) == (["a"], [])


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_damaged_manifest_stops_a_write_before_it_begins(url, mode):
    write_keys(url, "a")
    stored.replace(url, "_manifests/00000001.json", stored.read(url, "_manifests/00000001.json")[:-9])
    before = stored.snapshot(url)
    with pytest.raises(DamageError, match=r"00000001\.json is damaged"):
        Writer(url, mode)
    assert stored.snapshot(url) == before


@pytest.mark.parametrize("name", ["no-such-bucket", "not a bucket"])
def test_a_wrong_bucket_is_named_and_not_created(s3_server, name):
    with pytest.raises(StorageError, match=f"{name}.*bucket's name"):
        Writer(f"s3://{name}/data")
    assert name not in s3_server.filesystem.ls("")


@pytest.mark.parametrize("wrong", [{"key": "nobody", "secret": "hunter22"}, {"secret": "hunter22"}])
def test_wrong_credentials_are_named_and_not_shown(minio, wrong):
    url = minio.new_bucket() + "/data"
    write_keys(url, "a")
    before = stored.snapshot(url)
    with pytest.raises(StorageError, match="Check the credentials") as error:
        Writer(url, "append", storage_options={"key": os.environ["AWS_ACCESS_KEY_ID"]} | wrong)
    assert "hunter22" not in str(error.value)
    assert stored.snapshot(url) == before


@pytest.mark.parametrize(
    ("path", "kind"), [("file", InputError), ("file/data", StorageError), ("dangling", StorageError)]
)
def test_a_path_that_cannot_be_a_folder_is_named(tmp_path, path, kind):
    (tmp_path / "file").write_text("precious")
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    with pytest.raises(kind, match=f"{tmp_path}/{path}.*Check the path"):
        Writer(tmp_path / path)
    assert (tmp_path / "file").read_text() == "precious"


def test_a_folder_without_write_permission_is_named(tmp_path):
    script = """
import os, sys, tarlake
with tarlake.Writer(sys.argv[1]) as writer:
    writer.write("a", {"txt": "a"})
os.chmod(sys.argv[1] + "/_writes", 0o555)
if os.geteuid() == 0:  # root may write anywhere
    os.seteuid(65534)
try:
    tarlake.Writer(sys.argv[1], "append")
except tarlake.StorageError as error:
    print(error)
"""
    message = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert str(tmp_path) in message
    assert "Check the permissions" in message
    assert (stored.versions(tmp_path), stored.orphans(tmp_path)) == ([1], [])


@pytest.mark.parametrize("folder", ["shards", "_index", "_assets"])
def test_a_write_that_lost_a_file_while_its_lease_held_commits_nothing(url, folder):
    writer = Writer(url, shard_size=1)
    for key in "ab":
        writer.write(key, {"txt": key})
    writer.add_asset("vocab", b"v")
    (victim,) = [path for path in stored.files(url) if path.startswith(folder)]
    stored.remove(url, victim)
    with pytest.raises(StorageError, match=f"{victim} was removed.*Nothing was committed"):
        writer.close()
    assert stored.files(url) == []
