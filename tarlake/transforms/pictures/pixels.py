"""The arithmetic on uint8 frames `[T, H, W, C]`. Each function fills `result`, in the C kernel if it can.

The Python beside each is its oracle, and the way of other channel counts and of machines without a compiler.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake import native
from tarlake.shards.picture_files import pillow

Frames: TypeAlias = NDArray[np.uint8]

ONE = 4096  # the amount of a jitter's step that stands for a factor of 1, or for a whole turn of hue

_GREY = np.array([19595, 38470, 7471], np.int32)  # BT.601, in 65,536ths


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Change(IntEnum):
    BRIGHTNESS = 0
    CONTRAST = 1
    SATURATION = 2
    HUE = 3


Steps: TypeAlias = NDArray[np.int64]  # a `Change` and its amount in each row


def resize(result: Frames, frames: Frames, box: Box) -> None:
    """The box of each frame, scaled with an antialiased bilinear filter."""
    if result.shape[1:3] == (box.height, box.width):
        result[...] = _inside(frames, box)
    elif native.kernel and frames.shape[3] in (1, 3):
        native.kernel.resize(result, result.shape[1:3], np.ascontiguousarray(frames), frames.shape[1:], box)
    else:
        resize_in_pillow(result, frames, box)


def resize_in_pillow(result: Frames, frames: Frames, box: Box) -> None:
    image = pillow()
    _, height, width, channels = result.shape
    parts: Sequence[Any] = [slice(None)] if channels == 3 else range(channels)
    for place, frame in zip(result, _inside(frames, box)):
        for part in parts:
            picture = image.fromarray(frame[..., part])
            # Versions of Pillow differ in which pass comes first, and so in their rounding.
            picture = picture.resize((width, box.height), image.Resampling.BILINEAR)
            place[..., part] = picture.resize((width, height), image.Resampling.BILINEAR)


def mirror(result: Frames, frames: Frames) -> None:
    if native.kernel and frames.shape[3] == 3:
        native.kernel.mirror(result, np.ascontiguousarray(frames), frames.shape[2])
    else:
        mirror_in_python(result, frames)


def mirror_in_python(result: Frames, frames: Frames) -> None:
    result[...] = frames[:, :, ::-1]


def jitter(result: Frames, frames: Frames, steps: Steps) -> None:
    """Grey or RGB frames after these steps. Each rounds to whole numbers, so all machines agree."""
    _, height, width, channels = frames.shape
    if native.kernel and channels == 3:
        native.kernel.jitter(result, np.ascontiguousarray(frames), height * width, steps.tobytes())
    else:
        jitter_in_python(result, frames, steps)


def jitter_in_python(result: Frames, frames: Frames, steps: Steps) -> None:
    for place, frame in zip(result, frames):
        values = frame.astype(np.int32)
        for change, amount in steps.tolist():
            if change != Change.HUE:
                anchor = _anchor(values, change)
                values = (anchor + ((values - anchor) * amount + ONE // 2) // ONE).clip(0, 255)
            elif values.shape[2] == 3:
                values = _turned_in_hue(values, amount % ONE)
        place[...] = values


def to_floats(result: NDArray[np.float32], frames: Frames, scales: list[float], offsets: list[float]) -> None:
    """`[T, C, H, W]`, with each channel times its scale, plus its offset."""
    _, height, width, channels = frames.shape
    if native.kernel and channels == 3:
        native.kernel.to_floats(result, np.ascontiguousarray(frames), height * width, scales, offsets)
    else:
        to_floats_in_python(result, frames, scales, offsets)


def to_floats_in_python(
    result: NDArray[np.float32], frames: Frames, scales: list[float], offsets: list[float]
) -> None:
    for channel, (scale, offset) in enumerate(zip(scales, offsets)):
        np.multiply(frames[..., channel], np.float32(scale), out=result[:, channel])
        result[:, channel] += np.float32(offset)


def over_white(result: NDArray[np.float32], values: NDArray[np.uint8]) -> None:
    """Each value over 255, in any shape."""
    if native.kernel:
        native.kernel.over_white(result, np.ascontiguousarray(values))
    else:
        np.divide(values, np.float32(255), out=result)


def _inside(frames: Frames, box: Box) -> Frames:
    return frames[:, box.top : box.top + box.height, box.left : box.left + box.width]


def _anchor(values: NDArray[Any], change: int) -> Any:
    """What a change leaves as it is: black, the frame's mean grey, or each pixel's own grey."""
    if change == Change.BRIGHTNESS:
        return 0
    grey = values
    if values.shape[2] == 3:
        grey = (values @ _GREY + 2**15)[..., None] >> 16
    if change == Change.SATURATION:
        return grey
    return (int(grey.sum(dtype=np.int64)) + grey.size // 2) // grey.size


def _turned_in_hue(values: NDArray[Any], amount: int) -> Any:
    """A pixel keeps its largest and least value. A whole turn of its angle is six times its chroma."""
    red, green, blue = np.moveaxis(values, 2, 0)
    most = values.max(2)
    chroma = most - values.min(2)
    angle = np.select(
        [most == red, most == green], [green - blue, 2 * chroma + blue - red], 4 * chroma + red - green
    )
    angle += (6 * chroma * amount + ONE // 2) // ONE
    channels = []
    for sixths in (5, 3, 1):
        own = (angle + sixths * chroma) % np.maximum(6 * chroma, 1)
        channels.append(most - np.minimum(own, 4 * chroma - own).clip(0, chroma))
    return np.stack(channels, 2)
