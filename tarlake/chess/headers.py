"""Reads the tags before a game's moves."""

import numpy as np

from tarlake.chess.scanning import (
    CLOSE_TAG,
    LINE_END,
    NAME,
    OPEN_TAG,
    QUOTE,
    SPACE,
    Text,
    is_in,
    peek,
    skip,
)
from tarlake.chess.tags import NAMES
from tarlake.kernels import subroutine
from tarlake.runs import Ints

_LOWER_CASE = 0x20
_NAMES = np.array([list(name.lower().encode().ljust(16, b"\0")) for name in NAMES], np.uint8)
_LENGTHS = np.array([len(name) for name in NAMES])


@subroutine
def read_tag(text: Text, at: int, spans: Ints) -> int:
    """Read the tag that opens at `at`, and give its end. That of a broken one is the end of its line.

    If it is the `i`th of `NAMES`, its value lies from `spans[2 × i]` to `spans[2 × i + 1]`.
    """
    name = skip(text, at + 1, SPACE)
    after = skip(text, name, NAME)
    start = skip(text, after, SPACE)
    is_quoted = peek(text, start) == QUOTE
    start += is_quoted
    stop = close = start
    # Many programs do not escape quotes, so a value goes on to the first one that a bracket follows.
    while not is_in(text, stop, LINE_END):
        close = skip(text, stop + 1, SPACE) if text[stop] == QUOTE else stop
        if peek(text, close) == CLOSE_TAG and (close > stop or not is_quoted):
            break
        stop = close = stop + 1
    for tag in range(len(_LENGTHS)):
        if _LENGTHS[tag] == after - name:
            same = True
            for place in range(after - name):
                same &= text[name + place] | _LOWER_CASE == _NAMES[tag, place]
            if same:
                spans[2 * tag], spans[2 * tag + 1] = start, stop
    return close + (peek(text, close) == CLOSE_TAG)


@subroutine
def looks_like_tag(text: Text, at: int) -> bool:
    return peek(text, at) == OPEN_TAG and is_in(text, skip(text, at + 1, SPACE), NAME)


@subroutine
def repeats(text: Text, start: int, stop: int, at: int) -> bool:
    """Whether a tag that opens in `text[start:stop]` has the name of the later one at `at`."""
    length = skip(text, skip(text, at + 1, SPACE), NAME) - at
    while start < stop:
        same = 0
        while same < length and text[start + same] == text[at + same]:
            same += 1
        if same == length and not is_in(text, start + same, NAME):
            return True
        start += 1
    return False
