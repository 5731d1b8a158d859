"""A robot's camera as one encoded picture for each row, from a video or from pictures in the table."""

import io
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.shards import pictures
from tarlake.writers.inputs import video_files
from tarlake.writers.inputs.sources import Source

WITHOUT = "leave it out with --camera (name the others) or --no-video"

_SLACK = 0.002  # seconds: containers round times, and timestamps are float32
_USUAL_RATE = 30
_KEPT_MODES = {"jpg": ("L", "RGB"), "png": ("L", "RGB", "RGBA", "I;16")}


class Clip(NamedTuple):
    """An episode's video: a whole file, or the seconds from `start` up to `stop` of one."""

    file: Source
    start: float | None = None
    stop: float | None = None


@dataclass(frozen=True)
class Look:
    """How frames are stored: under which suffix, and at which height and width if not their own."""

    suffix: str
    size: tuple[int, int] | None

    def of_array(self, frame: NDArray[Any]) -> bytes:
        return self._encoded(_pillow().fromarray(frame), self.suffix)

    def of_file(self, file: bytes) -> tuple[bytes, str]:
        """A picture's file and its suffix. Depth needs 16 bits, and so is always PNG."""
        image = _pillow()
        try:
            picture = image.open(io.BytesIO(file), formats=["PNG", "JPEG", "WEBP", "TIFF", "BMP"])
            picture.load()
        except (OSError, SyntaxError, ValueError, image.DecompressionBombError):
            raise InputError("is damaged, or no picture") from None
        suffix = "png" if picture.mode == "I;16" else self.suffix
        if picture.mode.startswith(("I", "F")) and picture.mode not in _KEPT_MODES[suffix]:
            raise InputError(f"has pixels of the kind {picture.mode}, which neither JPEG nor PNG holds")
        if picture.mode not in _KEPT_MODES[suffix]:
            picture = picture.convert("RGB")
        if picture.format == pictures.FORMATS[suffix] and self.size in (None, picture.size[::-1]):
            return file, suffix
        return self._encoded(picture, suffix), suffix

    def _encoded(self, picture: Any, suffix: str) -> bytes:
        if self.size is not None:
            kinds = _pillow().Resampling  # a blend of two depths would be a surface that is not there
            picture = picture.resize(
                self.size[::-1], kinds.NEAREST if picture.mode == "I;16" else kinds.BILINEAR
            )
        return pictures.encode(picture, suffix)


def pixels_of(file: Source) -> int:
    with video_files.opened(file, "robot", WITHOUT) as (_, stream):
        return int(stream.width * stream.height)


def frames(
    clip: Clip, times: NDArray[np.float64], threads: int, on_unused: Callable[[int], None]
) -> Generator[NDArray[np.uint8], None, None]:
    """An RGB frame for each row, whose `times` are in seconds from the clip's start.

    A clip with as many frames as there are rows gives them in order. Any other gives the nearest in time.
    """
    with video_files.opened(clip.file, "robot", WITHOUT) as (container, stream):
        stream.thread_count = threads
        wanted, unused = _matched(clip, container, stream, times)
        on_unused(unused)
        _seek(container, stream, wanted[0])
        given = 0
        for packet in container.demux(stream):
            for frame in packet.decode():
                if packet.is_corrupt or frame.is_corrupt:
                    raise video_files.damaged(clip.file, f"near {frame.time} s", WITHOUT)
                while frame.pts == wanted[given]:
                    yield frame.to_ndarray(format="rgb24")
                    if (given := given + 1) == len(wanted):
                        return
        seconds = float(wanted[given] * stream.time_base)
        raise video_files.damaged(clip.file, f"its frame at {seconds:.3f} s does not decode", WITHOUT)


def _matched(clip: Clip, container: Any, stream: Any, times: NDArray[np.float64]) -> tuple[list[int], int]:
    """The stamp of each row's frame, and how many of the clip's frames have no row."""
    tick = float(stream.time_base)
    period = 1 / float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
    start = -math.inf if clip.start is None else clip.start - period / 2
    stop = math.inf if clip.stop is None else clip.stop - period / 2
    if clip.start:
        _seek(container, stream, int(max(start, 0) / tick))
    found = []
    for packet in container.demux(stream):
        if packet.dts is not None and packet.dts * tick >= stop:  # no frame is shown before it is decoded
            break
        if packet.pts is not None and not packet.is_discard and start <= packet.pts * tick < stop:
            found.append(packet.pts)
    stamps = np.sort(found)
    if len(stamps) == len(times):
        return stamps.tolist(), 0
    if len(stamps) and (np.diff(times) >= 0).all() and (len(times) == 1 or times[-1] > times[0]):
        shown = stamps * tick - (stamps[0] * tick if clip.start is None else clip.start)
        nearest = ((shown[1:] + shown[:-1]) / 2).searchsorted(times)
        if (np.abs(shown[nearest] - times) <= period / 2 + _SLACK).all():
            return stamps[nearest].tolist(), len(stamps) - len(np.unique(nearest))
    place = "" if clip.start is None else f" from {clip.start:.3f} s on"
    raise InputError(
        f"{clip.file} has {len(stamps):,} frames{place} for an episode of {len(times):,} rows, and their "
        f"timestamps do not find one for every row. Copy it again, or {WITHOUT}."
    )


def _seek(container: Any, stream: Any, stamp: int) -> None:
    """To a key frame from which the frame of `stamp` decodes."""
    # Seeking goes by the time of decoding, so it can land on a key frame that is shown later.
    target = stamp
    while True:
        container.seek(target, stream=stream)
        packet = next(container.demux(stream))
        if packet.pts is None or packet.dts is None or packet.pts <= stamp or packet.dts > target:
            break
        target = packet.dts - 1
        if target < 0:
            break
    container.seek(max(target, min(stamp, 0)), stream=stream)


def _pillow() -> Any:
    return require("PIL.Image", "robot", "Storing a robot's cameras")
