"""Cuts PGN into sections, each of which is read by itself. As a rule, a section is one game.

A section starts at a tag that follows movetext, or at a `1.` that follows a result, each at the start of a
line. This looks only at nearby text, so a comment or a variation that is never closed spoils one section.
"""

import numpy as np

from tarlake.chess.headers import looks_like_tag
from tarlake.chess.scanning import (
    CLOSE_COMMENT,
    CLOSE_TAG,
    CR,
    LF,
    OPEN_COMMENT,
    PERCENT,
    QUOTE,
    SEMICOLON,
    SPACE,
    Text,
    find,
    is_first_number,
    is_in,
    is_tag,
    peek,
    result_at,
    skip,
)
from tarlake.kernels import borrowed, kernel, subroutine
from tarlake.runs import Ints

LOOKAHEAD = 4096  # a start is certain once this many bytes follow it

_USUAL_SECTION = 256  # bytes, at the least
_LONGEST_RESULT = 11  # bytes, of `1/2 – 1/2`
_TAG, _MOVES, _RESULT = range(3)  # how a line ends


def boundaries(data: bytes) -> Ints:
    """0, the start of each further section, and the length. The data must begin with a section."""
    text, starts = np.frombuffer(data, np.uint8), np.empty(len(data) // _USUAL_SECTION, np.int64)
    count = _find_starts(text, starts)
    if count > len(starts):
        starts = np.empty(count, np.int64)
        _find_starts(text, starts)
    return np.concatenate([[0], starts[:count], [len(data)]])


def certain_boundaries(data: bytes) -> Ints:
    """Those of `boundaries` that hold whatever follows the data."""
    found = boundaries(data)
    return found[found <= max(len(data) - LOOKAHEAD, 0)]


@kernel
def _find_starts(text: Text, starts: Ints) -> int:
    """Fill `starts` as far as it goes, and give how many there are."""
    text = borrowed(text)
    at, count, previous = 0, 0, _TAG
    while at < len(text):
        at = skip(text, at, SPACE)
        stop, first = find(text, at, LF, CR), peek(text, at)
        if stop > at and first != PERCENT and first != SEMICOLON:
            opens = previous != _TAG and is_tag(text, at)
            opens = opens or (previous == _RESULT and is_first_number(text, at))
            if opens and not _is_quoted(text[at : at + LOOKAHEAD]):
                if count < len(starts):
                    starts[count] = at
                count += 1
            previous = _kind_of_line(text, at, stop)
        at = stop + 1
    return count


@subroutine
def _is_quoted(text: Text) -> bool:
    """Whether a comment closes in this text, with none opening before."""
    return peek(text, find(text, 0, OPEN_COMMENT, CLOSE_COMMENT)) == CLOSE_COMMENT


@subroutine
def _kind_of_line(text: Text, at: int, stop: int) -> int:
    while is_in(text, stop - 1, SPACE):
        stop -= 1
    last = text[stop - 1]
    if last == CLOSE_TAG and stop - 2 > at and text[stop - 2] == QUOTE:
        return _TAG
    for start in range(stop - 1, max(at, stop - _LONGEST_RESULT) - 1, -1):
        if result_at(text, start)[1] == stop:
            return _RESULT
    return _TAG if looks_like_tag(text, at) else _MOVES
