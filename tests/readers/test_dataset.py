import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tarlake
from tarlake import InputError
from tarlake.manifests import index
from tests.support import format1
from tests.support.reading import numbers_in, plain, values_of, write_numbers, write_sequences


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("dataset") / "data", 100, shard_size="16KB")


def keys_of(data):
    return [int(example["__key__"][1:]) for example in data]


def test_an_example_is_found_by_number_or_key(url):
    data = write_numbers(url, 30, shard_size="8KB")
    expected = plain({"__key__": "r17", "x": values_of(17)})
    assert [plain(data[which]) for which in (17, -13, np.int64(17), "r17")] == [expected] * 4
    assert (len(data), data.version, "r17" in data, "r30" in data) == (30, 1, True, False)


def test_what_is_not_there_raises_an_error_of_the_usual_kind(data):
    with pytest.raises(IndexError, match="no example 100"):
        data[100]
    with pytest.raises(KeyError, match="'r50'"):
        data[:50]["r50"]
    with pytest.raises(InputError, match=r"not by 1.5"):
        data[1.5]
    with pytest.raises(InputError, match="select 'x'"):
        data.select("x.npy")
    with pytest.raises(InputError, match="no timed field"):
        data.windows(2)


def test_looking_up_a_repeated_key_raises(tmp_path):
    write_numbers(tmp_path / "data", 3)
    data = write_numbers(tmp_path / "data", 3, first=2, mode="append")
    assert data["r4"]["x"][0] == 4000
    with pytest.raises(InputError, match=r"'r2' is repeated.*2, 3"):
        data["r2"]


SLICES = st.builds(slice, *[st.none() | st.integers(-120, 120)] * 2, st.none() | st.integers(1, 7))


@given(SLICES, st.sets(st.integers(0, 9), min_size=1), SLICES)
def test_slices_and_filters_compose_as_they_do_on_a_list(data, first, labels, second):
    view = data[first].where(pl.col("label").is_in(list(labels)))[second]
    expected = [n for n in range(100)[first] if n % 10 in labels][second]
    assert (len(view), keys_of(view)) == (len(expected), expected)
    assert view.index().collect()["n"].to_list() == expected


def test_records_are_partitioned_with_the_remainder_last(data):
    assert [keys_of(data.partition(i, 3)) for i in range(3)] == [
        [*range(33)],
        [*range(33, 66)],
        [*range(66, 100)],
    ]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("label < 2 AND n >= 80", [80, 81, 90, 91]),
        ("key = 'r7'", [7]),
        (pl.col("n") > pl.col("n").max() - 2, [98, 99]),
        ("n < 0", []),
    ],
)
def test_where_takes_sql_or_an_expression(data, condition, expected):
    assert sorted(numbers_in(data.where(condition).stream(3))) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("lable < 2", "no metadata 'lable'"),
        ("label <", "Cannot filter"),
        ("n + 1", "not true or false"),
        (3, "SQL"),
    ],
)
def test_a_bad_condition_is_explained(data, condition, message):
    with pytest.raises(InputError, match=message):
        data.where(condition)


def test_the_index_is_a_lazy_frame_that_reads_no_tar(bucket, proxy):
    write_numbers(f"{bucket}/data", 40, shard_size="8KB")
    frame = tarlake.open(f"{bucket}/data", storage_options=proxy.options).index()
    assert frame.collect_schema().names() == ["key", "n", "label"]
    assert frame.filter(pl.col("label") == 3).select("key").collect()["key"].to_list() == [
        "r3",
        "r13",
        "r23",
        "r33",
    ]
    assert frame.head(9).collect()["n"].to_list() == list(range(9))
    assert frame.select(pl.len()).collect().item() == 40
    assert not proxy.shard_requests


