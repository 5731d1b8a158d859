"""Curves: a long row of numbers, or a few dimensions over time, such as a robot's actions."""

from tarlake.preview import plots
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.plain import FEW_VALUES
from tarlake.preview.kinds.text import passage
from tarlake.preview.scales import Scale, real, remarks

_ROWS, _DIMENSIONS, _POINTS = 20_000, 64, 240
_PRINTED = 8
_ONE, _SEVERAL = (150, 56), (460, 120)


def draw(subject: Subject) -> Figure | None:
    member = subject.member
    array = subject.numbers(1, 2) if member.field.timed and member.name != "features" else subject.numbers(1)
    if array is None or array.size <= FEW_VALUES or array.shape[0] < 2 or array[0].size > _DIMENSIONS:
        return None
    rows = array.head(_ROWS)
    if len(rows) == array.shape[0] and (rows == rows.flat[0]).all():
        return passage("array", f"All are {rows.flat[0]}", [], None)
    columns = real(rows).reshape(len(rows), -1).T
    scale, size = Scale.of(columns), _ONE if len(columns) == 1 else _SEVERAL
    traces = (plots.trace(one, scale, at, _POINTS) for at, one in enumerate(columns))
    lines = [f"{plots.sparkline(one)}  {Scale.of(one)}" for one in columns[:_PRINTED]]
    lines += [f"and {len(columns) - _PRINTED} more dimensions"] * (len(columns) > _PRINTED)
    notes = first_of(len(rows), array.shape[0], "rows") + remarks(rows)
    return Figure(
        "curve" if len(columns) == 1 else "curves",
        lines,
        plots.plot(traces, scale, f"{len(rows) - 1:,}", size),
        notes,
    )
