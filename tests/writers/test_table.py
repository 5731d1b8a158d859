"""`write table`: every column of a row, as metadata or as a field."""

import csv
import io
import json
import tarfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tarlake
from tarlake import InputError
from tarlake.writers.table import write_table
from tests.cli.commands import info, run
from tests.support.docs import run_page

ROWS = [
    {"id": "a", "n": 1, "x": 0.5, "body": "long " * 300, "v": [1, 2], "m": [[0.5, 1.0]], "tags": ["é", "b"]},
    {"id": "b", "n": None, "x": 2.0, "body": "short", "v": [], "m": [[2.0, 3.0]] * 2, "tags": []},
    {"id": "c", "n": 3, "x": None, "body": None, "v": [3], "m": None, "tags": None},
]


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return path


def picture(form, shade=0):
    Image.new("L", (4, 3), shade).save(file := io.BytesIO(), form)
    return file.getvalue()


def examples(url):
    data = tarlake.open(url)
    return [
        {
            name: value.tolist() if hasattr(value, "tolist") else value
            for name, value in data[at].items()
            if not name.startswith("__")
        }
        for at in range(len(data))
    ]


def metadata(url):
    return tarlake.open(url).index().collect().to_dicts()


def members(url):
    with tarfile.open(info(url)["shards"][0]["url"]) as tar:
        return tar.getnames()


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_every_form_gives_the_same_fields_and_metadata(tmp_path, name):
    write_table(save(tmp_path / name, ROWS), url := tmp_path / "data", key="id")
    fields = ("body", "v", "m", "tags")
    assert examples(url) == [{name: row[name] for name in fields if row[name] is not None} for row in ROWS]
    assert metadata(url) == [
        {"key": row["id"], **{name: row[name] for name in ("id", "n", "x")}} for row in ROWS
    ]
    schema = tarlake.open(url).schema
    assert (schema["v"].dtype, schema["m"].dtype, schema["m"].shape) == ("int64", "float64", (None, 2))


