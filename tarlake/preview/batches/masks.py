"""The patches and the rows that a batch's `mask_idx` hides."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.preview import raster
from tarlake.preview.arrays import Array
from tarlake.preview.figure import Figure, Subject
from tarlake.preview.kinds import features, frames
from tarlake.preview.sample import spread
from tarlake.transforms.patches import as_clip


def patches(subject: Subject, example: dict[str, Any], field: str, side: int) -> Figure | None:
    """`all_patches`, laid out again as the frames of `field` that they were cut from."""
    values = example["all_patches"]
    shape = as_clip(getattr(example.get(field), "shape", ()), side)
    if len(shape) < 3 or values.ndim != 2:
        return None
    grid = shape[1] // side, shape[2] // side
    if not math.prod(grid) or len(values) % math.prod(grid) or values.shape[1] % side**2:
        return None
    hidden = np.isin(np.arange(len(values)), _masked(example)).reshape(-1, *grid)
    places = spread(min(len(hidden), shape[0]), frames.FRAMES)
    if not places:
        return None
    cells = values.reshape(*hidden.shape, side, side, -1)[places]
    pixels = cells.swapaxes(2, 3).reshape(len(places), grid[0] * side, grid[1] * side, -1)
    if pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * 255).round().astype(np.uint8)
    shown = [raster.as_pixels(frame) for frame in pixels]
    key = f"Orange marks mask_idx: {np.count_nonzero(hidden):,} of {hidden.size:,} patches."
    return frames.film(subject, places, [shown, frames.masked(shown, hidden[places])], key)


def rows(subject: Subject, example: dict[str, Any]) -> Figure | None:
    """`all_features`, over a strip of its masked rows."""
    values = example["all_features"]
    if values.ndim != 2 or not values.size:
        return None
    hidden = _masked(example)
    key = f"Orange marks mask_idx: {len(hidden):,} of {len(values):,} rows."
    return features.over_time(replace(subject, array=Array.of(values)), hidden, key)


def _masked(example: dict[str, Any]) -> NDArray[Any]:
    places: NDArray[Any] = example["mask_idx"]
    return places[example["target_valid"]] if "target_valid" in example else places
