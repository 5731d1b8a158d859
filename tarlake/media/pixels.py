"""A decoded frame as an array: in its true colours, as a player turns and mirrors it, and at any size."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.extras import require
from tarlake.media import hdr

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R BT.601, in 65,536ths
# The start of an H.264 parameter set of a deep profile, with no chroma. FFmpeg decodes that as colour.
_MONOCHROME_H264 = re.compile(rb"[\x27\x47\x67][\x6e\x7a\xf4]..[\xc0-\xff]", re.DOTALL)


class _Turn(NamedTuple):
    """To make a picture upright: swap its axes or not, and then step through each by 1 or -1."""

    swaps: bool = False
    down: int = 1
    across: int = 1


def upright_size(frame: Any) -> tuple[int, int]:
    return (frame.width, frame.height) if _turn(frame).swaps else (frame.height, frame.width)


def is_depth(stream: Any, frame: Any, is_declared: bool = False) -> bool:
    """Whether it has one value a pixel, of 9 to 16 bits. If it `is_declared` depth, its chroma is padding."""
    first, *others = frame.format.components
    if not 8 < first.bits <= 16 or frame.format.is_rgb or frame.color_trc in (hdr.PQ, hdr.HLG):
        return False
    codec = stream.codec_context
    is_monochrome = codec.name == "h264" and _MONOCHROME_H264.search(codec.extradata or b"") is not None
    return not others or (frame.format.is_planar and (is_declared or is_monochrome))


class Painter:
    """Gives uint8 RGB `[H, W, 3]`, uint8 `[H, W]` if `gray`, or for `depth` the values as uint16 `[H, W]`."""

    def __init__(self, size: tuple[int, int] | None, gray: bool, depth: bool, threads: int) -> None:
        self._size = size
        self._gray = gray
        self._depth = depth
        self._threads = threads
        self._reformatter = require("av.video.reformatter", "video", "Video").VideoReformatter()

    def __call__(self, frame: Any) -> NDArray[Any]:
        turn = _turn(frame)
        size = (frame.height, frame.width)
        if self._size is not None:
            size = self._size[::-1] if turn.swaps else self._size
        picture = _nearest(frame, size) if self._depth else self._eight_bits(frame, size)
        if turn.swaps:
            picture = picture.swapaxes(0, 1)
        return picture[:: turn.down, :: turn.across]

    def _eight_bits(self, frame: Any, size: tuple[int, int]) -> NDArray[Any]:
        if frame.color_trc in (hdr.PQ, hdr.HLG):
            signal = self._converted(frame, "rgb48le", size)
            picture = hdr.tone_mapped(signal, frame.color_trc, frame.color_primaries)
        elif self._gray and not (frame.format.is_rgb or frame.format.has_palette):
            return self._converted(frame, "gray", size)
        else:
            picture = self._converted(frame, "rgb24", size)
        # FFmpeg's way from RGB to gray goes through a narrower range, and alters gray pixels.
        return ((picture @ _LUMA + (1 << 15)) >> 16).astype(np.uint8) if self._gray else picture

    def _converted(self, frame: Any, pixels: str, size: tuple[int, int]) -> NDArray[Any]:
        height, width = size
        interpolation = None if size == (frame.height, frame.width) else "BICUBIC"
        converted = self._reformatter.reformat(
            frame, width, height, pixels, interpolation=interpolation, threads=self._threads
        )
        picture: NDArray[Any] = converted.to_ndarray()
        return picture


def _nearest(frame: Any, size: tuple[int, int]) -> NDArray[np.uint16]:
    """A blend of two depths would be a surface that is not there."""
    plane = frame.planes[0]
    dtype = ">u2" if frame.format.is_big_endian else "<u2"
    values = np.ndarray((plane.height, plane.width), dtype, plane, strides=(plane.line_size, 2))
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(values.shape, size))
    return np.asarray(values[rows][:, columns], np.uint16)


def _turn(frame: Any) -> _Turn:
    """By the display matrix, as a phone records it, to the nearest quarter turn."""
    # Not `frame.side_data`, whose cycle of references would keep each frame until a garbage collection.
    matrix = require("av.sidedata.sidedata", "video", "Video").SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return _Turn()
    x_to_x, x_to_y, _, y_to_x, y_to_y, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    if abs(x_to_y) > abs(x_to_x):
        return _Turn(True, _sign(x_to_y), _sign(y_to_x))
    return _Turn(False, _sign(y_to_y), _sign(x_to_x))


def _sign(number: int) -> int:
    return -1 if number < 0 else 1
