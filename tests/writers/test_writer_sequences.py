import io
import tempfile
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tarlake import InputError, Writer
from tests.support import stored


def write_rows(url, records, mode="create", meta=None, **options):
    with Writer(url, mode, timed=["t"], **options) as writer:
        for number, (sequence, rows) in enumerate(records):
            writer.write(f"{mode}{number}", {"t.npy": np.arange(rows)}, meta, sequence)


def sequence_lengths(url):
    """The rows of each sequence, from the indexes and the manifest's `continues`."""
    lengths = []
    for shard in stored.manifest(url)["shards"]:
        table = stored.index(url, shard).to_pydict()
        own = np.bincount(table["__sequence"], table["__rows"]).astype(int).tolist()
        assert (shard["rows"], shard["sequences"], shard["head_rows"]) == (sum(own), len(own), own[0])
        assert shard["head_records"] == table["__sequence"].count(0)
        if shard.get("continues"):
            lengths[-1] += own.pop(0)
        lengths += own
    return lengths


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from([None, "a", "b", 7]), st.integers(0, 5)), min_size=1, max_size=12),
    st.integers(1, 6),
)
def test_consecutive_records_of_one_name_are_one_sequence_wherever_shards_end(records, per_shard):
    expected = []
    for name, run in groupby(records, key=lambda record: record[0]):
        rows = [count for _, count in run]
        expected += rows if name is None else [sum(rows)]
    with tempfile.TemporaryDirectory() as folder:
        write_rows(folder, records, shard_size=1024 * (per_shard + 1))
        assert sequence_lengths(folder) == expected
        assert stored.column(folder, "sequence") == [name and str(name) for name, _ in records]


@pytest.mark.parametrize(("continued", "expected"), [(False, [3, 4, 8]), (True, [7, 8])])
def test_a_sequence_ends_with_its_commit_unless_the_append_continues_it(url, continued, expected):
    meta = {"score": float("nan"), "split": "train", "none": None}
    write_rows(url, [("s", 1), ("s", 2)], meta=meta)
    write_rows(url, [("s", 4), ("next", 8)], "append", meta, continue_sequence=continued)
    assert sequence_lengths(url) == expected


def test_an_append_of_an_asset_alone_keeps_the_last_sequence_open(tmp_path):
    write_rows(tmp_path, [("s", 1)], "append", continue_sequence=True)
    with Writer(tmp_path, "append") as writer:
        writer.add_asset("vocab", b"v")
    with Writer(tmp_path, "append", continue_sequence=True) as writer:
        writer.write("more", {"t.npy": np.arange(2)}, sequence="s")
    assert sequence_lengths(tmp_path) == [3]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sequence": None}, "has no sequence"),
        ({"sequence": "other"}, "Cannot continue the sequence 'other'"),
        ({"meta": {"split": "test"}}, "Cannot continue.*'test'.*'train'"),
        ({"fields": {"t.npy": np.arange(2), "txt": ""}}, "Cannot continue.*'txt'"),
    ],
)
def test_a_record_that_cannot_continue_the_sequence_is_refused_and_the_write_goes_on(tmp_path, change, words):
    write_rows(tmp_path, [("s", 1)], meta={"split": "train"})
    good = {"key": "b", "fields": {"t.npy": np.arange(2)}, "meta": {"split": "train"}, "sequence": "s"}
    with Writer(tmp_path, "append", continue_sequence=True) as writer:
        with pytest.raises(InputError, match=words):
            writer.write(**good | change)
        writer.write(**good)
    assert sequence_lengths(tmp_path) == [3]
    assert list(stored.manifest(tmp_path)["fields"]) == ["t"]


def stored_frames(url, name, extension):
    return [
        [fields[extension][start:stop] for start, stop in pairwise([0, *ends])]
        for (_, fields), ends in zip(stored.records(url), stored.column(url, f"__frames.{name}"), strict=True)
    ]


@pytest.mark.parametrize(
    ("dtype", "channels"), [("uint8", ()), ("uint16", ()), ("uint8", (3,)), ("uint8", (4,))]
)
def test_each_png_frame_can_be_cut_out_and_decoded_alone(tmp_path, dtype, channels):
    video = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (5, 6, 8, *channels), dtype)
    with Writer(tmp_path, timed=["camera"]) as writer:
        writer.write("a", {"camera.png": video[:2]}, sequence=0)
        writer.write("b", {"camera.png": [Image.fromarray(frame) for frame in video[2:]]}, sequence=0)
    files = [file for record in stored_frames(tmp_path, "camera", "camera.png") for file in record]
    np.testing.assert_array_equal([Image.open(io.BytesIO(file)) for file in files], video, strict=True)
    field = stored.manifest(tmp_path)["fields"]["camera"]
    assert (field["codec"], field["dtype"], field["shape"]) == ("frames", dtype, [None, 6, 8, *channels])
    assert sequence_lengths(tmp_path) == [5]


def test_frames_that_are_encoded_already_are_stored_untouched(url):
    files = []
    for shade in (0, 100, 200):
        Image.new("RGB", (8, 6), (shade, 0, 0)).save(file := io.BytesIO(), "JPEG", quality=30)
        files.append(file.getvalue() + bytes(shade))  # cameras pad their frames
    with Writer(url, timed=["camera", "action"]) as writer:
        writer.write("a", {"camera.jpg": files, "action.npy": np.zeros((3, 7)), "task.txt": "pick"})
    assert stored_frames(url, "camera", "camera.jpg") == [files]
    assert stored.column(url, "__shape.camera") == [[3, 6, 8, 3]]
