"""How `write video` and `write robot` are told to store frames as h264."""

from typing import Any

from tarlake.errors import InputError, whole_number
from tarlake.shards import h264

USUAL_FPS = 25

_SHARE = 1 / 16  # more than is usual, so that encoding is spread over more parts
_LOSSLESS_SHARE = 1 / 2


def checked_quality(quality: Any, is_h264: bool, flag: str) -> int | None:
    """x264's constant rate factor, or None for frames that are stored in another way. `flag` chooses h264."""
    if quality is None:
        return h264.QUALITY if is_h264 else None
    if not is_h264:
        raise InputError(f"--quality applies only to h264. Pass {flag}, or drop it.")
    return whole_number("quality, where less is better,", quality, h264.LOSSLESS, h264.WORST_QUALITY)


def share_of_raw(quality: int | None) -> float:
    """About how much of the frames' bytes is stored."""
    if quality is None:
        return 1
    return _LOSSLESS_SHARE if quality == h264.LOSSLESS else _SHARE
