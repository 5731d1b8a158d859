"""Fields that are stored as h264 or flac, against FFmpeg's and libFLAC's reading of their members."""

import io
import json
import tarfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from xxhash import xxh3_64_hexdigest

import tarlake
from tarlake import DamageError, InputError
from tarlake.native import kernel
from tarlake.shards import codecs, flac, h264
from tests.cli.commands import info, run
from tests.support import format_reader, stored
from tests.support.media import decibels, noise, scene, tone

LENGTHS = [19, 8, 1, 30, 5]
SEQUENCES = "aaabc"
VIEWS = {
    "records": lambda data, unit: data,
    "sequences": lambda data, unit: data.sequences(),
    "windows": lambda data, unit: data.windows(11 * unit, stride=3 * unit),
    "steps": lambda data, unit: data.windows(4 * unit, stride=unit, step=3),
    "offsets": lambda data, unit: data.windows({"x": [2, -10 * unit, 0, 0, 1]}, stride=unit, pad=True),
    "padded": lambda data, unit: data.windows(9 * unit, stride=2 * unit, pad=True),
    "own row": lambda data, unit: data.windows({"row": 2}, stride=unit),
    "packs": lambda data, unit: data.pack(12 * unit, field="x"),
    "parts": lambda data, unit: data.where("sequence = 'a'").partition(1, 2),
}
# By suffix: the rows that stand for one frame, a clip of some rows, and what follows it in a value.
KINDS = {
    "mp4": (1, lambda rows: noise(rows, 6, 10, 3), (10, 0)),
    "flac": (600, lambda rows: tone(rows, 2) / np.float32(32768), (8000,)),
}


def write(url, suffix, compressed=True, **options):
    unit, make, settings = KINDS[suffix]
    pieces = np.split(make(sum(LENGTHS) * unit), np.cumsum(LENGTHS)[:-1] * unit)
    with tarlake.Writer(url, timed=["x", "row"], **options) as writer:
        for number, (piece, sequence) in enumerate(zip(pieces, SEQUENCES)):
            fields = {f"x.{suffix}": (piece, *settings)} if compressed else {"x.npy": piece}
            writer.write(f"r{number}", {**fields, "row.npy": np.arange(len(piece))}, sequence=sequence)
    return pieces


def members(url, suffix):
    found = []
    for shard in info(url)["shards"]:
        with tarfile.open(shard["url"]) as tar:
            found += [tar.extractfile(one).read() for one in tar if one.name.endswith(suffix)]
    return found


def batches(view, **options):
    return [batch["x"] for batch in view.stream(7, seed=1, format="numpy", **options)]


@pytest.fixture(scope="module", params=KINDS)
def pair(request, tmp_path_factory):
    """The rows that stand for a frame, and the same values as a compressed and as a raw dataset."""
    folder = tmp_path_factory.mktemp("pair")
    write(folder / "compressed", request.param, shard_size=20_000)
    write(folder / "raw", request.param, compressed=False)
    return KINDS[request.param][0], tarlake.open(folder / "compressed"), tarlake.open(folder / "raw")


@pytest.mark.parametrize("view", VIEWS)
def test_every_kind_of_example_has_the_rows_of_a_raw_field(pair, view):
    unit, compressed, raw = pair
    found = batches(VIEWS[view](compressed, unit), shuffle=False)
    wanted = batches(VIEWS[view](raw, unit), shuffle=False)
    assert len(found) == len(wanted) > 0
    for one, other in zip(found, wanted):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("suffix", KINDS)
def test_rows_outlast_a_delete_a_compaction_and_a_copy_on_any_store(url, tmp_path, suffix, grouped):
    pieces = write(url, suffix, shard_size=20_000, grouped=grouped)
    tarlake.delete(url, keys=["r1"])
    tarlake.compact(url)
    tarlake.copy(tarlake.open(url), tmp_path / "copy")
    del pieces[1]
    for place in (url, tmp_path / "copy"):
        run("verify", place)
        assert {"h264", "flac"} & set(info(place)["requires"]) == {"flac" if suffix == "flac" else "h264"}
        rows = [batch["x"][0] for batch in tarlake.open(place).stream(1, shuffle=False, format="numpy")]
        np.testing.assert_array_equal(np.concatenate(rows), np.concatenate(pieces), strict=True)
    by_the_format = [record["fields"]["x"] for record in format_reader.read_records(tmp_path / "copy")]
    np.testing.assert_array_equal(np.concatenate(by_the_format), np.concatenate(pieces), strict=True)


