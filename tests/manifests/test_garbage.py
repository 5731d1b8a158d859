"""`gc` removes what no version needs, and nothing else."""

import json
import os
import time

import pytest

import tarlake
from tarlake.manifests import garbage
from tarlake.storage.store import Store
from tests.cli.commands import run
from tests.support import stored
from tests.support.writing import problems, write_keys

DEAD = "0123456789abcdef"
LEFT_BEHIND = [
    f"_parts/{DEAD}-000003-5f.json",
    f"shards/{DEAD}-000000.tar",
    f"shards/{DEAD}-000003-000000.tar",
    f"_index/{DEAD}-000003-000000.parquet",
    f"_assets/{DEAD}-vocab.json",
]
NOT_OURS = [
    "notes.txt",
    "shards/0000.tar",
    f"shards/{DEAD}.tar",
    f"shards/old/{DEAD}-000000.tar",
    "_writes/x",
]


def put(url, paths, data=b"data"):
    for path in paths:
        if "://" not in str(url):
            os.makedirs(os.path.dirname(f"{url}/{path}"), exist_ok=True)
        stored.replace(url, path, data)


def lease(url, seconds):
    put(url, [f"_writes/{DEAD}"], json.dumps({"id": DEAD, "expires": time.time() + seconds}).encode())


def gc(url, *options):
    return json.loads(run("gc", url, "--json", *options).stdout)


def test_orphans_go_only_with_yes_and_once_their_lease_has_expired(url):
    write_keys(url, "ab")
    put(url, NOT_OURS)
    clean = stored.snapshot(url)
    put(url, LEFT_BEHIND)
    lease(url, 600)
    assert (gc(url, "--yes")["files"], gc(url)["running"]) == ([], [DEAD])
    lease(url, -1)
    before = stored.snapshot(url)
    assert "Would remove 6 files" in run("gc", url).stdout
    assert stored.snapshot(url) == before
    assert gc(url, "--yes")["bytes"] == sum(len(before[path]) for path in before.keys() - clean.keys())
    assert stored.snapshot(url) == clean


def test_the_files_of_a_converter_go_with_their_version(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)  # its names then hold letters
    (tmp_path / "a.txt").write_text("a")
    run("write", "files", tmp_path / "a.txt", url := tmp_path / "data", "--workers", 1)
    monkeypatch.undo()
    (shard,) = stored.manifest(url)["shards"]
    write_keys(url, "b", "overwrite")
    gone = [one["url"] for one in gc(url, "--keep", 1, "--yes")["files"]]
    assert gone == [f"{url}/{shard['path']}", f"{url}/{shard['index']['path']}"]


def test_a_table_of_sources_stays_as_long_as_a_version_needs_it(tmp_path):
    put(tmp_path / "in", [f"{number}.txt" for number in range(101)])
    run("write", "files", tmp_path / "in", url := tmp_path / "data", "--workers", 1)
    write_id = stored.manifest(url)["commit"]["id"]
    write_keys(url, "a", "append")
    put(url, [f"_writes/{write_id}"], b'{"expires": 0}')
    gone = [one["url"] for one in gc(url, "--keep", 1, "--yes")["files"]]
    assert (gone, os.listdir(url / "_sources")) == ([f"{url}/_writes/{write_id}"], [write_id])
    write_keys(url, "b", "overwrite")
    gc(url, "--keep", 1, "--yes")
    assert os.listdir(url / "_sources") == []


def test_keep_expires_old_versions_and_their_numbers_are_not_used_again(url):
    for keys, mode in (("a", "create"), ("b", "overwrite"), ("c", "append"), ("d", "append")):
        write_keys(url, keys, mode)
    first = stored.manifest(url, 1)["shards"][0]
    assert gc(url)["files"] == []
    report = gc(url, "--keep", 2, "--yes")
    assert report["versions"] == [1, 2]
    assert [one["url"] for one in report["files"]] == [
        f"{url}/{one['path']}" for one in (first, first["index"])
    ]
    assert stored.manifest(url, 2)["expired"] is True
    with pytest.raises(tarlake.InputError, match="has expired"):
        tarlake.open(url, version=2)
    assert (problems(url, 3), gc(url, "--keep", 2)["versions"]) == ([], [])
    assert (write_keys(url, "e", "append"), stored.keys(url)) == (5, list("bcde"))
    assert "at least 1" in run("gc", url, "--keep", 0, "--yes", status=2).stderr


