"""Tables of text as programs, people and spreadsheets save them, under any name."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarlake import InputError
from tarlake.writers.inputs import compression, decoding
from tarlake.writers.text import write_text
from tests.cli.commands import characters, info, run

TEXTS = ["The ferry left, late; again.", 'Two "gulls" came.\nThey stayed.', "", "007", "a\tb | café", "NA"]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
EXPECTED = "".join(f"{text}\n" for text in TEXTS)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def table(rows=ROWS, names=("id", "text"), **dialect):
    writer = csv.DictWriter(
        out := io.StringIO(), names, extrasaction="ignore", lineterminator="\n", **dialect
    )
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


TABLES = {
    "a.jsonl": LINES,
    "lines.json": LINES,
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "strings.json": json.dumps(TEXTS),
    "joined.json": json.dumps(ROWS[:2]) + "\n" + json.dumps(ROWS[2:]),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "array.jsonl": json.dumps(ROWS),
    "train.jsonl-00000-of-00001": LINES,
    "lines.txt": LINES,
    "part-00000": LINES,
    "array.dat": json.dumps(ROWS, indent=2),
    "a.csv": table(),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "german.csv": table(delimiter=";"),
    "declared.csv": "sep=|\n" + table(delimiter="|"),
    "tabs.csv": table(delimiter="\t"),
    "one.csv": table(names=["text"]),
    "first.csv": table(names=["text", "id"]),
    "padded.csv": "\n" + table(names=["id", "text", "", ""]) + ",,,\n,,,\n\x1a",
    "padded-one.csv": table(names=["text", ""], rows=ROWS[:2]) + '"",\n' + table(ROWS[3:], ["text", ""])[6:],
    "indexed.csv": table().replace("id", "", 1),
    "joined.csv": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]),
    "a.tsv": table(delimiter="\t"),
    "one.tsv": table(names=["text"], delimiter="\t"),
    "unicode-text.txt": table(delimiter="\t"),
    "export": table(),
}
SAVINGS = {
    "plain": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "mac": lambda text: text.rstrip("\n").replace("\n", "\r").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def convert(tmp_path):
    """Writes the files into a folder, and gives the text of a dataset of the only one, or of the folder."""

    def convert(files, **options):
        (tmp_path / "in").mkdir(exist_ok=True)
        for name, content in files.items():
            (tmp_path / "in" / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = tmp_path / "in" / name if len(files) == 1 else tmp_path / "in"
        write_text(source, tmp_path / "data", tokenizer="char", mode="overwrite", workers=1, **options)
        return characters(tmp_path / "data")

    return convert


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gives_its_column_however_it_was_saved(convert, monkeypatch, name):
    for saving, save in SAVINGS.items():
        assert convert({name: save(TABLES[name])}) == EXPECTED, saving
    monkeypatch.setattr(compression, "BLOCK", 5)
    assert convert({name: TABLES[name]}) == EXPECTED


def test_a_spreadsheets_own_code_page_is_named_as_the_cause(convert):
    files = {"a.csv": table().encode("cp1252")}
    with pytest.raises(InputError, match=r"0xe9.*--encoding, such as cp1252"):
        convert(files)
    assert convert(files, encoding="cp1252") == EXPECTED


def test_a_typed_table_may_have_spaces_after_its_commas_and_commas_in_its_only_column(convert):
    assert convert({"a.csv": 'id, text\n1, one\n2, "two, too"'}) == "one\ntwo, too\n"
    assert convert({"a.csv": "text\none, two\n\nthree"}) == "one, two\nthree\n"


@pytest.mark.parametrize(
    "texts",
    [
        ['"Come," she said.', '"Now."'],
        ['"Now."', 'He said "no".'],
        ['"It begins here', "goes on", 'and ends."'],
        ['"It never ends', "at all"],
    ],
)
def test_a_tsv_without_quoting_keeps_its_quotes(convert, texts):
    content = "id\ttext\tvotes\n" + "".join(f"1\t{text}\t2\n" for text in texts)
    assert convert({"a.tsv": content}) == "".join(f"{text}\n" for text in texts)


def test_parquet_is_known_under_any_name(convert):
    pq.write_table(pa.table({"text": TEXTS}), sink := pa.BufferOutputStream())
    assert convert({"0000": sink.getvalue().to_pybytes()}) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        '{"text": "hello"} is how a row looks.\n',
        "[1] A footnote.\n",
        "{braces} and more\n",
        "Pictures, text, and sound came first.\nThen came more.\nAnd, later, less.\n",
        "text\nis the first word\n",
        "cat\tchat\ndog\tchien\ncow\tvache\n",
        "version https://git-lfs.github.com/spec/v1 begins a pointer.\n" * 30,
    ],
)
def test_prose_that_resembles_a_table_stays_prose(convert, text):
    assert convert({"a.txt": text}) == text


@pytest.mark.parametrize("name", ["a.csv", "export", "lines.txt", "array.dat"])
def test_a_table_without_the_column_is_refused_unless_its_format_is_named(convert, tmp_path, name):
    content = TABLES[name].replace("text", "body")
    with pytest.raises(InputError, match=r"no column 'text', but has 'id', 'body'.*--column.*--format text"):
        convert({name: content})
    assert convert({name: content}, column="body") == EXPECTED
    run("write", "text", tmp_path / "in" / name, tmp_path / "raw", "--tokenizer", "char", "--format", "text")
    assert characters(tmp_path / "raw") == content


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,text\n1,a\n2,"cut in the', "line 3, has a quoted value that does not end"),
        ("a.tsv", 'id\ttext\n1\t"a ""b"""\n2\t"cut in the', "line 3, has a quoted value that does not end"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,one, two\n', "line 4, has 3 cells, but the header has 2"),
        ("a.csv", "id,text,votes\n1,a,5\nid", "line 3, has 1 cells, but the header has 3"),
        ("a.csv", "text,text\na,b\n", "line 1, has the column 'text' more than once"),
        ("a.json", '[\n{"text": "a"},\n{"text": "b"}\n{"text": "c"}]', "line 4, is not JSON"),
        ("a.json", '[\n{"text": "a"},\n{"text": b}]', "line 3, is not JSON"),
        ("a.json", "[" * 100_000, "line 1, is not JSON"),
        ("a.rtf", r"{\rtf1\ansi Hello}", "rich text"),
    ],
    ids=range(9),
)
def test_a_damaged_table_is_refused_with_its_line(convert, tmp_path, name, content, message):
    with pytest.raises(InputError, match=rf"{name}.* {message}"):
        convert({name: content})
    assert not (tmp_path / "data").exists()


