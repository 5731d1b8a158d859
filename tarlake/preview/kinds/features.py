"""A feature map: a matrix as colours. Time runs to the right, over the rows that a mask would hide."""

import math

import numpy as np

from tarlake.markup import tag
from tarlake.preview import raster
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.plain import FEW_VALUES
from tarlake.preview.scales import Scale, real, remarks
from tarlake.transforms.features import FeatureMask

_ROWS, _DIMENSIONS, _SIDE = 480, 128, 240
_SHOWN, _MASKED = (226, 229, 235), (236, 112, 72)


def draw(subject: Subject) -> Figure | None:
    if (array := subject.numbers(2)) is None or array.size <= FEW_VALUES:
        return None
    is_timed, notes, strip = subject.member.field.timed, [], []
    if is_timed:
        step = math.ceil(array.shape[1] / _DIMENSIONS)
        values = array.head(_ROWS)[:, ::step].T
        notes = first_of(values.shape[1], array.shape[0], "rows")
        notes += [f"One dimension in {step}."] * (step > 1)
    else:
        values = array.thinned(_SIDE)
    if is_timed and subject.member.name == "features":
        marks = np.full((1, values.shape[1], 3), _SHOWN, np.uint8)
        marks[0, FeatureMask()({"features": marks[0]}, rng=subject.seed)["mask_idx"]] = _MASKED
        strip = [raster.image(marks, "The rows that FeatureMask(mask_ratio=0.5) hides", (_ROWS, 8))]
    floats = real(values)
    scale = Scale.of(floats)
    pixels = raster.coloured(scale(floats))
    picture = raster.image(pixels, "A feature map", (_ROWS, _DIMENSIONS) if is_timed else _SIDE)
    key = [tag("small", "Orange marks the rows of one draw of FeatureMask(mask_ratio=0.5).")] * len(strip)
    notes = [f"From {scale}{', with time to the right' * is_timed}.", *notes, *remarks(values)]
    markup = tag("div", picture, *strip, *key, class_="stack")
    return Figure("features", raster.characters([pixels]), markup, notes)
