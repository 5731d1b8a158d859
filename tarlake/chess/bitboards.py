"""Sets of squares as 64-bit words, and the squares that each kind of piece attacks."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.extras import require
from tarlake.kernels import numba, subroutine

# Keep these apart from signed numbers: numba gives a float or a signed result for a mix of the two.
Squares: TypeAlias = np.uint64

NONE, ONE, ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)
FILE_A, RANK_1 = np.uint64(0x0101010101010101), np.uint64(0xFF)
LAST_RANKS = np.uint64(0xFF000000000000FF)
ALONG_RANK, ALONG_FILE, DIAGONAL, ANTIDIAGONAL = range(4)
_FALSE = require("llvmlite.ir", "chess", "Chess").IntType(1)(0)  # so that the counts hold for 0 too


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _trailing_zeros(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, _, values: builder.cttz(values[0], _FALSE)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _leading_zeros(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, _, values: builder.ctlz(values[0], _FALSE)


def _leaps(steps: Iterable[tuple[int, int]]) -> NDArray[Squares]:
    """For each square, those that lie these numbers of files and ranks away."""
    table = [0] * 64
    for files, ranks in steps:
        for square in range(64):
            if 0 <= square % 8 + files < 8 and 0 <= square // 8 + ranks < 8:
                table[square] |= 1 << square + files + 8 * ranks
    return np.array(table, np.uint64)


def _rays(files: int, ranks: int) -> list[NDArray[Squares]]:
    return [_leaps((way * far * files, way * far * ranks) for far in range(1, 8)) for way in (-1, 1)]


_NEARBY = [(files, ranks) for files in range(-2, 3) for ranks in range(-2, 3)]
KNIGHT_ATTACKS = _leaps(step for step in _NEARBY if abs(step[0] * step[1]) == 2)
KING_ATTACKS = _leaps(step for step in _NEARBY if max(map(abs, step)) == 1)
PAWN_ATTACKS = np.array([_leaps([(-1, forward), (1, forward)]) for forward in (1, -1)])  # by side
PAWN_STEPS = np.array([_leaps([(0, forward)]) for forward in (1, -1)])
PAWN_JUMPS = np.array([_leaps([(0, 2 * forward)]) for forward in (1, -1)])
PAWN_JUMPS[0, 16:] = PAWN_JUMPS[1, :48] = 0
_RAYS = np.array([_rays(1, 0), _rays(0, 1), _rays(1, 1), _rays(-1, 1)])  # by line, then down or up


@subroutine
def lowest(squares: Squares) -> int:
    """The first square of a set that is not empty."""
    return np.int64(_trailing_zeros(squares)) & 63  # type: ignore[return-value]


@subroutine
def slide(line: int, square: int, occupied: Squares) -> Squares:
    """The squares seen both ways along a line, up to and with the first piece."""
    down, up = _RAYS[line, 0, square], _RAYS[line, 1, square]
    nearest_below = ONE << (np.uint64(63) - _leading_zeros(down & occupied | ONE))
    above = up & occupied
    # The subtraction borrows from the nearest piece above, which flips every bit between the two.
    seen: Squares = (above ^ (above - nearest_below)) & (down | up)
    return seen
