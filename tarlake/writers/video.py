"""`write video`: clips as the timed field `frames`, from video files or from NumPy arrays."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.media import video as video_files
from tarlake.media.video import Header, Look
from tarlake.shards import h264
from tarlake.workers import each
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.array_files import StoredArray
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.media import clips, growth, video_codec
from tarlake.writers.media.video_codec import USUAL_FPS
from tarlake.writers.units import Output

FIELD = "frames"

_MOST_CHANNELS = 4
_TRIED_FILES = 8


@dataclass(frozen=True)
class _Video(clips.Clip):
    fps: float | None
    header: Header


def write_video(
    sources: Locations,
    url: Location,
    *,
    sample_axis: int | None = None,
    size: int | str | tuple[int, int] | None = None,
    fps: float | None = None,
    gray: bool = False,
    codec: Literal["raw", "h264"] | None = None,
    quality: int | None = None,
    sidecars: bool = False,
    **settings: Unpack[Settings],
) -> int:
    """Store each clip as `frames`: uint8 `[T, H, W]` or `[T, H, W, C]`. Return the new version.

    HDR video is tone-mapped. Depth video keeps its values, as uint16 `[T, H, W]`.

    Args:
        sources: Video files, or `.npy` or `.npz` files of many clips each, or folders or globs of either.
        url: The dataset.
        sample_axis: For arrays, the axis that counts the clips. By default 0, unless time seems to be there.
        size: For video files, the height and width to scale to: `(144, 192)`, `"144x192"`, or one side.
        fps: For video files, the frames a second to keep. Frames are dropped or repeated, never blended.
        gray: For video files, store `[T, H, W]` instead of RGB.
        codec: `h264` stores far fewer bytes, and alters pixels a little. By default raw, or the dataset's.
        quality: For h264, x264's constant rate factor, from 0 (exact) to 51 (smallest). By default 18,
            or in an append that of the first write.
        sidecars: For video files, also store those beside them, such as `clip.txt` and `clip.json`.
    """
    look = Look(video_files.checked_size(size), video_files.checked_fps(fps), bool(gray))
    job = Conversion(url, **settings)
    is_h264 = clips.chosen_codec(job, FIELD, codec, "h264") == "h264"
    quality = video_codec.checked_quality(job, quality, is_h264, "--codec h264")
    assets = video_codec.assets(job, quality)
    options: dict[str, Any] = {"codec": "h264", "quality": quality} if is_h264 else {}
    if clips.find(job, sources, video_files.SUFFIXES):
        clips.refuse(job.sources[0], "an array is stored as it is", size=size, fps=fps, gray=gray)
        clips.refuse(job.sources[0], "an array holds many clips", sidecars=sidecars)
        check = _check_array_for_h264 if is_h264 else _check_array
        stored = partial(_stored, quality, None)
        return clips.write_arrays(job, "video", FIELD, sample_axis, check, 0, stored, options, assets)
    clips.refuse(job.sources[0], "a video file is one clip", sample_axis=sample_axis)
    # Every file is opened first, so that a fault in the last does not cost the whole write.
    headers = each(video_files.header, job.sources, job.workers)
    is_depth = _are_depth(job, headers, is_h264)
    shape = (*(look.size or _common_size(job, headers)), *(() if gray or is_depth else (3,)))
    rates = [look.fps or header.fps for header in headers]
    frame_bytes = math.prod(shape) * _dtype(headers[0]).itemsize
    raw = [header.seconds * (rate or USUAL_FPS) * frame_bytes for header, rate in zip(headers, rates)]
    sizes = [size * video_codec.share_of_raw(quality) for size in raw]
    units = [
        _Video(**vars(clip), fps=rate, header=header)
        for clip, rate, header in zip(clips.of_files(job, sizes, sidecars), rates, headers)
    ]
    if quality is not None:
        tried = units[:: -(-len(units) // _TRIED_FILES)]
        share = statistics.fmean(each(partial(_tried_share, look, shape, quality), tried, job.workers))
        growth.announce(
            job, sum(raw) * share, f"A --quality above {quality}, or a smaller --size, stores less"
        )
    elif is_depth:
        growth.announce(job, sum(raw), "Depth keeps all its bits, so only --size and --fps store less")
    else:
        growth.announce(job, sum(raw), "--codec h264 stores far less")
    stamp = clips.stamp(units)
    return job.run(
        "video",
        {"size": look.size, "fps": look.fps, "gray": look.gray, "sidecars": sidecars or None, **options},
        units,
        partial(_convert, look, shape, quality),
        timed=[FIELD],
        assets=lambda results: assets,
        depends_on=lambda number: stamp,
        rates={FIELD: rates[0]} if rates[0] and len(set(rates)) == 1 else {},
    )


def _stored(quality: int | None, fps: float | None, field: str, frames: NDArray[Any]) -> dict[str, Any]:
    if quality is None:
        return {f"{field}.npy": frames}
    return {f"{field}.mp4": (frames, fps or USUAL_FPS, quality)}


def _tried_share(look: Look, shape: tuple[int, ...], quality: int, video: _Video) -> float:
    frames = video_files.frames(video.source, video.header, look, 1, lambda: None)
    return video_codec.tried_share(next(_pieces(video, frames, shape, h264.GROUP_FRAMES)), video.fps, quality)


def _convert(look: Look, shape: tuple[int, ...], quality: int | None, video: _Video, output: Output) -> None:
    on_dropped = partial(output.skip, "dropped_frame")
    frames = video_files.frames(video.source, video.header, look, output.threads, on_dropped)
    length = max(1, clips.RECORD_BYTES // (math.prod(shape) * _dtype(video.header).itemsize))
    if quality is not None:
        length = video_codec.record_frames(length)
    pieces = _pieces(video, frames, shape, length)
    video.write(output, (_stored(quality, video.fps, FIELD, piece) for piece in pieces), {"fps": video.fps})


def _pieces(
    video: _Video, frames: Iterator[NDArray[Any]], shape: tuple[int, ...], length: int
) -> Iterator[NDArray[Any]]:
    # A record is copied as it is written, so one will do.
    piece = np.empty((length, *shape), _dtype(video.header))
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


def _dtype(header: Header) -> np.dtype[Any]:
    return np.dtype(np.uint16 if header.is_depth else np.uint8)


def _are_depth(job: Conversion, headers: list[Header], is_h264: bool) -> bool:
    kinds = {header.is_depth: source for source, header in zip(job.sources, headers)}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} is depth, or other grey of over 8 bits, but {kinds[False]} is not. Write them as "
            "two datasets."
        )
    if True in kinds and is_h264:
        raise InputError(f"{kinds[True]} is depth of over 8 bits, which h264 would lose. Use --codec raw.")
    return True in kinds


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


def _check_array_for_h264(array: StoredArray, clip: tuple[int, ...]) -> None:
    _check_array(array, clip)
    try:
        h264.check_form(array.dtype, clip)
    except InputError as error:
        raise InputError(f"Each clip of {array.label} {error}. Store it with --codec raw.") from None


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
