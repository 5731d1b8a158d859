import io
import json

import numpy as np
import pytest
import webdataset
from PIL import Image, ImageOps

import tarlake
from tarlake.writers.images import write_images
from tests.cli.commands import info, run
from tests.support import stored
from tests.support.pictures import file_of, folder_of, huge_png, photo, psnr

PIXELS = photo(12, 16)
JPEG = file_of(PIXELS, "JPEG")
PNG = file_of(PIXELS)


def columns(url, *names):
    return tarlake.open(url).index().collect().select(names).rows()


def member_names(url):
    shards = stored.manifest(url)["shards"]
    return [name for shard in shards for name, _ in stored.members(stored.read(url, shard["path"]))]


def test_any_format_is_the_one_field_and_its_member_has_its_true_suffix(tmp_path):
    files = {"a.jpg": JPEG, "b.JPEG": JPEG, "c.png": PNG, "d.jpg": PNG}
    formats = {"webp": "WEBP", "gif": "GIF", "bmp": "BMP", "tiff": "TIFF", "ppm": "PPM", "avif": "AVIF"}
    files |= {f"e{at}.{suffix}": file_of(PIXELS, formats[suffix]) for at, suffix in enumerate(formats)}
    url = tmp_path / "data"
    run("write", "images", folder_of(tmp_path / "in", files | {"notes.md": b"x"}), url, "--workers", 1)
    data = tarlake.open(url)
    assert [(name, field.optional) for name, field in data.schema.items()] == [("image", False)]
    assert [one["image"] for one in data] == list(files.values())
    assert columns(url, "source", "width", "height") == [(name, 16, 12) for name in files]
    assert info(url)["skipped"] == {"other_file": 1}

    suffixes = ["jpg", "jpg", "png", "png", *formats]
    expected = [f"{name.split('.')[0]}.image.{suffix}" for name, suffix in zip(files, suffixes)]
    assert member_names(url) == expected
    tars = [shard["url"] for shard in info(url)["shards"]]
    for pipeline in (webdataset.WebDataset(tars, shardshuffle=False), data.to_webdataset(shardshuffle=0)):
        samples = list(pipeline.decode("rgb8"))[:4]
        assert [one[f"image.{end}"].shape for one, end in zip(samples, suffixes)] == [(12, 16, 3)] * 4
    tarlake.delete(url, keys=["a"])
    tarlake.compact(url)
    assert member_names(url) == expected[1:]


def test_names_with_dots_or_one_stem_are_records_of_their_own(tmp_path):
    files = dict.fromkeys(["a.jpg", "a.png", "cat.1.jpg", "cat.2.jpg", "é 3.jpg"], PNG)
    folder = folder_of(tmp_path / "in", files)
    write_images([folder, folder / "a.jpg"], tmp_path / "data", workers=1)
    assert len(tarlake.open(tmp_path / "data")) == 5
    keys = dict(columns(tmp_path / "data", "source", "key"))
    assert (list(keys), len(set(keys.values())), keys["é 3.jpg"]) == (list(files), 5, "é 3")


def test_classes_are_sorted_and_keep_their_labels_through_appends(tmp_path):
    folder = folder_of(tmp_path / "in", {"dog/1.png": PNG, "cat/old/1.png": PNG, "cat/2.png": PNG})
    url = tmp_path / "data"
    write_images(folder, url, label_from_folder=True, workers=1)
    for name in ("ant/1.jpg", "dog/2.jpg", "bee/1.jpg"):
        write_images(folder_of(folder, {name: JPEG}), url, label_from_folder=True, mode="append", workers=1)
    expected = [("cat", 0), ("cat", 0), ("dog", 1), ("ant", 2), ("dog", 1), ("bee", 3)]
    assert columns(url, "class", "label") == expected
    assert json.loads(tarlake.open(url).asset("classes.json")) == ["cat", "dog"]
    with pytest.raises(tarlake.InputError, match="Pass --label-from-folder"):
        write_images(folder_of(folder, {"ant/2.jpg": JPEG}), url, mode="append")