def test_a_table_of_scalars_streams_and_filters_and_takes_an_append(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(",petal length,kind,key\n0,1.5,[sic] iris,7\n1,,[1],8\n")
    write_table(tmp_path / "a.csv", url := tmp_path / "data")
    (tmp_path / "b.csv").write_text(",petal length,kind,key\n2,3,12,9\n")
    write_table(tmp_path / "b.csv", url, mode="append")
    (batch,) = tarlake.open(url).stream(3, shuffle=False, format="numpy")
    np.testing.assert_array_equal(batch["petal_length"], [1.5, np.nan, 3])
    assert (list(batch["kind"]), batch["index"].tolist()) == (["[sic] iris", "[1]", "12"], [0, 1, 2])
    assert len(tarlake.open(url).where('"petal length" > 1 AND key_ > 7')) == 1
    assert "'petal length' cannot name a field" in caplog.text


def test_parquets_dtypes_are_kept_and_timed_lists_can_be_packed(tmp_path):
    columns = {
        "ids": pa.array([[1, 2, 3], None, [4]], pa.list_(pa.uint16())),
        "embedding": pa.array([[0.5, 1]] * 3, pa.list_(pa.float32(), 2)),
        "ragged": pa.array([[[1], [2, 3]]] * 3),
        "info": pa.array([{"thumbnail": b"\xff"}] * 3),
        "label": pa.array([7, 8, 9]),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    write_table(tmp_path / "a.parquet", url := tmp_path / "data", timed="ids", field="label")
    data = tarlake.open(url)
    assert (data.schema["ids"].dtype, data.schema["embedding"].dtype) == ("uint16", "float32")
    assert examples(url)[1] == {name: column[1].as_py() for name, column in columns.items() if name != "ids"}
    assert data.pack(4, field="ids")[0]["ids"].tolist() == [1, 2, 3, 4]


def test_hugging_faces_files_keep_their_bytes_and_true_suffixes(tmp_path):
    files = [picture("JPEG"), picture("PNG"), picture("PNG", 9)]
    (folder := tmp_path / "in").mkdir()
    (folder / "c.png").write_bytes(files[2])
    (folder / "dataset_info.json").write_text('{"features": {}}')
    images = [{"bytes": files[0], "path": None}, {"bytes": files[1], "path": "b.jpg"}]
    images += [{"bytes": None, "path": "c.png"}, None]
    rows = [{"image": image, "audio": image and {"bytes": b"RIFF", "path": "a.WAV"}} for image in images]
    save(folder / "a.parquet", rows)
    write_table(folder, url := tmp_path / "data")
    assert examples(url) == [{"image": file, "audio": b"RIFF"} for file in files]
    assert [row["image_path"] for row in metadata(url)] == [None, "b.jpg", "c.png"]
    assert [name.partition(".")[2] for name in members(url)[:4]] == [
        "image.jpg",
        "audio.wav",
        "image.png",
        "audio.wav",
    ]
    assert info(url)["skipped"] == {"null_row": 1, "other_file": 2}


@pytest.mark.parametrize("path", ["../private.txt", "{folder}/private.txt", "link.txt"])
def test_a_table_reads_no_file_outside_its_folder_unless_asked_to(tmp_path, path):
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/link.txt").symlink_to(tmp_path / "private.txt")
    source = save(tmp_path / "in/a.jsonl", [{"note": {"bytes": None, "path": path.format(folder=tmp_path)}}])
    with pytest.raises(InputError, match=r"line 1, has no bytes in 'note'.*--file note"):
        write_table(source, tmp_path / "data")
    write_table(source, tmp_path / "data", file=["note"])
    assert examples(tmp_path / "data") == [{"note": "private"}]


def test_paths_start_beside_their_table_also_on_s3_and_large_files_make_many_parts(url):
    folder = url.replace("data", "in")
    contents = [bytes([number]) * 4000 for number in range(40)]
    for name, data in [
        *((f"clips/{number} [a].mp3", data) for number, data in enumerate(contents)),
        ("a.tsv", "".join(["path\n", *(f"clips\\{number} [a].mp3\n" for number in range(40))]).encode()),
    ]:
        with fsspec.open(f"{folder}/{name}", "wb", expand=False) as file:
            file.write(data)
    run("write", "table", f"{folder}/a.tsv", url, "--file", "path", "--shard-size", "100KB", "--workers", 1)
    assert examples(url) == [{"path": data} for data in contents]
    assert len({shard["url"].rsplit("-", 3)[1] for shard in info(url)["shards"]}) > 1


def test_a_missing_file_and_a_damaged_picture_are_named_by_their_line(tmp_path):
    source = save(tmp_path / "a.csv", [{"path": "a.png"}, {"path": "b.png"}])
    (tmp_path / "a.png").write_bytes(picture("PNG"))
    with pytest.raises(
        InputError, match=r"a\.csv, line 3, has a bad path in 'path'\. .*b\.png does not exist"
    ):
        write_table(source, tmp_path / "data", file="path")
    (tmp_path / "b.png").write_bytes(picture("PNG")[:45])
    with pytest.raises(InputError, match=r"line 3, has a picture in 'path' that does not decode"):
        write_table(source, tmp_path / "data", file="path")
    write_table(source, tmp_path / "data", file="path", skip_undecodable=True)
    assert metadata(tmp_path / "data") == [{"key": "000000000", "path_path": "a.png"}]
    assert info(tmp_path / "data")["skipped"] == {"undecodable": 1}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b,a\n1,2,3\n", {}, "line 1, has the column 'a' more than once"),
        ("a,b\n1,2\n3\n", {}, "line 3, has 1 cells"),
        ("a,b\n1,2\n", {"file": "path"}, "No row has 'path'. The columns are 'a', 'b'"),
        ("a,b\n1,2\n", {"timed": "a"}, "Only lists of numbers can be timed"),
        ("a,b\n", {}, "is empty"),
    ],
)
def test_what_cannot_be_stored_is_refused(tmp_path, text, options, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        write_table(tmp_path / "a.csv", tmp_path / "data", **options)


def test_the_page_on_tables_runs(tmp_path):
    (tmp_path / "photos").mkdir()
    rows = [{"id": at, "path": f"{at}.png", "animal": "cat" * (at % 2), "weight": at} for at in range(4)]
    save(tmp_path / "photos/labels.csv", rows)
    for at in range(4):
        (tmp_path / f"photos/{at}.png").write_bytes(picture("PNG", at))
    batch = run_page("docs/tables.md", tmp_path)["batch"]
    assert dict(zip(batch["weight"].tolist(), batch["image"])) == {at: picture("PNG", at) for at in (1, 3)}


@pytest.mark.parametrize("first", ["5.1,3.5,1.4,setosa", "7,0,0,0", "1,2,3,4", "a.jpg,cat,0,-1e-3"])
def test_a_csv_without_a_header_is_refused_and_loses_no_row(tmp_path, first):
    (source := tmp_path / "a.csv").write_text(f"{first}\n5,6,7,8\n")
    with pytest.raises(InputError, match=r"a\.csv, line 1, .* seems to have no header"):
        write_table(source, tmp_path / "data")


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_csv_of_texts_and_labels_without_a_header_is_refused(tmp_path, delimiter):
    rows = [f"Review number {number}{delimiter}{['good', 'bad'][number % 2]}\n" for number in range(5)]
    (source := tmp_path / "a.csv").write_text("".join(rows))
    with pytest.raises(InputError, match=r"a\.csv, line 1, has 'good', .* seems to have no header"):
        write_table(source, tmp_path / "data")


@pytest.mark.parametrize(
    "text", ["word,n\na,1\nword,2\nb,3\n", "0,1\n0,1.0\n0,2\n0,3\n", "a,b\n1,2\na,b\n" * 3]
)
def test_a_header_may_come_again_among_the_values(tmp_path, text):
    (source := tmp_path / "a.csv").write_text(text)
    write_table(source, tmp_path / "data")
    assert len(tarlake.open(tmp_path / "data")) == 3


@pytest.mark.parametrize(
    "header", ["0,1,2", ",0,1", "0,1,label", "2019,2020,2021", "sample,400.5,401", "a,b,7"]
)
def test_numbers_that_people_name_columns_by_are_a_header(tmp_path, header):
    (source := tmp_path / "a.csv").write_text(f"{header}\n5,6,7\n")
    write_table(source, tmp_path / "data")
    assert list(metadata(tmp_path / "data")[0].values())[1:] == [5, 6, 7]


@pytest.mark.parametrize(
    "table",
    [{"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": "y"}}, {"version": 1, "data": [{"a": 1}, {"a": 2}]}],
)
def test_a_table_inside_one_json_object_is_refused_unless_it_is_meant_as_a_row(tmp_path, table):
    (source := tmp_path / "a.json").write_text(json.dumps(table))
    with pytest.raises(InputError, match="one object with a table inside"):
        write_table(source, tmp_path / "data")
    write_table(source, tmp_path / "data", format="jsonl")
    assert len(tarlake.open(tmp_path / "data")) == 1


def test_whole_numbers_that_another_rows_floats_would_round_are_refused(tmp_path):
    source = save(tmp_path / "a.jsonl", [{"v": [1.5]}, {"v": [7]}, {"v": [2**60 + 1]}])
    with pytest.raises(InputError, match=r"line 3, has whole numbers in 'v' that would lose digits"):
        write_table(source, tmp_path / "data")
