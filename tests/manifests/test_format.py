"""docs/format.md is true of what is written today, and what was written in format 1 stays usable."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from tarlake import Writer
from tarlake.manifests import versions
from tarlake.storage.store import Store
from tests.support import format1, format_reader, stored
from tests.support.writing import problems, write_keys

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module", params=["kept", "new"])
def folder(request, tmp_path_factory):
    if request.param == "kept":
        return format1.FOLDER
    format1.write(folder := tmp_path_factory.mktemp("format"))
    return folder


@pytest.mark.parametrize("version", [1, 2])
def test_a_reader_made_from_the_page_gets_what_was_written(folder, version):
    expected = format1.RECORDS[: format1.RECORDS_IN_VERSION[version]]
    np.testing.assert_equal(list(format_reader.read_records(folder, version)), expected)
    manifest = format_reader.read_manifest(folder, version)
    assets = {name: format_reader.read_file(folder, file) for name, file in manifest["assets"].items()}
    assert assets == format1.ASSETS
    actions = np.concatenate([record["fields"]["action"] for record in expected])
    np.testing.assert_allclose(manifest["stats"]["action"]["values"]["std"], actions.std(0), rtol=1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_format_1_loads_and_verifies(folder, version):
    manifest, rows = versions.load(Store.at(folder), version), format1.SEQUENCE_ROWS[version]
    assert manifest.records == format1.RECORDS_IN_VERSION[version]
    assert (manifest.sequences, manifest.rows) == (len(rows), sum(rows))
    assert problems(folder, version) == []


def test_format_1_takes_an_append_that_continues_its_sequence(tmp_path):
    shutil.copytree(format1.FOLDER, tmp_path, dirs_exist_ok=True)
    more = format1.RECORDS[-1] | {"key": "more", "begins": False}
    with Writer(tmp_path, "append", continue_sequence=True) as writer:
        fields = {format1.LABELS[name]: value for name, value in more["fields"].items()}
        writer.write("more", fields, more["meta"], more["sequence"])
    np.testing.assert_equal(list(format_reader.read_records(tmp_path)), [*format1.RECORDS, more])


def test_the_page_covers_row_groups_pieces_odd_dtypes_and_widened_columns(tmp_path):
    odd = {
        "large": np.arange(50_000),
        "names": np.array(["é"]),
        "pair": np.zeros(2, "<i2,<f4"),
        "none": np.ones(0),
    }
    with Writer(tmp_path, shard_size=4200 << 10) as writer:
        for number in range(4300):
            writer.write(str(number), {"cls": number}, {"score": number})
        writer.write("odd", {f"{name}.npy": value for name, value in odd.items()}, {"score": 0.5})
    *plain, last = format_reader.read_records(tmp_path)
    assert [(record["fields"], repr(record["meta"]["score"])) for record in plain] == [
        ({"cls": number}, f"{number}.0") for number in range(4300)
    ]
    np.testing.assert_equal(last["fields"], odd)


def test_an_adopted_shard_is_verified_where_it_lies_and_kept_by_an_append(tmp_path):
    url, outside = tmp_path / "data", tmp_path / "theirs.tar"
    write_keys(url, "a")
    content = stored.manifest(url)
    (url / content["shards"][0]["path"]).rename(outside)
    content["shards"][0] |= {"path": str(outside), "adopted": True}
    stored.replace(url, "_manifests/00000001.json", stored.sealed(content))
    write_keys(url, "b", "append")
    assert stored.manifest(url)["shards"][0] == content["shards"][0]
    assert [record["key"] for record in format_reader.read_records(url)] == ["a", "b"]
    assert problems(url) == []
    outside.unlink()
    assert [(problem.url, problem.keys) for problem in problems(url)] == [(str(outside), ["a"])]


def test_the_page_names_every_entry_of_a_manifest(folder):
    manifest = stored.manifest(folder)
    shard, stats = manifest["shards"][-1], manifest["stats"]["action"]
    parts = [manifest, manifest["commit"], manifest["last_sequence"], shard, shard["index"], stats]
    parts += [stats["values"], *manifest["fields"].values(), *manifest["metadata"].values()]
    named = set(re.findall(r'[`"](\w+)[`"]', (DOCS / "format.md").read_text()))
    assert {name for part in parts for name in part} - named == set()


def test_the_examples_of_the_writing_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", (DOCS / "writing.md").read_text(), re.DOTALL)), {})
    assert len(stored.keys(tmp_path / "clips")) == 100
    assert sum(stored.column(tmp_path / "episodes", "__rows")) == 150
