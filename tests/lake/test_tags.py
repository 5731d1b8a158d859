"""Tags, restores, and what `log` and `diff` tell of all operations."""

import json

import pytest

import tarlake
from tests.cli.commands import info, run
from tests.lake.records import key, numbers, write
from tests.support import stored


def test_a_tag_outlives_an_overwrite_and_gc_until_it_is_removed(url):
    write(url, [0, 1])
    assert tarlake.tag(url, "run-7") == 1
    write(url, [2], "overwrite")
    run("gc", url, "--keep", 1, "--yes")
    assert numbers(url, "run-7") == numbers(url, 1) == [0, 1]
    assert info(url, "--version", "run-7")["version"] == 1
    assert json.loads(run("tag", url, "--json").stdout) == {"run-7": 1}
    tarlake.untag(url, "run-7")
    run("gc", url, "--keep", 1, "--yes")
    assert sorted({path.partition("/")[0] for path in stored.files(url)}) == [
        "_index",
        "_manifests",
        "shards",
    ]
    assert len([path for path in stored.files(url) if path.endswith(".tar")]) == 1


def test_a_tag_is_never_moved_and_giving_it_again_commits_nothing(tmp_path):
    write(tmp_path, [0])
    assert [tarlake.tag(tmp_path, "a"), tarlake.tag(tmp_path, "a"), tarlake.tag(tmp_path, "a", 1)] == [1] * 3
    assert write(tmp_path, [1]) == 3
    with pytest.raises(tarlake.InputError, match="names version 1"):
        tarlake.tag(tmp_path, "a")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda url: tarlake.tag(url, "12"), "not digits alone"),
        (lambda url: tarlake.tag(url, "a", 9), "no version 9"),
        (lambda url: tarlake.tag(url, "a", 1), "has expired"),
        (lambda url: tarlake.restore(url, 1), "has expired"),
        (lambda url: tarlake.restore(url, "a"), "no tag 'a'"),
        (lambda url: tarlake.restore(url, None), "whole number"),
        (lambda url: tarlake.untag(url, "a"), "no tag 'a'"),
        (lambda url: tarlake.open(url, "a"), "no tag 'a'"),
        (lambda url: tarlake.restore(url / "none", 1), "no dataset"),
        (lambda url: tarlake.compact(url / "none"), "no dataset"),
    ],
)
def test_what_is_refused_changes_no_file(tmp_path, action, message):
    write(tmp_path, [0])
    write(tmp_path, [1])
    run("gc", tmp_path, "--keep", 1, "--yes")
    files = stored.snapshot(tmp_path)
    with pytest.raises(tarlake.InputError, match=message):
        action(tmp_path)
    assert stored.snapshot(tmp_path) == files


def test_restore_mends_a_dataset_whose_latest_manifest_is_damaged(url):
    write(url, [0])
    tarlake.tag(url, "first")
    write(url, [1])
    write(url, [2])
    stored.replace(url, "_manifests/00000004.json", b'{"format_version":2,"che')
    with pytest.raises(tarlake.DamageError, match="tarlake restore"):
        tarlake.open(url)
    assert "Version 4 is damaged" in run("restore", url, 3).stdout
    write(url, [3])
    run("gc", url, "--keep", 1, "--yes")
    assert (numbers(url), numbers(url, "first")) == ([0, 1, 3], [0])


def test_a_version_that_has_lost_a_shard_is_not_restored(tmp_path):
    write(tmp_path, [0])
    stored.remove(tmp_path, stored.manifest(tmp_path)["shards"][0]["path"])
    write(tmp_path, [1], "overwrite")
    with pytest.raises(tarlake.DamageError, match="cannot be restored"):
        tarlake.restore(tmp_path, 1)
    assert numbers(tmp_path) == [1]


def test_log_and_diff_tell_each_operation(tmp_path):
    write(tmp_path, range(3))
    write(tmp_path, range(3, 6))
    tarlake.tag(tmp_path, "all")
    tarlake.delete(tmp_path, "label = 1")
    tarlake.annotate(tmp_path, {"key": [key(0)], "label": [5]})
    tarlake.compact(tmp_path)
    tarlake.restore(tmp_path, 1)
    deeds = [
        "tagged version 2 as 'all'",
        "deleted 2 records where label = 1",
        "annotated 1 record with 'label'",
        "compacted 2 shards into 1, and dropped 2 deleted records",
        "restored version 1",
    ]
    for output in (run("log", tmp_path).stdout, run("diff", tmp_path, "all", 7).stdout):
        assert [deed for deed in deeds if deed in output] == deeds
    entries = json.loads(run("log", tmp_path, "--json").stdout)[::-1]
    assert [(one["commit"]["mode"], one["records"], one["tags"]) for one in entries[1:]] == [
        ("append", 6, ["all"]),
        ("tag", 6, []),
        ("delete", 4, []),
        ("annotate", 4, []),
        ("compact", 4, []),
        ("restore", 3, []),
    ]
