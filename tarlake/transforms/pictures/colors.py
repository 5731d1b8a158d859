"""Changes of a picture's values: random colours, and the floats that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.transforms.context import Context
from tarlake.transforms.pictures import arguments, pixels
from tarlake.transforms.pictures.picture import Picture, Shape
from tarlake.transforms.pictures.pixels import Change, Frames
from tarlake.transforms.pictures.redrawing import PictureTransform, uniforms
from tarlake.transforms.transform import Values

_MOST_FACTOR = 100
_MOST_HUE = 0.5


@dataclass(frozen=True)
class ColorJitter(PictureTransform):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each argument is `(least, most)`, or how far to go each way. The frames of a clip share their draw.

    Args:
        brightness: A factor around 1, where 0 gives black.
        contrast: A factor around 1, where 0 gives the frame's mean grey.
        saturation: A factor around 1, where 0 gives each pixel's own grey.
        hue: A share of a whole turn, of up to 0.5 each way.
    """

    brightness: float | Sequence[float] = 0
    contrast: float | Sequence[float] = 0
    saturation: float | Sequence[float] = 0
    hue: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for change in Change:
            name = change.name.lower()
            object.__setattr__(self, name, _span(change, getattr(self, name)))

    def result_sizes(self, given: Shape) -> tuple[Any, ...]:
        if given.depth not in (1, 3):
            raise InputError(
                f"ColorJitter needs {self.field!r} as grey or RGB, but it has {given.depth} channels. "
                "Take the others out first."
            )
        return given.sizes

    def apply(self, batch: Values, context: Context) -> Values:
        spans = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        is_used = (spans != [[1], [1], [1], [0]]).any(axis=1)
        drawn = uniforms(context, 2 * len(Change))
        values = spans[:, 0] + drawn[:, : len(Change)] * (spans[:, 1] - spans[:, 0])
        changes = drawn[:, len(Change) :].argsort(axis=1)
        changes = changes[is_used[changes]].reshape(context.size, is_used.sum())
        amounts = np.rint(np.take_along_axis(values, changes, axis=1) * pixels.ONE)
        steps = np.stack([changes, amounts], axis=2).astype(np.int64)

        def draw(row: int, picture: Picture, result: Frames) -> None:
            pixels.jitter(result, picture.frames(), steps[row])

        return self.redrawn(batch, context, draw)


@dataclass(frozen=True)
class ImageTensor(PictureTransform):
    """Gives `(value / 255 - mean) / std` as float32 `[C, H, W]`, or `[T, C, H, W]` for a clip.

    Args:
        mean: One number, or one for each channel.
        std: The same.
    """

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.float32)

    def __post_init__(self) -> None:
        super().__post_init__()
        means = arguments.numbers("mean", self.mean)
        deviations = arguments.numbers("std", self.std)
        if any(abs(mean) > 1 for mean in means) or not all(deviation > 0 for deviation in deviations):
            raise InputError(
                f"ImageTensor's mean {self.mean!r} and std {self.std!r} are of values from 0 to 1, and "
                "std is above 0. Divide those of bytes by 255."
            )
        object.__setattr__(self, "mean", means)
        object.__setattr__(self, "std", deviations)

    def result_sizes(self, given: Shape) -> tuple[Any, ...]:
        return (*given.time, given.depth, given.height, given.width)

    def apply(self, batch: Values, context: Context) -> Values:
        scalings: dict[int, tuple[list[float], list[float]]] = {}

        def draw(row: int, picture: Picture, result: NDArray[np.float32]) -> None:
            depth = picture.shape.depth
            if depth not in scalings:
                scalings[depth] = self._scaling(depth)
            pixels.to_floats(result, picture.frames(), *scalings[depth])

        return self.redrawn(batch, context, draw)

    def _scaling(self, depth: int) -> tuple[list[float], list[float]]:
        """For each channel, what to multiply a byte by, and what to add."""
        if not {np.size(self.mean), np.size(self.std)} <= {1, depth}:
            raise InputError(
                f"ImageTensor's mean and std do not fit {self.field!r}, which has {depth} channel(s). "
                "Pass one number, or one for each channel."
            )
        mean = np.broadcast_to(self.mean, depth)
        std = np.broadcast_to(self.std, depth)
        return (1 / (255 * std)).tolist(), (-mean / std).tolist()


def _span(change: Change, given: Any) -> tuple[float, float]:
    name = change.name.lower()
    is_span = isinstance(given, list | tuple)
    if change == Change.HUE:
        if is_span:
            return arguments.span(name, given, -_MOST_HUE, _MOST_HUE)
        reach = arguments.number(name, given, 0, _MOST_HUE)
        return -reach, reach
    if is_span:
        return arguments.span(name, given, 0, _MOST_FACTOR)
    reach = arguments.number(name, given, 0, _MOST_FACTOR - 1)
    return max(1 - reach, 0), 1 + reach