def test_a_running_writer_loses_nothing_not_even_an_asset_that_it_took_over(url):
    with tarlake.Writer(url) as first:
        first.write("old", {"txt": ""})
        first.add_asset("vocab", b"v")
    with tarlake.Writer(url, "append", shard_size=1) as writer:
        writer.add_asset("vocab", b"v")
        for key in "abc":
            writer.write(key, {"txt": key})
        write_keys(url, "z", "overwrite")
        assert gc(url, "--keep", 1, "--yes")["versions"] == [1]
    assert (stored.keys(url), problems(url)) == (list("zabc"), [])


@pytest.mark.parametrize("step", ["_listed", "_running"])
def test_a_write_that_commits_during_the_search_loses_nothing(tmp_path, monkeypatch, step):
    write_keys(tmp_path, "a")
    writer, original = tarlake.Writer(tmp_path, "append", shard_size=1), getattr(garbage, step)
    for key in "bcd":
        writer.write(key, {"txt": key})
    monkeypatch.setattr(garbage, step, lambda *arguments: (original(*arguments), writer.close())[0])
    gc(tmp_path, "--keep", 1, "--yes")
    assert (stored.keys(tmp_path), problems(tmp_path)) == (list("abcd"), [])


def test_a_write_that_is_taken_up_again_after_the_search_is_spared(tmp_path):
    write_keys(tmp_path, "a")
    put(tmp_path, LEFT_BEHIND)
    found = garbage.find(Store.at(tmp_path))
    lease(tmp_path, 600)
    assert (list(found.files), garbage.remove(Store.at(tmp_path), found).files) == (LEFT_BEHIND, {})


def test_a_half_written_lease_and_a_manifests_draft_count_by_their_age(tmp_path):
    write_keys(tmp_path, "a")
    aged = [f"_writes/{DEAD}", f"_manifests/.00000002.json.{'0' * 32}.tmp"]
    put(tmp_path, [*LEFT_BEHIND, *aged], b'{"id"')
    assert gc(tmp_path)["files"] == []
    for path in aged:
        os.utime(tmp_path / path, (0, time.time() - 3700))
    gc(tmp_path, "--yes")
    assert stored.orphans(tmp_path) == []


def test_without_a_manifest_only_the_files_of_an_expired_lease_go(tmp_path):
    put(tmp_path, [*LEFT_BEHIND, other := f"shards/{'f' * 16}-000000.tar"])
    assert "no dataset" in run("gc", tmp_path, "--yes", status=2).stderr
    lease(tmp_path, -1)
    gc(tmp_path, "--yes")
    assert stored.files(tmp_path) == [other]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 1),
        (stored.sealed({"new": 1}, format_version=3), 2),
        (stored.sealed({"version": 2, "expired": True}), 2),
    ],
)
def test_nothing_goes_if_a_version_to_keep_cannot_be_read(tmp_path, content, status):
    write_keys(tmp_path, "a")
    write_keys(tmp_path, "b", "overwrite")
    stored.replace(tmp_path, "_manifests/00000002.json", content)
    before = stored.snapshot(tmp_path)
    run("gc", tmp_path, "--keep", 1, "--yes", status=status)
    assert stored.snapshot(tmp_path) == before


def test_neither_a_manifest_nor_a_link_leads_gc_out_of_its_folders(tmp_path):
    url, outside = tmp_path / "data", tmp_path / "outside"
    write_keys(url, "a")
    put(outside, LEFT_BEHIND)
    content = stored.manifest(url)
    (shard,) = content["shards"]
    paths = [
        f"{root}/{path}" for path in LEFT_BEHIND for root in (outside, "../outside", "shards/../../outside")
    ]
    content["shards"] = [shard | {"path": path, "index": shard["index"] | {"path": path}} for path in paths]
    content["assets"] = {"x": {"path": paths[-1], "size": 4, "hash": ""}}
    write_keys(url, "b", "overwrite")
    stored.replace(url, "_manifests/00000001.json", stored.sealed(content))
    os.symlink(outside / "_assets", url / "_assets")
    assert len(gc(url, "--keep", 1, "--yes")["files"]) == 2
    assert stored.files(outside) == sorted(LEFT_BEHIND)


def test_a_manifest_cannot_lead_the_cache_out_of_its_folder(bucket, tmp_path):
    write_keys(url := f"{bucket}/data", "ab")
    content = stored.manifest(url)
    (shard,) = content["shards"]
    for escape in ("../../escaped", f"{tmp_path}/escaped"):
        content["shards"] = [shard | {"hash": escape, "path": f"{url}/{shard['path']}"}]
        stored.replace(url, "_manifests/00000001.json", stored.sealed(content))
        assert len(list(tarlake.open(url, cache_dir=tmp_path / "cache").stream())) == 1
    assert {tuple(path.split("/")[:2]) for path in stored.files(tmp_path)} == {("cache", "blocks")}
