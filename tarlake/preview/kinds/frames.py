"""Clips and cameras: a few frames from first to last, and for a stored clip a sample of a mask of patches."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tarlake.markup import Html, tag
from tarlake.preview import raster
from tarlake.preview.figure import Figure, Subject
from tarlake.preview.kinds import pictures
from tarlake.preview.raster import Pixels
from tarlake.preview.sample import spread
from tarlake.transforms.patches import PatchMask

FRAMES = 5

_PRINTED = 3
_SIDE = 224
_ON_PAGE = 96
_PATCH_SIZES = (16, 14, 8, 4)
_MOST_PATCHES = 1 << 16
_OPACITY = 0.7


def draw(subject: Subject) -> Figure | None:
    array = subject.numbers(3, 4)
    if array is None:
        return None
    places = spread(array.shape[0], FRAMES)
    if array.dtype == np.uint8 and pictures.is_picture(array.shape[1:]):
        if not subject.is_timed and pictures.has_channels_first(array.shape):
            return None
        frames = [raster.as_pixels(array[at].thinned(_SIDE)) for at in places]
    elif array.shape[1] == 3 and pictures.has_channels_first(array.shape[1:]) and subject.is_timed:
        frames = [raster.as_pixels(pictures.channels_last(array[at], _SIDE)) for at in places]
        return film(subject, places, [frames], "", ["Each frame is scaled to its own range."])
    else:
        return None
    height, width = array.shape[1:3]
    patch = next((side for side in _PATCH_SIZES if side < height and not height % side + width % side), 0)
    if subject.seed is None or subject.name != "frames" or height * width > _MOST_PATCHES * patch**2:
        return film(subject, places, [frames])
    hidden = _sample_mask((len(frames), height // patch, width // patch), subject.seed)
    key = f"Orange marks one draw of PatchMask(patch_size={patch}, mask_ratio=0.5)."
    return film(subject, places, [frames, masked(frames, hidden)], key)


def film(
    subject: Subject, places: list[int], rows: list[list[Pixels]], key: str = "", notes: Sequence[str] = ()
) -> Figure:
    """Rows of the frames at these places, and a sentence under them."""
    frames = rows[0]
    height, width = frames[0].shape[:2]
    size = _ON_PAGE * 3 // 2 if width > max(height, _SIDE // 2) else _ON_PAGE

    def row(pixels: list[Pixels]) -> Html:
        return tag("tr", *(tag("td", raster.image(one, subject.name, size)) for one in pixels))

    lines = [tag("tr", *(tag("td", f"frame {subject.row(at):,}") for at in places)), *map(row, rows)]
    if key:
        lines.append(tag("tr", tag("td", key, colspan=len(frames))))
    printed = spread(len(frames), _PRINTED)
    characters = raster.characters([frames[at] for at in printed])
    characters.append("frames " + ", ".join(str(subject.row(places[at])) for at in printed))
    return Figure("frames", characters, tag("table", *lines, class_="grids"), notes)


def masked(frames: list[Pixels], hidden: NDArray[np.bool_]) -> list[Pixels]:
    """With orange over the patches that are true in `hidden`: `[frames, rows, columns]`."""
    height, width = frames[0].shape[:2]
    down = np.arange(height) * hidden.shape[1] // height
    across = np.arange(width) * hidden.shape[2] // width
    tinted = _OPACITY * np.array(raster.MARKED) + (1 - _OPACITY) * np.stack(frames)
    return list(np.where(hidden[:, down[:, None], across, None], tinted, frames).astype(np.uint8))


def _sample_mask(grid: tuple[int, int, int], seed: int) -> NDArray[np.bool_]:
    # The draw depends only on the grid, so one pixel stands for each patch.
    drawn = PatchMask(patch_size=1)({"frames": np.zeros(grid, np.uint8)}, rng=seed)
    hidden = np.zeros(math.prod(grid), bool)
    hidden[drawn["mask_idx"]] = True
    return hidden.reshape(grid)
