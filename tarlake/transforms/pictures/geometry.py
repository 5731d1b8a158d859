"""Crops, scaling and flips, with the meanings that torchvision gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.pictures import arguments, pixels
from tarlake.transforms.pictures.picture import Picture, Shape
from tarlake.transforms.pictures.pixels import Box, Frames
from tarlake.transforms.pictures.redrawing import PictureTransform, uniforms
from tarlake.transforms.transform import Values

_TRIES = 10
_MOST_RATIO = 1000


@dataclass(frozen=True)
class RandomResizedCrop(PictureTransform):
    """A random box of each picture, scaled to `size`. The frames of a clip share their box.

    It adds `<field>_box`: int64 top, left, height and width, in the upright picture that it was given.

    Args:
        size: A side, or `(height, width)`.
        scale: The least and the most of the picture's area. The share is drawn uniformly.
        ratio: The least and the most width for a unit of height. Its logarithm is drawn uniformly. If ten
            draws do not fit, the box is the largest central one within these ratios.
    """

    size: int | Sequence[int]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", arguments.sides(self.size))
        object.__setattr__(self, "scale", arguments.span("scale", self.scale, 0, 1))
        object.__setattr__(self, "ratio", arguments.span("ratio", self.ratio, 1 / _MOST_RATIO, _MOST_RATIO))

    def result_sizes(self, given: Shape) -> tuple[Any, ...]:
        return _with_sides(given, self.size)

    def notes(self) -> Forms:
        return {f"{self.field}_box": Form(np.dtype(np.int64), (4,))}

    def apply(self, batch: Values, context: Context) -> Values:
        drawn = uniforms(context, 2 + 2 * _TRIES)
        places = drawn[:, :2].tolist()
        shares = np.interp(drawn[:, 2::2], (0, 1), self.scale)
        ratios = np.exp(np.interp(drawn[:, 3::2], (0, 1), np.log(self.ratio)))
        # The sides of each try, for a picture whose area is 1.
        heights = np.sqrt(shares / ratios).tolist()
        widths = np.sqrt(shares * ratios).tolist()
        boxes = [Box(0, 0, 0, 0)] * context.size

        def draw(row: int, picture: Picture, result: Frames) -> None:
            box = self._box(picture.shape, heights[row], widths[row], places[row])
            picture.crop(result, box)
            boxes[row] = box

        batch = self.redrawn(batch, context, draw)
        return batch | {f"{self.field}_box": np.array(boxes, np.int64).reshape(-1, 4)}

    def _box(self, whole: Shape, heights: list[float], widths: list[float], place: list[float]) -> Box:
        side = math.sqrt(whole.height * whole.width)
        for unit_height, unit_width in zip(heights, widths):
            height = round(unit_height * side)
            width = round(unit_width * side)
            if 0 < height <= whole.height and 0 < width <= whole.width:
                top = int(place[0] * (whole.height - height + 1))
                left = int(place[1] * (whole.width - width + 1))
                return Box(top, left, height, width)
        height = min(max(round(whole.width / self.ratio[0]), 1), whole.height)
        width = min(max(round(whole.height * self.ratio[1]), 1), whole.width)
        return Box((whole.height - height) // 2, (whole.width - width) // 2, height, width)


@dataclass(frozen=True)
class Resize(PictureTransform):
    """Scales each picture with an antialiased bilinear filter.

    Args:
        size: The shorter side, with the other in proportion. Or `(height, width)`, which may stretch it.
    """

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        check = arguments.sides if isinstance(self.size, list | tuple) else arguments.side
        object.__setattr__(self, "size", check(self.size))

    def result_sizes(self, given: Shape) -> tuple[Any, ...]:
        if not isinstance(self.size, int):
            return _with_sides(given, self.size)
        if not given.height or not given.width:
            return given.sizes
        shorter = min(given.height, given.width)
        return _with_sides(given, (self.size * given.height // shorter, self.size * given.width // shorter))

    def apply(self, batch: Values, context: Context) -> Values:
        def draw(row: int, picture: Picture, result: Frames) -> None:
            picture.crop(result, Box(0, 0, picture.shape.height, picture.shape.width))

        return self.redrawn(batch, context, draw)


@dataclass(frozen=True)
class CenterCrop(PictureTransform):
    """The centre of each picture. One that is too small is surrounded with black.

    Args:
        size: A side, or `(height, width)`.
    """

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "size", arguments.sides(self.size))

    def result_sizes(self, given: Shape) -> tuple[Any, ...]:
        return _with_sides(given, self.size)

    def apply(self, batch: Values, context: Context) -> Values:
        def draw(row: int, picture: Picture, result: Frames) -> None:
            whole = picture.shape
            count, height, width, depth = result.shape
            top = max(round((whole.height - height) / 2), 0)
            left = max(round((whole.width - width) / 2), 0)
            box = Box(top, left, min(height, whole.height), min(width, whole.width))
            if (box.height, box.width) == (height, width):
                picture.crop(result, box)
                return
            part = np.empty((count, box.height, box.width, depth), np.uint8)
            picture.crop(part, box)
            top = (height - box.height) // 2
            left = (width - box.width) // 2
            result[...] = 0
            result[:, top : top + box.height, left : left + box.width] = part

        return self.redrawn(batch, context, draw)


@dataclass(frozen=True)
class RandomFlip(PictureTransform):
    """Swaps left and right with the probability `p`, and adds the bool `<field>_flipped`.

    The frames of a clip are all flipped, or none is.
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "p", arguments.number("p", self.p, 0, 1))

    def notes(self) -> Forms:
        return {f"{self.field}_flipped": Form(np.dtype(bool), ())}

    def apply(self, batch: Values, context: Context) -> Values:
        flipped = uniforms(context, 1)[:, 0] < self.p

        def draw(row: int, picture: Picture, result: Frames) -> None:
            if flipped[row]:
                pixels.mirror(result, picture.frames())
            else:
                picture.crop(result, Box(0, 0, picture.shape.height, picture.shape.width))

        return self.redrawn(batch, context, draw) | {f"{self.field}_flipped": flipped}


def _with_sides(given: Shape, sides: Any) -> tuple[Any, ...]:
    return (*given.time, *sides, *given.channels)
