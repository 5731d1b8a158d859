"""The C code for pictures, against Pillow and NumPy. `make sanitize` runs this too."""

import io
import os

import numpy as np
import pytest
from PIL import Image

from tarlake import native
from tarlake.transforms.pictures import pixels
from tarlake.transforms.pictures.pixels import Box
from tests.conftest import skip_outside_ci
from tests.support.pictures import file_of, photo

ROUNDS = int(os.environ.get("TARLAKE_FUZZ_ROUNDS", 150))


@pytest.fixture
def kernel():
    return native.kernel or skip_outside_ci("no C compiler built the kernel")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def any_box(rng, height, width):
    top = int(rng.integers(height))
    left = int(rng.integers(width))
    return Box(top, left, int(rng.integers(height - top)) + 1, int(rng.integers(width - left)) + 1)


def any_jpeg(rng):
    height = rng.integers(1, 90)
    width = rng.integers(5, 90)
    noise = rng.integers(0, 256, (height, width, 3), np.uint8)
    return file_of(
        noise if rng.random() < 0.4 else photo(height, width),
        "JPEG",
        mode="L" if rng.random() < 0.15 else None,
        quality=int(rng.choice([3, 50, 75, 95, 100])),
        subsampling=int(rng.integers(3)),
        optimize=bool(rng.random() < 0.5),
        restart_marker_blocks=int(rng.choice([0, 0, 1, 3])),
        orientation=int(rng.integers(1, 9)),
    )


def pillows_crop(file, box, sides):
    whole = np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))
    pixels.resize_in_pillow(result := np.empty((1, *sides, 3), np.uint8), whole[None], box)
    return result[0]


def test_any_box_of_a_baseline_jpeg_has_the_very_pixels_of_pillow(kernel, rng):
    for number in range(ROUNDS):
        file = any_jpeg(rng)
        opened = Image.open(io.BytesIO(file))
        assert kernel.measure_jpeg(file) == (opened.height, opened.width, opened.getexif()[0x0112])
        box = any_box(rng, opened.height, opened.width)
        sides = box[2:] if number % 2 else rng.integers(1, 70, 2).tolist()
        result = np.empty((*sides, 3), np.uint8)
        assert kernel.crop_jpeg(result, sides, file, box)
        np.testing.assert_array_equal(result, pillows_crop(file, box, sides))


@pytest.mark.parametrize(
    "options",
    [{"progressive": True}, {"mode": "CMYK"}, {"keep_rgb": True}, {"xmp": b'<a tiff:Orientation="6"/>'}],
)
def test_an_unusual_jpeg_is_left_to_pillow(kernel, options):
    assert kernel.measure_jpeg(file_of(photo(16, 16), "JPEG", **options)) is None


def test_a_jpeg_that_is_cut_anywhere_is_declined(kernel):
    file = file_of(photo(40, 16), "JPEG")
    corner = np.empty((1, 1, 3), np.uint8)
    assert [
        size for size in range(len(file) + 1) if kernel.crop_jpeg(corner, (1, 1), file[:size], (0, 0, 1, 1))
    ] == [len(file)]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_jpeg_with_changed_bytes_is_declined_or_is_one_that_pillow_reads(kernel, rng):
    outcomes = set()
    for _ in range(ROUNDS):
        whole = any_jpeg(rng)
        for _ in range(10):
            file = bytearray(whole)
            for place in rng.integers(min(len(file), rng.choice([700, 10**6])), size=rng.integers(1, 4)):
                file[place] = rng.choice([0, 1, 17, 255, file[place] ^ 1 << rng.integers(8)])
            file = bytes(file)
            measured = kernel.measure_jpeg(file)
            if measured is None:
                outcomes.add("header")
                continue
            box = any_box(rng, min(measured[0], 500), min(measured[1], 500))
            is_decoded = kernel.crop_jpeg(np.empty((9, 7, 3), np.uint8), (9, 7), file, box)
            outcomes.add(is_decoded)
            if is_decoded:
                Image.open(io.BytesIO(file)).load()
    assert outcomes == {"header", False, True}


def test_each_kernel_gives_what_its_python_does(kernel, rng):
    for _ in range(ROUNDS):
        count, height, width = rng.integers(1, (3, 80, 80)).tolist()
        frames = rng.integers(0, 256, (count, height, width, 3), np.uint8)
        steps = np.stack([rng.permutation(4), rng.integers(-2048, 9000, 4)], 1)[: rng.integers(5)]
        sides = rng.integers(1, 100, 2).tolist()
        for ours, oracle, given, shape, arguments in (
            (pixels.mirror, pixels.mirror_in_python, frames, frames.shape, []),
            (pixels.jitter, pixels.jitter_in_python, frames, frames.shape, [steps]),
            (
                pixels.resize,
                pixels.resize_in_pillow,
                frames,
                (count, *sides, 3),
                [any_box(rng, height, width)],
            ),
            (
                pixels.resize,
                pixels.resize_in_pillow,
                frames[..., :1],
                (count, *sides, 1),
                [Box(0, 0, height, width)],
            ),
        ):
            ours(result := np.empty(shape, np.uint8), given, *arguments)
            oracle(expected := np.empty(shape, np.uint8), given, *arguments)
            np.testing.assert_array_equal(result, expected)
        scaling = rng.random((2, 3)).tolist()
        pixels.to_floats(result := np.empty((count, 3, height, width), np.float32), frames, *scaling)
        pixels.to_floats_in_python(expected := np.empty_like(result), frames, *scaling)
        np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_sizes_that_do_not_fit_the_arrays_are_refused(kernel):
    frame = np.zeros((8, 8, 3), np.uint8)
    result = np.zeros((4, 4, 3), np.uint8)
    file = file_of(frame, "JPEG")
    for call, *arguments in (
        (kernel.resize, (4, 4), frame, (8, 8, 3), (5, 0, 4, 4)),
        (kernel.resize, (4, 4), frame, (9, 8, 3), (0, 0, 4, 4)),
        (kernel.resize, (5, 4), frame, (8, 8, 3), (0, 0, 4, 4)),
        (kernel.crop_jpeg, (4, 4), file, (0, -1, 4, 4)),
        (kernel.crop_jpeg, (4, 5), file, (0, 0, 4, 4)),
        (kernel.mirror, frame, 8),
        (kernel.jitter, frame, 64, b""),
        (kernel.to_floats, frame, 64, (1, 1, 1), (0, 0, 0)),
        (kernel.over_white, frame),
    ):
        with pytest.raises(ValueError, match="size"):
            call(result, *arguments)


@pytest.mark.parametrize("count", [0, 1, 15, 256, 1001])
def test_the_kernel_divides_every_byte_by_255_as_numpy_does(kernel, count):
    values = np.arange(count).astype(np.uint8)
    found = np.empty(count, np.float32)
    kernel.over_white(found, values)
    assert found.tobytes() == (values / np.float32(255)).tobytes()
