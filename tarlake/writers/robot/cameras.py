"""A robot's camera as one picture for each row, from a video or from pictures in the table."""

import io
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.media import pixels, video
from tarlake.media.ffmpeg import Purpose
from tarlake.shards import pictures
from tarlake.writers.inputs import pointers
from tarlake.writers.inputs.sources import Source

WITHOUT = "leave it out with --camera (name the others) or --no-video"

# The bytes of a file or, for a field that is a video, pixels. With the suffix of that field.
Frame: TypeAlias = tuple[bytes | NDArray[Any], str]

_VIDEO = Purpose("video", "robot", WITHOUT)
_SLACK = 0.002  # seconds: containers round times, and timestamps are float32
_USUAL_RATE = 30
_KEPT_MODES = {"jpg": ("L", "RGB"), "png": ("L", "RGB", "RGBA", "I;16"), "mp4": ("L", "RGB")}


class Clip(NamedTuple):
    """An episode's video: a whole file, or the seconds from `start` up to `stop` of one.

    Some programs give the last frame's time as `stop`. A frame there `may_be_last` unless it begins another.
    """

    file: Source
    start: float | None = None
    stop: float | None = None
    may_be_last: bool = False
    is_depth: bool = False  # as `meta/` declares it


@dataclass(frozen=True)
class Look:
    """How frames are stored: under which suffix, and at which height and width if not their own."""

    suffix: str
    size: tuple[int, int] | None
    quality: int | None = None  # of h264

    def of_array(self, frame: NDArray[Any]) -> Frame:
        """As `of_file`, for a video's frame."""
        suffix = "png" if frame.dtype == np.uint16 else self.suffix
        if suffix == "mp4" and self.size in (None, frame.shape[:2]):
            return frame, suffix
        return self._encoded(_pillow().fromarray(frame), suffix), suffix

    def of_file(self, file: bytes) -> Frame:
        """A picture as it is to be stored. Depth needs 16 bits, and so is always PNG."""
        image = _pillow()
        pointers.refuse("names a file that", file)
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
        if picture.format == pictures.FORMATS.get(suffix) and self.size in (None, picture.size[::-1]):
            return file, suffix
        return self._encoded(picture, suffix), suffix

    def _encoded(self, picture: Any, suffix: str) -> bytes | NDArray[Any]:
        if self.size is not None:
            kinds = _pillow().Resampling  # a blend of two depths would be a surface that is not there
            picture = picture.resize(
                self.size[::-1], kinds.NEAREST if picture.mode == "I;16" else kinds.BILINEAR
            )
        return np.asarray(picture) if suffix == "mp4" else pictures.encode(picture, suffix)


def pixels_of(file: Source) -> int:
    with video.opened(file, _VIDEO) as (_, stream):
        return int(stream.width * stream.height)


def times_of(file: Source) -> list[float]:
    """The second at which each frame is shown, in order."""
    with video.opened(file, _VIDEO) as (container, stream):
        stamps = _stamps(container, stream, math.inf)
        return list((stamps * float(stream.time_base)).tolist())


def frames(
    clip: Clip, times: NDArray[np.float64], threads: int, on_unused: Callable[[int], None]
) -> Generator[NDArray[Any], None, None]:
    """A frame for each row, whose `times` are in seconds from the clip's start. It is RGB, or uint16 depth.

    A clip with as many frames as there are rows gives them in order. Any other gives the nearest in time.
    """
    with video.opened(clip.file, _VIDEO) as (container, stream):
        stream.thread_count = threads
        wanted, unused = _matched(clip, container, stream, times)
        on_unused(unused)
        given = 0
        paint = None
        for stamp, frame in _decoded(clip.file, container, stream, wanted[0]):
            paint = paint or pixels.Painter(
                None, False, pixels.is_depth(stream, frame, clip.is_depth), threads
            )
            while stamp == wanted[given]:
                yield paint(frame)
                if (given := given + 1) == len(wanted):
                    return
        seconds = float(wanted[given] * stream.time_base)
        raise _VIDEO.damaged(clip.file, f"its frame at {seconds:.3f} s does not decode")


def _decoded(file: Source, container: Any, stream: Any, first: int) -> Iterator[tuple[int | None, Any]]:
    """Each frame with its stamp, from that of `first` or an earlier one on."""
    counted = None
    if video.has_only_decoding_times(container):  # so a frame is known only by its number
        container.seek(0, stream=stream)
        counted = iter(_stamps(container, stream, math.inf).tolist())
        container.seek(0, stream=stream)
    else:
        _seek(container, stream, first)
    for packet in container.demux(stream):
        for frame in packet.decode():
            if packet.is_corrupt or frame.is_corrupt:
                raise _VIDEO.damaged(file, f"near {frame.time} s")
            yield frame.pts if counted is None else next(counted, None), frame


def _stamps(container: Any, stream: Any, stop: float) -> NDArray[np.int64]:
    """In order, those of the frames from the container's place on: at least all before the second `stop`."""
    tick = float(stream.time_base)
    by_decoding = video.has_only_decoding_times(container)
    found = []
    for packet in container.demux(stream):
        if packet.dts is not None and packet.dts * tick >= stop:  # no frame is shown before it is decoded
            break
        stamp = packet.dts if by_decoding else packet.pts
        if stamp is not None and not packet.is_discard:
            found.append(stamp)
    return np.sort(np.array(found, np.int64))


def _matched(clip: Clip, container: Any, stream: Any, times: NDArray[np.float64]) -> tuple[list[int], int]:
    """The stamp of each row's frame, and how many of the clip's frames have no row."""
    tick = float(stream.time_base)
    period = 1 / float(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
    start = -math.inf if clip.start is None else clip.start - period / 2
    stop = math.inf if clip.stop is None else clip.stop - period / 2
    if clip.start:
        _seek(container, stream, int(max(start, 0) / tick))
    reach = stop + period * clip.may_be_last
    stamps = _stamps(container, stream, reach)
    stamps = stamps[(start <= stamps * tick) & (stamps * tick < reach)]
    for own in (stamps[stamps * tick < stop], stamps):
        if len(own) == len(times):
            return own.tolist(), 0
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
