"""One example's picture or clip, as a transform sees it: a shape, and any box of it at any size."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tarlake import native
from tarlake.shards import picture_files
from tarlake.transforms.pictures import pixels
from tarlake.transforms.pictures.pixels import Box, Frames

MOST_CHANNELS = 4

# For an EXIF orientation: whether the stored rows, and the stored columns, run against the upright ones.
_REVERSED = {
    1: (False, False),
    2: (False, True),
    3: (True, True),
    4: (True, False),
    5: (False, False),
    6: (True, False),
    7: (True, True),
    8: (False, True),
}


class Shape(NamedTuple):
    """The axes of one example. `time` and `channels` have one size or none. A size is None if it varies."""

    time: tuple[Any, ...]
    height: Any
    width: Any
    channels: tuple[Any, ...]

    @classmethod
    def of(cls, sizes: tuple[int | None, ...]) -> Self | None:
        """None unless it is `[H, W]` or `[H, W, C]`, perhaps after `[T]`. A last axis of up to 4 is `C`."""
        channels: tuple[Any, ...] = ()
        if len(sizes) > 2 and 0 < (sizes[-1] or 0) <= MOST_CHANNELS:
            channels = sizes[-1:]
            sizes = sizes[:-1]
        if len(sizes) not in (2, 3):
            return None
        return cls(sizes[:-2], sizes[-2], sizes[-1], channels)

    @property
    def sizes(self) -> tuple[Any, ...]:
        return (*self.time, self.height, self.width, *self.channels)

    @property
    def depth(self) -> int:
        """How many channels it has."""
        return int(self.channels[0]) if self.channels else 1


ANY_FILE = Shape((), None, None, (3,))


class Picture(Protocol):
    """Its methods raise `Undecodable` for a file that turns out to be damaged."""

    shape: Shape

    def crop(self, result: Frames, box: Box) -> None:
        """Fill `[T, H, W, C]` with this box of each frame, scaled to fit."""

    def frames(self) -> Frames:
        """All of it, as `[T, H, W, C]`. They may be the caller's own memory."""


class Decoded:
    """An array."""

    def __init__(self, array: NDArray[Any], shape: Shape) -> None:
        self.shape = shape
        self._frames = array.reshape(-1, shape.height, shape.width, shape.depth)

    def crop(self, result: Frames, box: Box) -> None:
        pixels.resize(result, self._frames, box)

    def frames(self) -> Frames:
        return self._frames


class File:
    """The bytes of a picture. Its `shape` is upright and RGB, and known once it is loaded.

    The C kernel decodes only the box of a usual JPEG. Pillow decodes all of any other file.
    """

    shape: Shape

    def __init__(self, content: bytes) -> None:
        """Read the header alone. Raises `Undecodable` or `Unfit`."""
        self._content = content
        self._image: Any = None
        self._jpeg = native.kernel.measure_jpeg(content) if native.kernel else None
        if self._jpeg:
            self.pixels: int = self._jpeg[0] * self._jpeg[1]
            picture_files.check_pixels(self.pixels)
        else:
            self._image = picture_files.opened(content)
            self.pixels = self._image.height * self._image.width

    def load(self) -> None:
        if self._jpeg:
            height, width, self._tag = self._jpeg
        else:
            picture_files.load(self._image)
            self._tag = picture_files.orientation(self._image)
            self._image = picture_files.as_rgb(self._image)
            width, height = self._image.size
        self._stored_sides = height, width
        if picture_files.is_sideways(self._tag):
            self.shape = Shape((), width, height, (3,))
        else:
            self.shape = Shape((), height, width, (3,))

    def crop(self, result: Frames, box: Box) -> None:
        if self._tag == 1:
            self._crop_stored(result, box)
            return
        # It is turned last, when it is small.
        top, left, height, width = box
        if picture_files.is_sideways(self._tag):
            left, top, width, height = box
            result = result.swapaxes(1, 2)
        rows_are_reversed, columns_are_reversed = _REVERSED[self._tag]
        if rows_are_reversed:
            top = self._stored_sides[0] - top - height
            result = result[:, ::-1]
        if columns_are_reversed:
            left = self._stored_sides[1] - left - width
            result = result[:, :, ::-1]
        stored = np.empty(result.shape, np.uint8)
        self._crop_stored(stored, Box(top, left, height, width))
        result[...] = stored

    def frames(self) -> Frames:
        frames = np.empty((1, *self.shape.sizes), np.uint8)
        self.crop(frames, Box(0, 0, self.shape.height, self.shape.width))
        return frames

    def _crop_stored(self, result: Frames, box: Box) -> None:
        if self._jpeg:
            if native.kernel.crop_jpeg(result, result.shape[1:3], self._content, box):
                return
            self._image = picture_files.opened(self._content)
            picture_files.load(self._image)
            self._image = picture_files.as_rgb(self._image)
        part = self._image.crop((box.left, box.top, box.left + box.width, box.top + box.height))
        pixels.resize(result, np.asarray(part)[None], Box(0, 0, box.height, box.width))
