"""`webdataset`, Hugging Face `datasets` and GNU tar see the same samples in our shards."""

import io
import shutil
import subprocess

import numpy as np
import pytest
import webdataset
from PIL import Image

from tarlake import Writer
from tests.support import stored

KEYS = [
    *["plain", "Plain-2", "with space", "-dash", "100%", "v1.0/clip", "a:b", "it's", "*?[x]"],
    *["naïve", "ключ/語", "🙂", "k" * 90, "k" * 91, "k" * 240, "d" * 99 + "/e", "p" * 150 + "/" + "q" * 149],
]


def sample(number):
    return {
        "x.npy": np.arange(6, dtype=np.float32).reshape(2, 3) + number,
        "txt": f"caption é {number}",
        "note.txt.gz": f"note {number}",
        "cls": number,
        "json": {"number": number, "tags": ["a"]},
        "Left.PNG": np.full((2, 2, 3), number, np.uint8),
        "bin": bytes(range(number)),
    }


EXPECTED = [
    {"__key__": key} | {label.lower(): value for label, value in sample(number).items()}
    for number, key in enumerate(KEYS)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("others")
    with Writer(folder, shard_size="64KB") as writer:
        for number, key in enumerate(KEYS):
            writer.write(key, sample(number), {"label": number})
    return folder


@pytest.fixture
def shards(folder):
    paths = [str(folder / shard["path"]) for shard in stored.manifest(folder)["shards"]]
    assert len(paths) > 1
    return paths


def comparable(samples):
    return [
        {name: value for name, value in each.items() if name not in ("__url__", "__local_path__")}
        | {name: np.asarray(each[name]) for name in ("x.npy", "left.png")}
        for each in samples
    ]


def test_webdataset_reads_the_same_samples(shards):
    np.testing.assert_equal(
        comparable(webdataset.WebDataset(shards, shardshuffle=False).decode("rgb8")), EXPECTED
    )


@pytest.mark.parametrize("streaming", [False, True])
def test_hugging_face_datasets_reads_the_same_samples(shards, tmp_path, monkeypatch, streaming):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    samples = datasets.load_dataset(
        "webdataset", data_files=shards, split="train", cache_dir=str(tmp_path), streaming=streaming
    )
    np.testing.assert_equal(comparable(samples), EXPECTED)


def test_gnu_tar_extracts_the_same_files_without_a_warning(folder, shards, tmp_path):
    for shard in shards:
        command = [shutil.which("gtar") or "tar", "-xmf", shard, "-C", tmp_path]
        assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    assert stored.snapshot(tmp_path) == {
        f"{expected['__key__']}.{extension}": payload
        for expected, (_, fields) in zip(EXPECTED, stored.records(folder), strict=True)
        for extension, payload in fields.items()
    }


def test_a_reader_that_knows_no_frames_sees_the_first_one(tmp_path):
    video = np.arange(36, dtype=np.uint8).reshape(3, 2, 2, 3)
    with Writer(tmp_path, timed=["camera"]) as writer:
        writer.write("a", {"camera.png": video})
    (read,) = webdataset.WebDataset([str(next(tmp_path.glob("shards/*")))], shardshuffle=False)
    np.testing.assert_array_equal(Image.open(io.BytesIO(read["camera.png"])), video[0])
