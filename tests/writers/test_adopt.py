"""Adopted shards give what `webdataset` reads from them, and stay as they are."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import subprocess
import tarfile

import msgpack
import numpy as np
import pytest
import webdataset
import zstandard
from PIL import Image

import tarlake
from tests.cli.commands import info, modules_after, run
from tests.support import stored
from tests.support.foreign import by_tarlake, by_webdataset, entry, npy, samples, tar_bytes, write_tar
from tests.support.writing import write_keys


def numbered(keys):
    return {
        f"{key:03d}.{extension}": payload
        for key in keys
        for extension, payload in {
            "cls": b"%d\n" % (key % 3),
            "json": json.dumps({"width": key * 1.5 if key > 6 else key, "exif": {"iso": "é"}}).encode(),
            "jpg": bytes([key]) * (70_000 if key == 1 else key),
        }.items()
    }


@pytest.fixture
def shards(tmp_path):
    (tmp_path / "shards").mkdir()
    return [write_tar(tmp_path / f"shards/{n:04d}.tar", numbered(range(4 * n, 4 * n + 4))) for n in range(3)]


def test_every_real_shard_gives_webdatasets_samples_and_shuffles_resumes_and_verifies(shared, tmp_path):
    paths = sorted((shared / "wds").iterdir())
    assert len(paths) == 11
    for path in paths:
        run("adopt", path, url := tmp_path / path.name)
        expected = by_webdataset(path)
        assert by_tarlake(url) == expected
        assert samples(tarlake.open(url).to_webdataset()) == by_webdataset(path, decode=False)
        first, second = (tarlake.open(url).stream(batch_size=len(expected) // 4 + 1, seed=1) for _ in "ab")
        keys = list(next(iter(first))["__key__"])
        second.load_state_dict(first.state_dict())
        if len(keys) < len(expected):
            keys += [key for batch in second for key in batch["__key__"]]
        in_order = [one["__key__"] for one in expected]
        assert sorted(keys) == sorted(in_order)
        assert keys != in_order or len(keys) < 7
        run("verify", url)


def test_shards_are_indexed_where_they_lie_on_any_store(shards, url, tmp_path):
    place = url.removesuffix("data") + "theirs"
    (tmp_path / "theirs").mkdir()
    for path in shards:
        stored.replace(place, path.name, path.read_bytes())
    before = stored.snapshot(place)
    assert "Adopted 12 records" in run("adopt", place + "/{0000..0002}.tar", url, "--workers", 1).stdout
    assert by_tarlake(url) == by_webdataset(*shards)
    assert run("urls", url).stdout.split() == [f"{place}/{path.name}" for path in shards]
    assert {path.split("/")[0] for path in stored.files(url)} == {"_index", "_manifests"}
    assert stored.snapshot(place) == before
    run("verify", url)


def test_a_local_dataset_reads_remote_shards_once_and_with_its_options(shards, bucket, proxy, tmp_path):
    stored.filesystem(bucket).put(str(shards[0]), f"{bucket}/a.tar")
    run("adopt", f"{bucket}/*.tar", tmp_path / "data", "--storage-option", f"endpoint_url={proxy.endpoint}")
    size = shards[0].stat().st_size
    assert size <= proxy.shard_bytes < size + 100
    assert by_tarlake(tmp_path / "data", storage_options=proxy.options) == by_webdataset(shards[0])
    assert proxy.shard_bytes > size + 70_000


def test_workers_give_the_same_version_and_torch_is_not_imported(shards, tmp_path):
    run("adopt", *shards, tmp_path / "one", "--workers", 1)
    assert "torch" not in modules_after("adopt", shards[0].parent, tmp_path / "two", "--workers", 2)
    assert info(tmp_path / "one")["shards"] == info(tmp_path / "two")["shards"]


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "pax", "ustar", "v7"])
def test_the_formats_of_the_tar_program(tmp_path, format):
    folder = tmp_path / "files" / ("deep" * (1 if format == "v7" else 24))
    folder.mkdir(parents=True)
    for name in ("a.JPG", "a.txt", "é b.txt", "é b.x.Left.cls"):
        (folder / name).write_text("7")
    subprocess.run(
        ["tar", "-cf", "../0.tar", "--sort=name", "-H", format, "."], cwd=folder.parent, check=True
    )
    run("adopt", tmp_path / "0.tar", tmp_path / "data")
    assert by_tarlake(tmp_path / "data") == by_webdataset(tmp_path / "0.tar")
    assert list(tarlake.open(tmp_path / "data").schema) == ["jpg", "txt", "x.left"]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstandard.compress])
def test_a_compressed_shard_is_known_by_content_and_copied_plain(shards, tmp_path, compress):
    (packed := tmp_path / "packed.tar").write_bytes(compress(shards[0].read_bytes()))
    assert "Copied uncompressed" in run("adopt", packed, tmp_path / "data").stdout
    assert "Adopted 0 records" in run("adopt", packed, tmp_path / "data", "--mode", "append").stdout
    packed.unlink()
    assert [path.read_bytes() for path in tmp_path.glob("data/shards/*")] == [shards[0].read_bytes()]
    assert by_tarlake(tmp_path / "data") == by_webdataset(shards[0])


def test_foreign_fields_decode_as_webdataset_decodes_them(tmp_path):
    grid, zipped = np.arange(6, dtype=np.float32).reshape(2, 3), io.BytesIO()
    np.savez_compressed(zipped, x=grid, y=np.array(3))
    common = {
        "ten": bytes(webdataset.tenbin.encode_buffer([grid, np.arange(70, dtype=np.uint8)])),
        "npz": zipped.getvalue(),
        "mp": msgpack.packb({"a": [1, b"x"]}),
        "caption.txt.gz": gzip.compress("é".encode()),
        "packed.npy.gz": gzip.compress(npy(grid)),
        "noise.bin.gz": gzip.compress(np.random.default_rng(0).bytes(200_000)),
        "essay.txt": b"x" * 200_000,
        "swapped.npy": npy(grid.astype(">f8")),
        "rows.npy": npy(np.zeros(2, [("я", "<i2")]), version=(3, 0)),
        "spare.npy": npy(grid) + b"\0" * 8,
    }
    first = {"order.npy": npy(grid), "kinds.npy": npy(["ab"]), "long.npy": npy(np.ones((30_000, 2)))}
    second = {
        "order.npy": npy(np.asfortranarray(grid)),
        "kinds.npy": npy(["abc"]),
        "long.npy": npy([[1.0, 2]]),
    }
    paths = [
        write_tar(tmp_path / f"{key}.tar", {f"{key}.{name}": data for name, data in (common | own).items()})
        for key, own in (("a", first), ("b", second))
    ]
    run("adopt", *paths, tmp_path / "data")
    assert by_tarlake(tmp_path / "data") == by_webdataset(*paths)
    batch = next(iter(tarlake.open(tmp_path / "data").stream(shuffle=False)))
    for name in ("order", "swapped", "spare", "packed"):
        assert batch[name].tolist() == [grid.tolist()] * 2
    assert batch["long_length"].tolist() == [30_000, 1]


def test_a_pickled_field_stays_bytes(tmp_path):
    members = {"a.pyd": pickle.dumps([1]), "a.pth": pickle.dumps(2), "a.x.npy": npy(np.array([{}]))}
    shown = run("adopt", write_tar(tmp_path / "0.tar", members), tmp_path / "data").stdout
    assert "'x.npy' field stays bytes" in shown
    assert by_tarlake(tmp_path / "data") == by_webdataset(tmp_path / "0.tar", decode=False)


def test_clashing_fields_keep_their_extensions_even_if_no_shard_has_both(tmp_path):
    paths = [
        write_tar(
            tmp_path / "0.tar", {"a.seg.npy": npy([1, 2]), "a.cls": b"4", "b.cls": b"5", "b.e.bin": b""}
        ),
        write_tar(tmp_path / "1.tar", {"c.seg.json": b"[3]", "c.depth.png": b"d"}),
    ]
    run("adopt", *paths, tmp_path / "data", "--meta", "label=cls")
    data = tarlake.open(tmp_path / "data")
    assert set(data.schema) == {"seg.npy", "seg.json", "cls", "depth", "e"}
    assert by_tarlake(tmp_path / "data") == by_webdataset(*paths)
    assert data.index().collect()["label"].to_list() == [4, 5, None]
    run("verify", tmp_path / "data")


def test_meta_lifts_values_into_the_index(shards, tmp_path):
    requests = ["json.width", "iso=json.exif.iso", "json.exif", "cls", "cls.label"]
    run("adopt", *shards, tmp_path / "data", *(f"--meta={request}" for request in requests))
    data = tarlake.open(tmp_path / "data")
    assert data.index().collect().rows() == [
        (f"{key:03d}", key % 3, key % 3, key * 1.5 if key > 6 else key, "é", '{"iso": "é"}')
        for key in range(12)
    ]
    assert [one["__key__"] for one in data.where("label = 1 AND width > 4")] == ["007", "010"]


def test_an_append_takes_only_the_new_shards(shards, tmp_path):
    run("adopt", *shards[:2], shards[0], tmp_path / "data")
    shown = run("adopt", shards[0].parent, tmp_path / "data", "--mode", "append").stdout
    assert "Adopted 4 records" in shown
    assert "2 already_adopted" in shown
    assert by_tarlake(tmp_path / "data") == by_webdataset(*shards)
    write_tar(shards[0], {"z.cls": b"1"})
    assert "has changed" in run("adopt", *shards, tmp_path / "data", "--mode", "append", status=2).stderr


def test_shards_inside_the_datasets_folder_are_found_and_never_collected(shards, tmp_path):
    run("adopt", tmp_path / "shards/*.tar", tmp_path)
    with tarlake.Writer(tmp_path, "overwrite") as writer:
        writer.write("a", {"txt": "ours"})
    run("gc", tmp_path, "--keep", 1, "--yes")
    run("gc", tmp_path, "--yes")
    assert all(path.exists() for path in shards)
    (own,) = run("urls", tmp_path).stdout.split()
    assert "itself" in run("adopt", own, tmp_path, "--mode", "overwrite", status=2).stderr


def test_what_is_no_part_of_a_record_is_counted(tmp_path):
    members = [
        entry("pax_global_header", tarfile.XGLTYPE),
        entry("d", tarfile.DIRTYPE),
        ("d/._a.txt", b"\0\5\x16\7"),
        ("d/a.txt", b"one"),
        ("d/._a.cls", b"\0\5\x16\7"),
        ("d/a.cls", b"1"),
        entry("d/a.jpg", tarfile.SYMTYPE, linkname="../../outside"),
        entry("d/a.png", tarfile.LNKTYPE, linkname="d/a.txt"),
        entry("d/pipe.txt", tarfile.FIFOTYPE),
        ("README", b"no extension"),
        ("__meta__/x.json", b"{}"),
        ("b.__key__", b"x"),
        ("caf\udce9.txt", b"two"),
    ]
    (tmp_path / "0.tar").write_bytes(tar_bytes(members) + b"a signature")
    (tmp_path / "1.tar").write_bytes(tar_bytes({}))
    (tmp_path / "2.tar").write_bytes(tar_bytes({"open.txt": b"three"})[:1024])
    run("adopt", tmp_path / "{0..2}.tar", tmp_path / "data", "--accept-cut")
    expected = [
        {"__key__": "d/a", "txt": "one", "cls": 1},
        {"__key__": r"caf\xe9", "txt": "two"},
        {"__key__": "open", "txt": "three"},
    ]
    assert by_tarlake(tmp_path / "data") == expected
    counts = {"hidden_file": 2, "link": 2, "special_file": 1, "no_extension": 1, "reserved_name": 2}
    assert info(tmp_path / "data")["skipped"] == counts | {
        "trailing_data": 1,
        "empty_shard": 1,
        "cut_shard": 1,
    }
    assert [one["txt"] for one in tarlake.open(tmp_path / "data").to_webdataset()] == [
        b"one",
        b"two",
        b"three",
    ]


def test_repeated_keys_are_kept_as_webdataset_keeps_them_and_counted(tmp_path):
    paths = [
        write_tar(tmp_path / "0.tar", [("a.txt", b"1"), ("b.txt", b"2"), ("a.txt", b"3"), ("a.cls", b"4")]),
        write_tar(tmp_path / "1.tar", {"a.txt": b"5"}),
    ]
    assert "Repeated keys: 2 among 4" in run("adopt", *paths, tmp_path / "data").stdout
    assert by_tarlake(tmp_path / "data") == by_webdataset(*paths)
    assert "No file is damaged" in run("verify", tmp_path / "data", status=1).stdout


@pytest.mark.parametrize(
    ("extension", "good", "bad"),
    [
        ("json", b"{}", b"[" * 100_000),
        ("txt", b"ok", b"caf\xe9"),
        ("cls", b"1", b"9" * 20),
        ("npy", npy([1]), npy([1, 2])[:-1]),
        ("npy", npy([1]), npy([1]).replace(b"(1,), }" + b" " * 12, b"(9999999999999,), }")),
        ("npz", b"PK\5\6" + bytes(18), b"PK"),
        ("ten", b"", b"~TenBin~" + b"\xff" * 8),
    ],
    ids=range(7),
)
def test_an_undecodable_member_keeps_its_field_as_bytes_or_is_skipped(tmp_path, extension, good, bad):
    path = write_tar(tmp_path / "0.tar", {f"a.{extension}": bad, f"b.{extension}": good})
    assert f"'a.{extension}' in {path}" in run("adopt", path, tmp_path / "all").stdout
    assert by_tarlake(tmp_path / "all") == by_webdataset(path, decode=False)
    assert "1 undecodable" in run("adopt", path, tmp_path / "good", "--skip-undecodable").stdout
    assert by_tarlake(tmp_path / "good") == by_webdataset(
        write_tar(tmp_path / "1.tar", {f"b.{extension}": good})
    )
    assert samples(tarlake.open(tmp_path / "good").to_webdataset()) == [{"__key__": "b", extension: good}]


def test_damage_to_an_adopted_shard_names_it_and_the_key(shards, tmp_path):
    run("adopt", *shards, tmp_path / "data")
    shards[1].write_bytes(shards[1].read_bytes().replace(b"\5" * 5, b"\6" * 5))
    assert f"{shards[1]} does not match its checksum: 1 record, '005'" in (
        run("verify", tmp_path / "data", status=1).stdout
    )
    with pytest.raises(tarlake.DamageError, match=r"0001\.tar.*'005'"):
        list(tarlake.open(tmp_path / "data").stream())


@pytest.mark.parametrize("through_a_link", [False, True])
def test_the_gc_of_a_dataset_leaves_whole_another_that_adopted_its_shards(tmp_path, through_a_link):
    first, second = tmp_path / "first", tmp_path / "second"
    tarlake.write(first, ["a", "b"], lambda key: [(key, {"txt": key})], 1)
    write_keys(first, "c", "append")
    paths = [first / shard["path"] for shard in stored.manifest(first)["shards"]]
    links = [tmp_path / f"{number}.tar" for number in range(3)]
    for link, path in zip(links, paths):
        link.symlink_to(path)
    assert "and 2 more" in run("adopt", *(links if through_a_link else paths), second).stdout
    write_keys(first, "z", "overwrite")
    run("gc", first, "--keep", 1, "--yes")
    assert not paths[-1].exists()
    assert by_tarlake(second) == [{"__key__": key, "txt": key} for key in "abc"]
    assert not any(shard.get("adopted") for shard in stored.manifest(second)["shards"])


@pytest.mark.parametrize("compress", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_joined_tars_are_all_read(shards, tmp_path, compress):
    same_key = write_tar(tmp_path / "same.tar", {"011.cls": b"7"})
    parts = [shards[0], write_tar(tmp_path / "empty.tar", {}), *shards[1:], same_key]
    (tmp_path / "all.tar").write_bytes(b"".join(compress(path.read_bytes()) for path in parts))
    run("adopt", tmp_path / "all.tar", tmp_path / "data")
    assert by_tarlake(tmp_path / "data") == by_webdataset(*shards, same_key)
    expected = by_webdataset(*shards, decode=False) + by_webdataset(same_key, decode=False)
    assert samples(tarlake.open(tmp_path / "data").to_webdataset()) == expected


@pytest.mark.parametrize(("members", "keys"), [(3, "a"), (4, "ab")])
def test_a_cut_tar_that_is_accepted_gives_only_its_whole_records(tmp_path, members, keys):
    whole = tar_bytes({f"{key}.{extension}": b"1" for key in "abc" for extension in ("cls", "txt")})
    (tmp_path / "0.tar").write_bytes(whole[: members * 1024])
    run("adopt", tmp_path / "0.tar", tmp_path / "data", "--accept-cut")
    assert by_tarlake(tmp_path / "data") == [{"__key__": key, "cls": 1, "txt": "1"} for key in keys]
    assert info(tmp_path / "data")["skipped"].get("cut_record", 0) == members % 2


@pytest.mark.parametrize("per_shard", [1, 2, 9])
@pytest.mark.parametrize(
    "texts",
    [
        ["3", "2.0", "true", None, '"Dune"', "1984", "[1]"],
        ["true", "1"],
        ["9007199254740993", "0.5"],
        ["1", "99999999999999999999"],
    ],
    ids=["text", "bool", "inexact", "huge"],
)
def test_a_lifted_value_of_mixed_types_is_text_however_it_is_sharded(tmp_path, texts, per_shard):
    members = [
        (f"{at}.json", b'{"n": %d, "v": %b}' % (at, (text or "null").encode()))
        for at, text in enumerate(texts)
    ]
    starts = range(0, len(members), per_shard)
    paths = [write_tar(tmp_path / f"{at}.tar", members[at : at + per_shard]) for at in starts]
    run("adopt", *paths, tmp_path / "data", "--meta", "json.v", "--meta", "json.n")
    later = write_tar(tmp_path / "later.tar", {"z.json": b'{"v": 5}'})
    run("adopt", later, tmp_path / "data", "--meta", "json.v", "--mode", "append")
    index = tarlake.open(tmp_path / "data").index().collect()
    assert index["v"].to_list() == [text and text.strip('"') for text in texts] + ["5"]
    assert index["n"].to_list() == [*range(len(texts)), None]
    run("verify", tmp_path / "data")


@pytest.mark.parametrize("per_shard", [1, 2])
@pytest.mark.parametrize(
    ("array", "length", "name"),
    [("audio.npy", "audio_length.cls", "audio_length.cls"), ("npy", "npy_length", "npy_length_")],
)
def test_a_field_named_as_anothers_length_gets_a_longer_name(tmp_path, per_shard, array, length, name):
    records = [{f"r{n}.{array}": npy(np.arange(n)), f"r{n}.{length}": b"9"} for n in (3, 5)]
    groups = records if per_shard == 1 else [records[0] | records[1]]
    run(
        "adopt", *(write_tar(tmp_path / f"{at}.tar", one) for at, one in enumerate(groups)), tmp_path / "data"
    )
    batch = next(iter(tarlake.open(tmp_path / "data").stream(2, shuffle=False)))
    assert batch[length.removesuffix(".cls")].tolist() == [3, 5]
    assert list(map(int, batch[name])) == [9, 9]


def test_an_array_saved_from_an_empty_list_joins_its_field(tmp_path):
    lists = [[], [[1, 2]], [], [[3, 4], [5, 6]]]
    path = write_tar(tmp_path / "0.tar", {f"{at}.boxes.npy": npy(one) for at, one in enumerate(lists)})
    run("adopt", path, tmp_path / "data")
    batch = next(iter(tarlake.open(tmp_path / "data").stream(4, shuffle=False)))
    assert [boxes[:length].tolist() for boxes, length in zip(batch["boxes"], batch["boxes_length"])] == lists
    assert not batch["boxes"].is_floating_point()


@pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
def test_skip_undecodable_leaves_out_a_picture_that_does_not_decode(tmp_path, format):
    pixels = np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    good = file.getvalue()
    pictures = {
        "good": good,
        "cut": good[: len(good) * 9 // 10],
        "page": b"<html>",
        "none": b"",
        "last": good,
    }
    path = write_tar(tmp_path / "0.tar", {f"{key}.{format}": data for key, data in pictures.items()})
    assert "3 undecodable" in run("adopt", path, tmp_path / "data", "--skip-undecodable").stdout
    assert by_tarlake(tmp_path / "data") == [{"__key__": key, format: good} for key in ("good", "last")]