@pytest.mark.parametrize("shape", [(32, 48, 3), (31, 47, 3), (32, 48), (31, 47, 1), (2, 2, 3)])
def test_a_member_is_an_mp4_that_ffmpeg_plays_as_the_reader_gives_it(tmp_path, shape):
    frames = scene(20, *shape[:2])
    frames = frames if shape[2:] == (3,) else frames[..., 0].reshape(20, *shape)
    with tarlake.Writer(tmp_path, timed=["x"]) as writer:
        writer.write("a", {"x.mp4": (frames, 30000 / 1001)})
    found = tarlake.open(tmp_path)[0]["x"]
    (sample,) = tarlake.open(tmp_path).to_webdataset()
    assert [sample["x.mp4"]] == members(tmp_path, ".mp4")
    with av.open(io.BytesIO(sample["x.mp4"])) as container:
        assert container.streams.video[0].average_rate == Fraction(30000, 1001)
        played = list(container.decode(video=0))
    assert [frame.key_frame for frame in played] == [at % 8 == 0 for at in range(20)]
    pixels = np.stack([frame.to_ndarray(format="rgb24" if shape[2:] == (3,) else "gray") for frame in played])
    assert np.abs(found.astype(int) - pixels.reshape(frames.shape)).max() <= 3
    assert decibels(found, frames) > 33
    (record,) = format_reader.read_records(tmp_path)
    np.testing.assert_array_equal(record["fields"]["x"], found, strict=True)


@pytest.mark.parametrize("halved", [False, True])
def test_the_kernel_and_its_fallback_convert_as_bt601_does(halved):
    height, width = 7, 2051
    planes = noise(3, height, 2100)
    luma = (planes[0, :, :width] - 16.0) * 255 / 219
    spread = planes[1:].repeat(1 + halved, 1).repeat(1 + halved, 2)
    blue, red = (spread[:, :height, :width] - 128.0) * 255 / 224
    wanted = np.stack([luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue], -1)
    found = np.zeros((2, height, width, 3), np.uint8)
    for to_rgb, rgb in zip((kernel.to_rgb, h264.to_rgb_in_python), found):
        to_rgb(rgb, *planes, height, width, 2100, 2100, halved)
    np.testing.assert_array_equal(found[0], found[1])
    assert np.abs(found[0] - wanted.clip(0, 255)).max() < 0.6
    with pytest.raises(ValueError, match="do not hold"):
        kernel.to_rgb(found[0], *planes[:, :3].copy(), height, width, 2100, 2100, halved)


@pytest.mark.parametrize(
    ("length", "channels", "bits", "rate"),
    [(1, 1, 16, 1), (4097, 2, 16, 44_100), (9000, 2, 24, 96_001), (4096, 1, 24, 768_000)]
    + [(300, channels, 16, 8000) for channels in range(3, 9)],
)
def test_a_member_is_a_flac_file_that_libflac_decodes_exactly(tmp_path, length, channels, bits, rate):
    peak = 2 ** (bits - 1)
    whole = np.random.default_rng(0).integers(-peak, peak, (length, channels))
    whole[0] = -peak
    whole[-1] = peak - 1
    samples = (whole / peak).astype(np.float32)
    with tarlake.Writer(tmp_path, timed=["x"]) as writer:
        writer.write("a", {"x.flac": (samples, rate)})
    np.testing.assert_array_equal(tarlake.open(tmp_path)[0]["x"], samples, strict=True)
    (member,) = members(tmp_path, ".flac")
    played, played_rate = soundfile.read(io.BytesIO(member), dtype="float32", always_2d=True)
    assert played_rate == rate
    np.testing.assert_array_equal(played, samples)


@pytest.mark.parametrize(
    ("suffix", "offsets", "decoded"),
    [
        ("mp4", [10], [3]),
        ("mp4", range(6, 18), [8, 8, 2]),
        ("mp4", [0, 2, 2, 4, 17], [5, 2]),
        ("flac", range(4096, 8192), [1]),
        ("flac", [0, 11_000], [1, 1]),
    ],
)
def test_a_window_decodes_each_group_once_and_only_as_far_as_it_needs(
    tmp_path, monkeypatch, suffix, offsets, decoded
):
    write(tmp_path, suffix)
    codec = codecs.codec_of(suffix, timed=True)
    seen = []

    def counting(data, wanted):
        sync = bytes(data[:4]) + bytes([data[4] + 1])  # of the next block of flac
        seen.append(len(h264._frames(data)) if suffix == "mp4" else 1 + bytes(data).count(sync))
        codec.decode_group(data, wanted)

    monkeypatch.setitem(codecs.BY_NAME, codec.name, type(codec)(**{**vars(codec), "decode_group": counting}))
    assert len(tarlake.open(tmp_path).windows({"x": offsets})[0]["x"]) == len(offsets)
    assert seen == decoded


