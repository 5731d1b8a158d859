"""Grouped records and `write_batch`. The oracle is what was written, or the same records without groups."""

import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pytest
import torch
import webdataset

import tarlake
from tarlake import DamageError, InputError, Writer
from tarlake.manifests import versions
from tarlake.shards.groups import own_member
from tarlake.storage.store import Store
from tarlake.writers.packing.groups import GroupedShard
from tarlake.writers.packing.samples import SampleShard
from tarlake.writers.packing.stored import Repacker, Stored
from tests.cli.commands import run
from tests.support import format_reader, stored
from tests.support.reading import numbers_in, plain, write_numbers, write_sequences


def varied(number):
    fields = {
        "fixed.npy": np.full((2, 3), number, np.float32),
        "list.npy": np.arange(number % 5, dtype=np.int16) if number % 5 else [],
        "grid.npy": np.full((number % 3, 1 + number % 4), number, np.uint8),
        "packed.npy.gz": np.arange(3) + number,
        "camera.png": np.full((1 + number % 2, 2, 2, 3), number, np.uint8),
        "note.txt.gz": f"note {number}",
        "cls": number,
        "json": {"number": number},
    }
    if number % 3:
        fields |= {"one.npy": np.float64(number), "txt": "é" * (number % 4)}
    if number == 7:
        fields["large.npy"] = np.arange(150_000)  # a group of its own, in many pieces
    return fields


def write_varied(url, **options):
    with Writer(url, timed=["camera"], stats=["fixed"], **options) as writer:
        for number in range(20):
            writer.write(f"ключ/{number}", varied(number), {"n": number} if number % 2 else None)
    return url


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    return write_varied(folder / "grouped", grouped=True), write_varied(folder / "apart")


def tars(url):
    return [str(url / shard["path"]) for shard in stored.manifest(url)["shards"]]


def indexed(url):
    """Each record's row of the index, with the bytes that it points to for each field."""
    manifest = stored.manifest(url)
    for shard in manifest["shards"]:
        tar = stored.read(url, shard["path"])
        for row in stored.index(url, shard).to_pylist():
            names = [name for name in manifest["fields"] if row.get(f"__offset.{name}", -1) >= 0]
            yield row, {name: tar[row[f"__offset.{name}"] :][: row[f"__size.{name}"]] for name in names}


def test_every_kind_of_field_reads_as_it_does_without_groups(both):
    grouped, apart = map(tarlake.open, both)
    assert grouped.schema == apart.schema
    assert plain(grouped) == plain(apart)
    assert plain(grouped.stream(6, seed=1)) == plain(apart.stream(6, seed=1))
    assert plain(grouped.where("n > 9")) == plain(apart.where("n > 9"))
    assert plain(grouped.stats) == plain(apart.stats)
    np.testing.assert_array_equal(grouped["ключ/11"]["grid"], varied(11)["grid.npy"], strict=True)
    assert plain(format_reader.read_records(both[0])) == plain(format_reader.read_records(both[1]))
    run("verify", both[0])


def test_only_a_dataset_with_groups_needs_format_2(both):
    grouped, apart = map(stored.manifest, both)
    assert (grouped["format_version"], grouped["requires"]) == (2, ["grouped"])
    assert apart["format_version"] == 1


def test_webdataset_decodes_groups_and_their_tables_cut_them_into_the_records(both):
    found = {}
    for group in webdataset.WebDataset(tars(both[0]), shardshuffle=False).decode():
        table = group["group.json.gz"]
        for at, key in enumerate(table["keys"]):
            found[key] = {}
            for name in group.keys() - {"__key__", "__url__", "__local_path__", "group.json.gz"}:
                if at in table["absent"].get(name, ()):
                    continue
                offsets = table["offsets"].get(name)
                value = group[name][slice(*offsets[at : at + 2]) if offsets else at]
                if name in table["shapes"]:
                    value = value.reshape(table["shapes"][name][at])
                found[key][name.removesuffix(".bin")] = value
    expected = dict(stored.records(both[1]))
    assert list(found) == list(expected)
    for key, members in expected.items():
        assert found[key].keys() == members.keys()
        for name, payload in members.items():
            if name.endswith(".npy"):
                assert found[key][name].tolist() == stored.array(payload).tolist()
            else:
                assert found[key][name] == payload