def test_metadata_reaches_examples_only_when_selected_and_a_field_wins(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        writer.write("a", {"n.cls": 5}, meta={"n": 1, "score": 1, "name": "é", "ok": True, "never": None})
        writer.write("b", {"n.cls": 6}, meta={"n": 2, "score": 0.5, "ok": False})
    data = tarlake.open(tmp_path / "data")
    assert data[0] == {"__key__": "a", "n": 5}
    chosen = data.select("n", "score", "name", "ok", "never")
    assert list(chosen) == [
        {"__key__": "a", "n": 5, "score": 1.0, "name": "é", "ok": True},
        {"__key__": "b", "n": 6, "score": 0.5, "ok": False},
    ]
    (batch,) = chosen.stream(2, shuffle=False)
    assert plain([batch[name] for name in ("score", "ok", "name", "name_length", "never")]) == [
        ("torch.float64", [1.0, 0.5]),
        ("torch.bool", [True, False]),
        ["é", None],
        ("torch.int64", [1, 0]),
        [None, None],
    ]


def test_an_old_version_stays_as_it_was(url):
    write_numbers(url, 3)
    write_numbers(url, 2, first=7, mode="overwrite")
    assert (keys_of(tarlake.open(url, version=1)), keys_of(tarlake.open(url))) == ([0, 1, 2], [7, 8])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("whole_index_bytes", [0, 1 << 20])
def test_the_kept_dataset_of_format_1_opens(monkeypatch, version, whole_index_bytes):
    monkeypatch.setattr(index, "_WHOLE_FILE_BYTES", whole_index_bytes)
    data = tarlake.open(format1.FOLDER, version=version)
    records = format1.RECORDS[: format1.RECORDS_IN_VERSION[version]]
    assert plain(data) == plain([{"__key__": record["key"], **record["fields"]} for record in records])
    chosen = data.select(*data.schema.metadata)
    assert list(chosen) == [{"__key__": record["key"], **record["meta"]} for record in records]
    assert len(data.windows(2)) == sum(rows - 1 for rows in format1.SEQUENCE_ROWS[version])
    assert data.where("score < 1").index().collect()["sequence"].unique().to_list() == ["run"]
    assert {name: data.asset(name) for name in data.assets} == format1.ASSETS
    actions = np.concatenate([record["fields"]["action"] for record in records])
    np.testing.assert_allclose(data.stats["action"]["mean"], actions.mean(0), rtol=1e-6)


def test_a_dataset_works_as_a_map_style_torch_dataset_and_pickles(data):
    batch = next(iter(torch.utils.data.DataLoader(pickle.loads(pickle.dumps(data[10:])), batch_size=3)))
    assert (list(batch["__key__"]), batch["x"][:, 0].tolist()) == (
        ["r10", "r11", "r12"],
        [10000, 11000, 12000],
    )


def test_opening_and_reading_examples_imports_neither_torch_nor_polars(data):
    code = f"import sys, tarlake; tarlake.open({data.url!r})[3]; "
    code += "print(sorted({'torch', 'polars'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_view_can_be_built_again_on_another_version(tmp_path):
    def viewed(data):
        return data.where("episode <> 1")[1:].select("a").windows(2, stride=2).partition(1, 2)[::2]

    old = viewed(write_sequences(tmp_path, [[3, 4], [5], [6], [7]]))
    new = write_sequences(tmp_path, [[8], [9], [4, 4]], mode="append")
    again = tarlake.Dataset(old._view.on(new._view.snapshot))
    # Five sequences are left, and the second part has the last three: of 7, 8 and 8 rows.
    assert [example["a"][0, 0] for example in again] == [3000, 3004, 2, 6, 2002, 2006]


def test_keys_are_found_alike_by_searching_and_by_their_hashes(tmp_path):
    data = write_numbers(tmp_path, 30, shard_size="8KB")
    assert [data[f"r{number}"]["x"][0] for number in (29, 0, 7, 13, 29)] == [29_000, 0, 7000, 13_000, 29_000]
    assert ["r30" in one for one in (data, tarlake.open(tmp_path))] == [False, False]
