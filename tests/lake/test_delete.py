import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import tarlake
from tarlake.manifests.quantiles import Sketch
from tests.cli.commands import info, run
from tests.lake.records import column, key, numbers, write
from tests.support import stored
from tests.support.writing import problems


def test_deleted_records_leave_every_way_of_reading_but_not_the_version_before(url):
    write(url, range(9), shard_size=9000)
    assert tarlake.delete(url, keys=[key(0), key(4)]) == 2
    assert tarlake.delete(url, where=pl.col("label") == 2) == 3
    assert numbers(url) == [1, 3, 6, 7]
    assert numbers(url, 1) == list(range(9))
    data = tarlake.open(url)
    assert [key(number) in data for number in range(5)] == [False, True, False, True, False]
    assert [int(sample["__key__"]) for sample in data.to_webdataset()] == [1, 3, 6, 7]
    assert json.loads(run("query", url, "SELECT count(*) AS n FROM data", "--json").stdout) == [{"n": 4}]
    shown = json.loads(run("show", url, key(3), "-n", 2, "--json").stdout)
    assert [(one["key"], one["number"]) for one in shown["examples"]] == [(key(3), 1), (key(6), 2)]
    assert "has the key" in run("show", url, key(4), status=2).stderr
    assert "5 deleted records" in run("urls", url).stderr


def test_a_page_shows_nothing_of_a_deleted_record(tmp_path):
    write(tmp_path / "data", range(4))
    tarlake.delete(tmp_path / "data", keys=key(1))
    run("show", tmp_path / "data", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert [f"owner &lt;{number}&gt;" in page for number in range(4)] == [True, False, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": [key(1), "absent"]}, "has the key 'absent'"),
        ({"keys": [key(0)]}, f"has the key '{key(0)}'"),
        ({"keys": ["1"]}, "leading zeros"),
        ({"keys": [1]}, "A key is text"),
        ({"keys": pl.DataFrame({"key": [key(1)]})}, "Pass its column"),
        ({"where": "size > 1"}, "no metadata 'size'"),
        ({}, "either by a condition"),
        ({"where": "label = 1", "keys": []}, "either by a condition"),
    ],
)
def test_a_delete_that_is_refused_changes_no_file(tmp_path, arguments, message):
    write(tmp_path, range(3))
    tarlake.delete(tmp_path, keys=key(0))
    files = stored.snapshot(tmp_path)
    with pytest.raises(tarlake.InputError, match=message):
        tarlake.delete(tmp_path, **arguments)
    assert stored.snapshot(tmp_path) == files


