"""A commit is safe against other writers, or the write is refused before it begins."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

import tarlake
from tarlake import StorageError, Writer
from tarlake.storage import disk, outputs
from tarlake.storage.store import Store
from tests.cli.commands import run
from tests.support import stored
from tests.support.proxy import reply, s3_error


def failing(number):
    def step(draft, final):
        step.calls += 1
        raise OSError(number, os.strerror(number))

    step.calls = 0
    return step


def append(url, key, **options):
    with Writer(url, "append", storage_options=options) as writer:
        writer.write(key, {"txt": key})


class Remote(fsspec.AbstractFileSystem):
    """Like sftp:// or hdfs://, it leaves `mode="create"` to fsspec, which looks and then writes."""

    protocol = "remote"
    root_marker = "/"

    def _open(self, path, mode="rb", **options):
        return open(path, mode)

    def ls(self, path, detail=True, **options):
        return LocalFileSystem().ls(path, detail)

    def makedirs(self, path, exist_ok=False):
        os.makedirs(path, exist_ok=exist_ok)

    def rm_file(self, path):
        os.remove(path)


@pytest.fixture(params=["mount", "ignored", "501", "fsspec"])
def unsafe(request, tmp_path, monkeypatch):
    """A place without an atomic create, its options, where to see its files, and the reason to be given."""
    if request.param == "mount":
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
        monkeypatch.setattr(disk, "_rename_unless_taken", failing(errno.EINVAL))
        return tmp_path, {}, tmp_path, "neither hard links"
    if request.param == "fsspec":
        fsspec.register_implementation("remote", Remote, clobber=True)
        return f"remote://{tmp_path}", {}, tmp_path, "no such step for remote://"
    url = request.getfixturevalue("bucket") + "/data"
    proxy = request.getfixturevalue("proxy")
    answer, reason = {
        "ignored": (reply(200, ETag='"1"'), "ignores If-None-Match"),
        "501": (s3_error(501, "NotImplemented"), "with 501"),
    }[request.param]
    proxy.intercept = lambda one: answer if "\nif-none-match:" in one.head else None
    return url, proxy.options, url, reason


def test_a_store_without_an_atomic_create_is_refused_before_any_record(unsafe):
    url, options, place, reason = unsafe
    with pytest.raises(StorageError, match=f"{reason}.*only_writer=true"):
        Writer(url, "append", storage_options=options)
    assert stored.files(place) == []


def test_the_only_writer_may_write_there_and_still_replaces_no_version(unsafe):
    url, options, place, _ = unsafe
    options = options | {"only_writer": True}
    with Writer(url, "append", storage_options=options) as slow:
        slow.write("b", {"txt": "b"})
        append(url, "a", **options)
    assert [example["txt"] for example in tarlake.open(url, storage_options=options)] == ["a", "b"]
    assert not outputs.create_file(Store.at(url, options), "_manifests/00000002.json", b"other")
    assert (stored.keys(place), stored.orphans(place)) == (["a", "b"], [])


def test_the_command_line_can_state_that_it_is_the_only_writer(unsafe, tmp_path_factory):
    url, options, place, _ = unsafe
    (source := tmp_path_factory.mktemp("source") / "a.txt").write_text("a")
    command = ["write", "files", source, url, "--workers", 1]
    command += [f"--storage-option={name}={value}" for name, value in options.items()]
    assert "only_writer=true" in run(*command, status=2).stderr
    run(*command, "--storage-option=only_writer=true")
    assert stored.versions(place) == [1]


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="only Linux has a rename that spares a file")
def test_without_hard_links_appends_that_meet_at_the_last_step_both_count(tmp_path, monkeypatch):
    append(tmp_path, "a")
    no_link = failing(errno.EPERM)
    meeting = threading.Barrier(2, timeout=60)

    def link(draft, final):
        if final.endswith("00000002.json"):
            meeting.wait()
        no_link(draft, final)

    monkeypatch.setattr(os, "link", link)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda key: append(tmp_path, key), "bc"))
    assert no_link.calls == 5  # two leases, version 2 twice, and version 3
    assert (sorted(stored.keys(tmp_path)), stored.orphans(tmp_path)) == (["a", "b", "c"], [])


def test_threads_that_create_one_file_in_memory_have_one_winner(tmp_path, monkeypatch):
    store = Store.at(f"memory://{tmp_path.name}")
    kind = type(store.resolve("")[0])
    meeting = threading.Barrier(2)

    def exists(self, path, original=kind.exists):
        found = original(self, path)
        try:
            meeting.wait(0.2)
        except threading.BrokenBarrierError:
            exists.waited = True
        return found

    monkeypatch.setattr(kind, "exists", exists)
    with ThreadPoolExecutor(2) as pool:
        won = list(pool.map(lambda data: outputs.create_file(store, "file", data), [b"0", b"1"]))
    assert (sorted(won), exists.waited) == ([False, True], True)
    assert store.read("file") == b"%d" % won.index(True)
