import shutil

import numpy as np
import pytest

import tarlake
from tarlake.lake import copy
from tests.cli.commands import info, run
from tests.lake.records import column, key, numbers, write
from tests.support import format1, format_reader, stored
from tests.support.writing import problems


def test_a_whole_dataset_moves_to_another_store_and_back_byte_for_byte(bucket, tmp_path):
    assert "copied 7 records" in run("copy", format1.FOLDER, f"{bucket}/there").stdout
    assert tarlake.copy(tarlake.open(f"{bucket}/there"), tmp_path) == 1
    np.testing.assert_equal(list(format_reader.read_records(tmp_path)), format1.RECORDS)
    old = stored.manifest(format1.FOLDER)
    new = stored.manifest(tmp_path)
    for name in ("format_version", "fields", "metadata", "stats", "skipped", "last_sequence"):
        assert new[name] == old[name]
    assert [shard["hash"] for shard in new["shards"]] == [shard["hash"] for shard in old["shards"]]
    assert tarlake.open(tmp_path).asset("vocab.json") == format1.ASSETS["vocab.json"]
    assert stored.orphans(tmp_path) == []


def test_a_copy_holds_only_what_its_view_does_and_needs_its_source_no_more(tmp_path):
    source = tmp_path / "source"
    write(source, range(9), stats=["x"], shard_size="8KB")
    tarlake.delete(source, keys=key(3))
    tarlake.annotate(source, {"key": [key(6)], "score": [0.5]})
    run("copy", source, tmp_path / "new", "--where", "label = 0", "--select", "x")
    shutil.rmtree(source)
    assert [(name, list(fields)) for name, fields in stored.records(tmp_path / "new")] == [
        (key(0), ["x.npy"]),
        (key(6), ["x.npy"]),
    ]
    assert column(tmp_path / "new", "score") == [None, 0.5]
    summary = info(tmp_path / "new")
    assert (summary["format_version"], summary["stats"]["x"]["max"]) == (1, [6] * 3)


def test_a_copy_goes_on_after_a_failure(tmp_path, url, monkeypatch, caplog):
    write(tmp_path / "source", range(10), shard_size=6000)
    tarlake.delete(tmp_path / "source", keys=key(9))
    real = copy._verbatim
    copied = []

    def fail_once(rewriting, number, prefix):
        copied.append(number)
        if number == 3 and copied.count(3) == 1:
            raise tarlake.StorageError("The store is away.")
        return real(rewriting, number, prefix)

    monkeypatch.setattr(copy, "_verbatim", fail_once)
    monkeypatch.setattr(copy, "_PARTS_AT_ONCE", 1)
    with pytest.raises(tarlake.StorageError, match="Run the same copy again"):
        tarlake.copy(tarlake.open(tmp_path / "source"), url)
    assert stored.versions(url) == []
    tarlake.copy(tarlake.open(tmp_path / "source"), url)
    assert copied == [0, 1, 2, 3, 3]
    assert "had finished 3 of the 5 parts" in caplog.text
    assert (numbers(url), problems(url), stored.orphans(url)) == (list(range(9)), [], [])


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda data: data.windows(2), "whole records"),
        (lambda data: data.where("episode > 9"), "has no record"),
        (lambda data: data.select("cls"), "'walk-0' has none of the selected fields"),
        (lambda data: data.rename({"txt": "caption"}), "stored names"),
        (lambda data: data.url, "takes a dataset"),
    ],
)
def test_what_cannot_be_a_dataset_is_refused_and_leaves_nothing(tmp_path, view, message):
    with pytest.raises(tarlake.InputError, match=message):
        tarlake.copy(view(tarlake.open(format1.FOLDER)), tmp_path / "new")
    assert stored.files(tmp_path) == []


def test_a_damaged_shard_is_not_copied_and_no_dataset_is_replaced(tmp_path):
    write(tmp_path / "source", [0])
    data = tarlake.open(tmp_path / "source")
    with pytest.raises(tarlake.InputError, match="already"):
        tarlake.copy(data, tmp_path / "source")
    path = stored.manifest(data.url)["shards"][0]["path"]
    stored.replace(data.url, path, stored.read(data.url, path).replace(b"of <0>", b"of <7>"))
    with pytest.raises(tarlake.DamageError, match=path):
        tarlake.copy(data, tmp_path / "new")
    assert not (tmp_path / "new").exists()
