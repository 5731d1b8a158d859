"""The forms in which text arrives: encodings, compressions and tables."""

import bz2
import codecs
import gzip
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from tarlake import InputError
from tarlake.writers.inputs import compression
from tarlake.writers.text import write_text
from tests.cli.commands import characters, info

TEXT = "Café – “olé”\n\nsecond line\n"
COMPRESSORS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}
NOISE = random.Random(0).randbytes(150_000).hex()


@pytest.fixture
def convert(tmp_path):
    """Writes a file of these bytes with `char`, and gives back the dataset's text."""

    def convert(name, data, **options):
        (tmp_path / name).write_bytes(data)
        write_text(tmp_path / name, tmp_path / "data", tokenizer="char", mode="overwrite", **options)
        return characters(tmp_path / "data")

    return convert


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, row_group_size=2)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("block", [5, 6, 7, 1 << 20])
def test_a_bom_names_the_encoding_and_crlf_is_lf_wherever_blocks_end(convert, monkeypatch, encoding, block):
    monkeypatch.setattr(compression, "BLOCK", block)
    saved = "\ufeff" + (TEXT + "🙂").replace("\n", "\r\n")
    assert convert("a.txt", saved.encode(encoding), encoding="cp1252") == TEXT + "🙂"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "gb18030"])
def test_a_named_encoding_is_used(convert, encoding):
    assert convert("a.txt", TEXT.encode(encoding), encoding=encoding) == TEXT


def test_line_ends_are_those_of_pythons_text_mode_and_all_else_is_kept(convert, tmp_path):
    data = "a\rb\r\r\n e\u0301\u00a0\0 \x1b[0m\r".encode()
    assert convert("a.txt", data) == (tmp_path / "a.txt").read_text("utf-8")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (TEXT.encode("cp1252"), "0xe9 at byte 3.*--encoding"),
        (codecs.BOM_UTF8 + b"a" * 2**20 + b"\xff", "0xff at byte 1,048,579"),
        (b"a" * (2**20 - 1) + b"\xc3(", "0xc3 at byte 1,048,575"),
        ("plain text".encode("utf-16-le"), "NULs at byte 1.*--encoding"),
        ("é".encode() * 3 + b"\xc3", "ends in the middle of a utf-8 character, at byte 6"),
        (b"PK\x03\x04rest", "zip archive"),
        (codecs.BOM_UTF8, "is empty"),
        (gzip.compress(b""), "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_refused_with_its_place(convert, data, message):
    with pytest.raises(InputError, match=rf"a\.txt.*{message}"):
        convert("a.txt", data)


@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_an_unknown_encoding_is_refused(convert, encoding):
    with pytest.raises(InputError, match="unknown"):
        convert("a.txt", b"a", encoding=encoding)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_is_known_by_content_and_every_frame_is_read(convert, suffix):
    frames = b"".join(COMPRESSORS[suffix](part.encode()) for part in (TEXT, "", NOISE, "end"))
    assert convert("a.txt", frames) == TEXT + NOISE + "end"
    assert convert(f"a.txt.{suffix}", b"BZh1 is plain") == "BZh1 is plain"


def test_xz_streams_may_be_padded(convert):
    assert convert("a.xz", (lzma.compress(b"text") + bytes(8)) * 2) == "texttext"


def test_zstd_may_begin_with_a_skippable_frame(convert):
    assert convert("a.zst", b"\x50\x2a\x4d\x18\x04\0\0\0size" + zstandard.compress(b"text")) == "text"


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_that_is_cut_anywhere_is_refused(convert, suffix):
    frame = COMPRESSORS[suffix](NOISE.encode())
    for size in (12, len(frame) // 2, len(frame) - 1, len(frame) + 12, 2 * len(frame) - 1):
        with pytest.raises(InputError, match=rf"a\.{suffix} ends in the middle of its .* again"):
            convert(f"a.{suffix}", (frame * 2)[:size])


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
@pytest.mark.parametrize("frame", [0, 1])
def test_a_damaged_frame_is_refused_even_after_a_good_one(convert, suffix, frame):
    frames = [bytearray(COMPRESSORS[suffix](TEXT.encode() * 50)) for _ in range(2)]
    frames[frame][40] ^= 0xFF
    with pytest.raises(InputError, match="again"):
        convert(f"a.{suffix}", b"".join(frames))


def test_rows_of_json_lines_end_in_a_newline_and_nulls_are_counted(convert, tmp_path):
    lines = [
        '{"text": "a\u2028b", "x": NaN}',
        "",
        '{"text": null}',
        '\ufeff{"text": ""}',
        '{"text": "\\u00e9"}',
    ]
    assert convert("a.JSONL.gz", gzip.compress("\r\n".join(lines).encode())) == "a\u2028b\n\né\n"
    assert info(tmp_path / "data")["skipped"] == {"null_row": 1}


def test_a_line_may_span_blocks(convert, monkeypatch):
    monkeypatch.setattr(compression, "BLOCK", 7)
    lines = "".join(json.dumps({"body": row}) + "\n" for row in (TEXT, "x"))
    assert convert("a.jsonl", lines.encode(), column="body") == TEXT + "\nx\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "cut', "is not JSON"),
        ('{"body": "b"}', "has no column 'text', but has 'body'.*--column"),
        ('{"text": 5}', "has a number in 'text'"),
        ('[{"text": "b"}]', "is an array, but a row is an object"),
    ],
)
def test_a_bad_line_is_refused_by_its_number(convert, line, message):
    with pytest.raises(InputError, match=rf"a\.jsonl, line 3, {message}"):
        convert("a.jsonl", ('{"text": "a"}\n\n' + line).encode())


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())], ids=str
)
def test_a_parquet_column_is_read_across_row_groups(convert, tmp_path, kind):
    values = pa.array(["é", None, "b", "", "c"]).cast(kind)
    assert convert("a.parquet", parquet(id=range(5), body=values), column="body") == "é\nb\n\nc\n"
    assert info(tmp_path / "data")["skipped"] == {"null_row": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (parquet(body=["a"]), "has no column 'text', but has 'body'"),
        (parquet(text=[1]), "has int64 in 'text'"),
        (parquet(text=[b"\xff"]), "not UTF-8"),
        (parquet(text=["a"])[:-9], "is cut"),
        (parquet(text=pa.array([], pa.string())), "is empty"),
        (parquet(text=[None]), r"No record .* \(skipped: 1 null_row\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_parquet_file_without_text_is_refused(convert, data, message):
    with pytest.raises(InputError, match=message):
        convert("a.parquet", data)


def test_a_column_of_a_file_that_is_no_table_is_refused(convert):
    with pytest.raises(InputError, match=r"a\.txt would be read as plain text"):
        convert("a.txt", b"id,body\n1,hello\n", column="text")
