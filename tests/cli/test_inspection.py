import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tarlake
from tests.cli.commands import info, modules_after, run
from tests.support import stored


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
    heavy = {"torch", "pandas", "polars", "rich", "s3fs", "tiktoken", "tokenizers", "numba", "PIL"}
    assert not modules_after("info", dataset) & heavy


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


def as_json(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)


def test_info_shows_where_the_records_came_from(tmp_path):
    for number in range(7):
        (tmp_path / f"{number}.txt").write_text("abc")
    run("write", "text", tmp_path / "*.txt", tmp_path / "data", "--tokenizer", "char")
    shown = " ".join(run("info", tmp_path / "data").stdout.split())
    for fact in ("converter text", "tokenizer char", f"sources {tmp_path}/0.txt (3 B)", "and 2 more"):
        assert fact in shown
    write(tmp_path / "own", ["a"], provenance={"options": 3, "sources": ["x"], "source_count": 1})
    assert 'options 3 sources ["x"]' in " ".join(run("info", tmp_path / "own").stdout.split())


def test_ls_finds_every_dataset_below_a_prefix(url):
    write(f"{url}/a", ["a", "b"])
    write(f"{url}/a", ["c"], mode="append")
    for path in ("a/nested", "deep/er/shards", "hurt"):
        write(f"{url}/{path}", ["a"])
    stored.replace(url, "deep/loose.tar", b"not a dataset")
    stored.replace(url, "hurt/_manifests/00000001.json", b"{")
    found = [(one["url"], one.get("version"), one.get("records")) for one in as_json("ls", url, status=1)]
    assert found == [
        (f"{url}/a", 2, 3),
        (f"{url}/a/nested", 1, 1),
        (f"{url}/deep/er/shards", 1, 1),
        (f"{url}/hurt", None, None),
    ]
    assert "hurt/_manifests/00000001.json is damaged" in run("ls", url, status=1).stderr
    assert run("ls", f"{url}/deep").stdout.splitlines()[1].split()[:3] == ["er/shards", "1", "1"]
    assert "does not exist" in run("ls", f"{url}/absent", status=2).stderr


def test_ls_follows_links_but_not_in_circles(dataset, tmp_path):
    (tmp_path / "root").mkdir()
    assert "no dataset" in run("ls", tmp_path / "root").stdout
    os.symlink(dataset, tmp_path / "root/link")
    os.symlink(tmp_path / "root", tmp_path / "root/circle")
    assert [one["url"] for one in as_json("ls", tmp_path / "root")] == [f"{tmp_path}/root/link"]


def test_log_lists_versions_newest_first_with_those_that_are_gone(url):
    for keys, mode in (("ab", "create"), ("c", "append"), ("x", "overwrite"), ("yz", "append")):
        write(url, keys, mode=mode)
    found = [(one["version"], one["commit"]["mode"], one["records"]) for one in as_json("log", url)]
    assert found == [(4, "append", 3), (3, "overwrite", 1), (2, "append", 3), (1, "create", 2)]
    assert [one["version"] for one in as_json("log", url, "--version", 3, "--limit", 2)] == [3, 2]
    run("gc", url, "--keep", 3, "--yes")
    stored.replace(url, "_manifests/00000002.json", b"?")
    lines = [line.split() for line in run("log", url, status=1).stdout.splitlines()]
    assert (lines[1][2:5], lines[3:]) == (["append", "2", "3"], [["2", "damaged"], ["1", "expired"]])


def test_diff_compares_shards_by_content_and_names_what_else_changed(dataset):
    assert "none before it" in run("diff", dataset, status=2).stderr
    with tarlake.Writer(dataset, "append") as writer:
        writer.write("d", {"x.npy": np.zeros(5, np.int16), "txt": ""}, meta={"label": 1, "split": "test"})
        writer.add_asset("vocab", b"v")
    change = as_json("diff", dataset)
    assert (change["from"]["records"], change["to"]["records"]) == (3, 4)
    assert ([one["records"] for one in change["shards"]["added"]], change["shards"]["removed"]) == ([1], [])
    assert [list(change[part]) for part in ("fields", "metadata", "assets")] == [["x"], ["split"], ["vocab"]]
    shown = " ".join(run("diff", dataset, 2, 1).stdout.split())
    for fact in ("4 -> 3 (-1)", "removed 1, with 1 record", "npy int16 [*] -> npy int16 [3]", "-> absent"):
        assert fact in shown
    write(dataset, ["a", "b", "c"], mode="overwrite")
    assert "no difference" in run("diff", dataset, 1).stdout
    assert "has no version 9" in run("diff", dataset, 1, 9, status=2).stderr


INSPECTIONS = [["ls"], ["info"], ["log"], ["diff"], ["urls"], ["gc"], ["query", "SELECT * FROM data"]]


def test_inspection_reads_no_tar_and_imports_no_torch(dataset, tmp_path):
    write(dataset, ["d"], mode="append")
    assert "torch" not in modules_after("query", dataset, "SELECT * FROM data")
    before = [run(name, dataset, *rest).stdout for name, *rest in INSPECTIONS]
    shutil.rmtree(dataset / "shards")
    assert [run(name, dataset, *rest).stdout for name, *rest in INSPECTIONS] == before


def test_a_quick_verify_fetches_no_tar(bucket, proxy):
    write(bucket, ["a"])
    shown = run("verify", bucket, "--quick", "--storage-option", f"endpoint_url={proxy.endpoint}").stdout
    assert ("passes the quick check" in shown, bool(proxy.requests), proxy.shard_requests) == (True, True, [])


def test_an_oversized_manifest_is_refused_unread(dataset):
    os.truncate(dataset / "_manifests/00000001.json", 1 << 40)
    for command in ("info", "ls", "urls", "verify", "gc"):
        assert "larger than the limit of 512.0 MB" in run(command, dataset, status=1).stderr


def test_no_command_lets_a_datasets_text_drive_the_terminal(tmp_path):
    nasty = "[red]\x1b]0;title\x07\x9b2J\u202e"
    for mode in ("create", "append"):
        with tarlake.Writer(tmp_path / nasty, mode, provenance={"converter": nasty + mode}) as writer:
            writer.write(mode, {"txt": ""}, meta={nasty: nasty})
    for name, *rest in [*INSPECTIONS, [*INSPECTIONS[-1], "--csv"], ["verify"]]:
        shown = run(name, tmp_path / nasty, *rest).stdout
        assert r"[red]\x1b]0;title\x07\x9b2J\u202e" in shown
        assert "".join(shown.split()).isprintable()


def test_bench_reports_rates_and_each_fields_share(url):
    write(url, [f"k{number}" for number in range(40)])
    result = as_json("bench", url, "--batch-size", 8, "--seconds", 0.5)
    assert result["examples"] == 8 * result["batches"] > 0
    assert result["examples_per_second"] == pytest.approx(result["examples"] / result["seconds"])
    assert 2**20 * result["mb_per_second"] / result["examples_per_second"] == pytest.approx(6 + 10.5, abs=0.5)
    assert list(result["seconds_per_example"]["fields"]) == ["x", "txt"]
    assert (result["bytes_fetched"] > 0) == url.startswith("s3:")
    shown = run("bench", url, "--select", "txt", "--seconds", 0.1).stdout
    assert ("examples/s" in shown, "field txt" in shown, "field x" in shown) == (True, True, False)
