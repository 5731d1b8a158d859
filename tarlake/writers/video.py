"""`write video`: clips as the timed uint8 field `frames`, from video files or from NumPy arrays."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.workers import each
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs import video_files
from tarlake.writers.inputs.array_files import StoredArray
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.inputs.video_files import Header, Look
from tarlake.writers.media import clips
from tarlake.writers.units import Output

FIELD = "frames"

_MOST_CHANNELS = 4
_MOST_FPS = 1000
_USUAL_FPS = 25


@dataclass(frozen=True)
class _Video(clips.Clip):
    fps: float | None
    spans: list[range]


def write_video(
    sources: Locations,
    url: Location,
    *,
    sample_axis: int | None = None,
    size: int | str | tuple[int, int] | None = None,
    fps: float | None = None,
    gray: bool = False,
    **settings: Unpack[Settings],
) -> int:
    """Store each clip as `frames`: uint8 `[T, H, W]` or `[T, H, W, C]`. Return the new version.

    Args:
        sources: Video files, or `.npy` or `.npz` files of many clips each, or folders or globs of either.
        url: The dataset.
        sample_axis: For arrays, the axis that counts the clips. By default 0, unless time seems to be there.
        size: For video files, the height and width to scale to: `(144, 192)`, `"144x192"`, or one side.
        fps: For video files, the frames a second to keep. Frames are dropped or repeated, never blended.
        gray: For video files, store `[T, H, W]` instead of RGB.
    """
    look = Look(video_files.checked_size(size), _checked_fps(fps), bool(gray))
    job = Conversion(url, **settings)
    if clips.find(job, sources, video_files.SUFFIXES):
        clips.refuse(job.sources[0], "an array is stored as it is", size=size, fps=fps, gray=gray)
        return clips.write_arrays(job, "video", FIELD, sample_axis, _check_array, usual_rows=0)
    clips.refuse(job.sources[0], "a video file is one clip", sample_axis=sample_axis)
    # Every file is opened first, so that a fault in the last does not cost the whole write.
    headers = each(video_files.header, job.sources, job.workers)
    shape = (*(look.size or _common_size(job, headers)), *(() if gray else (3,)))
    rates = [look.fps or header.fps for header in headers]
    sizes = (header.seconds * (rate or _USUAL_FPS) * math.prod(shape) for header, rate in zip(headers, rates))
    units = [
        _Video(**vars(clip), fps=rate, spans=header.spans)
        for clip, rate, header in zip(clips.of_files(job, sizes), rates, headers)
    ]
    options = {"size": look.size, "fps": look.fps, "gray": look.gray}
    return job.run("video", options, units, partial(_convert, look, shape), timed=[FIELD])


def _convert(look: Look, shape: tuple[int, ...], video: _Video, output: Output) -> None:
    on_dropped = partial(output.skip, "dropped_frame")
    frames = video_files.frames(video.source, video.spans, look, output.threads, on_dropped)
    video.write(output, FIELD, _pieces(video, frames, shape), {"fps": video.fps})


def _pieces(video: _Video, frames: Iterator[NDArray[Any]], shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    length = max(1, clips.RECORD_BYTES // math.prod(shape))
    piece = np.empty((length, *shape), np.uint8)  # a record is copied as it is written, so one will do
    for first in itertools.count(0, length):
        count = 0
        for count, frame in enumerate(itertools.islice(frames, length), 1):
            if frame.shape != shape:
                raise InputError(
                    f"{video.source} changes from {_spelled(shape)} to {_spelled(frame.shape)} at frame "
                    f"{first + count - 1:,}. Scale all frames alike with --size."
                )
            piece[count - 1] = frame
        if not count:
            return
        yield piece[:count]


def _common_size(job: Conversion, headers: list[Header]) -> tuple[int, int]:
    size, where = headers[0].size, str(job.sources[0])
    stored = job.base.fields.get(FIELD) if job.base else None
    if stored is not None and len(stored.shape or ()) > 2:
        size, where = (stored.shape or ())[1:3], "the dataset"  # type: ignore[assignment]
    for source, header in zip(job.sources, headers):
        if header.size != size:
            raise InputError(
                f"{source} has frames of {_spelled(header.size)}, but {where} has {_spelled(size)}. "
                f"Scale them alike, as with --size {_spelled(size)}."
            )
    return size


def _spelled(shape: Sequence[int]) -> str:
    return f"{shape[0]}x{shape[1]}"


def _checked_fps(fps: Any) -> float | None:
    if fps is not None and (
        isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < float(fps) <= _MOST_FPS
    ):
        raise InputError(f"fps must be a number above 0 and up to {_MOST_FPS}, not {fps!r}.")
    return None if fps is None else float(fps)


def _check_array(array: StoredArray, clip: tuple[int, ...]) -> None:
    if array.dtype != np.uint8:
        raise InputError(
            f"{array.label} holds {array.dtype}, but frames are uint8 from 0 to 255. Scale, round and "
            "convert them, or keep them as they are with `tarlake write array --timed`."
        )
    if len(clip) not in (3, 4):
        raise InputError(
            f"{array.label} has the shape {list(array.shape)}, but video is [N, T, H, W] or [N, T, H, W, C], "
            "with N at --sample-axis. Save a single clip as `clip[None]`, and images as `images[:, None]`."
        )
    if len(clip) == 4 and clip[3] > _MOST_CHANNELS and min(clip[:2]) <= _MOST_CHANNELS:
        raise InputError(
            f"{array.label} has clips of {list(clip)}, which seem to have their channels first. Move those "
            "to the last axis with `numpy.moveaxis`, or keep them there with `tarlake write array --timed`."
        )
