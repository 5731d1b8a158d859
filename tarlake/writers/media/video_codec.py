"""How `write video` and `write robot` are told to store frames as h264."""

from typing import Any

import msgspec
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.manifests import versions
from tarlake.shards import h264
from tarlake.writers.conversion import Conversion

USUAL_FPS = 25

_ASSET = "h264.json"  # the quality of a dataset's first write, unless that is the default
_MANY_FRAMES = 64
_SHARE = 1 / 16  # more than is usual, so that encoding is spread over more parts
_LOSSLESS_SHARE = 1 / 2


class _Asset(msgspec.Struct):
    quality: int


def checked_quality(job: Conversion, quality: Any, is_h264: bool, flag: str) -> int | None:
    """x264's constant rate factor, or None for frames that are stored in another way. `flag` chooses h264."""
    if quality is None:
        return _first_quality(job) if is_h264 else None
    if not is_h264:
        raise InputError(f"--quality applies only to h264. Pass {flag}, or drop it.")
    return whole_number("quality, where less is better,", quality, h264.LOSSLESS, h264.WORST_QUALITY)


def assets(job: Conversion, quality: int | None) -> dict[str, bytes]:
    """What gives later appends this quality too."""
    if job.base is not None or quality is None or quality == h264.QUALITY:
        return {}
    return {_ASSET: msgspec.json.encode(_Asset(quality))}


def _first_quality(job: Conversion) -> int:
    if job.base is None or _ASSET not in job.base.assets:
        return h264.QUALITY
    content = versions.read_checked(job.store, job.base.assets[_ASSET])
    return msgspec.json.decode(content, type=_Asset).quality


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
