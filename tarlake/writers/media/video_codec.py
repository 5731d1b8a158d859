"""How `write video` and `write robot` are told to store frames as h264."""

from typing import Any

from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.shards import h264

USUAL_FPS = 25

_MANY_FRAMES = 64
_SHARE = 1 / 16  # more than is usual, so that encoding is spread over more parts
_LOSSLESS_SHARE = 1 / 2


def checked_quality(quality: Any, is_h264: bool, flag: str) -> int | None:
    """x264's constant rate factor, or None for frames that are stored in another way. `flag` chooses h264."""
    if quality is None:
        return h264.QUALITY if is_h264 else None
    if not is_h264:
        raise InputError(f"--quality applies only to h264. Pass {flag}, or drop it.")
    return whole_number("quality, where less is better,", quality, h264.LOSSLESS, h264.WORST_QUALITY)


def record_frames(most: int) -> int:
    """The frames of a record of h264, where a raw one has `most`. A short group wastes a key frame."""
    if most >= _MANY_FRAMES:
        return most
    return max(most - most % h264.GROUP_FRAMES, h264.GROUP_FRAMES)


def tried_share(group: NDArray[Any], fps: float | None, quality: int) -> float:
    """How much of their bytes these frames take."""
    _, edges = h264.encode(group, fps or USUAL_FPS, quality)
    return (edges[-1] - edges[0]) / group.nbytes


def share_of_raw(quality: int | None) -> float:
    """About how much of the frames' bytes is stored, for the planning of parts."""
    if quality is None:
        return 1
    return _LOSSLESS_SHARE if quality == h264.LOSSLESS else _SHARE
