"""Looks at PGN text byte by byte."""

import string
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.chess.bitboards import lowest
from tarlake.kernels import subroutine

Text: TypeAlias = NDArray[np.uint8]

LF, CR, QUOTE, STAR, DOT, DASH, PERCENT, SEMICOLON, ONE_DIGIT = b'\n\r"*.-%;1'
OPEN_TAG, CLOSE_TAG, OPEN_COMMENT, CLOSE_COMMENT, OPEN_VARIATION, CLOSE_VARIATION = b"[]{}()"

# Classes of bytes, as bits.
SPACE, LINE_END, LETTER, DIGIT, NAME, CASTLING, JOINT, SIGN = (1 << bit for bit in range(8))
CLASSES = np.zeros(256, np.uint8)
for _class, _members in {
    SPACE: b" \t\v\f\0\x1a\xa0\xef\xbb\xbf",  # with the end mark of DOS, and the bytes of a BOM
    LINE_END: b"\n\r",
    LETTER: string.ascii_letters.encode() + b"@",
    DIGIT: string.digits.encode(),
    NAME: (string.ascii_letters + string.digits + "_+#=:-").encode(),
    CASTLING: b"Oo0",
    JOINT: b"x:-",  # between a move's two squares
    SIGN: b"+->",
}.items():
    CLASSES[list(_members)] |= _class

RESULTS = ("*", "1-0", "0-1", "1/2-1/2")
NO_RESULT = -1
_UNKNOWN, _WHITE_WINS, _BLACK_WINS, _DRAW = range(4)
_STRIDE = 8
_LOW_BITS, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)


def packed(word: str) -> int:
    """Up to 7 characters as one number, which `word_at` gives for the same text."""
    return int.from_bytes(word.encode(), "little")


_ZERO, _COLON, _COMMA, _FIVE = b"0:,5"
_FRACTION = packed("1/2")
_HALF_SIGN = packed("½")
_HALF_IN_LATIN1 = ord("½")
_DASHES_IN_UTF8 = tuple(map(packed, "‐‑‒–—−"))  # what a word processor makes of a hyphen
_DASHES_IN_CP1252 = tuple("–—".encode("cp1252"))
_OPENING_QUOTES = (QUOTE, "“".encode()[0], *"“„".encode("cp1252"))  # by their first bytes
_ASCII = 128
_NO_SCORE = -1


@subroutine
def peek(text: Text, at: int) -> int:
    """The byte at `at`. Past the end there are only line ends."""
    return np.int64(text[np.uint64(at)]) if at < len(text) else LF  # type: ignore[return-value]


@subroutine
def is_in(text: Text, at: int, classes: int) -> bool:
    return bool(CLASSES[peek(text, at)] & classes)


@subroutine
def word_at(text: Text, at: int, length: int) -> int:
    word = 0
    for place in range(length):
        word |= peek(text, at + place) << 8 * place
    return word


@subroutine
def skip(text: Text, at: int, classes: int) -> int:
    """The place of the first byte that is in none of these classes."""
    while is_in(text, at, classes):
        at += 1
    return at


@subroutine
def find(text: Text, at: int, one: int, other: int) -> int:
    """The place of the first of two bytes, or else the end."""
    ones, others = np.uint64(one) * _LOW_BITS, np.uint64(other) * _LOW_BITS
    while at + _STRIDE <= len(text):
        word = np.uint64(0)
        for place in range(_STRIDE):  # this compiles to one load
            word |= np.uint64(text[np.uint64(at) + np.uint64(place)]) << 8 * place
        # Subtracting 1 from each byte newly sets the high bit of the first that is 0, and of none before it.
        first, second = word ^ ones, word ^ others
        found = ((first - _LOW_BITS) & ~first | (second - _LOW_BITS) & ~second) & _HIGH_BITS
        if found:
            return at + (lowest(found) >> 3)
        at += _STRIDE
    while at < len(text) and text[at] != one and text[at] != other:
        at += 1
    return at


@subroutine
def after_dash(text: Text, at: int) -> int:
    """Where the dash that is written here ends, or else `at`."""
    byte = peek(text, at)
    if byte < _ASCII:
        return at + (byte == DASH)
    if byte in _DASHES_IN_CP1252:
        return at + 1
    return at + 3 * (word_at(text, at, 3) in _DASHES_IN_UTF8)


@subroutine
def _score(text: Text, at: int) -> tuple[int, int]:
    """One side's half points, or else `_NO_SCORE`, and where they end."""
    byte = peek(text, at)
    following = peek(text, at + 1)
    if byte == ONE_DIGIT:
        return (1, at + 3) if word_at(text, at, 3) == _FRACTION else (2, at + 1)
    if byte == _ZERO:
        is_half = following in (DOT, _COMMA) and peek(text, at + 2) == _FIVE
        return (1, at + 3) if is_half else (0, at + 1)
    if byte | following << 8 == _HALF_SIGN:
        return 1, at + 2
    if byte == _HALF_IN_LATIN1 and (at == 0 or text[at - 1] < _ASCII or text[at - 1] in _DASHES_IN_CP1252):
        return 1, at + 1
    return _NO_SCORE, at


@subroutine
def result_at(text: Text, at: int) -> tuple[int, int]:
    """The place in `RESULTS` of the one that is written here, or else `NO_RESULT`, and where it ends.

    A half is `1/2`, `½`, `0.5` or `0,5`, and a dash or a colon parts the scores. `1/2` may end a line alone.
    """
    if peek(text, at) == STAR:
        return _UNKNOWN, at + 1
    white, stop = _score(text, at)
    if white == _NO_SCORE:
        return NO_RESULT, at
    middle = skip(text, stop, SPACE)
    if white == 1 and peek(text, at) != _ZERO and is_in(text, middle, LINE_END):
        return _DRAW, stop
    second = after_dash(text, middle) + (peek(text, middle) == _COLON)
    black, stop = _score(text, skip(text, second, SPACE))
    is_longer = is_in(text, stop, DIGIT) and peek(text, middle) != DASH  # as the time 1:05 is
    if second == middle or black == _NO_SCORE or white + black != 2 or is_longer:
        return NO_RESULT, at
    return (_BLACK_WINS, _DRAW, _WHITE_WINS)[white], stop


@subroutine
def is_tag(text: Text, at: int) -> bool:
    """Whether `[Name "` is written here. A command in a comment, such as `[%clk 0:01:00]`, is no tag."""
    if peek(text, at) != OPEN_TAG:
        return False
    name = skip(text, at + 1, SPACE)
    after = skip(text, name, NAME)
    return after > name and peek(text, skip(text, after, SPACE)) in _OPENING_QUOTES


@subroutine
def is_first_number(text: Text, at: int) -> bool:
    """Whether `1.` is written here, and not `1...` or `1. ...` before a move of Black's."""
    if peek(text, at) != ONE_DIGIT or peek(text, at + 1) != DOT:
        return False
    return peek(text, skip(text, at + 2, SPACE)) != DOT
