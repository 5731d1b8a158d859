"""The frames of a video file, decoded by PyAV: upright, and at any size and rate. Needs the `video` extra."""

import itertools
import math
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.extras import require
from tarlake.media import containers, ffmpeg, pixels
from tarlake.media.ffmpeg import Purpose
from tarlake.media.files import File

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".gif", ".ogv", ".wmv", ".flv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"),
)
VIDEO = Purpose("video", "video")

_MOST_SIDE = 16_384
_MOST_FPS = 1000
_SLACK = 0.001  # seconds: Matroska rounds times to this


class Header(NamedTuple):
    """`size` is the upright height and width. `fps` is None, and `seconds` a guess, if not stated."""

    size: tuple[int, int]
    fps: float | None
    seconds: float
    spans: list[range]  # the bytes of each stream, if files were joined
    is_depth: bool


@dataclass(frozen=True)
class Look:
    """What to make of the frames. None keeps the file's own."""

    size: tuple[int, int] | None
    fps: float | None
    gray: bool


def checked_size(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = size
    if isinstance(size, str):
        match = re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX×,]\s*(\d{1,9}))?\s*", size)
        sides = match and (int(match[1]), int(match[2] or match[1]))
    elif not isinstance(size, Sequence):
        sides = size, size
    if not sides or len(sides) != 2:
        raise InputError(f"The size {size!r} is not a height and a width. Write it like 144x192, or 64.")
    height, width = (whole_number("Each side of size", side, 1, _MOST_SIDE) for side in sides)
    return height, width


def checked_fps(fps: Any) -> float | None:
    if fps is not None and (
        isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < float(fps) <= _MOST_FPS
    ):
        raise InputError(f"fps must be a number above 0 and up to {_MOST_FPS}, not {fps!r}.")
    return None if fps is None else float(fps)


def header(source: File) -> Header:
    """Raises if the file is cut, or its first frame cannot be decoded."""
    spans = containers.streams(source)
    with opened(source, VIDEO, spans[0]) as (container, stream):
        frame = next(container.decode(stream), None)
        if frame is None:
            raise InputError(f"{source} has no frame. Copy it again, or leave it out.")
        if frame.format.name.startswith("grayf"):
            raise InputError(f"{source} has floats for pixels. Store them with `tarlake write array`.")
        rate = stream.average_rate or stream.guessed_rate
        seconds = container.duration / 1e6 if container.duration else len(spans[0]) / 1e5
        seconds *= source.size / len(spans[0])
        fps = float(rate) if rate else None
        return Header(pixels.upright_size(frame), fps, seconds, spans, pixels.is_depth(stream, frame))


def about_how_many(source: File, known: Header, fps: float | None) -> int:
    """The frames that `shown` gives, from the packets alone. Only decoding tells them for certain."""
    count = 0
    for span in known.spans:
        with opened(source, VIDEO, span) as (container, stream):
            count += sum(1 for packet in container.demux(stream) if packet.size and not packet.is_discard)
    if fps is not None:
        count = math.ceil((count / (known.fps or fps) - _SLACK) * fps)
    return max(count, 1)


def frames(
    source: File, known: Header, look: Look, threads: int, on_dropped: Callable[[], None]
) -> Iterator[NDArray[Any]]:
    """Each frame, as a `Painter` gives it."""
    paint = pixels.Painter(look.size, look.gray, known.is_depth, threads)
    for frame, repeats in shown(source, known, look.fps, threads):
        if repeats:
            yield from itertools.repeat(paint(frame), repeats)
        else:
            on_dropped()


def shown(
    source: File, known: Header, fps: float | None, threads: int
) -> Generator[tuple[Any, int], None, None]:
    """Each of PyAV's frames, and how many times it is given.

    With `fps`, frame `n` is the one on show `n / fps` seconds after the first.
    """
    given = 0
    first_format = None
    for frame, end in _timed(source, known.spans, threads):
        first_format = first_format or frame.format.name
        if known.is_depth and frame.format.name != first_format:
            raise InputError(f"{source} changes from depth to {frame.format.name}. Split it there.")
        repeats = 1
        if fps is not None:
            repeats = max(max(math.ceil((end - _SLACK) * fps), 1) - given, 0)
        given += repeats
        yield frame, repeats


@contextmanager
def opened(source: File, purpose: Purpose, span: range | None = None) -> Iterator[tuple[Any, Any]]:
    """A PyAV container, and its first video that is no cover picture."""
    with ffmpeg.opened(source, purpose, span) as container:
        cover = require("av.stream", purpose.extra, "Video").Disposition.attached_pic
        streams = [one for one in container.streams.video if not one.disposition & cover]
        if not streams or streams[0].codec_context is None:
            raise purpose.damaged(source, "FFmpeg finds none that it can decode")
        yield container, streams[0]


def has_only_decoding_times(container: Any) -> bool:
    """Whether the times at which its frames are shown are guesses, which B-frames put out of order."""
    return bool(container.format.name in ("avi", "asf"))


def _timed(source: File, spans: list[range], threads: int) -> Iterator[tuple[Any, float]]:
    """Each frame, with when it leaves the screen: in seconds after the first appears.

    Where the clock is set back, as between joined recordings, a frame follows the one before at once.
    """
    held = None
    start = end = 0.0
    for span in spans:
        origin = None
        for frame, time, duration in _stamped(source, span, threads):
            if time is not None and (origin is None or time - origin < start - _SLACK):
                origin = time - end
            start = end if time is None or origin is None else time - origin
            if held is not None:
                yield held, start
            held = frame
            end = start + duration
    if held is not None:
        yield held, end


def _stamped(source: File, span: range, threads: int) -> Iterator[tuple[Any, float | None, float]]:
    """Each frame with its time, if it has one, and its duration."""
    with opened(source, VIDEO, span) as (container, stream):
        stream.thread_type = "AUTO"
        stream.thread_count = threads
        tick = float(stream.time_base)
        usual = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        by_decoding = has_only_decoding_times(container)
        for frame in _decoded(source, container, stream):
            stamp = frame.dts if by_decoding else frame.pts
            yield frame, None if stamp is None else stamp * tick, (frame.duration or 0) * tick or usual


def _decoded(source: File, container: Any, stream: Any) -> Iterator[Any]:
    count = 0
    for packet in container.demux(stream):
        decoded = packet.decode()
        if packet.is_corrupt or any(frame.is_corrupt for frame in decoded):
            raise InputError(f"{source} is cut or damaged near frame {count:,}. Copy it again.")
        count += len(decoded)
        yield from decoded