def test_a_json_array_that_is_cut_anywhere_is_refused(convert):
    content = json.dumps(ROWS[:2], indent=1)
    for size in range(1, len(content)):
        with pytest.raises(InputError, match=r"a\.json, line \d+, is not JSON"):
            convert({"a.json": content[:size]})


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_only_a_row_must_fit_the_limit_and_not_the_file(convert, monkeypatch, name):
    def content(texts):
        return ("\n" if name == "a.jsonl" else "").join(
            json.dumps({"text": text}, indent=None) for text in texts
        )

    monkeypatch.setattr(decoding, "MAX_ROW", 100_000)
    monkeypatch.setattr(compression, "BLOCK", 1000)
    assert convert({name: content(["a" * 99] * 2000)}) == ("a" * 99 + "\n") * 2000
    with pytest.raises(InputError, match="a row of over 100,000 characters"):
        convert({name: content(["a" * 300_000])})


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_a_large_table_that_cannot_be_entered_keeps_its_rows_across_parts(convert, tmp_path, name):
    rows = [{"id": number, "text": f"row\n{number}, " * 20} for number in range(1500)]
    content = table(rows) if name == "a.csv" else json.dumps(rows, indent=1)
    assert convert({name: content}, shard_size="48KB") == "".join(row["text"] + "\n" for row in rows)
    assert len(info(tmp_path / "data")["shards"]) > 3


def test_half_of_a_surrogate_pair_becomes_the_replacement_character(convert):
    text = "so good \ud83d! \ude00 🙂"
    mended = "so good \ufffd! \ufffd 🙂"
    assert convert({"a.jsonl": json.dumps({"text": text})}) == f"{mended}\n"
    assert convert({"a.json": json.dumps([{"text": text}])}) == f"{mended}\n"
    assert convert({"a.txt": text.encode("utf-16", "surrogatepass")}) == mended


@pytest.mark.parametrize(
    "name", ["c4.00000-of-00001.json.gz", "a.json", "a.csv", "a.tsv", "a.jsonl-0-of-1.gz"]
)
def test_a_folder_gives_its_tables_and_not_the_papers_beside_them(convert, tmp_path, name):
    content = TABLES.get(name, LINES).encode()
    papers = {
        "LICENSE.txt": "Permission is granted.",
        "README.txt": "About.",
        "dataset_info.json": json.dumps({"splits": ["train"]}, indent=2),
        "counts.csv": "split,rows\ntrain,6\n",
    }
    assert convert(papers | {name: gzip.compress(content) if "gz" in name else content}) == EXPECTED
    assert info(tmp_path / "data")["skipped"] == {"other_file": 4}


def test_a_folder_whose_corpus_cannot_be_read_is_not_replaced_by_what_lies_beside_it(convert):
    with pytest.raises(InputError, match="no file to read"):
        convert({"LICENSE.txt": "Permission is granted.", "wiki_00": "An article."})
    with pytest.raises(InputError, match="no column 'text', but has 'body'"):
        convert({"notes.txt": "To do.", "a.json.gz": gzip.compress(b'{"body": "A"}\n')})


def test_a_table_beside_a_text_of_the_same_stem_is_not_read_as_well(convert):
    assert convert({"talk.txt": "Hello.", "talk.json": '{"text": "Hello."}'}) == "Hello."


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.json"])
def test_a_table_of_nothing_but_blanks_is_empty(convert, name):
    with pytest.raises(InputError, match="is empty"):
        convert({name: "\ufeff\r\n"})