@pytest.mark.parametrize("has_checksum", [False, True])
@pytest.mark.parametrize("suffix", KINDS)
def test_a_damaged_group_names_its_key_or_becomes_a_filler(tmp_path, monkeypatch, suffix, has_checksum):
    module = h264 if suffix == "mp4" else flac
    encode = module.encode

    def spoiling(array, *settings):
        file, edges = encode(array, *settings)
        if len(array) == LENGTHS[3] * unit:
            file = file[: edges[0] + 2] + bytes(40) + file[edges[0] + 42 :]
        return file, edges

    unit = KINDS[suffix][0]
    if has_checksum:
        monkeypatch.setattr(module, "encode", spoiling)
    pieces = write(tmp_path, suffix)
    if not has_checksum:
        (shard,) = tmp_path.glob("shards/*.tar")
        member = members(tmp_path, suffix)[3]
        shard.write_bytes(shard.read_bytes().replace(member, member[:100] + bytes(40) + member[140:]))
    reason = "cannot be decoded" if has_checksum else "checksum"
    with pytest.raises(DamageError, match=f"'x' of the record 'r3' .*{reason}"):
        batches(tarlake.open(tmp_path))
    (batch,) = tarlake.open(tmp_path).stream(5, shuffle=False, on_error="skip", format="numpy")
    assert batch["__valid__"].tolist() == [True, True, True, False, True]
    np.testing.assert_array_equal(batch["x"][4, : len(pieces[4])], pieces[4])


def test_a_dataset_of_the_first_release_with_these_codecs_decodes_to_the_same_values():
    record = tarlake.open(Path(__file__).parents[1] / "data/compressed")[0]
    assert decibels(record["frames"], scene(10, 16, 24)) > 33
    assert xxh3_64_hexdigest(record["frames"].tobytes()) == "430d17bc02bd8db0"
    np.testing.assert_array_equal(record["sound"] * 32768, np.arange(-10, 10).reshape(10, 2) * 3000)


def test_records_that_lack_the_field_have_zeros(tmp_path):
    with tarlake.Writer(tmp_path, timed=["x", "row"]) as writer:
        writer.write("a", {"row.npy": np.arange(3)})
        writer.write("b", {"row.npy": np.arange(3), "x.mp4": (noise(3, 4, 4), 10, 0)})
    (batch,) = tarlake.open(tmp_path).windows(3).stream(2, shuffle=False, format="numpy")
    np.testing.assert_array_equal(batch["x"], [np.zeros((3, 4, 4)), noise(3, 4, 4)])
    assert batch["x_length"].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("label", "value", "message"),
    [
        ("x.mp4", noise(3, 4, 4), r"takes \(frames, fps\)"),
        ("x.mp4", (noise(3, 4, 4, 4), 10), r"is uint8 \[3, 4, 4, 4\], but h264 takes"),
        ("x.mp4", (noise(0, 4, 4), 10), "at least one frame"),
        ("x.mp4", (noise(3, 4, 4), 0), "needs a rate above 0"),
        ("x.mp4", (noise(3, 4, 4), 10, 52), "from 0 to 51"),
        ("x.flac", (np.zeros(4), 8000), "is float64"),
        ("x.flac", (np.zeros((4, 9), np.float32), 8000), "up to 8 channels"),
        ("x.flac", (np.float32([0.1]), 8000), "cannot keep exactly"),
        ("x.flac", (np.float32([1]), 8000), "cannot keep exactly"),
        ("x.flac", (np.float32([np.nan]), 8000), "cannot keep exactly"),
        ("x.flac", (np.float32([0]), 0.5), "whole sample rate"),
    ],
)
def test_a_value_that_the_codec_cannot_hold_is_refused(tmp_path, label, value, message):
    with pytest.raises(InputError, match=message), tarlake.Writer(tmp_path, timed=["x"]) as writer:
        writer.write("a", {label: value})


def test_a_manifest_with_a_dtype_that_its_codec_lacks_is_damaged(tmp_path):
    write(tmp_path, "flac")
    path = "_manifests/00000001.json"
    manifest = json.loads(stored.read(tmp_path, path))
    assert (manifest["format_version"], manifest["requires"]) == (2, ["flac"])
    manifest["fields"]["x"]["dtype"] = "uint8"
    stored.replace(tmp_path, path, stored.sealed(manifest))
    with pytest.raises(DamageError, match="that flac can hold"):
        tarlake.open(tmp_path)
