"""`write documents`: a record for each row, with its key and metadata."""

import csv
import datetime
import gzip
import io
import json
import logging

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tarlake
from tarlake import InputError
from tarlake.writers import documents
from tarlake.writers.documents import write_documents
from tarlake.writers.text import write_text
from tests.cli.commands import info, run
from tests.text.oracles import GPT2, find, whole

ROWS = [
    {"id": "a", "text": "The ferry left, late.", "quality": 0.5, "year": 1999, "zip": "007", "ok": True},
    {"id": "b", "text": 'Two "gulls"\ncame 🐦', "quality": 1, "year": None, "zip": "12", "ok": False},
    {"id": "c", "text": "007", "quality": None, "year": -3, "zip": None, "ok": None},
]
META = ["quality", "year", "zip", "ok"]


@pytest.fixture(autouse=True)
def _tokenizers_load_once(monkeypatch):
    monkeypatch.setattr(documents.published, "find", find)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows, delimiter=","):
    writer = csv.DictWriter(out := io.StringIO(), rows[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(lines(rows).encode(), 1))
    elif path.suffix in (".csv", ".tsv"):
        path.write_bytes(table(rows, "," if path.suffix == ".csv" else "\t").encode("utf-8-sig"))
    else:
        path.write_text(json.dumps(rows, indent=1) if path.suffix == ".json" else lines(rows))
    return path


def texts(url):
    data = tarlake.open(url)
    return {
        key: data.tokenizer.decode(batch["tokens"][row, : batch["tokens_length"][row]])
        for batch in data.stream(4096, shuffle=False, format="numpy")
        for row, key in enumerate(batch["__key__"])
        if batch["__valid__"][row]
    }


def metadata(url, *names):
    return tarlake.open(url).index().select(names).collect().to_dicts()


def many(count):
    return [{"id": count - at, "text": f"row {at} " * (1 + at % 40), "at": at} for at in range(count)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.json", "a.csv", "a.tsv", "a.parquet"])
def test_every_form_gives_the_same_ids_keys_and_metadata(tmp_path, name):
    write_documents(save(tmp_path / name, ROWS), tmp_path / "data", key="id", meta=META)
    data = tarlake.open(tmp_path / "data")
    assert [data[row["id"]]["tokens"].tolist() for row in ROWS] == [
        [*whole(GPT2, row["text"]), 50256] for row in ROWS
    ]
    assert metadata(tmp_path / "data", *META) == [{name: row[name] for name in META} for row in ROWS]
    assert [data.schema.metadata[name].type for name in META] == ["float64", "int64", "text", "bool"]
    assert (data.schema["tokens"].dtype, data.schema["tokens"].timed) == ("uint16", True)


def test_the_edges_of_a_document_do_not_change_its_neighbours_ids(tmp_path):
    edges = ["a  ", " \n", "", "<|endoftext|>", "b<|endoftext|>c <|endof", "text|>'s", "\n\nd"]
    write_documents(save(tmp_path / "a.jsonl", [{"text": text} for text in edges]), tmp_path / "data")
    data = tarlake.open(tmp_path / "data")
    found = [data[at]["tokens"].tolist() for at in range(len(data))]
    assert found == [[*whole(GPT2, text), 50256] for text in edges]


def test_the_command_reads_from_s3_and_tells_what_it_left_out(bucket, caplog):

    with fsspec.open(f"{bucket}/in/a.jsonl", "w") as file:
        file.write(lines([*ROWS, {"id": "d", "text": None}, {"id": "e", "text": ""}]))
    run("write", "documents", f"{bucket}/in", f"{bucket}/data", "--tokenizer", "char", "--meta", "year")
    expected = {f"{at:09d}": row["text"] + "\n" for at, row in enumerate(ROWS)}
    assert texts(f"{bucket}/data") == expected | {"000000004": "\n"}
    summary = info(f"{bucket}/data")
    assert (summary["skipped"], summary["requires"]) == ({"null_row": 1}, ["grouped"])
    assert "not stored: 'id', 'quality', 'zip', 'ok'" in caplog.text


def test_write_text_names_the_columns_that_it_drops(tmp_path, caplog):
    save(tmp_path / "a.jsonl", [{"text": "a"}, {"text": "b", "licence": "cc0"}])
    write_text(tmp_path / "a.jsonl", tmp_path / "data", tokenizer="char")
    assert "lacks 'licence'" in caplog.text
    assert "write documents" in caplog.text


def test_each_text_file_is_a_document_and_a_long_one_has_the_ids_of_its_whole_text(tmp_path):
    files = {"a/one.txt": "The heron's lake,  café.\n" * 6000, "b/two.txt": "short"}
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        (tmp_path / "in" / name).write_text(text)
    write_documents(tmp_path / "in", tmp_path / "data")
    found = tarlake.open(tmp_path / "data").select("tokens", "file")
    assert {found[at]["file"]: found[at]["tokens"].tolist() for at in range(2)} == {
        name: [*whole(GPT2, text), 50256] for name, text in files.items()
    }


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_a_large_source_is_written_in_parts_that_keep_the_order_and_the_numbers(tmp_path, name):
    rows = many(9000)
    source = save(tmp_path / name, rows)
    write_documents(source, tmp_path / "data", tokenizer="char", meta="at", shard_size="256KB", workers=1)
    assert len({shard["url"].rsplit("-", 3)[1] for shard in info(tmp_path / "data")["shards"]}) > 1
    assert texts(tmp_path / "data") == {f"{at:09d}": row["text"] + "\n" for at, row in enumerate(rows)}
    assert metadata(tmp_path / "data", "at") == [{"at": at} for at in range(9000)]


def test_a_write_that_was_cut_off_keeps_its_finished_parts(tmp_path, monkeypatch, caplog):
    source = save(tmp_path / "a.jsonl", rows := many(2000))
    options = {"tokenizer": "char", "key": "id", "shard_size": "64KB", "workers": 1}
    encode = documents._Encoder.__call__

    def interrupted(self, span, batch):
        if 500 in batch.column("id"):
            raise KeyboardInterrupt
        return encode(self, span, batch)

    with monkeypatch.context() as patch:
        patch.setattr(documents._Encoder, "__call__", interrupted)
        with pytest.raises(KeyboardInterrupt):
            write_documents(source, tmp_path / "data", **options)
    with caplog.at_level(logging.WARNING):
        write_documents(source, tmp_path / "data", **options)
    assert "An earlier run had finished" in caplog.text
    assert texts(tmp_path / "data") == {str(row["id"]): row["text"] + "\n" for row in rows}


def test_a_columns_type_is_that_of_all_its_values_and_not_of_its_first(tmp_path, caplog):
    rows = [{"text": "a" * 100, "code": 7, "score": 1, "huge": 1} for _ in range(1000)]
    rows.append({"text": "a", "code": "N1", "score": 0.5, "huge": 2**70})
    for name in ("a.jsonl", "a.csv"):
        url = tmp_path / f"{name}-data"
        source = save(tmp_path / name, rows)
        write_documents(source, url, tokenizer="char", meta=list(rows[0])[1:], shard_size="32KB", workers=1)
        first, *_, last = metadata(url, "code", "score", "huge")
        assert first == {"code": "7", "score": 1.0, "huge": "1"}
        assert last == {"code": "N1", "score": 0.5, "huge": str(2**70)}
    assert caplog.text.count("'code' has values of several types") == 2


def test_nested_values_times_and_reserved_names_become_metadata(tmp_path):
    row = {"text": "a", "info": {"site": "x", "n": 2}, "tags": ["é"], "key": 3, "gap": float("nan")}
    row["day"] = datetime.datetime(2024, 2, 29, 8, 30)
    meta = ["info.site", "count=info.n", "tags", "key", "gap", "day"]
    write_documents(save(tmp_path / "a.parquet", [row]), tmp_path / "data", tokenizer="char", meta=meta)
    assert metadata(tmp_path / "data", "site", "count", "tags", "key_", "gap", "day") == [
        {"site": "x", "count": 2, "tags": '["é"]', "key_": 3, "gap": None, "day": "2024-02-29T08:30:00"}
    ]


def test_a_time_keeps_its_nanoseconds(tmp_path):
    times = pa.array([10**9, 10**9 + 7, -1, None], pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"text": list("abcd"), "at": times}), tmp_path / "a.parquet")
    write_documents(tmp_path / "a.parquet", tmp_path / "data", tokenizer="char", meta="at")
    assert [row["at"] for row in metadata(tmp_path / "data", "at")] == [
        "1970-01-01T00:00:01+00:00",
        "1970-01-01T00:00:01.000000007+00:00",
        "1969-12-31T23:59:59.999999999+00:00",
        None,
    ]


