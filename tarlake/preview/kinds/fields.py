"""Field plots: each channel of a grid as colours, at a few steps."""

from collections.abc import Sequence

import numpy as np

from tarlake.markup import shortened, tag
from tarlake.preview import raster
from tarlake.preview.arrays import Array
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.plain import FEW_VALUES
from tarlake.preview.sample import spread
from tarlake.preview.scales import Scale, real, remarks
from tarlake.well import stored

_STEPS, _CHANNELS, _SIDE, _ON_PAGE = 5, 12, 128, 96
_OF_THE_WELL = (stored.FIELDS, stored.CONSTANT_FIELDS, stored.INPUT_FIELDS, stored.OUTPUT_FIELDS)
_MOST_LAST_AXIS = 16  # of a grid that is not known to have channels


def draw_well(subject: Subject) -> Figure | None:
    array = subject.numbers(3, 4, 5)
    if array is None or subject.name not in _OF_THE_WELL or not subject.assets.well:
        return None
    well = subject.assets.well
    channels = well.constant_fields if subject.name == stored.CONSTANT_FIELDS else well.fields
    # Along a single dimension of space, time is the picture's other axis.
    has_steps = subject.is_timed and len(array.shape) > 3
    return _plots(subject, array, has_steps, True, channels.names)


def draw(subject: Subject) -> Figure | None:
    """Any array of three or more axes. A short last axis is taken for channels."""
    if (array := subject.numbers(*range(3, 9))) is None or array.size <= FEW_VALUES:
        return None
    has_channels = array.shape[-1] <= _MOST_LAST_AXIS
    return _plots(subject, array, len(array.shape) > 2 + has_channels, has_channels, [])


def _plots(
    subject: Subject, array: Array, has_steps: bool, has_channels: bool, names: Sequence[str]
) -> Figure:
    """With `has_steps`, the first axis runs from picture to picture."""
    steps = spread(array.shape[0], _STEPS) if has_steps else []
    across = "step" if subject.is_timed else "slice"
    planes = [array[step] for step in steps] or [array]
    middle = []
    while len(planes[0].shape) > 2 + has_channels:
        middle.append(planes[0].shape[0] // 2)
        planes = [plane[middle[-1]] for plane in planes]
    values = np.stack([np.atleast_3d(plane.thinned(_SIDE))[..., :_CHANNELS].copy() for plane in planes])
    rows = (
        [tag("tr", tag("td"), *(tag("td", f"{across} {subject.row(step):,}") for step in steps))]
        if steps
        else []
    )
    lines: list[str] = []
    ranges = []
    for at, floats in enumerate(np.moveaxis(real(values), -1, 0)):
        name, own = shortened(names[at], 60) if at < len(names) else f"channel {at}", Scale.of(floats)
        peak = max(-own.low, own.high)
        scale, colours = (
            (Scale(-peak, peak), raster.SIGNED) if own.low < 0 < own.high else (own, raster.RISING)
        )
        cells = (
            tag("td", raster.image(raster.coloured(scale(one), colours), name, _ON_PAGE)) for one in floats
        )
        rows.append(tag("tr", tag("th", name, tag("small", str(own))), *cells))
        ranges.append(f"{name}: {own}{', drawn above' * (not at)}")
        lines = lines or raster.characters([raster.coloured(own(one)) for one in floats])
    notes = first_of(len(ranges), array.shape[-1], "channels") if has_channels else []
    notes += [f"The slice at {', '.join(map(str, middle))}."] * bool(middle) + remarks(values)
    if steps:
        lines.append(f"{across}s " + ", ".join(str(subject.row(step)) for step in steps))
    return Figure("field", lines + ranges, tag("table", *rows, class_="grids"), notes)
