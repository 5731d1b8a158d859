import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tarlake
from tests.cli.commands import run
from tests.lake.records import column, key, write
from tests.support import stored
from tests.support.writing import problems

SCORES = {"key": [key(2), key(0)], "score": [0.5, 2.0], "ok": [True, False], "code": ["007", "12"]}


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "data", range(3), shard_size=6000)
    return tmp_path / "data"


def check_scores(url):
    rows = tarlake.open(url).index().select("label", "score", "ok", "code").collect().rows()
    assert rows == [(0, 2.0, False, "12"), (1, None, None, None), (2, 0.5, True, "007")]


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pa.table, dict])
def test_a_table_adds_columns_and_rewrites_no_file(data, kind):
    files = stored.snapshot(data)
    assert tarlake.annotate(data, kind(SCORES)) == 2
    check_scores(data)
    assert files.items() <= stored.snapshot(data).items()
    assert "score" not in tarlake.open(data, 1).schema.metadata


@pytest.mark.parametrize(
    "content",
    [
        b"key,score,ok,code\n000002,0.5,true,007\n000000,2,false,12",
        b"\xef\xbb\xbfKey;score;ok;code;;\r\n000002;0,5;TRUE;007;;\r\n000000;2;FALSE;12;;\r\n;;;;;\r\n",
        b",key,score,ok,code\n0,000002,5E-1,True,007\n1,000000,2.0,False,12\n2,000001,NA,,\n",
        b'key, score, ok, code\n000002, "0,5", true, 007\n\n000000, 2, false, 12\n000000, 2, false, 12\n',
        "key\tscore\tok\tcode\r\n000002\t.5\ttrue\t007\r\n000000\t2\tfalse\t12\r\n".encode("utf-16"),
        b'{"key":"000000","score":2,"ok":false,"code":"12"}\n{"key":"000002","score":0.5,"ok":true,"code":"007"}',
        "write_parquet",
        "write_ipc",
    ],
    ids=["plain", "excel", "pandas", "typed", "utf-16", "json", "parquet", "arrow"],
)
def test_a_file_of_scores_works_as_people_save_it(data, tmp_path, content):
    path = tmp_path / ("scores.arrow" if content == "write_ipc" else "scores.csv")
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        getattr(pl.DataFrame(SCORES), content)(path)
    assert "with 'score', 'ok', 'code'" in run("annotate", data, path).stdout
    check_scores(data)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"key": [key(0), "absent"], "a": [1, 2]}, "has the key 'absent'"),
        ({"key": [None], "a": [1]}, "has the key None"),
        ({"key": [1], "a": [1]}, "leading zeros"),
        ({"key": [key(0)] * 2, "a": [1, 2]}, f"different rows for the key '{key(0)}'"),
        ({"name": [key(0)], "a": [1]}, "no column 'key'"),
        ({"key": [key(0)]}, "no values"),
        ({"key": [key(0)], "x": [1]}, "'x' is a field"),
        ({"key": [key(0)], "*": [1]}, "for a pattern"),
        ({"key": [key(0)], "__rows": [1]}, "reserved"),
        ({"key": [key(0)], "label": ["cat"]}, "give every record a row"),
        ({"key": [key(0)], "day": [datetime.date(2020, 1, 1)]}, "'day' is Date"),
        (b'key,a\n000000,"1,234"\n', "comma may be a decimal one"),
        (b"key,a\n000000,1,2\n", "Line 2 .* has 3 cells"),
        (b"key,a,a\n000000,1,2\n", "'a' more than once"),
    ],
)
def test_an_annotation_that_is_refused_changes_no_file(data, tmp_path, table, message):
    if isinstance(table, bytes):
        (tmp_path / "scores.csv").write_bytes(table)
        table = tmp_path / "scores.csv"
    files = stored.snapshot(data)
    with pytest.raises(tarlake.InputError, match=message):
        tarlake.annotate(data, table)
    assert stored.snapshot(data) == files


def test_records_that_a_table_leaves_out_keep_their_values_and_a_whole_table_may_change_the_type(data):
    tarlake.annotate(data, {"key": [key(2)], "label": [2.5]})
    assert column(data, "label") == [0.0, 1.0, 2.5]
    tarlake.annotate(data, {"label": [0, 1.0, 2.5], "name": ["a", "b", "c"]}, on="label")
    tarlake.annotate(data, {"name": ["c", "b", "a"], "label": ["z", "y", "x"]}, on="name")
    for _ in range(2):
        assert [example["label"] for example in tarlake.open(data).select("label")] == ["x", "y", "z"]
        tarlake.compact(data)


def test_a_sequence_is_annotated_whole_across_row_groups(url):
    with tarlake.Writer(url, timed=["x"], grouped=True) as writer:
        for number in range(5000):
            writer.write(key(number), {"x.npy": np.array([number])}, sequence=number // 1000)
    tarlake.annotate(url, {"sequence": [4, 1], "reward": [0.25, 1.0]}, on="sequence")
    windows = tarlake.open(url).where("reward < 0.5").select("x", "reward").windows(2)
    assert (len(windows), windows[-1]["x"].tolist(), windows[-1]["reward"]) == (999, [4998, 4999], 0.25)


def test_a_damaged_annotation_is_found_by_readers_and_by_verify(data):
    tarlake.annotate(data, SCORES)
    path = stored.manifest(data)["shards"][0]["annotations"][0]["path"]
    stored.replace(data, path, stored.read(data, path).replace(b"score", b"snore"))
    assert [(one.kind, one.url) for one in problems(data)] == [("altered", f"{data}/{path}")]
    with pytest.raises(tarlake.DamageError, match=path):
        tarlake.open(data).where("score > 0")
