"""The pieces of packs, as the transforms for language models need them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake import native
from tarlake.transforms.context import Flags


class Pieces(NamedTuple):
    """The `segment_ids` and `position_ids` of packs."""

    segments: NDArray[Any]
    positions: NDArray[Any]


def go_on(segments: NDArray[Any]) -> Flags:
    """For each token but the first, whether it is in the same piece as the one before."""
    flat = segments.reshape(-1)  # NumPy would copy slices of two axes before it compares them
    goes_on = flat > 0
    goes_on[1:] &= flat[1:] == flat[:-1]
    return goes_on.reshape(segments.shape)[:, 1:].copy()


def shifted(pieces: Pieces) -> tuple[Pieces, Flags]:
    """Those of each token but the last, with int64 positions, and `go_on`."""
    segments, positions = pieces
    count, width = segments.shape
    is_as_read = all(ids.dtype == np.int32 and ids.flags.carray for ids in pieces)
    if native.kernel is None or not is_as_read or width < 2:
        return shifted_in_python(pieces)
    shape = (count, width - 1)
    inputs = Pieces(np.empty(shape, np.int32), np.empty(shape, np.int64))
    goes_on = np.empty(shape, bool)
    native.kernel.shift_pieces(width, segments, positions, *inputs, goes_on)
    return inputs, goes_on


def shifted_in_python(pieces: Pieces) -> tuple[Pieces, Flags]:
    inputs = Pieces(pieces.segments[:, :-1].copy(), pieces.positions[:, :-1].astype(np.int64))
    return inputs, go_on(pieces.segments)
