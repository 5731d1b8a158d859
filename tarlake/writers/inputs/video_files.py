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
from tarlake.writers.inputs.containers import check_whole
from tarlake.writers.inputs.sources import Source

SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".gif", ".ogv", ".mpg", ".mpeg", ".wmv", ".flv")

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R BT.601, in 65,536ths
_MOST_SIDE = 16_384
_SLACK = 0.001  # seconds: Matroska rounds times to this
# A playlist would have FFmpeg open whatever files and URLs it names.
_OPTIONS = {"protocol_whitelist": "none"}


class Header(NamedTuple):
    """`size` is the upright height and width. `fps` is None, and `seconds` a guess, if not stated."""

    size: tuple[int, int]
    fps: float | None
    seconds: float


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
    with source.open() as file:
        check_whole(source, file)
    with opened(source) as (container, stream):
        frame = next(container.decode(stream), None)
        if frame is None:
            raise InputError(f"{source} has no frame. Copy it again, or leave it out.")
        size = (frame.width, frame.height) if _turns(frame) % 2 else (frame.height, frame.width)
        rate = stream.average_rate or stream.guessed_rate
        seconds = container.duration / 1e6 if container.duration else source.size / 1e5
        return Header(size, float(rate) if rate else None, seconds)


def frames(
    source: Source, look: Look, threads: int, on_dropped: Callable[[], None]
) -> Iterator[NDArray[np.uint8]]:
    """Each frame as `[H, W, 3]` in RGB, or `[H, W]`.

    With `look.fps`, frame `n` is the one on show `n / fps` seconds after the first.
    """
    with opened(source) as (container, stream):
        stream.thread_type, stream.thread_count = "AUTO", threads
        reformatter = require("av.video.reformatter", "video", "Video").VideoReformatter()  # it keeps tables
        given = 0
        for frame, end in _timed(source, container, stream):
            repeats = 1 if look.fps is None else max(math.ceil((end - _SLACK) * look.fps), 1) - given
            if repeats <= 0:
                on_dropped()
                continue
            given += repeats
            picture = _picture(frame, look, reformatter)
            yield from (picture for _ in range(repeats))


@contextmanager
def opened(
    source: Source, extra: str = "video", otherwise: str = "leave it out"
) -> Iterator[tuple[Any, Any]]:
    """A PyAV container, and its first video that is no cover picture. Errors end with `otherwise`."""
    av = require("av", extra, "Reading video files")
    try:
        with source.open() as file, av.open(file, options=_OPTIONS, metadata_errors="replace") as container:
            cover = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover]
            if not streams or streams[0].codec_context is None:
                raise damaged(source, "FFmpeg finds none that it can decode", otherwise)
            yield container, streams[0]
    except (av.FFmpegError, OSError) as error:
        raise damaged(source, error.strerror or str(error), otherwise) from None


def damaged(source: Source, reason: str, otherwise: str) -> InputError:
    return InputError(
        f"{source} is cut, damaged or no video ({reason}). Copy it again (in a clone, `git lfs pull`), or "
        f"{otherwise}."
    )


def _timed(source: Source, container: Any, stream: Any) -> Iterator[tuple[Any, float]]:
    """Each frame, with when it leaves the screen: in seconds after the first appears."""
    usual = 1 / float(stream.guessed_rate or stream.average_rate or 25)
    held, origin, end = None, None, 0.0
    for number, frame in enumerate(_decoded(source, container, stream)):
        if origin is None and frame.time is not None:
            origin = frame.time - end
        start = end if frame.time is None else frame.time - origin
        if number:
            yield held, start
        held, end = frame, start + (float(frame.duration * stream.time_base) if frame.duration else usual)
    if held is not None:
        yield held, end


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