def test_gnu_tar_extracts_arrays_that_numpy_loads(tmp_path):
    if not shutil.which("tar"):
        pytest.skip("needs tar")
    values = np.arange(24, dtype=np.int16).reshape(4, 2, 3)
    with Writer(tmp_path / "data", grouped=True) as writer:
        writer.write_batch(list("abcd"), {"x.npy": values})
    done = subprocess.run(["tar", "xf", *tars(tmp_path / "data")], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    np.testing.assert_array_equal(np.load(*tmp_path.glob("*.x.npy")), values, strict=True)


def test_a_records_own_npy_file_is_rebuilt_from_either_layout(both):
    for url in both:
        for number, (row, fields) in enumerate(indexed(url)):
            file = own_member(fields["grid"], "uint8", row["__shape.grid"])
            np.testing.assert_array_equal(np.load(io.BytesIO(file)), varied(number)["grid.npy"], strict=True)


@pytest.mark.parametrize("source", [0, 1])
@pytest.mark.parametrize("layout", [GroupedShard, SampleShard])
def test_stored_records_are_repacked_from_either_layout_into_either(both, tmp_path, source, layout):
    schema = versions.load(Store.at(both[source]), 1).schema
    repacker = Repacker(schema)
    shard = layout(Store.at(tmp_path), "new", 1 << 30)
    for row, fields in indexed(both[source]):
        shapes = {name: row.get(f"__shape.{name}") for name in fields}
        values = [
            Stored(
                name,
                data,
                shapes[name] if shapes[name] is None else tuple(shapes[name]),
                row.get(f"__frames.{name}"),
            )
            for name, data in fields.items()
        ]
        assert shard.add(repacker.record(row["key"], values, row["__rows"]))
    entry = shard.finish(schema, forget=False)
    written = both[layout is SampleShard]
    (expected,) = stored.manifest(written)["shards"]
    found = dict(stored.members(stored.read(tmp_path, entry.path)))
    members = dict(stored.members(stored.read(written, expected["path"])))
    for own in (found, members):
        own.pop("ключ/0.list.npy", None)  # it was written before its dtype was known
    assert found == members
    assert (entry.size, entry.rows) == (expected["size"], expected["rows"])


def test_windows_run_across_records_groups_and_shards(tmp_path):
    sequences = [[3, 0, 40, 5], [1], [70, 2]] * 3
    grouped = write_sequences(tmp_path / "grouped", sequences, grouped=True, shard_size="10KB")
    apart = write_sequences(tmp_path / "apart", sequences)
    assert len(tars(tmp_path / "grouped")) > 2
    windows = [data.windows({"a": 9, "b": 4}).stream(16, shuffle=False) for data in (grouped, apart)]
    assert plain(windows[0]) == plain(windows[1])


def test_grouped_and_ungrouped_records_are_appended_to_each_other(url):
    for first in (0, 50, 100):
        data = write_numbers(url, 50, first=first, mode="append", grouped=first == 50)
    assert sorted(numbers_in(data.stream(32))) == list(range(150))
    assert [stored.manifest(url, version)["format_version"] for version in (1, 2, 3)] == [1, 2, 2]


def test_damage_in_a_group_touches_its_record_alone(tmp_path):
    write_numbers(tmp_path, 30, grouped=True)
    path = stored.manifest(tmp_path)["shards"][0]["path"]
    tar = bytearray(stored.read(tmp_path, path))
    tar[stored.column(tmp_path, "__offset.x")[17]] ^= 1
    stored.replace(tmp_path, path, bytes(tar))
    data = tarlake.open(tmp_path)
    with pytest.raises(DamageError, match="r17"):
        data[17]
    assert data[16]["x"][0] == 16_000
    report = json.loads(run("verify", tmp_path, "--json", status=1).stdout)
    assert [problem["keys"] for problem in report["problems"]] == [["r17"]]


def test_small_records_take_little_more_than_their_payload(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (20_000, 160), np.uint8)
    with Writer(tmp_path, grouped=True) as writer:
        writer.write_batch([f"sample-{number:09d}" for number in range(20_000)], {"x.npy": values})
    assert sum(map(len, stored.snapshot(tmp_path).values())) < 1.1 * values.nbytes
    np.testing.assert_array_equal(
        next(iter(tarlake.open(tmp_path).stream(20_000, shuffle=False)))["x"], values
    )


@pytest.mark.parametrize("limit", [6_000, 20_000, 100_000])
def test_no_shard_passes_its_limit(tmp_path, limit):
    rng = np.random.default_rng(0)
    with Writer(tmp_path, shard_size=limit, grouped=True) as writer:
        writer.write_batch([rng.bytes(70).hex() for _ in range(900)], {"é.npy": rng.random((900, 1))})
        for number in range(300):
            writer.write(rng.bytes(9).hex(), {f"f{number % 9}.npy": rng.random(rng.integers(0, 9, 2))})
    shards = stored.manifest(tmp_path)["shards"]
    assert len(shards) > 1
    assert max(shard["size"] for shard in shards) <= limit
    assert len(list(format_reader.read_records(tmp_path))) == 1200


def test_a_large_array_may_be_reused_at_once(tmp_path):
    buffer = np.zeros(100_000, np.uint8)
    with Writer(tmp_path, grouped=True) as writer:
        for number in range(3):
            buffer[:] = number
            writer.write(f"a{number}", {"x.npy": buffer})
            writer.write_batch([f"b{number}"], {"y.npy": buffer[None, :9]})
    sums = [
        sum(int(value.sum()) for value in one["fields"].values())
        for one in format_reader.read_records(tmp_path)
    ]
    assert sums == [0, 0, 100_000, 9, 200_000, 18]


COUNT = 9
GRID = np.arange(COUNT * 6).reshape(COUNT, 2, 3)
BATCHES = {
    "arrays": ({"x.npy": GRID, "y.npy": np.arange(COUNT) / 2}, {"n": np.arange(COUNT)}),
    "strided": ({"x.npy": GRID[::-1, 1].astype(">f4")}, {"n": np.array(list("abcdefghé"))}),
    "tensors": ({"x.npy": torch.tensor(GRID).bfloat16()}, {"n": torch.arange(COUNT)}),
    "numbers": ({"x.npy": GRID[:, 0, 0]}, {"n": [1, None, 2.5] * 3, "b": pa.array([True, None, False] * 3)}),
    "lists": ({"x.npy": [np.ones((n, 2)) for n in range(COUNT)], "txt": list("abcdefghi")}, {}),
    "ragged": ({"x.npy": [GRID[:n, 0] for n in range(1, 10)], "y.npy": list(GRID)}, {"n": list("abcdefghi")}),
    "cubes": ({"x.npy": [np.full((2, n, 3), n) for n in range(1, 10)]}, {}),
    "classes": ({"x.npy": GRID, "cls": np.arange(COUNT)}, {"n": [None] * COUNT}),
}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("name", "timed"), [*((name, ()) for name in BATCHES), ("strided", "x"), ("arrays", "x"), ("ragged", "x")]
)
def test_a_batch_is_its_records_one_by_one(tmp_path, monkeypatch, name, timed, grouped):
    for module in ("shard", "samples", "groups"):
        monkeypatch.setattr(f"tarlake.writers.packing.{module}.GROUP_RECORDS", 4)
    fields, meta = BATCHES[name]
    listed = {column: values.to_pylist() if column == "b" else values for column, values in meta.items()}
    options = {"timed": timed, "stats": ["x"], "grouped": grouped}
    with Writer(tmp_path / "batch", **options) as batch, Writer(tmp_path / "each", **options) as each:
        for prefix in "ba":
            keys = [f"{prefix}{number}" for number in range(COUNT)]
            batch.write_batch(np.array(keys), fields, meta)
            for at, key in enumerate(keys):
                record = {label: values[at] for label, values in fields.items()}
                each.write(key, record, {column: values[at] for column, values in listed.items()})
            for writer in (batch, each):
                writer.write(prefix, record, {"other": 1})
    found, expected = (tarlake.open(tmp_path / name) for name in ("batch", "each"))
    assert found.schema == expected.schema
    assert plain(format_reader.read_records(found.url)) == plain(format_reader.read_records(expected.url))
    assert stored.column(found.url, "__rows") == stored.column(expected.url, "__rows")
    assert found.stats["x"].keys() == expected.stats["x"].keys()
    for statistic, values in expected.stats["x"].items():
        np.testing.assert_allclose(found.stats["x"][statistic], values, strict=True)


