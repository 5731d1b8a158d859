import gzip
import io
import json
import pickle

import numpy as np
import pytest

import tarlake
from tests.cli.commands import info, run
from tests.support import stored
from tests.support.foreign import by_tarlake, by_webdataset, npy, write_tar


def folder_of(tmp_path, files):
    for name, data in files.items():
        (path := tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return tmp_path / "files"


def test_files_give_what_webdataset_reads_from_a_tar_of_them(tmp_path, url):
    files = {
        "cat/1.JPG": b"picture",
        "cat/1.cls": b"3\n",
        "cat/1.json": b'{"width": 5}',
        "cat/1.txt": b"",
        "cat/é 2.jpg": b"other",
        "cat/é 2.mask.npy": npy(np.eye(2)),
        "cat/é 2.note.txt.gz": gzip.compress(b"packed"),
    }
    folder = folder_of(tmp_path, files | {"README": b"x", "cat/._1.JPG": b"junk", ".DS_Store": b"junk"})
    run("write", "files", folder, url, "--meta", "json.width", "--meta", "label=cls")
    assert by_tarlake(url) == by_webdataset(write_tar(tmp_path / "0.tar", files))
    assert info(url)["skipped"] == {"no_extension": 1}
    assert tarlake.open(url).index().collect().rows() == [
        ("cat/1", "cat/1", 3, 5),
        ("cat/é 2", "cat/é 2", None, None),
    ]


def test_names_that_a_tar_of_ours_may_not_have_are_kept_in_a_safe_form(tmp_path):
    np.savez(zipped := io.BytesIO(), x=[1])
    stems = ["__init__", "a\\b", "x" * 240]
    files = {
        "seg.png": b"p",
        "seg.json": b"[1]",
        "pkl": pickle.dumps(1),
        "v (1).xz": b"x",
        "npz": zipped.getvalue(),
    }
    folder = folder_of(tmp_path, {f"{stem}.{name}": data for stem in stems for name, data in files.items()})
    run("write", "files", folder, tmp_path / "data")
    data = tarlake.open(tmp_path / "data")
    assert data.index().collect()["stem"].to_list() == stems
    expected = {"seg.png": b"p", "seg.json": [1], "pkl": files["pkl"], "v--1-": b"x", "npz": files["npz"]}
    assert [{**one, "__key__": ""} for one in data] == [{**expected, "__key__": ""}] * 3
    run("verify", tmp_path / "data")


def test_several_folders_keep_their_names_in_the_keys(tmp_path):
    folder = folder_of(tmp_path, {"train/a.txt": b"1", "test/a.txt": "2".encode("utf-16")})
    run("write", "files", folder / "train", folder / "test", tmp_path / "data")
    assert stored.records(tmp_path / "data") == [("train/a", {"txt": b"1"}), ("test/a", {"txt": b"2"})]


def test_names_with_dots_need_last_dot(tmp_path):
    folder = folder_of(
        tmp_path, {f"img.{n}.{suffix}": b"%d" % n for n in range(130) for suffix in ("jpg", "cls")}
    )
    assert "--last-dot" in run("write", "files", folder, tmp_path / "data", status=2).stderr
    run("write", "files", folder, tmp_path / "data", "--last-dot", "--shard-size", "64KB", "--workers", 2)
    found = {
        one["stem"]: (one["cls"], one["jpg"])
        for one in tarlake.open(tmp_path / "data").select("stem", "cls", "jpg")
    }
    assert found == {f"img.{n}": (n, b"%d" % n) for n in range(130)}


@pytest.mark.parametrize(("name", "data"), [("txt", b"caf\xe9"), ("json", b"{"), ("txt.gz", b"plain")])
def test_a_file_that_is_not_what_its_name_says_is_named_or_kept_raw(tmp_path, name, data):
    folder = folder_of(tmp_path, {f"a.{name}": data})
    error = run("write", "files", folder, tmp_path / "data", status=2).stderr
    assert (f"{folder}/a.{name}" in error, "--raw" in error) == (True, True)
    run("write", "files", folder, tmp_path / "data", "--raw", name)
    assert tarlake.open(tmp_path / "data")["a"][name.removesuffix(".gz")] == data


def test_two_files_for_one_field_and_a_mistyped_meta_are_refused(tmp_path):
    folder = folder_of(tmp_path, {"a.json": json.dumps({"n": 1}).encode()})
    assert "json.m" in run("write", "files", folder, tmp_path / "data", "--meta", "json.m", status=2).stderr
    (folder / "a.JSON").write_text("2")
    assert "the same field" in run("write", "files", folder, tmp_path / "data", status=2).stderr
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_text_and_json_that_windows_saved_are_stored_as_plain_utf8(tmp_path, encoding):
    texts = {"txt": "café", "cls": "3", "json": '{"title": "é"}'}
    folder = folder_of(tmp_path, {f"a.{name}": text.encode(encoding) for name, text in texts.items()})
    run("write", "files", folder, tmp_path / "data", "--meta", "json.title")
    assert stored.records(tmp_path / "data") == [("a", {name: text.encode() for name, text in texts.items()})]


@pytest.mark.parametrize("shard_size", ["256MB", "16KB"])
def test_a_value_of_mixed_types_gives_a_column_of_text(tmp_path, shard_size):
    values = [*range(40), "Dune", 1.5, True, None]
    files = {
        f"{n:02d}.json": json.dumps({"title": one, "n": n or 0.5}).encode() for n, one in enumerate(values)
    }
    options = ["--meta", "json.title", "--meta", "json.n", "--shard-size", shard_size, "--workers", 1]
    run("write", "files", folder_of(tmp_path, files), tmp_path / "data", *options)
    index = tarlake.open(tmp_path / "data").index().collect()
    assert index["title"].to_list() == [*map(str, range(40)), "Dune", "1.5", "true", None]
    assert index["n"].to_list() == [0.5, *range(1, 44)]


def test_a_file_may_be_named_for_the_length_of_an_array_beside_it(tmp_path):
    files = {f"{n}.audio.npy": npy(np.arange(n)) for n in (3, 5)}
    files |= {f"{n}.audio_length.cls": b"%d" % (10 * n) for n in (3, 5)}
    run("write", "files", folder_of(tmp_path, files), tmp_path / "data")
    (batch,) = tarlake.open(tmp_path / "data").stream(2, shuffle=False)
    assert (batch["audio_length"].tolist(), batch["audio_length.cls"].tolist()) == ([3, 5], [30, 50])
