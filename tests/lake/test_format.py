"""Format 2: when it is written, how large it grows, and that what was written in it stays usable."""

import json
import re
import shutil

import numpy as np
import pytest

import tarlake
from tarlake.manifests import versions
from tarlake.manifests.model import FEATURES
from tarlake.storage.store import Store
from tests.cli.commands import run
from tests.lake.records import before, key, numbers, write
from tests.support import format2, format_reader, stored
from tests.support.docs import ROOT, run_page
from tests.support.writing import problems, write_keys


@pytest.fixture(scope="module", params=["kept", "new"])
def folder(request, tmp_path_factory):
    if request.param == "kept":
        return format2.FOLDER
    format2.write(folder := tmp_path_factory.mktemp("format"))
    return folder


@pytest.mark.parametrize("version", format2.LEFT)
def test_tarlake_and_a_reader_made_from_the_page_get_the_records_that_are_left(folder, version):
    expected = format2.records(version)
    np.testing.assert_equal(list(format_reader.read_records(folder, version)), expected)
    data = tarlake.open(folder, version)
    data = data.select(*data.schema, *data.schema.metadata)
    np.testing.assert_equal(
        list(data), [{"__key__": one["key"], **one["fields"], **one["meta"]} for one in expected]
    )
    assert (problems(folder, version), len(tarlake.open(folder, "whole"))) == ([], 12)


@pytest.mark.parametrize("version", [5, 6, 7, 8])
def test_a_state_resumes_on_every_version_that_has_its_records(folder, version):
    saved = json.loads((folder / "state.json").read_text())
    stream = format2.stream(folder, version)
    stream.load_state_dict(saved["state"])
    assert [batch["x"].tolist() for batch in stream] == saved["batches"] != []


def test_the_page_names_every_feature_and_entry(folder):
    manifest = format_reader.read_manifest(folder)
    compressed = format_reader.read_manifest(ROOT / "tests/data/compressed")
    assert {*manifest["requires"], *compressed["requires"]} == FEATURES
    entries = [
        manifest,
        *manifest["shards"],
        *manifest["deletions"],
        *manifest["segments"],
        manifest["tags"]["whole"],
    ]
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs/format.md").read_text()))))
    assert {name for entry in entries for name in entry} | FEATURES <= named | {"checksum"}


@pytest.mark.parametrize(
    ("operation", "requires"),
    [
        (lambda url: write(url, [2]), None),
        (lambda url: tarlake.restore(url, 1), None),
        (lambda url: tarlake.delete(url, keys=key(0)), ["deletions"]),
        (lambda url: tarlake.annotate(url, {"key": [key(0)], "a": [1]}), ["annotations"]),
        (tarlake.compact, ["lineage"]),
        (lambda url: (tarlake.tag(url, "a"), tarlake.untag(url, "a")), ["tags"]),
        (lambda url: (tarlake.tag(url, "a"), write(url, [2], "overwrite")), ["tags"]),
        (lambda url: (tarlake.compact(url), write(url, [2], "overwrite")), None),
    ],
)
def test_format_2_is_written_only_where_release_1_would_go_wrong(tmp_path, operation, requires):
    write(tmp_path, [0])
    write(tmp_path, [1])
    operation(tmp_path)
    manifest = stored.manifest(tmp_path)
    assert (manifest["format_version"], manifest.get("requires")) == (2 if requires else 1, requires)
    assert requires or manifest["commit"]["mode"] in ("append", "overwrite")


def size_of(url, *folders):
    return sum(len(data) for path, data in stored.snapshot(url).items() if path.startswith(folders))


def test_a_commit_costs_the_same_however_many_came_before(tmp_path):
    write_keys(tmp_path, ["first"])
    tarlake.tag(tmp_path, "first")
    for number in range(150):
        write_keys(tmp_path, [key(number)], "append")
    assert size_of(tmp_path, "_manifests", "_segments") < 150 * 4000
    assert len(stored.manifest(tmp_path)["segments"]) <= 4
    size = size_of(tmp_path, "")
    tarlake.delete(tmp_path, keys=key(7))
    assert size_of(tmp_path, "") - size < 6000
    run("gc", tmp_path, "--keep", 1, "--yes")
    assert len(list(tmp_path.glob("_segments/*"))) == len(stored.manifest(tmp_path)["segments"])
    assert tarlake.open(tmp_path).index().collect()["key"].to_list() == [
        "first",
        *(key(one) for one in range(150) if one != 7),
    ]


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(format2.FOLDER, tmp_path / "data")


def test_a_missing_segment_is_damage_that_names_it(data):
    path = stored.manifest(data)["segments"][0]["path"]
    stored.remove(data, path)
    result = run("verify", data, "--json", status=1)
    assert json.loads(result.stdout)["problems"] == [{"kind": "missing", "url": f"{data}/{path}", "keys": []}]
    assert path in result.stderr


def test_open_goes_on_to_the_next_version_if_gc_takes_its_segments(tmp_path, monkeypatch):
    write(tmp_path, range(30), shard_size=4096)
    tarlake.delete(tmp_path, keys=key(0))
    hits = before(
        monkeypatch,
        versions,
        "read_checked",
        lambda: (tarlake.compact(tmp_path), run("gc", tmp_path, "--keep", 1, "--yes")),
    )
    assert (numbers(tmp_path), len(hits)) == (list(range(1, 30)), 1)


@pytest.mark.parametrize("wrong", [{"records": 2}, {"records": 10**6}, {"runs": "AAAA"}, {"compacted": True}])
def test_deletions_that_contradict_the_counts_are_damage(tmp_path, wrong):
    write(tmp_path, range(3))
    tarlake.delete(tmp_path, keys=key(0))
    manifest = stored.manifest(tmp_path)
    manifest["deletions"][0] |= wrong
    stored.replace(tmp_path, versions.path_of(2), stored.sealed(manifest, 2))
    with pytest.raises(tarlake.DamageError, match="deletions contradict"):
        tarlake.open(tmp_path)


def test_the_page_on_the_lake_runs(tmp_path):
    (tmp_path / "takedown.csv").write_text("key,reason\nphoto-3,asked\n")
    found = run_page("docs/lake.md", tmp_path)
    assert (len(found["good"]), len(found["old"])) == (48, 100)
    assert versions.load(Store.at(tmp_path / "photos")).records == 98
