import json
from pathlib import Path

import numpy as np
import pytest

import tarlake
from tests.cli.commands import info, modules_after, run


def write(url, keys, **options):
    with tarlake.Writer(url, **options) as writer:
        for key in keys:
            writer.write(key, {"x.npy": np.full(3, 7, np.int16), "txt": f"caption {key}"}, meta={"label": 1})
        writer.skip("too_short", 2)


@pytest.fixture
def dataset(tmp_path):
    write(tmp_path / "data", ["a", "b", "c"])
    return tmp_path / "data"


def test_info_describes_the_latest_version_or_the_one_asked_for(url):
    write(url, ["a", "b", "c"])
    write(url, ["d"], mode="append")
    latest, first = info(url), info(url, "--version", 1)
    assert (latest["version"], latest["format_version"], latest["records"]) == (2, 1, 4)
    assert [shard["records"] for shard in latest["shards"]] == [3, 1]
    assert (first["version"], first["records"], first["skipped"]) == (1, 3, {"too_short": 2})
    shown = " ".join(run("info", url).stdout.split())
    for fact in ("version 2", "records 4", "x npy int16 [3]", "label int64", "4 too_short", "2 shards"):
        assert fact in shown
    assert "The latest is 2" in run("info", url, "--version", 3, status=2).stderr


def test_text_from_a_dataset_is_printed_as_it_is_and_cannot_drive_the_terminal(tmp_path):
    write(tmp_path / "[bold]data", ["a"], provenance={"note": "[/red] :smile: \x1b[2J"})
    shown = run("info", tmp_path / "[bold]data").stdout
    assert "[bold]data" in shown
    assert r"[/red] :smile: \x1b[2J" in shown


def test_info_gives_each_fields_statistics_in_a_line_and_counts_what_is_not_finite(tmp_path):
    with tarlake.Writer(tmp_path / "data", timed=["x"], stats=["x", "void"]) as writer:
        rows = [[1, 10], [3, 30], [np.nan, np.inf], [np.nan, -np.inf], [np.nan, np.nan]]
        writer.write("a", {"x.npy": np.array(rows), "void.npy": np.array([np.nan])})
    shown = " ".join(run("info", tmp_path / "data").stdout.split())
    assert "x mean 2 to 20 std 1 to 10 min 1 max 30 4 NaN, 2 infinite" in shown
    assert "void mean none std none min none max none 1 NaN, 0 infinite" in shown


def test_info_imports_no_heavy_library(dataset):
    assert not modules_after("info", dataset) & {"torch", "pyarrow", "polars", "rich", "s3fs", "tiktoken"}


def test_verify_passes_an_intact_dataset(url):
    write(url, ["a", "b"])
    result = run("verify", url)
    assert ("is intact: 2 records" in result.stdout, result.stderr) == (True, "")
    report = json.loads(run("verify", url, "--json").stdout)
    assert (report["ok"], report["version"], report["problems"]) == (True, 1, [])


def test_verify_names_the_damaged_shard_and_key(dataset):
    write(dataset, ["d"], mode="overwrite")
    shard = Path(info(dataset, "--version", 1)["shards"][0]["url"])
    shard.write_bytes(shard.read_bytes().replace(b"caption b", b"caption B"))
    run("verify", dataset)
    assert f"{shard} does not match its checksum: 1 record, 'b'" in (
        run("verify", dataset, "--version", 1, status=1).stdout
    )
    report = json.loads(run("verify", dataset, "--version", 1, "--json", status=1).stdout)
    assert (report["ok"], report["problems"]) == (
        False,
        [{"kind": "altered", "url": str(shard), "keys": ["b"]}],
    )


def test_verify_counts_a_repeated_key_as_damage(dataset):
    write(dataset, ["b"], mode="append")
    assert "repeats keys of earlier records: 1 record, 'b'" in run("verify", dataset, status=1).stdout


def test_verify_reports_a_damaged_manifest_as_json_too(dataset):
    manifest = dataset / "_manifests/00000001.json"
    manifest.write_bytes(manifest.read_bytes()[:-20])
    report = json.loads(run("verify", dataset, "--json", status=1).stdout)
    assert (report["ok"], report["problems"][0]["url"]) == (False, str(manifest))
