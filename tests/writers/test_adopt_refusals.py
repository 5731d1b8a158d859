"""Shards that cannot be adopted get one clear message, in bounded memory, and leave nothing behind."""

import gzip
import io
import subprocess
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tarlake
from tarlake.shards import bombs
from tarlake.writers.adoption.adopt import adopt
from tests.cli.commands import run
from tests.support.foreign import entry, npy, tar_bytes, write_tar

GOOD = tar_bytes(
    {"a.json": b'{"n": 1, "key": "k"}', "a.x.npy": npy([[1, 2]]), "b.txt.gz": gzip.compress(b"b")}
)
GIGABYTE_OF_ZEROS = gzip.compress(bytes(1 << 24)) * 64


def refusal(tmp_path, data, *options):
    (tmp_path / "good.tgz").write_bytes(gzip.compress(GOOD))
    (tmp_path / "bad.tar").write_bytes(data)
    result = run("adopt", tmp_path / "good.tgz", tmp_path / "bad.tar", tmp_path / "data", *options, status=2)
    assert not (tmp_path / "data").exists()
    assert result.stderr.endswith("Nothing was committed.\n")
    return result.stderr


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (GOOD[:1100], "is cut short"),
        (gzip.compress(GOOD)[:-20], "ends in the middle of its gzip data"),
        (gzip.compress(b"text" * 200), "is not a tar"),
        (b"", "is empty"),
        (tar_bytes([("c.txt", b"1"), ("c.TXT", b"2")]), "has 'c.TXT' twice"),
        (tar_bytes({f"clip.{n}.jpg": b"" for n in range(300)}), "brings the fields to more than 256"),
        (entry("c.json", tarfile.REGTYPE, size=1 << 60).tobuf() + bytes(9000), "is cut short"),
        (GOOD[:1024], "has no end marker, so it may be cut short at byte 1,024"),
        (GOOD + GOOD[:1024], "has no end marker"),
        (gzip.compress(GOOD[:1024]), "has no end marker"),
        (GOOD + GOOD[:100], "has data at byte 10,240 that follows an end marker"),
        (GOOD[:1024] + bytes(512) + GOOD[1536:], "has data at byte 1,536 that follows an end marker"),
        (tar_bytes([("c.jpg", b""), ("d.jpg", b""), ("c.cls", b"1")]), "has the members of 'c'"),
    ],
    ids=range(13),
)
def test_a_bad_shard_after_a_good_one_is_named(tmp_path, data, message):
    assert f"{tmp_path}/bad.tar {message}" in refusal(tmp_path, data)


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_is_refused(tmp_path, format):
    with open(tmp_path / "holes.bin", "wb") as file:
        file.truncate(1 << 30)
    packed = subprocess.run(["tar", "-cS", "-H", format, "holes.bin"], cwd=tmp_path, capture_output=True)
    assert "holds 'holes.bin' as a sparse file" in refusal(tmp_path, packed.stdout)


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(entry("a.bin", tarfile.REGTYPE, size=1 << 30).tobuf()) + GIGABYTE_OF_ZEROS,
        tar_bytes({"a.txt.gz": GIGABYTE_OF_ZEROS}),
    ],
    ids=["shard", "member"],
)
def test_a_gzip_bomb_is_refused_at_the_stated_limit(tmp_path, data):
    tracemalloc.start()
    message = refusal(tmp_path, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "past the limit of 256.0 MB" in message
    assert peak < 100 << 20


def test_every_way_to_expand_counts_against_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(bombs, "ALWAYS_BYTES", 1 << 20)
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(2 << 20))
    nested = tar_bytes({f"{n}.txt.gz": gzip.compress(bytes(1 << 19)) for n in range(9)})
    for data in (
        gzip.compress(bytes(4 << 20)),
        gzip.compress(nested),
        tar_bytes({"a.npz": zipped.getvalue()}),
    ):
        assert "past the limit of 1.0 MB" in refusal(tmp_path, data)


@pytest.mark.parametrize(
    ("value", "request_", "message"),
    [
        (b"{}", "json.widht", "No record has a value for --meta json.widht"),
        (b"{}", "jpg", "No record has a value for --meta jpg"),
        (b"{}", "json.key", "--meta my_name=json.key"),
    ],
)
def test_metadata_that_cannot_be_lifted(tmp_path, value, request_, message):
    assert message in refusal(tmp_path, tar_bytes({"c.json": value}), "--meta", request_)


def test_an_integer_is_not_rounded_to_join_a_column_of_floats(tmp_path):
    options = [tmp_path / "data", "--meta", "json.n", "--mode", "append"]
    run("adopt", write_tar(tmp_path / "0.tar", {"a.json": b'{"n": 0.5}'}), *options)
    huge = write_tar(tmp_path / "1.tar", {"b.json": b'{"n": 9007199254740993}'})
    assert "too large for float64" in run("adopt", huge, *options, status=2).stderr


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{0..1}.tar", "1.tar does not exist"),
        ("{0..99999999999}.tar", "more than 1,000,000 shards"),
        ("{0..1.tar", "do not pair"),
        ("pipe:cat 0.tar", "cannot be read by range"),
    ],
)
def test_a_bad_pattern(tmp_path, monkeypatch, pattern, message):
    monkeypatch.chdir(tmp_path)
    write_tar("0.tar", {"a.txt": b""})
    assert message in run("adopt", pattern, "data", status=2).stderr


def test_a_path_that_is_not_utf8_is_refused(tmp_path):
    write_tar(tmp_path / "caf\udce9.tar", {"a.txt": b""})
    assert "is not UTF-8" in run("adopt", tmp_path, tmp_path / "data", status=2).stderr


def test_a_signed_url_is_not_stored(tmp_path, bucket, s3_server):
    s3_server.filesystem.pipe_file(f"{bucket}/0.tar", GOOD)
    address = s3_server.endpoint + s3_server.publish(f"{bucket}/0.tar")
    error = run("adopt", f"{address}?token=hunter2", tmp_path / "data", status=2).stderr
    assert "has a password or a query" in error
    assert "hunter2" not in error
    run("adopt", address, tmp_path / "data")
    assert tarlake.open(tmp_path / "data")["b"]["txt"] == "b"


@given(st.lists(st.tuples(st.sampled_from([512, 1536]), st.integers(0, 130), st.binary(max_size=3))))
@settings(max_examples=30)
def test_whatever_the_payloads_hold_every_adopted_record_can_be_read(tmp_path_factory, changes):
    data, folder = bytearray(GOOD), tmp_path_factory.mktemp("fuzz")
    for start, place, value in changes:
        data[start + place : start + place + len(value)] = value
    (folder / "0.tar").write_bytes(data)
    adopt(folder / "0.tar", folder / "data")
    assert [one["__key__"] for one in tarlake.open(folder / "data")] == ["a", "b"]


def test_a_member_that_is_not_the_gzip_it_is_named_for(tmp_path):
    data = tar_bytes({"c.txt.gz": b"plain", "d.txt.gz": gzip.compress(b"d")})
    assert "--skip-undecodable" in refusal(tmp_path, data)
    run("adopt", tmp_path / "bad.tar", tmp_path / "data", "--skip-undecodable")
    assert list(tarlake.open(tmp_path / "data")) == [{"__key__": "d", "txt": "d"}]
