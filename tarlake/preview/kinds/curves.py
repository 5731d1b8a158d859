"""Curves: a long row of numbers, or a few dimensions over time, such as a robot's actions."""

from tarlake.preview import plots
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.plain import FEW_VALUES
from tarlake.preview.kinds.text import passage
from tarlake.preview.scales import Scale, real, remarks

_ROWS = 20_000
_DIMENSIONS = 64
_POINTS = 240
_PRINTED = 8
_ONE = 150, 56
_SEVERAL = 460, 120


def draw(subject: Subject) -> Figure | None:
    has_dimensions = subject.is_timed and subject.name != "features"
    array = subject.numbers(1, 2) if has_dimensions else subject.numbers(1)
    if array is None or array.size <= FEW_VALUES or array.shape[0] < 2 or array[0].size > _DIMENSIONS:
        return None
    rows = array.head(_ROWS)
    if len(rows) == array.shape[0] and (rows == rows.flat[0]).all():
        return passage("array", f"All are {rows.flat[0]}", [], None)
    columns = real(rows).reshape(len(rows), -1).T
    scale = Scale.of(columns)
    traces = (plots.trace(one, scale, at, _POINTS) for at, one in enumerate(columns))
    lines = [f"{plots.sparkline(one)}  {Scale.of(one)}" for one in columns[:_PRINTED]]
    if len(columns) > _PRINTED:
        lines.append(f"and {len(columns) - _PRINTED} more dimensions")
    notes = first_of(len(rows), array.shape[0], "rows") + remarks(rows)
    ends = f"{subject.row(0):,}", f"{subject.row(len(rows) - 1):,}"
    if len(columns) == 1:
        return Figure("curve", lines, plots.plot(traces, scale, ends, _ONE), notes)
    return Figure("curves", lines, plots.plot(traces, scale, ends, _SEVERAL), notes)
