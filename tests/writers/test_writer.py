import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import numpy as np
import pytest
import xxhash

from tarlake import InputError, Writer
from tests.support import stored
from tests.support.writing import TWO_RECORDS, write_keys


def test_create_stores_records_in_order_and_leaves_no_other_files(url):
    assert write_keys(url, "abcde", shard_size=TWO_RECORDS) == 1
    assert stored.records(url) == [(key, {"txt": key.encode()}) for key in "abcde"]
    assert [shard["records"] for shard in stored.manifest(url)["shards"]] == [2, 2, 1]
    assert stored.orphans(url) == []


def test_append_and_overwrite_make_new_versions_and_change_no_file(url):
    write_keys(url, "ab")
    before = stored.snapshot(url)
    assert write_keys(url, "cd", "append") == 2
    assert write_keys(url, "e", "overwrite") == 3
    assert ["".join(stored.keys(url, version)) for version in (1, 2, 3)] == ["ab", "abcd", "e"]
    assert before.items() <= stored.snapshot(url).items()


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_every_mode_creates_a_dataset_that_is_not_there(url, mode):
    assert write_keys(url, "a", mode) == 1
    assert stored.keys(url) == ["a"]


def test_create_refuses_an_existing_dataset(url):
    write_keys(url, "a")
    before = stored.snapshot(url)
    with pytest.raises(InputError, match=r"already exists.*'append'.*'overwrite'"):
        Writer(url)
    assert stored.snapshot(url) == before


def test_overwrite_keeps_nothing_of_the_old_version(tmp_path):
    with Writer(tmp_path, stats=["x"]) as writer:
        writer.write("a", {"x.npy": np.ones(2)}, meta={"label": 1}, sequence="s")
        writer.add_asset("vocab", b"old")
        writer.skip("short")
    with Writer(tmp_path, "overwrite") as writer:
        writer.write("a", {"x.txt": "text"})
    manifest = stored.manifest(tmp_path)
    assert [manifest[part] for part in ("metadata", "stats", "assets", "skipped")] == [{}] * 4
    assert (manifest["fields"]["x"]["codec"], manifest["last_sequence"]) == ("text", None)


def test_nothing_is_visible_before_the_block_ends(url):
    with Writer(url, shard_size=TWO_RECORDS) as writer:
        for key in "abcde":
            writer.write(key, {"txt": key})
        assert (stored.versions(url), writer.version) == ([], None)
    assert stored.versions(url) == [1]


@pytest.mark.parametrize("limit", [1, 4096, 5000, 20_000, 1 << 20])
def test_a_shard_is_as_full_as_its_limit_allows(tmp_path, limit):
    sizes = np.random.default_rng(limit).integers(0, 6000, 40)
    with Writer(tmp_path, shard_size=limit) as writer:
        for number, size in enumerate(sizes):
            writer.write(str(number), {"bin": bytes(int(size))})
    expected = []
    for size in 512 + np.ceil(sizes / 512) * 512:
        if not expected or expected[-1] + size > limit:
            expected.append(1024)
        expected[-1] += size
    shards = stored.manifest(tmp_path)["shards"]
    assert [os.path.getsize(tmp_path / shard["path"]) for shard in shards] == expected
    assert [shard["size"] for shard in shards] == expected


def test_payloads_around_the_buffer_and_piece_sizes_are_stored_and_hashed_whole(url):
    sizes = [(1 << 20) - 512, 0] + [
        (k << 16) + d for k in (1, 2, 4, 16, 33) for d in (-129, -128, -127, 0, 1)
    ]
    noise = np.random.default_rng(0).integers(0, 256, max(sizes), np.uint8)
    with Writer(url) as writer:
        for size in sizes:
            writer.write(str(size), {"bin": noise[:size].tobytes(), "x.npy": noise[:size]})
    records = [fields for _, fields in stored.records(url)]
    for size, fields in zip(sizes, records, strict=True):
        assert fields["bin"] == stored.array(fields["x.npy"]).tobytes() == noise[:size].tobytes()
    for name, extension in (("bin", "bin"), ("x", "x.npy")):
        payloads = [fields[extension] for fields in records]
        assert stored.column(url, f"__checksums.{name}") == [
            [xxhash.xxh3_64_intdigest(payload[at : at + 65536]) for at in range(0, len(payload), 65536)]
            for payload in payloads
        ]
    (shard,) = stored.manifest(url)["shards"]
    assert shard["hash"] == xxhash.xxh3_128_hexdigest(stored.read(url, shard["path"]))


def test_the_same_input_gives_the_same_shards_in_any_process_and_place(tmp_path, bucket):
    script = """
import sys, numpy as np, tarlake
with tarlake.Writer(sys.argv[1], shard_size="16KB", timed=["t"]) as writer:
    for i in range(9):
        fields = {"t.npy": np.arange(i), "txt.gz": "é" * i, "json": {"b": i, "a": 1}, "mp": [i]}
        writer.write(f"ключ{i}", fields | {"png": np.eye(4, dtype="u1")}, {"m": i, "n": "x"})
"""
    results = []
    for seed, place in enumerate([tmp_path, f"{bucket}/data"]):
        environment = os.environ | {"PYTHONHASHSEED": str(seed), "TZ": f"UTC+{seed}"}
        subprocess.run([sys.executable, "-c", script, place], check=True, env=environment)
        shards = stored.manifest(place)["shards"]
        results.append([stored.read(place, file["path"]) for s in shards for file in (s, s["index"])])
    assert len(results[0]) > 4
    assert results[0] == results[1]