X = {"x.npy": np.zeros((3, 2))}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    ("keys", "fields", "meta", "message"),
    [
        (["b", "c", "b"], X, None, "'b' comes twice"),
        (["a", "b", "c"], X, None, "'a' was written already"),
        (["b", "c", "d.e"], X, None, "'d.e' has a dot"),
        (["b", "c", "d\ne"], X, None, "control character"),
        (["b", "c", 3], X, None, "3 is not text"),
        ("bcd", X, None, "Pass a list or an array"),
        (["b", "c"], X, None, "2 keys, but 3 entries in 'x.npy'"),
        (list("bcd"), X, {"m": [1]}, "3 keys, but 1 entries in 'm'"),
        (list("bcd"), X, {"m": 1}, "one entry for each record"),
        (list("bcd"), {"txt": "abc"}, None, "one entry for each record"),
        (list("bcd"), {}, None, "at least one field"),
        (list("bcd"), {"x.npy": [np.ones(2), np.ones((2, 1)), np.ones(2)]}, None, "'c'.*rank"),
        (list("bcd"), X, {"m": [1, 2, "3"]}, "'d'.*A column keeps its type"),
        (list("bcd"), X, {"m": [1, 2**63, 3]}, "'c'.*64-bit integer"),
        (list("bcd"), X, {"m": [0.5, 1, 2**60]}, "too large for float64"),
        (list("bcd"), X, {"m": ["a", "b", "\ud800"]}, "'d'.*not valid Unicode"),
        (list("bcd"), X, {"m": np.ma.array([1, 2, 3], mask=[0, 0, 1])}, "'d'"),
        (list("bcd"), {"x.npy": [np.zeros(2), np.zeros(2), np.zeros(2, int)]}, None, "'d'.*int64"),
    ],
)
def test_a_refused_batch_leaves_no_trace(tmp_path, grouped, keys, fields, meta, message):
    with Writer(tmp_path, grouped=grouped) as writer:
        writer.write("a", {"cls": 1})
        with pytest.raises(InputError, match=message):
            writer.write_batch(keys, fields, meta)
        writer.write_batch([], {"x.npy": np.zeros((0, 2))})
        writer.write("b", {"cls": 2})
    data = tarlake.open(tmp_path)
    assert [(example["__key__"], example["cls"]) for example in data] == [("a", 1), ("b", 2)]
    assert (list(data.schema), data.schema["cls"].optional, data.schema.metadata) == (["cls"], False, {})


def test_tarlake_write_and_converters_take_grouped(tmp_path):
    def convert(part, writer):
        numbers = np.arange(100) + 100 * part
        writer.write_batch([f"r{n}" for n in numbers], {"x.npy": numbers[:, None] * 1000 + np.arange(4)})

    tarlake.write(tmp_path / "own", range(3), convert, 2, grouped=True)
    assert numbers_in(tarlake.open(tmp_path / "own").stream(64, shuffle=False)) == list(range(300))
    (tmp_path / "notes").mkdir()
    for name in "ab":
        (tmp_path / "notes" / f"{name}.txt").write_text(name)
    run("write", "files", tmp_path / "notes", tmp_path / "files", "--grouped")
    assert [example["txt"] for example in tarlake.open(tmp_path / "files")] == ["a", "b"]
    for url in (tmp_path / "own", tmp_path / "files"):
        assert stored.manifest(url)["requires"] == ["grouped"]
        with tarfile.open(tars(url)[0]) as archive:
            assert len(archive.getnames()) == 2
