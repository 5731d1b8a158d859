import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tarlake import InputError, StorageError, Writer
from tests.support import crashes, stored
from tests.support.writing import TWO_RECORDS, problems, write_keys

every_mode = pytest.mark.parametrize("mode", ["create", "append", "overwrite"])


def was_committed(url, mode):
    """Checks that the dataset is whole, as before the write or as after it, and that it takes an append."""
    keys = stored.keys(url) if stored.versions(url) else []
    assert keys in (crashes.BEFORE[mode], crashes.AFTER[mode])
    write_keys(url, ["later"], "append")
    assert stored.keys(url) == [*keys, "later"]
    assert problems(url) == []
    return keys == crashes.AFTER[mode]


@every_mode
def test_sigkill_at_any_step_leaves_the_last_version_whole(url, mode):
    command = [sys.executable, "-m", "tests.support.crashes", url, mode]
    steps = int(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    outcomes = [was_committed(f"{url}/{step}", mode) for step in range(steps)]
    assert steps >= 9
    assert outcomes == sorted(outcomes)
    assert (outcomes[0], outcomes[-1]) == (False, True)


@every_mode
def test_a_disk_that_fills_at_any_step_gives_an_error_exactly_if_nothing_was_committed(tmp_path, mode):
    outcomes = []
    for room in itertools.count():
        url, steps = tmp_path / str(room), itertools.count()

        def step(name, room=room, steps=steps):
            if name not in ("unlink", "remove") and next(steps) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        crashes.prepare(url, mode)
        before, message = stored.snapshot(url), None
        try:
            with crashes.watched(step):
                crashes.write_new(url, mode)
        except StorageError as error:
            message = str(error)
        if message:
            assert "disk is full" in message
            assert str(url) in message
            assert (stored.snapshot(url), url.exists()) == (before, bool(before))
        outcomes.append(was_committed(url, mode))
        assert outcomes[-1] == (message is None)
        if next(steps) <= room:
            break
    assert outcomes.count(False) >= 15


@every_mode
def test_an_interrupt_at_any_step_leaves_the_last_version_whole(tmp_path, mode):
    for fatal in itertools.count():
        url, steps = tmp_path / str(fatal), itertools.count()

        def step(name, fatal=fatal, steps=steps):
            if next(steps) == fatal:
                raise KeyboardInterrupt

        crashes.prepare(url, mode)
        try:
            with crashes.watched(step):
                crashes.write_new(url, mode)
            break
        except KeyboardInterrupt:
            was_committed(url, mode)
    assert fatal >= 15


def test_a_request_that_s3_refuses_at_any_step_gives_an_error_exactly_if_nothing_was_committed(bucket):
    mode = "append"
    for fatal in itertools.count():
        url, steps = f"{bucket}/{fatal}", itertools.count()

        def step(name, fatal=fatal, steps=steps):
            if next(steps) == fatal:
                raise PermissionError("Access Denied")

        crashes.prepare(url, mode)
        before, failed = stored.snapshot(url), False
        try:
            with crashes.watched(step):
                crashes.write_new(url, mode)
        except StorageError:
            failed = True
            assert stored.snapshot(url) == before
        if next(steps) <= fatal:
            break
        assert was_committed(url, mode) != failed
    assert fatal >= 9


@every_mode
@pytest.mark.parametrize("written", [0, 1, 3])
def test_an_exception_in_the_block_commits_nothing_and_leaves_nothing(url, mode, written):
    def write():
        with Writer(url, mode, shard_size=TWO_RECORDS) as writer:
            writer.add_asset("vocab", b"words")
            for key in crashes.NEW[:written]:
                writer.write(key, {"txt": key})
            raise ZeroDivisionError

    crashes.prepare(url, mode)
    before = stored.snapshot(url)
    with pytest.raises(ZeroDivisionError):
        write()
    assert stored.snapshot(url) == before


def test_an_upload_in_parts_is_whole_when_finished_and_gone_when_abandoned(bucket, s3_server):
    array = np.arange(9 << 20, dtype=np.int32)
    with Writer(f"{bucket}/kept") as writer:
        writer.write("a", {"x.npy": array})
    assert np.array_equal(stored.array(stored.records(f"{bucket}/kept")[0][1]["x.npy"]), array)

    with Writer(f"{bucket}/dropped") as writer:
        writer.write("a", {"x.npy": array})
        key = f"dropped/{writer._packer.open_shard.paths[0]}"
        query = {"Bucket": bucket.removeprefix("s3://"), "Prefix": key}
        assert s3_server.filesystem.call_s3("list_multipart_uploads", **query).get("Uploads")
        writer.abort()
    assert not s3_server.filesystem.call_s3("list_multipart_uploads", **query).get("Uploads")
    assert stored.files(f"{bucket}/dropped") == []


@pytest.mark.parametrize(
    "call", [lambda writer: writer.write("b", {"txt": ""}), lambda writer: writer.add_asset("vocab", b"v")]
)
def test_catching_a_storage_error_does_not_commit_the_rest(tmp_path, call):
    def full(name):
        if name == "write":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    writer = Writer(tmp_path, shard_size=1)
    writer.write("a", {"txt": ""})
    with crashes.watched(full), pytest.raises(StorageError):
        call(writer)
    with pytest.raises(InputError, match="failed, and committed nothing"), writer:
        pass
    assert stored.files(tmp_path) == []


def test_every_file_and_folder_is_synced_before_the_manifest_appears(tmp_path, monkeypatch):
    synced, at_commit = set(), set()
    link = os.link

    def commit(draft, final):
        at_commit.update(synced)
        link(draft, final)

    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "link", commit)
    crashes.write_new(tmp_path / "data", "create")
    late = [path.name for path in [tmp_path, *tmp_path.rglob("*")] if path.stat().st_ino not in at_commit]
    assert sorted(late) == ["_manifests", "_writes"]
    assert (tmp_path / "data/_manifests").stat().st_ino in synced
