"""Clips and cameras: a few frames from first to last, and for a clip a mask of patches drawn on them."""

import math

import numpy as np

from tarlake.markup import Html, tag
from tarlake.preview import raster
from tarlake.preview.figure import Figure, Subject
from tarlake.preview.kinds import pictures
from tarlake.preview.raster import Pixels
from tarlake.preview.records import spread
from tarlake.transforms.patches import PatchMask

_FRAMES, _PRINTED, _SIDE, _ON_PAGE = 5, 3, 224, 96
_PATCH_SIZES = (16, 14, 8, 4)
_MOST_PATCHES = 1 << 16
_MASK, _OPACITY = np.array([236, 112, 72]), 0.7


def draw(subject: Subject) -> Figure | None:
    member, array = subject.member, subject.numbers(3, 4)
    is_encoded = member.codec.has_frames
    if is_encoded:
        edges, shape = [0, *member.frame_ends], member.field.shape or ()
        places = spread(len(member.frame_ends), _FRAMES)
        frames = [pictures.decode(member.read(*edges[at : at + 2]), _SIDE)[0] for at in places]
    elif array is not None and array.dtype == np.uint8 and pictures.is_picture(array.shape[1:]):
        if not member.field.timed and pictures.has_channels_first(array.shape):
            return None
        shape, places = array.shape, spread(array.shape[0], _FRAMES)
        frames = [raster.as_pixels(array[at].thinned(_SIDE)) for at in places]
    else:
        return None
    height, width = shape[1] or 1, shape[2] or 1
    is_photo = is_encoded and max(height, width) > _SIDE
    size = _ON_PAGE * 3 // 2 if width > max(height, _SIDE) else _ON_PAGE

    def row(pixels: list[Pixels]) -> Html:
        return tag("tr", *(tag("td", raster.image(one, member.name, size, is_photo)) for one in pixels))

    rows = [tag("tr", *(tag("td", f"frame {at:,}") for at in places)), row(frames)]
    patch = next((side for side in _PATCH_SIZES if side < height and not height % side + width % side), None)
    if member.name == "frames" and patch and height * width <= _MOST_PATCHES * patch**2:
        rows.append(row(_masked(frames, height // patch, width // patch, subject.seed)))
        key = f"Orange marks one draw of PatchMask(patch_size={patch}, mask_ratio=0.5)."
        rows.append(tag("tr", tag("td", key, colspan=len(frames))))
    printed = spread(len(frames), _PRINTED)
    lines = raster.characters([frames[at] for at in printed])
    lines.append("frames " + ", ".join(str(places[at]) for at in printed))
    return Figure("frames", lines, tag("table", *rows, class_="grids"))


def _masked(frames: list[Pixels], rows: int, columns: int, seed: int) -> list[Pixels]:
    # The draw depends only on the grid, so one pixel stands for each patch.
    grid = np.zeros((len(frames), rows, columns), np.uint8)
    hidden = np.zeros(math.prod(grid.shape), bool)
    hidden[PatchMask(patch_size=1)({"frames": grid}, rng=seed)["mask_idx"]] = True
    height, width = frames[0].shape[:2]
    down, across = np.arange(height) * rows // height, np.arange(width) * columns // width
    covered = hidden.reshape(grid.shape)[:, down[:, None], across, None]
    return list(
        np.where(covered, _OPACITY * _MASK + (1 - _OPACITY) * np.stack(frames), frames).astype(np.uint8)
    )