def test_folders_of_splits_are_not_taken_for_classes(tmp_path):
    files = dict.fromkeys(["train/cat/1.png", "train/dog/1.png", "val/dog/1.png"], PNG)
    write_images(folder_of(tmp_path / "in", files), tmp_path / "data", label_from_folder=True, workers=1)
    expected = [("train", "cat", 0), ("train", "dog", 1), ("val", "dog", 1)]
    assert columns(tmp_path / "data", "split", "class", "label") == expected


@pytest.mark.parametrize("names", [("cat/1.png", "stray.png"), ("train/cat/1.png", "test/stray.png")])
def test_a_picture_with_no_class_is_named(tmp_path, names):
    folder = folder_of(tmp_path / "in", dict.fromkeys(names, PNG))
    with pytest.raises(tarlake.InputError, match=r"stray\.png is in no folder of a class"):
        write_images(folder, tmp_path / "data", label_from_folder=True)


@pytest.mark.parametrize(
    ("file", "reason", "count"),
    [
        (file_of(photo(64, 64), "JPEG")[:-300], "truncated", "undecodable"),
        (PNG[:200], "truncated", "undecodable"),
        (b"<html>404</html>", "not a picture", "undecodable"),
        (b"PK\x03\x04" + JPEG, "zip archive, whose pictures must first be unpacked", "undecodable"),
        (huge_png(20_000), "more than 178,956,970 pixels", "too_many_pixels"),
    ],
    ids=["cut JPEG", "cut PNG", "page", "zip", "huge"],
)
def test_a_file_that_does_not_decode_is_named_or_counted(tmp_path, monkeypatch, file, reason, count):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    folder = folder_of(tmp_path / "in", {"bad.jpg": file, "good.jpg": JPEG})
    with pytest.raises(tarlake.InputError, match=rf"bad\.jpg.*{reason}.*--skip-undecodable"):
        write_images(folder, tmp_path / "data", workers=1)
    run("write", "images", folder, tmp_path / "data", "--skip-undecodable", "--workers", 1)
    assert (columns(tmp_path / "data", "key"), info(tmp_path / "data")["skipped"]) == (
        [("good",)],
        {count: 1},
    )


def test_the_sides_are_those_of_the_upright_picture(tmp_path):
    files = {f"{kind}.jpg": file_of(PIXELS, kind, orientation=6) for kind in ("JPEG", "PNG", "TIFF", "WEBP")}
    write_images(folder_of(tmp_path / "in", files), tmp_path / "data", workers=1)
    assert columns(tmp_path / "data", "width", "height") == [(12, 16)] * 4


def test_max_side_scales_only_larger_pictures_and_keeps_what_they_show(tmp_path):
    large = np.asarray(Image.fromarray(photo(9, 12)).resize((403, 301), Image.BICUBIC))
    files = {
        "cmyk.jpg": file_of(large, "JPEG", "CMYK"),
        "deep.png": file_of(large[..., 0].astype(np.uint16) * 257),
        "palette.png": file_of(large, mode="P"),
        "small.jpg": JPEG,
        "turned.jpg": file_of(large, "JPEG", orientation=6),
        "veiled.png": file_of(np.dstack([large, np.full(large.shape[:2], 200, np.uint8)])),
    }
    folder = folder_of(tmp_path / "in", files)
    run("write", "images", folder, tmp_path / "data", "--max-side", 64, "--workers", 1)
    data = tarlake.open(tmp_path / "data")
    assert data["small"]["image"] == JPEG
    kinds = {"cmyk": "JPEG RGB", "deep": "PNG I;16", "palette": "PNG RGB", "turned": "JPEG RGB"}
    for key, kind in (kinds | {"veiled": "PNG RGBA"}).items():
        found = Image.open(io.BytesIO(data[key]["image"]))
        size = (48, 64) if key == "turned" else (64, 48)
        assert (f"{found.format} {found.mode}", found.size, dict(found.getexif())) == (kind, size, {})
        source = ImageOps.exif_transpose(Image.open(next(folder.glob(f"{key}.*"))))
        expected = source.convert(found.mode).resize(size, Image.LANCZOS)
        assert psnr(found, expected) > 30
    assert columns(tmp_path / "data", "width", "height")[3:5] == [(16, 12), (48, 64)]


