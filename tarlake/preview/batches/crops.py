"""A crop's box, on the stored picture that it was taken from."""

from typing import Any

import numpy as np

from tarlake.markup import tag
from tarlake.preview import raster
from tarlake.preview.figure import Figure
from tarlake.preview.kinds import pictures
from tarlake.transforms.pictures.geometry import RandomResizedCrop
from tarlake.transforms.transform import Transform

_SIDE = 224


def is_of_stored(field: str, transforms: list[Transform | None]) -> bool:
    """Whether the field is cropped once, and before anything else could have moved its pixels."""
    own = [one for one in transforms if one is None or field in (*one.needs, getattr(one, "field", None))]
    crops = [one for one in own if isinstance(one, RandomResizedCrop)]
    return len(crops) == 1 and own[0] is crops[0]


def crop(stored: Any, box: list[int], name: str) -> Figure | None:
    """`stored` is a picture's file, its pixels, or a clip. `box` is top, left, height and width."""
    if isinstance(stored, bytes):
        pixels, height, width, _ = pictures.decode(stored, _SIDE)
    elif isinstance(stored, np.ndarray) and stored.size:
        frame = stored if pictures.is_picture(stored.shape) else stored[0]
        if not pictures.is_picture(frame.shape):
            return None
        height, width = frame.shape[:2]
        step = -(-max(height, width) // _SIDE)
        pixels = raster.as_pixels(frame[::step, ::step])
    else:
        return None
    shares = np.divide(box, [height, width, height, width]) * 100
    place = ";".join(
        f"{side}:{share:.2f}%" for side, share in zip(("top", "left", "height", "width"), shares)
    )
    frame_of_crop = tag("span", style=place, class_="box")
    markup = tag("div", raster.image(pixels, name, _SIDE), frame_of_crop, class_="labelled")
    note = f"{box[3]:,} × {box[2]:,} from left {box[1]:,}, top {box[0]:,}, of {width:,} × {height:,}."
    return Figure("picture", [], markup, [note])