def test_writing_imports_neither_torch_nor_pandas(tmp_path):
    script = """
import sys, numpy as np, tarlake
for mode in ("create", "append"):
    with tarlake.Writer(sys.argv[1], mode, stats=["x"]) as writer:
        writer.write("a", {"x.npy": np.ones(3)}, {"i": 1, "f": 0.5, "b": True, "t": "x", "n": None}, "s")
print(sorted({"torch", "pandas", "polars"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"


@pytest.mark.parametrize("size", [10, 15_000, 16_384, 16_385, 100_000])
def test_a_buffer_and_a_dict_may_be_reused_after_write(tmp_path, size):
    buffer, meta = np.zeros(size, np.uint8), {}
    with Writer(tmp_path) as writer:
        for number in range(3):
            buffer[:], meta["n"] = number, number
            writer.write(str(number), {"x.npy": buffer}, meta)
    assert [set(stored.array(fields["x.npy"])) for _, fields in stored.records(tmp_path)] == [{0}, {1}, {2}]
    assert stored.column(tmp_path, "n") == [0, 1, 2]


@pytest.mark.parametrize("stats", [[], ["x"]])
def test_a_written_view_does_not_keep_its_array_alive(tmp_path, stats):
    with Writer(tmp_path, stats=stats) as writer:
        alive = weakref.ref(whole := np.zeros(1000))
        writer.write("crop", {"x.npy": whole[:2]})
        del whole
        assert alive() is None


def test_long_and_non_ascii_names_count_towards_a_shards_limit(tmp_path):
    cases = [("k" * 96, "txt"), ("l" * 97, "txt"), ("é", "txt"), ("m", "é.txt"), ("n" * 200, "txt")]
    with Writer(tmp_path, shard_size=4096) as writer:
        for key, label in cases:
            writer.write(key, {label: "a"})
    shards = [tmp_path / shard["path"] for shard in stored.manifest(tmp_path)["shards"]]
    assert [os.path.getsize(path) for path in shards] == [4096, 3072, 3072, 3072]  # a PAX header takes 1,024
    assert [key for key, _ in stored.records(tmp_path)] == [key for key, _ in cases]


def test_threads_may_share_a_writer(tmp_path):
    keys = [f"{number:04d}" for number in range(600)]
    with Writer(tmp_path, shard_size="1MB") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: writer.write(key, {"txt": key * 2000}), keys))
    assert sorted(stored.records(tmp_path)) == [(key, {"txt": key.encode() * 2000}) for key in keys]


def test_a_forked_child_can_neither_use_nor_remove_its_parents_write(tmp_path):
    script = """
import os, sys, tarlake
with tarlake.Writer(sys.argv[1], shard_size=1) as writer:
    writer.write("a", {"txt": "a"})
    writer.write("b", {"txt": "b"})
    if os.fork() == 0:
        writer.write("child", {"txt": "lost"})
        os._exit(0)
    os.wait()
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "belongs to the process that opened it" in result.stderr
    assert stored.keys(tmp_path) == ["a", "b"]


def test_subclasses_of_str_are_stored_as_their_text(tmp_path):
    name = Enum("Name", {"A": "a", "TXT": "txt"}, type=str)
    with Writer(tmp_path) as writer:
        writer.write(name.A, {name.TXT: name.A, np.str_("bin"): b""}, {np.str_("m"): name.A}, name.A)
        writer.add_asset(np.str_("vocab"), b"v")
    assert stored.records(tmp_path) == [("a", {"txt": b"a", "bin": b""})]
    assert stored.manifest(tmp_path)["last_sequence"] == {
        "name": "a",
        "fields": ["bin", "txt"],
        "metadata": {"m": "a"},
    }


def test_skipped_counts_add_up_over_appends_and_provenance_stays_with_its_commit(tmp_path):
    for count, mode in ((2, "create"), (3, "append")):
        with Writer(tmp_path, mode, provenance={"source": mode}) as writer:
            writer.write(mode, {"txt": ""})
            writer.skip("short", np.int64(count))
            writer.skip("never", 0)
            writer.skip(os.fsdecode(b"bad \xff"))
    manifest = stored.manifest(tmp_path)
    assert manifest["skipped"] == {"short": 5, "bad \\udcff": 2}
    assert manifest["commit"]["skipped"]["short"] == 3
    assert (manifest["commit"]["provenance"], manifest["commit"]["records"]) == ({"source": "append"}, 1)


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_write_with_no_record_is_an_error_that_gives_the_skipped_counts(url, mode):
    write_keys(url, "a")
    before = stored.snapshot(url)
    with pytest.raises(InputError, match=r"No record.*7 short"), Writer(url, mode) as writer:
        writer.skip("short", 7)
    assert stored.snapshot(url) == before