def test_sidecars_become_fields_and_a_bad_one_is_named(tmp_path, url):
    files = {"a.jpg": JPEG, "a.txt": "un café".encode("utf-16"), "a.json": b"[1]", "b.png": PNG, "c.txt": b""}
    folder = folder_of(tmp_path / "in", files)
    run("write", "images", folder, url, "--sidecars", "--workers", 1)
    assert list(tarlake.open(url)) == [
        {"__key__": "a", "image": JPEG, "txt": "un café", "json": [1]},
        {"__key__": "b", "image": PNG},
    ]
    assert info(url)["skipped"] == {"other_file": 1}
    with pytest.raises(tarlake.InputError, match=r"b\.json"):
        write_images(folder_of(folder, {"b.json": b"{"}), tmp_path / "bad", sidecars=True, workers=1)


def test_loose_files_that_differ_only_in_their_format_are_one_field(tmp_path):
    files = {
        "1.jpg": JPEG,
        "2.jpeg": JPEG,
        "3.png": PNG,
        "1.mask.png": PNG,
        "2.mask.bmp": b"BM",
        "3.cls": b"1",
    }
    folder = folder_of(tmp_path / "in", files)
    run("write", "files", folder, tmp_path / "data", "--workers", 1)
    run("write", "files", folder_of(folder, {"4.png": PNG}), tmp_path / "data", "--mode", "append")
    data = tarlake.open(tmp_path / "data")
    assert sorted(data.schema) == ["cls", "image", "mask"]
    assert [one["image"] for one in data] == [JPEG, JPEG, PNG, PNG]

    run("write", "files", folder_of(folder, {"1.png": PNG}), tmp_path / "both", "--workers", 1)
    assert sorted(tarlake.open(tmp_path / "both").schema) == ["cls", "jpeg", "jpg", "mask", "png"]


def test_splits_are_known_by_a_word_of_their_names_and_trains_are_classes(tmp_path):
    names = ["seg_test/dog/1.jpg", "seg_train/cat/1.jpg"]
    write_images(
        folder_of(tmp_path / "a", dict.fromkeys(names, JPEG)), tmp_path / "b", label_from_folder=True
    )
    assert columns(tmp_path / "b", "split", "class") == [("seg_test", "dog"), ("seg_train", "cat")]
    names = ["bullet_train/2020/1.jpg", "freight_train/2021/1.jpg"]
    write_images(
        folder_of(tmp_path / "c", dict.fromkeys(names, JPEG)), tmp_path / "d", label_from_folder=True
    )
    assert info(tmp_path / "d")["content"]["classes"] == ["bullet_train", "freight_train"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["Pets/cat/1.jpg", "Pets/dog/1.jpg"], "one class 'Pets'.*name .*/in/Pets as the source"),
        (["train/cat/1.jpg", "test/cat/1.jpg", "single/1.jpg"], "splits 'test', 'train'.*'single'"),
        (["train/images/1.jpg", "val/images/1.jpg"], "folders tell no classes"),
    ],
)
def test_folders_that_would_give_other_labels_than_the_classes_are_refused(tmp_path, names, message):
    folder = folder_of(tmp_path / "in", dict.fromkeys(names, JPEG))
    with pytest.raises(tarlake.InputError, match=message):
        write_images(folder, tmp_path / "data", label_from_folder=True)


def test_an_empty_file_is_named_whether_it_is_refused_or_left_out(tmp_path, caplog):
    folder = folder_of(tmp_path / "in", {"1.jpg": JPEG, "666.jpg": b""})
    with pytest.raises(tarlake.InputError, match=r"666\.jpg: it is empty"):
        write_images(folder, tmp_path / "data", workers=1)
    write_images(folder, tmp_path / "data", skip_undecodable=True, workers=1)
    assert "666.jpg: it is empty" in caplog.text
    assert info(tmp_path / "data")["skipped"] == {"undecodable": 1}


def test_an_append_does_not_put_pictures_in_a_second_field(tmp_path):
    run("write", "files", folder_of(tmp_path / "old", {"1.jpg": JPEG}), tmp_path / "data")
    with pytest.raises(tarlake.InputError, match="has its pictures in 'jpg'"):
        write_images(folder_of(tmp_path / "new", {"2.jpg": JPEG}), tmp_path / "data", mode="append")
