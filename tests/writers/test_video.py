import pickle

import av
import cv2
import fsspec
import numpy as np
import pytest
from PIL import Image, ImageSequence

import tarlake
from tarlake import InputError
from tarlake.writers.media import clips
from tarlake.writers.video import write_video
from tests.cli.commands import info, modules_after, records, run
from tests.support.media import noise, save_video, save_wave, tone

FRAMES = noise(30, 16, 24, 3)
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:crf=5"}


def stored(url):
    return [record["frames.npy"] for record in records(url).values()]


def by_opencv(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return np.stack(frames)


def by_pillow(path, mode):
    with Image.open(path) as gif:
        return np.stack([np.asarray(frame.convert(mode)) for frame in ImageSequence.Iterator(gif)])


def test_a_real_mp4_equals_what_opencv_decodes(shared, tmp_path):
    source = shared / "video/daft_sample_video.mp4"
    run("write", "video", source, tmp_path / "data")
    (frames,), wanted = stored(tmp_path / "data"), by_opencv(source)
    assert frames.shape == (290, 144, 192, 3)
    assert cv2.absdiff(frames.reshape(290, -1), wanted.reshape(290, -1)).max() <= 1  # by the build's rounding
    run("write", "video", source, tmp_path / "small", "--size", "72x96", "--fps", "10", "--gray")
    small = [
        cv2.resize(cv2.cvtColor(one, cv2.COLOR_RGB2GRAY), (96, 72), None, 0, 0, cv2.INTER_AREA)
        for one in wanted[::3]
    ]
    assert np.abs(stored(tmp_path / "small")[0] - np.array(small, int)).mean() < 3
    assert info(tmp_path / "small")["skipped"] == {"dropped_frame": 290 - 97}


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_real_gifs_equal_what_pillow_decodes(shared, tmp_path, mode):
    write_video(shared / "video/*.gif", tmp_path, gray=mode == "L")
    wanted = [by_pillow(path, mode) for path in sorted(shared.glob("video/*.gif"))]
    np.testing.assert_array_equal(stored(tmp_path), wanted, strict=True)


def test_clips_of_any_length_are_read_from_any_store_and_keep_their_paths(tmp_path, url):
    filesystem, folder = fsspec.core.url_to_fs(f"{url}-videos")
    for name, length in (("cats/a.1.MOV", 30), ("dogs/a.1.MOV", 1)):
        filesystem.makedirs(f"{folder}/{name[:4]}", exist_ok=True)
        filesystem.put_file(str(save_video(tmp_path / "a.mov", FRAMES[:length])), f"{folder}/{name}")
    run("write", "video", f"{url}-videos", url)
    run("write", "video", tmp_path / "a.mov", url, "--mode", "append")
    data = tarlake.open(url)
    assert data.index().collect().select("source", "fps").rows() == [
        ("cats/a.1.MOV", 10),
        ("dogs/a.1.MOV", 10),
        ("a.mov", 10),
    ]
    for frames, length in zip(stored(url), (30, 1, 1), strict=True):
        np.testing.assert_array_equal(frames, FRAMES[:length])


@pytest.mark.parametrize("length", [7, 10])
def test_a_long_clip_is_one_sequence_of_several_records(tmp_path, monkeypatch, length):
    monkeypatch.setattr(clips, "RECORD_BYTES", length * FRAMES[0].nbytes)
    source = save_video(tmp_path / "a.mov", FRAMES)
    write_video([source, source], tmp_path / "data", workers=1)
    assert max(map(len, stored(tmp_path / "data"))) == length
    windows = tarlake.open(tmp_path / "data").windows(30)
    np.testing.assert_array_equal([window["frames"] for window in windows], [FRAMES, FRAMES])


def test_workers_do_not_change_the_bytes(tmp_path):
    source = save_video(tmp_path / "a.mp4", FRAMES, "libx264", "yuv420p")
    hashes = []
    for workers in (1, 2):
        write_video([source] * 4, tmp_path / "data", shard_size="64KB", workers=workers, mode="overwrite")
        hashes.append([shard["hash"] for shard in info(tmp_path / "data")["shards"]])
    assert hashes[0] == hashes[1]


@pytest.mark.parametrize(("name", "codec", "pixels"), [("a.mov", "png", "rgb24"), ("a.mkv", "ffv1", "bgr0")])
@pytest.mark.parametrize("fps", [30, 10, 12, 45, 1])
def test_fps_takes_the_frame_on_show_at_each_moment(tmp_path, name, codec, pixels, fps):
    write_video(save_video(tmp_path / name, FRAMES, codec, pixels, rate=30), tmp_path / "data", fps=fps)
    np.testing.assert_array_equal(stored(tmp_path / "data")[0], FRAMES[np.arange(fps) * 30 // fps])
    assert info(tmp_path / "data")["skipped"].get("dropped_frame", 0) == max(30 - fps, 0)


def numbered(path, count, codec="libx264", first=0):
    """Frame `n` is grey of the level `4 n + 8`. In H.264, most are B-frames."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, B_FRAMES if codec == "libx264" else {}, width=48, height=32)
        stream.pix_fmt = "gray" if codec == "gif" else "yuv420p"
        for number in range(first, first + count):
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.full((32, 48, 3), 4 * number + 8, np.uint8)))
            )
        container.mux(stream.encode())
    return path


def numbers(url):
    return [round((frame.mean() - 8) / 4) for frame in np.concatenate(stored(url))]


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv", "a.flv", "a.wmv", "a.ts", "a.h264"])
@pytest.mark.parametrize("fps", [25, 5])
def test_fps_takes_frames_evenly_though_they_are_stored_out_of_order(tmp_path, name, fps):
    write_video(numbered(tmp_path / name, 50), tmp_path / "data", fps=fps)
    assert numbers(tmp_path / "data") == list(range(0, 50, 25 // fps))


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.mkv", "a.mpg", "a.gif"])
@pytest.mark.parametrize("fps", [None, 25])
def test_files_that_were_joined_are_read_one_after_the_other(tmp_path, name, fps):
    codec = {"a.gif": "gif", "a.mpg": "mpeg2video"}.get(name, "libx264")
    halves = [numbered(tmp_path / name, 20, codec, first).read_bytes() for first in (0, 20)]
    (tmp_path / name).write_bytes(b"".join(halves))
    write_video(tmp_path / name, tmp_path / "data", fps=fps)
    assert numbers(tmp_path / "data") == list(range(40))


def test_fps_follows_a_gifs_uneven_delays(tmp_path):
    first, *rest = (Image.new("L", (4, 4), shade) for shade in (10, 20, 30))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[100, 300, 200])
    write_video(tmp_path / "a.gif", tmp_path / "data", fps=10, gray=True)
    assert stored(tmp_path / "data")[0][:, 0, 0].tolist() == [10, 20, 20, 20, 30, 30]


@pytest.mark.parametrize("rotation", [90, -90, 180])
def test_a_phones_video_is_turned_upright(tmp_path, rotation):
    source = save_video(tmp_path / "a.mov", FRAMES[:2], rotation=rotation)
    wanted = by_opencv(source)
    assert not np.array_equal(wanted, FRAMES[:2])
    for size in (None, wanted.shape[1:3]):
        write_video(source, tmp_path / "data", size=size, mode="overwrite")
        np.testing.assert_array_equal(stored(tmp_path / "data")[0], wanted)


def test_different_sizes_need_a_size(tmp_path):
    sources = save_video(tmp_path / "a.mov", FRAMES[:1]), save_video(tmp_path / "b.mov", noise(1, 8, 8, 3))
    assert "--size 16x24" in run("write", "video", *sources, tmp_path / "data", status=2).stderr
    run("write", "video", *sources, tmp_path / "data", "--size", "12")
    assert info(tmp_path / "data")["fields"]["frames"]["shape"] == [1, 12, 12, 3]
    with pytest.raises(InputError, match=r"the dataset has 12x12.*--size 12x12"):
        write_video(sources[0], tmp_path / "data", mode="append")


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "options"),
    [
        ("a.mp4", "libx264", "yuv420p", {}),
        ("a.mp4", "libx264", "yuv420p", {"movflags": "faststart"}),
        ("a.mkv", "ffv1", "bgr0", {}),
        ("a.webm", "libvpx", "yuv420p", {}),
        ("a.avi", "mjpeg", "yuvj420p", {}),
        ("a.gif", "gif", "rgb8", {}),
    ],
)
def test_a_whole_file_is_read_and_one_cut_anywhere_is_refused(tmp_path, name, codec, pixels, options):
    source = save_video(tmp_path / name, FRAMES, codec, pixels, **options)
    write_video(source, tmp_path / "whole")
    assert info(tmp_path / "whole")["rows"] == 30
    data = source.read_bytes()
    for size in np.linspace(1, len(data) - 1, 25).astype(int):
        source.write_bytes(data[:size])
        with pytest.raises(InputError, match=rf"{name} is cut"):
            write_video(source, tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("workers", [1, 2])
def test_damage_that_the_decoder_would_conceal_is_refused(tmp_path, workers):
    source = save_video(tmp_path / "a.mp4", noise(30, 64, 64, 3), "libx264", "yuv420p")
    data = source.read_bytes()
    source.write_bytes(data[: len(data) // 2] + bytes(200) + data[len(data) // 2 + 200 :])
    assert (
        "damaged" in run("write", "video", source, tmp_path / "data", "--workers", workers, status=2).stderr
    )


def test_a_file_that_is_no_video_is_refused(tmp_path):
    (tmp_path / "page.mp4").write_text("<html>Not found</html>")
    save_video(tmp_path / "real.mov", FRAMES)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile real.mov\n")
    for source in (
        tmp_path / "page.mp4",
        tmp_path / "list.mp4",
        save_wave(tmp_path / "a.wav", tone(99), 8000),
    ):
        with pytest.raises(InputError, match="no video"):
            write_video(source, tmp_path / "data")


@pytest.mark.parametrize("shape", [(4, 9, 6, 8), (4, 9, 6, 8, 3)])
def test_an_array_with_time_first_is_refused_unless_its_axis_is_named(tmp_path, shape):
    values = noise(*shape)
    np.savez(tmp_path / "a.npz", frames=values, labels=np.arange(9))
    np.save(tmp_path / "b.npy", values.swapaxes(0, 1))
    write_video(tmp_path / "a.npz", tmp_path / "a", sample_axis=1)
    write_video(tmp_path / "a.npz", tmp_path / "meant", sample_axis=0)
    write_video(tmp_path / "b.npy", tmp_path / "b")
    np.testing.assert_array_equal(stored(tmp_path / "a"), values.swapaxes(0, 1))
    assert info(tmp_path / "a")["sequences"] == info(tmp_path / "b")["sequences"] == 9
    assert "--sample-axis 1" in run("write", "video", tmp_path / "a.npz", tmp_path / "no", status=2).stderr


def test_the_axis_is_judged_by_the_other_files_and_by_the_dataset(tmp_path):
    shapes = {"many": (9, 5), "few": (2, 5), "turned": (5, 3), "square": (5, 5)}
    paths = {name: tmp_path / f"{name}.npy" for name in shapes}
    for name, shape in shapes.items():
        np.save(paths[name], noise(*shape, 4, 4))
    with pytest.raises(InputError, match=r"turned\.npy .*--sample-axis 1 gives 3 samples"):
        write_video([paths["many"], paths["turned"]], tmp_path / "data")
    write_video(paths["many"], tmp_path / "data")
    write_video(paths["few"], tmp_path / "data", mode="append")
    assert [len(clip) for clip in stored(tmp_path / "data")] == [5] * 11
    with pytest.raises(InputError, match=r"turned\.npy .*--sample-axis 1"):
        write_video(paths["turned"], tmp_path / "data", mode="append")
    write_video(paths["turned"], tmp_path / "other", sample_axis=1)
    with pytest.raises(InputError, match="was written with --sample-axis 1"):
        write_video(paths["square"], tmp_path / "other", mode="append")


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.zeros((3, 2, 4, 4), np.float32), [], "holds float32, but frames are uint8"),
        (np.array([[1], [2, 3]], object), [], "pickled"),
        (pickle.dumps(FRAMES), [], "is a pickle"),
        (noise(3, 4, 4), [], "clip[None]"),
        (noise(9, 5, 3, 8, 8), [], "channels first"),
        (noise(3, 2, 4, 4), ["--gray"], "--gray does not apply"),
        (noise(3, 2, 4, 4), ["--size", "big"], "like 144x192"),
        (noise(3, 2, 4, 4), ["--size", "0x4"], "from 1 to"),
        (noise(3, 2, 4, 4), ["--fps", "nan"], "above 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_or_option_is_refused(tmp_path, values, options, message):
    source = tmp_path / "a.npy"
    source.write_bytes(values) if isinstance(values, bytes) else np.save(source, values)
    assert message in run("write", "video", source, tmp_path / "data", *options, status=2).stderr


def test_arrays_and_files_do_not_mix(tmp_path):
    np.save(tmp_path / "a.npy", FRAMES[None])
    save_video(tmp_path / "b.mov", FRAMES)
    with pytest.raises(InputError, match=r"mix arrays \(.*a.npy\) with media files \(.*b.mov\)"):
        write_video(tmp_path, tmp_path / "data")


def test_writing_video_does_not_import_torch(tmp_path):
    assert "torch" not in modules_after(
        "write", "video", save_video(tmp_path / "a.mov", FRAMES), tmp_path / "d"
    )
