"""Colours, orientation, HDR and depth, against the numbers of their standards."""

import json

import av
import numpy as np
import pytest
from PIL import Image

import tarlake
from tarlake import InputError
from tarlake.writers.robot import write_robot
from tarlake.writers.video import write_video
from tests.support import lerobot
from tests.support.media import noise, save_video

COLOURS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [10, 10, 10], [250, 250, 250], [128] * 3])
WEIGHTS = {"BT.709": (1, 0.2126, 0.0722), "BT.601": (6, 0.299, 0.114), "BT.2020": (9, 0.2627, 0.0593)}
DEPTH = np.random.default_rng(0).integers(1024, size=(16, 32), dtype=np.uint16)


def save_planes(path, planes, pixels, codec="ffv1", count=1, options=None, **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = av.VideoFrame(*planes[0].shape[::-1], pixels)
    for plane, values in zip(frame.planes, planes):
        np.ndarray(values.shape, values.dtype, plane, strides=(plane.line_size, values.itemsize))[...] = (
            values
        )
    with av.open(path, "w", "matroska") as container:
        stream = container.add_stream(codec, 10, options, width=frame.width, height=frame.height)
        stream.pix_fmt = pixels
        for name, value in tags.items():
            setattr(stream, name, value)
            setattr(frame, name, value)
        for frame.pts in range(count):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def bars(signals, matrix, is_full=False, bits=8):
    """The planes of bars of 16×16, from R'G'B' of 0 to 1."""
    _, red, blue = WEIGHTS[matrix]
    luma = signals @ [red, 1 - red - blue, blue]
    chroma = np.array([(signals[:, 2] - luma) / (2 - 2 * blue), (signals[:, 0] - luma) / (2 - 2 * red)])
    levels = [255 * luma, *(128 + 255 * chroma)] if is_full else [16 + 219 * luma, *(128 + 224 * chroma)]
    whole = np.rint(np.array(levels) * 2 ** (bits - 8)).astype(np.uint8 if bits == 8 else np.uint16)
    return [np.tile(plane.repeat(16), (16, 1)) for plane in whole]


def first_frame(source, url, **options):
    write_video(source, url, mode="overwrite", workers=1, **options)
    return tarlake.open(url)[0]["frames"][0]


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", WEIGHTS)
def test_colours_are_those_of_the_files_matrix_and_range(tmp_path, matrix, is_full):
    tags = {"colorspace": WEIGHTS[matrix][0], "color_range": 1 + is_full}
    source = save_planes(tmp_path / "a.mkv", bars(COLOURS / 255, matrix, is_full), "yuv444p", **tags)
    assert np.abs(first_frame(source, tmp_path / "data")[8, 8::16] - COLOURS).max() <= 2
    scaled = first_frame(source, tmp_path / "data", size="32x192", codec="h264")
    assert np.abs(scaled[16, 16::32] - COLOURS).max() <= 4


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_turned_and_mirrored_as_the_file_says(tmp_path, degrees, is_mirrored):
    picture = noise(4, 6, 3)
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("png", 10, width=6, height=4, pix_fmt="rgb24")
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)) + stream.encode())
    wanted = np.rot90(picture, degrees // 90)
    wanted = np.fliplr(wanted) if is_mirrored else wanted
    np.testing.assert_array_equal(first_frame(tmp_path / "a.mov", tmp_path / "data"), wanted)
    np.testing.assert_array_equal(
        first_frame(tmp_path / "a.mov", tmp_path / "data", size=wanted.shape[:2]), wanted
    )


@pytest.mark.parametrize(
    ("transfer", "greys", "red"),
    # By ITU-R BT.2408: black, a grey card (26 nits), white (203 nits) and 1,000 nits. Then BT.709's red.
    [
        (16, [0, 0.38, 0.58, 0.7518], [0.4136, 0.2348, 0.1491]),
        (18, [0, 0.38, 0.75, 1], [0.5003, 0.1660, 0.0809]),
    ],
)
def test_hdr_is_tone_mapped(tmp_path, transfer, greys, red):
    signals = np.array([*([grey] * 3 for grey in greys), red])
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "color_range": 1}
    source = save_planes(tmp_path / "a.mkv", bars(signals, "BT.2020", bits=10), "yuv444p10le", **tags)
    black, card, white, glare, colour = first_frame(source, tmp_path / "data")[8, 8::16].astype(int)
    assert black.max() <= 2
    assert np.abs(card - 255 * (26 / 203) ** (1 / 2.4)).max() <= 2
    assert 220 < white.min() <= white.max() < glare.min() - 15
    assert glare.max() < 255
    assert colour[0] > 120 > 20 > colour[1:].max()


@pytest.mark.parametrize(
    ("pixels", "codec", "options", "scale"),
    [("gray16le", "ffv1", {}, 64), ("gray12le", "ffv1", {}, 4), ("gray10le", "libx264", {"qp": "0"}, 1)],
)
def test_depth_keeps_its_bits_and_is_never_blended(tmp_path, pixels, codec, options, scale):
    depth = DEPTH * scale
    source = save_planes(tmp_path / "a.mkv", [depth], pixels, codec, options=options)
    np.testing.assert_array_equal(first_frame(source, tmp_path / "data"), depth, strict=True)
    wanted = np.asarray(Image.fromarray(depth).resize((12, 5), Image.Resampling.NEAREST))
    np.testing.assert_array_equal(first_frame(source, tmp_path / "data", size="5x12"), wanted)


def test_depth_is_refused_as_h264_and_among_colour(tmp_path):
    depth = save_planes(tmp_path / "a.mkv", [DEPTH], "gray16le")
    with pytest.raises(InputError, match=r"a\.mkv is depth of over 8 bits, which h264 would lose"):
        write_video(depth, tmp_path / "data", codec="h264")
    with pytest.raises(InputError, match=r"a\.mkv is depth.* but .*b\.mov is not"):
        write_video([depth, save_video(tmp_path / "b.mov", noise(1, 16, 32, 3))], tmp_path / "data")


def test_a_robots_camera_that_is_declared_depth_keeps_its_luma(tmp_path):
    folder = lerobot.v2(tmp_path / "robot", [lerobot.episode(0, 3)], [lerobot.CAMERA])
    flat = np.full((8, 16), 512, np.uint16)
    lerobot.video_path(folder, 0).unlink()
    save_planes(
        lerobot.video_path(folder, 0).with_suffix(".mkv"), [DEPTH, flat, flat], "yuv420p10le", count=3
    )
    described = json.loads((folder / "meta/info.json").read_text())
    described["features"][lerobot.CAMERA]["info"] = {"video.is_depth_map": True}
    lerobot.put(folder / "meta/info.json", [described])
    write_robot(folder, tmp_path / "data", frames="h264")
    np.testing.assert_array_equal(
        tarlake.open(tmp_path / "data")[0][lerobot.CAMERA], [DEPTH] * 3, strict=True
    )
