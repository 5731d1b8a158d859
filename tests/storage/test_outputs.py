import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tarlake.storage import outputs
from tarlake.storage.store import Store
from tests.support import stored


def test_create_file_never_replaces_a_file_and_write_file_does(url):
    store = Store.at(url)
    assert [outputs.create_file(store, "a/b", data) for data in (b"first", b"second")] == [True, False]
    assert stored.snapshot(url) == {"a/b": b"first"}
    outputs.write_file(store, "a/b", b"third")
    assert stored.snapshot(url) == {"a/b": b"third"}


@pytest.mark.parametrize("place", ["disk", "minio"])
def test_of_many_that_create_one_file_at_once_exactly_one_wins(request, tmp_path, place):
    url = str(tmp_path) if place == "disk" else request.getfixturevalue("minio").new_bucket() + "/data"
    contents = [bytes([number]) * (1 << 20) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda data: outputs.create_file(Store.at(url), "new/file", data), contents))
    assert won.count(True) == 1
    assert stored.snapshot(url) == {"new/file": contents[won.index(True)]}


def test_a_local_output_holds_back_nothing_that_a_forked_child_could_flush(tmp_path):
    output = outputs.Output(Store.at(tmp_path), "file")
    output.write(b"small")
    assert (tmp_path / "file").read_bytes() == b"small"
    output.finish()


def test_an_abandoned_upload_publishes_nothing(bucket):
    output = outputs.Output(Store.at(f"{bucket}/data"), "file")
    output.write(b"half")
    output.abandon()
    del output
    assert stored.files(f"{bucket}/data") == []


def test_a_new_folder_that_another_writer_removes_is_made_again(tmp_path, monkeypatch):
    mkdir = os.mkdir

    def lose_the_first(path):
        mkdir(path)
        os.rmdir(path)
        monkeypatch.setattr(os, "mkdir", mkdir)

    monkeypatch.setattr(os, "mkdir", lose_the_first)
    outputs.write_file(Store.at(tmp_path), "folder/file", b"kept")
    assert stored.snapshot(tmp_path) == {"folder/file": b"kept"}
