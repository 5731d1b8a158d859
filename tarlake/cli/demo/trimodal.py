"""Vision, audio and text: drifting spots, made-up features and sentences, masked and zipped."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo import text
from tarlake.cli.demo.tour import Tour
from tarlake.readers.streams.zip import Zip
from tarlake.writers.audio import write_audio
from tarlake.writers.video import write_video

_CLIPS, _FRAMES, _SIDE = 256, 10, 64
_ROWS, _WIDTH = 50, 64


def tour(scratch: Path, url: str) -> Tour:
    urls = [f"{url}-{name}" for name in ("vision", "audio", "text")]
    rng = np.random.default_rng(0)
    np.save(scratch / "clips.npy", _spots(rng))
    np.save(scratch / "features.npy", rng.standard_normal((_CLIPS, _ROWS, _WIDTH), np.float32).cumsum(axis=1))
    write_video(scratch / "clips.npy", urls[0], sample_axis=1, mode="overwrite")
    write_audio(scratch / "features.npy", urls[1], mode="overwrite")
    text.tour(scratch, urls[2])
    vision, audio, words = map(tarlake.open, urls)

    def stream() -> Zip:
        settings: dict[str, Any] = {"batch_size": 32, "drop_last": True, "rank": 0, "world_size": 1}
        return tarlake.zip(
            vision.windows(5, stride=_FRAMES).stream(**settings).map(T.PatchMask(strategy="tube")),
            audio.stream(**settings).map(T.FeatureMask(strategy="span", span_length=5)),
            words.windows(64 + 1).stream(**settings).map(T.NextToken()),
        )

    return Tour(urls, stream, _caption)


def _spots(rng: np.random.Generator) -> NDArray[np.uint8]:
    """`[T, N, H, W]`, with time first as in Moving MNIST."""
    starts, speeds = rng.uniform(16, _SIDE - 16, (2, 1, _CLIPS, 1)), rng.uniform(-2, 2, (2, 1, _CLIPS, 1))
    y, x = np.exp(-(((np.arange(_SIDE) - starts - speeds * np.arange(_FRAMES)[:, None, None]) / 6) ** 2))
    frames: NDArray[np.uint8] = (255 * y[..., :, None] * x[..., None, :]).astype(np.uint8)
    return frames


def _caption(step: Any) -> str:
    rows = set(step[1]["mask_idx"][0].tolist())
    return "The first clip's audio is masked at " + "".join(".#"[row in rows] for row in range(_ROWS))
