"""The frames of a video file, decoded by PyAV: upright, and at any size and rate. Needs the `video` extra."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.extras import require
from tarlake.writers.inputs import containers, ffmpeg
from tarlake.writers.inputs.ffmpeg import Purpose
from tarlake.writers.inputs.sources import Source

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".gif", ".ogv", ".wmv", ".flv", ".mxf"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".y4m", ".h264", ".h265", ".hevc"),
)
VIDEO = Purpose("video", "video")

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R BT.601, in 65,536ths
_MOST_SIDE = 16_384
_SLACK = 0.001  # seconds: Matroska rounds times to this


class Header(NamedTuple):
    """`size` is the upright height and width. `fps` is None, and `seconds` a guess, if not stated."""

    size: tuple[int, int]
    fps: float | None
    seconds: float
    spans: list[range]  # the bytes of each stream, if files were joined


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


def header(source: Source) -> Header:
    """Raises if the file is cut, or its first frame cannot be decoded."""
    spans = containers.streams(source)
    with opened(source, VIDEO, spans[0]) as (container, stream):
        frame = next(container.decode(stream), None)
        if frame is None:
            raise InputError(f"{source} has no frame. Copy it again, or leave it out.")
        size = (frame.width, frame.height) if _turns(frame) % 2 else (frame.height, frame.width)
        rate = stream.average_rate or stream.guessed_rate
        seconds = container.duration / 1e6 if container.duration else len(spans[0]) / 1e5
        return Header(size, float(rate) if rate else None, seconds * source.size / len(spans[0]), spans)


def frames(
    source: Source, spans: list[range], look: Look, threads: int, on_dropped: Callable[[], None]
) -> Iterator[NDArray[np.uint8]]:
    """Each frame of the streams at `spans`, as `[H, W, 3]` in RGB, or `[H, W]`.

    With `look.fps`, frame `n` is the one on show `n / fps` seconds after the first.
    """
    reformatter = require("av.video.reformatter", "video", "Video").VideoReformatter()  # it keeps tables
    given = 0
    for frame, end in _timed(source, spans, threads):
        repeats = 1 if look.fps is None else max(math.ceil((end - _SLACK) * look.fps), 1) - given
        if repeats <= 0:
            on_dropped()
            continue
        given += repeats
        picture = _picture(frame, look, reformatter)
        yield from (picture for _ in range(repeats))


@contextmanager
def opened(source: Source, purpose: Purpose, span: range | None = None) -> Iterator[tuple[Any, Any]]:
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


def _timed(source: Source, spans: list[range], threads: int) -> Iterator[tuple[Any, float]]:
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


def _stamped(source: Source, span: range, threads: int) -> Iterator[tuple[Any, float | None, float]]:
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


def _decoded(source: Source, container: Any, stream: Any) -> Iterator[Any]:
    count = 0
    for packet in container.demux(stream):
        decoded = packet.decode()
        if packet.is_corrupt or any(frame.is_corrupt for frame in decoded):
            raise InputError(f"{source} is cut or damaged near frame {count:,}. Copy it again.")
        count += len(decoded)
        yield from decoded


def _turns(frame: Any) -> int:
    """The quarter turns to the left that make it upright, as a phone records them."""
    return int(round(frame.rotation / 90) % 4)


def _picture(frame: Any, look: Look, reformatter: Any) -> NDArray[np.uint8]:
    turns, options = _turns(frame), {}
    if look.size is not None:
        height, width = look.size[::-1] if turns % 2 else look.size
        if (height, width) != (frame.height, frame.width):
            options = {"height": height, "width": width, "interpolation": "BICUBIC"}
    # FFmpeg's way from RGB to gray goes through a narrower range, and so alters pixels that are gray already.
    has_luma = look.gray and not (frame.format.is_rgb or frame.format.has_palette)
    picture: NDArray[Any]
    picture = reformatter.reformat(frame, format="gray" if has_luma else "rgb24", **options).to_ndarray()
    if look.gray and not has_luma:
        picture = ((picture @ _LUMA + (1 << 15)) >> 16).astype(np.uint8)
    upright: NDArray[np.uint8] = np.rot90(picture, turns)
    return upright