def test_a_decimal_comma_is_read_and_one_that_may_part_thousands_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("text;q\na;1,234\nb;NA\nc;\u22122\n", "utf-8")
    write_documents(tmp_path / "a.csv", tmp_path / "data", tokenizer="char", meta="q")
    assert metadata(tmp_path / "data", "q") == [{"q": 1.234}, {"q": None}, {"q": -2.0}]
    (tmp_path / "b.csv").write_text('text,q\na,"1,234"\nc,2\n')
    with pytest.raises(InputError, match="'q' has numbers such as 1,234"):
        write_documents(tmp_path / "b.csv", tmp_path / "other", tokenizer="char", meta="q")
    (tmp_path / "c.csv").write_text("text;q\na;1.234\nc;2\n")
    with pytest.raises(InputError, match=r"'q' has numbers such as 1\.234"):
        write_documents(tmp_path / "c.csv", tmp_path / "other", tokenizer="char", meta="q")


def test_an_id_that_cannot_name_a_member_can_still_be_found(tmp_path):
    ids = ["2301.00001", "2301_00001", "https://a.example/../b", "<urn:uuid:1-2>"]
    source = save(tmp_path / "a.jsonl", [{"id": one, "text": one} for one in ids])
    write_documents(source, tmp_path / "data", tokenizer="char", key="id")
    data = tarlake.open(tmp_path / "data")
    assert [data.tokenizer.decode(data.where(f"id = '{one}'")[0]["tokens"])[:-1] for one in ids] == ids
    assert {"2301_00001", "<urn:uuid:1-2>"} < texts(tmp_path / "data").keys()


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        ({"id": 0, "body": "a"}, {}, r"a\.jsonl, line 1,001, has no column 'text', but has 'id', 'body'"),
        ({"id": 0, "text": 5}, {}, r"a\.jsonl, line 1,001, has a number in 'text'"),
        ({"text": "a"}, {"key": "id"}, r"line 1,001, has no column 'id'.*--key"),
        ({"id": None, "text": "a"}, {"key": "id"}, "line 1,001, has no value in 'id'"),
        ({"id": 998, "text": "a"}, {"key": "id"}, r"line 1,001, has the key '998', and so has .*, line 3\."),
        ({"text": "a"}, {"meta": ["qualty"]}, "No row has 'qualty'. The columns are 'id', 'text', 'at'"),
        ([1], {}, "line 1,001, is an array"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line_and_nothing_is_left(tmp_path, bad, options, message):
    source = save(tmp_path / "a.jsonl", [*many(1000), bad])
    with pytest.raises(InputError, match=message):
        write_documents(source, tmp_path / "data", tokenizer="char", shard_size="64KB", workers=1, **options)
    assert not (tmp_path / "data").exists()


def test_an_append_keeps_the_tokenizer_the_keys_and_the_types_and_refuses_a_key_that_is_there(tmp_path):
    url = tmp_path / "data"
    options = {"key": "id", "meta": ["zip", "quality"], "mode": "append"}
    write_documents(save(tmp_path / "a.csv", ROWS), url, tokenizer="char", **options)
    more = save(tmp_path / "b.csv", [{"id": "d", "text": "late", "zip": 5, "quality": 2}])
    assert [write_documents(more, url, **options) for _ in range(2)] == [2, 2]
    assert metadata(url, "key", "zip", "quality")[-1] == {"key": "d", "zip": "5", "quality": 2.0}
    row = {"id": "b", "text": "late", "zip": "", "quality": 0}
    with pytest.raises(InputError, match=r"has the key 'b' already, which .*c\.csv, line 2, gives too"):
        write_documents(save(tmp_path / "c.csv", [row]), url, **options)
    with pytest.raises(InputError, match=r"line 2, cannot be encoded\. The vocabulary .* lacks 'Z'"):
        write_documents(save(tmp_path / "d.csv", [row | {"id": "z", "text": "Z"}]), url, **options)
    with pytest.raises(InputError, match="'quality' is text in these rows"):
        write_documents(save(tmp_path / "e.csv", [row | {"id": "z", "quality": "high"}]), url, **options)
    assert list(texts(url)) == ["a", "b", "c", "d"]