def test_a_condition_that_no_record_meets_commits_nothing_and_says_so(tmp_path, caplog):
    write(tmp_path, range(3))
    assert tarlake.delete(tmp_path, "label > 5") == 1
    assert "nothing was deleted" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("keys.txt", b"000001\n\n000003 \n"),
        ("keys.csv", b'"000001"\r\n"000003"'),
        ("keys.csv", b"\xef\xbb\xbfKey\r\n000001\r\n000003\r\n"),
        ("keys.csv", b"reason;key\r\nasked, twice;000001\r\n;000003\r\n;\r\n"),
        ("keys.csv", b",key\n0,000001\n1,000003\n"),
        ("keys.txt", "key\twhy\r\n000001\té\r\n000003\t\r\n".encode("utf-16")),
        ("keys.csv.gz", gzip.compress(b"key, why\n000001, a\n000003, b\n000003, c\n")),
        ("keys.jsonl", b'{"key": "000001"}\n{"key": "000003"}\n'),
        ("keys.json", b'["000001", "000003"]'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_keys_works_as_people_save_it(tmp_path, name, content):
    write(tmp_path / "data", range(5))
    (tmp_path / name).write_bytes(content)
    assert "deleted 2 records" in run("delete", tmp_path / "data", "--keys", tmp_path / name).stdout
    assert numbers(tmp_path / "data") == [0, 2, 4]


def test_the_keys_that_query_prints_can_be_deleted(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        for name in ("-dash", "a,b", "kept"):
            writer.write(name, {"txt": name})
    printed = run("query", tmp_path / "data", "SELECT key FROM data WHERE key != 'kept'", "--csv").stdout
    (tmp_path / "keys.csv").write_text(printed)
    tarlake.delete(tmp_path / "data", keys=tmp_path / "keys.csv")
    assert column(tmp_path / "data", "key") == ["kept"]


def test_a_deleted_record_can_be_written_again_but_its_neighbours_are_not_doubled(tmp_path):
    write(tmp_path, [0])
    write(tmp_path, [1, 2])
    write(tmp_path, [3])
    tarlake.delete(tmp_path, keys=[key(0), key(1)])
    write(tmp_path, [0])
    assert problems(tmp_path) == []
    tarlake.compact(tmp_path)
    assert write(tmp_path, [3]) == 6
    with pytest.raises(tarlake.InputError, match="some of these records"):
        write(tmp_path, [1, 2])
    assert numbers(tmp_path) == [2, 3, 0]


def test_a_write_in_parts_may_use_a_deleted_key(tmp_path):
    write(tmp_path, range(2))
    tarlake.delete(tmp_path, keys=key(1))
    tarlake.write(
        tmp_path, ["new"], lambda part, out: out.write(key(1), {"txt": part}), mode="append", workers=1
    )
    assert tarlake.open(tmp_path)[key(1)]["txt"] == "new"


def test_a_dataset_without_records_can_be_compacted_inspected_and_appended_to(tmp_path):
    write(tmp_path, range(3), stats=["x"])
    tarlake.delete(tmp_path, "label >= 0")
    for _ in range(2):
        assert numbers(tmp_path) == []
        assert key(0) not in tarlake.open(tmp_path)
        for command in ("info", "show", "verify", "log", "diff", "compact"):
            run(command, tmp_path)
    assert info(tmp_path)["shards"] == []
    write(tmp_path, [4, 6])
    assert tarlake.open(tmp_path).stats["x"]["mean"].tolist() == [5] * 3


def everything_in(url):
    """All that its files hold, with whatever is compressed unpacked."""
    found = []
    for path, data in stored.snapshot(url).items():
        found.append(data)
        if path.endswith(".parquet"):
            found.append(str(pq.read_table(io.BytesIO(data)).to_pylist()).encode())
        elif path.endswith(".tar"):
            found += [gzip.decompress(own) for name, own in stored.members(data) if name.endswith(".gz")]
        elif path.endswith(".gz"):
            found.append(gzip.decompress(data))
        elif path.startswith(("_manifests", "_tags")):
            for stats in json.loads(data).get("stats", {}).values():
                sketch = Sketch.from_text(stats["sketch"], 3)
                found += [np.array(stats["values"]["max"]).tobytes(), sketch.ranks[0].values.tobytes()]
    return b"".join(found)


@pytest.mark.parametrize("grouped", [False, True])
def test_after_a_takedown_no_byte_is_left_unless_gc_says_so(url, grouped):
    write(url, [*range(5), 777_777], stats=["x"], grouped=grouped)
    tarlake.annotate(url, {"key": [key(777_777)], "note": ["a private note"]})
    traces = [b"777777", b"a private note", np.float64(777_777).tobytes()]
    tarlake.tag(url, "before")
    run("delete", url, key(777_777))
    assert "include deleted records" in run("info", url).stdout
    assert "run `tarlake compact`" in run("gc", url).stdout
    run("compact", url)
    assert "include deleted records" not in run("info", url).stdout
    assert "Earlier versions still hold deleted records: 1, 3, 4" in run("gc", url).stdout
    assert "Tags still hold deleted records: 'before'" in run("gc", url, "--keep", 1, "--yes").stdout
    assert all(trace in everything_in(url) for trace in traces)
    run("tag", url, "before", "--remove")
    assert "still hold" not in run("gc", url, "--keep", 1, "--yes").stdout
    assert not any(trace in everything_in(url) for trace in traces)
    assert numbers(url) == list(range(5))


def test_an_adopted_key_names_both_its_records_and_the_adopted_shard_is_never_changed(tmp_path):
    for name, keys in {"a.tar": ["one", "twice"], "b.tar": ["twice", "two"], "c.tar": ["three"]}.items():
        with tarfile.open(tmp_path / name, "w") as tar:
            for own in keys:
                member = tarfile.TarInfo(f"{own}.txt")
                member.size = len(own)
                tar.addfile(member, io.BytesIO(own.encode()))
    originals = {path: path.read_bytes() for path in tmp_path.glob("*.tar")}
    data = tmp_path / "data"
    run("adopt", tmp_path / "*.tar", data, "--workers", 1)
    assert "'twice' is repeated: all 2 records were deleted" in run("delete", data, "twice").stdout
    run("compact", data)
    report = json.loads(run("gc", data, "--keep", 1, "--yes", "--json").stdout)
    assert [Path(path).name for path in report["deleted_held_by"]["adopted"]] == ["a.tar", "b.tar"]
    assert originals == {path: path.read_bytes() for path in originals}
    run("adopt", tmp_path / "*.tar", data, "--workers", 1, "--mode", "append")
    (tmp_path / "a.tar").unlink()
    (tmp_path / "b.tar").unlink()
    assert "still hold" not in run("gc", data).stdout
    assert [example["txt"] for example in tarlake.open(data)] == ["one", "two", "three"]
