"""Lines as SVG, and as a row of characters."""

from collections.abc import Iterable

import numpy as np

from tarlake.markup import Html, tag
from tarlake.preview.scales import Floats, Scale, label

_BARS, _BARS_A_LINE = "▁▂▃▄▅▆▇█", 64
_UNITS = 1000  # along each side of a plot, which is then stretched to its size
_COLOURS = 8  # that the style sheet has


def extremes(values: Floats, most: int) -> tuple[Floats, Floats]:
    """The least and the greatest value of up to `most` runs of rows, so that no spike is lost."""
    starts = np.linspace(0, len(values), min(len(values), most), endpoint=False, dtype=int)
    return np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)


def line(places: Floats, colour: int) -> Html:
    """Through numbers from 0 to 1, from left to right. NaN leaves a gap."""
    across, steps, move = np.linspace(0, _UNITS, len(places)).tolist(), [], True
    for x, y in zip(across, ((1 - places) * _UNITS).tolist()):
        if y == y:
            steps.append(f"M{x:.0f} {y:.0f}h0" if move else f"L{x:.0f} {y:.0f}")
        move = y != y
    return tag("path", d="".join(steps), class_=f"c{colour % _COLOURS}")


def trace(values: Floats, scale: Scale, colour: int, points: int) -> Html:
    """A line through all values, or where there are more than `points`, through their extremes."""
    if len(values) > points:
        low, high = extremes(values, points // 2)
        falls = np.diff(low, append=low[-1]) < 0
        values = np.where(falls, [high, low], [low, high]).T.reshape(-1)
    return line(scale(values), colour)


def plot(lines: Iterable[Html], scale: Scale, ends: tuple[str, str], size: tuple[int, int]) -> Html:
    """Lines in a frame, with the scale's ends on the left, and `ends` under the first and the last row."""
    box = {"viewBox": f"0 0 {_UNITS} {_UNITS}", "preserveAspectRatio": "none"}
    return tag(
        "div",
        tag("div", tag("span", label(scale.high)), tag("span", label(scale.low)), class_="ends up"),
        tag("svg", *lines, width=size[0], height=size[1], role="img", aria_label=str(scale), **box),
        tag("div", *(tag("span", end) for end in ends), class_="ends along"),
        class_="plot",
    )


def sparkline(values: Floats) -> str:
    """The greatest value of each stretch as a bar, and a space for NaN."""
    places = Scale.of(values)(extremes(values, _BARS_A_LINE)[1]).tolist()
    return "".join(_BARS[round(place * (len(_BARS) - 1))] if place == place else " " for place in places)