def test_abort_inside_the_block_ends_it_quietly_and_leaves_no_folder(tmp_path):
    with Writer(tmp_path / "new", shard_size=1) as writer:
        writer.write("a", {"txt": "a"})
        writer.write("b", {"txt": "b"})
        writer.add_asset("vocab", b"v")
        writer.abort()
    assert (writer.version, os.listdir(tmp_path)) == (None, [])


@pytest.mark.parametrize(("end", "words"), [("close", "is committed"), ("abort", "committed nothing")])
def test_an_ended_writer_takes_nothing_more(tmp_path, end, words):
    writer = Writer(tmp_path)
    writer.write("a", {"txt": "a"})
    for _ in range(2):
        getattr(writer, end)()
    for call in (lambda: writer.write("b", {"txt": ""}), lambda: writer.add_asset("v", b"")):
        with pytest.raises(InputError, match=words):
            call()
    with pytest.raises(InputError, match=words):
        writer.skip("late")


def test_a_forgotten_writer_warns_and_cleans_up(url, caplog):
    writer = Writer(url, shard_size=1)
    writer.write("a", {"txt": "a"})
    writer.write("b", {"txt": "b"})
    del writer
    gc.collect()
    assert "never closed" in caplog.text
    assert stored.files(url) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "w"}, "mode 'w' is unknown"),
        ({"shard_size": 0}, "shard_size"),
        ({"shard_size": "big"}, "not a size"),
        ({"provenance": {"source": object()}}, "JSON values"),
        ({"timed": True}, "names of fields"),
        ({"stats": [0]}, "names of fields"),
        ({"url": ""}, "not a location"),
        ({"url": "http://127.0.0.1:9/data"}, "can only be read"),
        ({"url": "nonsense://data"}, "unknown protocol"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        Writer(**{"url": tmp_path / "data"} | options)
    assert os.listdir(tmp_path) == []


def test_a_store_that_is_neither_a_disk_nor_s3_can_be_written(tmp_path):
    url = f"memory://{tmp_path.name}"
    write_keys(url, "abc", shard_size=TWO_RECORDS)
    write_keys(url, "d", "append")
    assert (stored.keys(url), stored.orphans(url)) == (list("abcd"), [])


def test_an_asset_is_inherited_by_appends_and_cannot_be_changed_by_one(url):
    with Writer(url) as writer:
        writer.write("a", {"txt": "a"})
        writer.add_asset("vocab.json", b"[1]")
    with Writer(url, "append") as writer:
        with pytest.raises(InputError, match=r"'vocab\.json' differs"):
            writer.add_asset("vocab.json", b"[2]")
        writer.add_asset("vocab.json", b"[1]")
        writer.add_asset("merges", b"")
    assets = stored.manifest(url)["assets"]
    assert {name: stored.read(url, asset["path"]) for name, asset in assets.items()} == {
        "vocab.json": b"[1]",
        "merges": b"",
    }
    assert list(stored.manifest(url, 1)["assets"]) == ["vocab.json"]
    assert (stored.keys(url), stored.orphans(url)) == (["a"], [])


def test_an_abandoned_append_keeps_the_asset_that_it_shared(url):
    with Writer(url) as writer:
        writer.write("a", {"txt": "a"})
        writer.add_asset("vocab", b"v")
    before = stored.snapshot(url)
    with Writer(url, "append") as writer:
        writer.add_asset("vocab", b"v")
        writer.abort()
    assert stored.snapshot(url) == before


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("../up", b"", "cannot name"),
        ("", b"", "cannot name"),
        ("b", "text", "Pass bytes"),
        ("a", b"", "already"),
    ],
)
def test_a_bad_asset_is_refused_and_the_write_goes_on(tmp_path, name, data, words):
    with Writer(tmp_path) as writer:
        writer.add_asset("a", b"first")
        with pytest.raises(InputError, match=words):
            writer.add_asset(name, data)
        writer.write("a", {"txt": "a"})
    assets = stored.manifest(tmp_path)["assets"]
    assert [stored.read(tmp_path, asset["path"]) for asset in assets.values()] == [b"first"]


def test_an_append_to_10000_shards_opens_none_of_them(url):
    write_keys(url, "a")
    content = stored.manifest(url)
    (shard,) = content["shards"]
    stored.remove(url, shard["path"])
    stored.remove(url, shard["index"]["path"])
    # No file behind any entry, so reading a tar or an index would raise.
    content["shards"] = [
        shard | {"path": f"shards/{n}.tar", "index": shard["index"] | {"path": f"_index/{n}.parquet"}}
        for n in range(10_000)
    ]
    stored.replace(url, "_manifests/00000001.json", stored.sealed(content))
    write_keys(url, "b", "append")
    *old, new = stored.manifest(url)["shards"]
    assert old == content["shards"]
    assert stored.members(stored.read(url, new["path"])) == [("b.txt", b"b")]
    assert len(stored.files(url)) == 4
