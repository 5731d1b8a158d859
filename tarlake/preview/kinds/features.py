"""A feature map: a matrix as colours. Time runs to the right, over the rows that a mask hides."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.markup import tag
from tarlake.preview import raster
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.flags import strip
from tarlake.preview.kinds.plain import FEW_VALUES
from tarlake.preview.scales import Scale, real, remarks
from tarlake.transforms.features import FeatureMask

_ROWS = 480
_DIMENSIONS = 128
_SIDE = 240


def draw(subject: Subject) -> Figure | None:
    if (array := subject.numbers(2)) is None or array.size <= FEW_VALUES:
        return None
    if not subject.is_timed:
        return _map(array.thinned(_SIDE), _SIDE, "", [])
    if subject.seed is None or subject.name != "features":
        return over_time(subject)
    rows = np.zeros((min(array.shape[0], _ROWS), 1), np.float32)
    hidden = FeatureMask()({"features": rows}, rng=subject.seed)["mask_idx"]
    return over_time(subject, hidden, "Orange marks the rows of one draw of FeatureMask(mask_ratio=0.5).")


def over_time(subject: Subject, hidden: NDArray[Any] | None = None, key: str = "") -> Figure:
    """With a strip that marks the `hidden` rows, and a sentence under it."""
    array = subject.array
    assert array is not None
    step = math.ceil(array.shape[1] / _DIMENSIONS)
    values = array.head(_ROWS)[:, ::step].T
    count = values.shape[1]
    notes = first_of(count, array.shape[0], "rows")
    if step > 1:
        notes.append(f"One dimension in {step}.")
    along = f", with the rows {subject.row(0):,} to {subject.row(count - 1):,} from left to right"
    figure = _map(values, (_ROWS, _DIMENSIONS), along, notes)
    if hidden is None:
        return figure
    marks = strip(np.isin(np.arange(count), hidden), "The masked rows")
    markup = tag("div", figure.markup, marks, tag("small", key), class_="stack")
    return Figure(figure.kind, figure.lines, markup, figure.notes)


def _map(values: NDArray[Any], size: int | tuple[int, int], along: str, notes: list[str]) -> Figure:
    floats = real(values)
    scale = Scale.of(floats)
    pixels = raster.coloured(scale(floats))
    notes = [f"From {scale}{along}.", *notes, *remarks(values)]
    return Figure("features", raster.characters([pixels]), raster.image(pixels, "A feature map", size), notes)
