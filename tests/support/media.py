"""Clips, video files and sound files for tests."""

import wave
from fractions import Fraction

import av
import numpy as np


def moving_digits(shared, count, frames=20):
    """Real digits that drift over 64×64, as `[T, N, H, W]` like Moving MNIST."""
    digits = np.loadtxt(shared / "video/mnist_5k.csv.gz", np.uint8, delimiter=",", max_rows=count)
    clips, rng = np.zeros((frames, count, 64, 64), np.uint8), np.random.default_rng(0)
    for number, digit in enumerate(digits[:, :784].reshape(-1, 28, 28)):
        for frame, (y, x) in enumerate(np.linspace(*rng.integers(37, size=(2, 2)), frames).astype(int)):
            clips[frame, number, y : y + 28, x : x + 28] = digit
    return clips


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def scene(count, height, width):
    """Waves of colour that drift, which a codec treats much like a real picture."""
    time, down, across, channel = np.ogrid[:count, :height, :width, :3]
    return (128 + 90 * np.sin((across + time) / 17 + down / (13 + 4 * channel) + 2 * channel)).astype(
        np.uint8
    )


def decibels(found, wanted):
    """The peak signal to noise ratio of 8-bit pixels."""
    return 10 * np.log10(255**2 / max(np.mean((found.astype(np.float32) - wanted) ** 2), 1e-9))


def save_video(path, frames, codec="png", pixels="rgb24", rate=10, rotation=0, **options):
    """By default without loss."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=Fraction(rate))
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], pixels
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def save_wave(path, samples, rate):
    """int16 `[T]` or `[T, C]`."""
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return path


def tone(length, *channels):
    return np.random.default_rng(length).integers(-9000, 9000, (length, *channels), np.int16)
