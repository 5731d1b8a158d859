"""A long row of booleans, such as a mask: a strip, and the places that are true."""

import numpy as np
from numpy.typing import NDArray

from tarlake.markup import Html, tag
from tarlake.preview import raster
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.plain import FEW_VALUES

_ROWS = 1 << 20
_LISTED_RUNS = 6
_STRIP = 480, 8
_FALSE = (176, 184, 198)


def draw(subject: Subject) -> Figure | None:
    array = subject.numbers(1)
    if array is None or array.dtype != bool or array.size <= FEW_VALUES:
        return None
    flags = array.head(_ROWS)
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    runs = [(subject.row(start), subject.row(stop - 1)) for start, stop in edges[:_LISTED_RUNS].tolist()]
    places = [f"{first:,}" if first == last else f"{first:,} to {last:,}" for first, last in runs]
    text = f"True at {'; '.join(places)}" if places else "All are False"
    if len(edges) > len(runs):
        text += f"; and in {len(edges) - len(runs):,} more runs"
    markup = tag("div", strip(flags, text), tag("small", text), class_="stack")
    return Figure("flags", [text], markup, first_of(len(flags), array.size, "values"))


def strip(flags: NDArray[np.bool_], alt: str) -> Html:
    """Orange where any of the flags under a pixel is true."""
    starts = np.linspace(0, len(flags), min(len(flags), _STRIP[0]), endpoint=False, dtype=int)
    is_true = np.logical_or.reduceat(flags, starts)
    pixels = np.where(is_true[None, :, None], raster.MARKED, _FALSE)
    return raster.image(pixels.astype(np.uint8), alt, _STRIP)
