"""A corpus that is cut into many parts gives the ids of its files encoded whole."""

import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarlake import InputError
from tarlake.writers.text import write_text
from tests.cli.commands import characters, info, records, tokens
from tests.text.oracles import BERT, GPT2, whole

WORDS = ["the", "heron's", "café", "42", "zygomorphic", "…", "end.", "<|endoftext|>", "naïve", "\xa0"]
GAPS = [" ", " ", " ", "  ", "\n", "\n\n", " \n", "\t"]


def prose(count, seed=0):
    choose = random.Random(seed).choice
    return "".join(choose(WORDS) + choose(GAPS) for _ in range(count))


def write(source, url, **options):
    write_text(source, url, shard_size="48KB", workers=1, **options)
    summary = info(url)
    parts = {shard["url"].rsplit("-", 3)[1] for shard in summary["shards"]}
    assert (len(parts) > 1, summary["sequences"]) == (True, 1)
    return tokens(url).tolist()


@pytest.mark.parametrize(
    ("name", "save", "encoding"),
    [
        ("a.txt", str.encode, None),
        ("a.txt", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), "cp1252"),
        ("a.txt", lambda text: text.encode("cp1252"), "cp1252"),
        ("a.txt", lambda text: text.encode("utf-16"), None),
        ("a.txt.gz", lambda text: gzip.compress(text.encode(), 1), None),
    ],
)
def test_a_large_text_file_is_cut_where_no_token_spans(tmp_path, name, save, encoding):
    (tmp_path / name).write_bytes(save(text := prose(60_000)))
    assert write(tmp_path / name, tmp_path / "data", encoding=encoding) == whole(GPT2, text)


def test_other_tokenizers_and_scripts_without_spaces_are_cut_safely(tmp_path):
    (source := tmp_path / "a.txt").write_text(text := prose(20_000) + "湖の鷺。" * 9000 + "鷺が渡る\n" * 9000)
    assert write(source, tmp_path / "bert", tokenizer=f"hf:{BERT}") == whole(BERT, text)
    write(source, tmp_path / "char", tokenizer="char")
    assert characters(tmp_path / "char") == text


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "parquet"])
def test_a_large_table_is_cut_between_rows(tmp_path, suffix):
    rows = [None if number % 50 == 0 else prose(number % 90, number) for number in range(1500)]
    lines = "".join(json.dumps({"text": row}) + "\r\n" for row in rows).encode()
    (source := tmp_path / f"a.{suffix}").write_bytes(gzip.compress(lines) if "gz" in suffix else lines)
    if suffix == "parquet":
        pq.write_table(pa.table({"text": rows}), source, row_group_size=100)
    expected = [token for row in rows if row is not None for token in [*whole(GPT2, row), 50256]]
    assert write(source, tmp_path / "data") == expected
    assert info(tmp_path / "data")["skipped"] == {"null_row": 30}


@pytest.mark.parametrize(
    ("name", "bad", "message"), [("a.jsonl", b"{oops", "line 9,001,"), ("a.txt", b"\xff", "byte 198,000")]
)
def test_a_fault_in_a_later_part_has_its_place_in_the_whole_file(tmp_path, name, bad, message):
    (tmp_path / name).write_bytes(b'{"text": "the heron"}\n' * 9000 + bad + b"\n" * 9)
    with pytest.raises(InputError, match=message):
        write_text(tmp_path / name, tmp_path / "data", shard_size="16KB", workers=1)
    assert not (tmp_path / "data").exists()


def test_small_files_share_records_and_fill_their_shards(tmp_path):
    (tmp_path / "texts").mkdir()
    for number in range(900):
        (tmp_path / "texts" / f"{number:03d}.txt").write_text(prose(200, number))
    write_text(tmp_path / "texts", url := tmp_path / "data", shard_size="256KB", workers=1)
    sizes = [shard["bytes"] for shard in info(url)["shards"]]
    assert len(sizes) > 2
    assert all(192 << 10 < size <= 256 << 10 for size in sizes[:-1])
    assert len(records(url)) < 60
