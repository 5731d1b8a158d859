"""Which places of each example are masked, for a whole batch at once.

docs/format.md specifies every draw bit for bit, so that a resumed run gets the same masks.
"""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing
from tarlake.hashing import Words, hash_words
from tarlake.manifests.schema import IS_PAD, LENGTH
from tarlake.runs import Ints
from tarlake.transforms.context import Flags
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.transform import Arrays

_LAST = np.uint64(2**64 - 1)


class Mask(NamedTuple):
    """`places` is `[B, K]`. A row has its ascending places where it is `valid`, and then zeros."""

    places: Ints
    valid: Flags

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        """The masked rows of `[B, N, ...]`, with zeros where a place is not valid."""
        batch, length, *row = values.shape
        flat = self.places + length * np.arange(batch)[:, None]
        taken: NDArray[Any] = values.reshape(batch * length, *row).take(flat, axis=0)
        if not self.valid.all():
            taken[~self.valid] = 0
        return taken

    def columns(self, is_padded: bool) -> Arrays:
        return {"mask_idx": self.places} | ({"target_valid": self.valid} if is_padded else {})


def check_settings(ratio: Any, strategy: Any, strategies: Collection[str]) -> None:
    if isinstance(ratio, bool) or not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
        raise InputError(f"mask_ratio must be a number from 0 to 1, such as 0.75, not {ratio!r}.")
    if strategy not in strategies:
        raise InputError(f"The strategy {strategy!r} is unknown here. Use one of {listing(strategies)}.")


def forms_for(given: Forms, field: str, count: int | None) -> dict[str, Form]:
    """What `Mask.columns` gives for a field with up to `count` places masked, or None if that is unknown."""
    is_padded = given[field].padded or field + IS_PAD in given or field + LENGTH in given
    shape = (count,)
    valid = {"target_valid": Form(np.dtype(bool), shape, masks="mask_idx")} if is_padded else {}
    return {"mask_idx": Form(np.dtype(np.int64), shape)} | valid


def real_rows(arrays: Arrays, field: str) -> tuple[Ints, bool]:
    """How many rows of each example come before its padding, and whether the field can have any."""
    lengths = np.full(len(arrays[field]), arrays[field].shape[1])
    # In a mix, one source may have each of the two.
    if field + IS_PAD in arrays:
        lengths = np.count_nonzero(~arrays[field + IS_PAD], axis=1)
    if field + LENGTH in arrays:
        lengths = np.minimum(lengths, arrays[field + LENGTH], dtype=np.int64)
    return lengths, field + IS_PAD in arrays or field + LENGTH in arrays


def random(seeds: Words, lengths: Ints, longest: int, ratio: float) -> Mask:
    """Every set of places of its size is equally likely."""
    counts = _share(lengths, ratio)
    return _listed(_choose(seeds, lengths, counts), counts, int(longest * ratio))


def span(seeds: Words, lengths: Ints, longest: int, ratio: float, run: int) -> Mask:
    """Runs of `run` places, the last perhaps shorter. They may touch, but never overlap."""
    counts, most = _share(lengths, ratio), int(longest * ratio)
    runs = -(-counts // run)
    # With each run shrunk to one slot, placing them is choosing slots.
    slots = _listed(_choose(seeds, lengths - counts + runs, runs), runs, -(-most // run)).places
    at = np.arange(most)
    valid = at < counts[:, None]
    return Mask((slots.take(at // run, axis=1) + (at - at // run)) * valid, valid)


def tube(seeds: Words, frames: Ints, longest: int, cells: int, ratio: float) -> Mask:
    """The same cells in every frame."""
    count = int(cells * ratio)
    chosen = _choose(seeds, np.full(len(seeds), cells), np.full(len(seeds), count))
    flags = chosen[:, None, :] & (np.arange(longest) < frames[:, None])[:, :, None]
    return _listed(flags, frames * count, longest * count)


def block(seeds: Words, frames: Ints, longest: int, grid: tuple[int, int], ratio: float) -> Mask:
    """One rectangle of cells through all frames, filled row by row until the count is reached."""
    rows, columns = grid
    counts = _share(frames * rows * columns, ratio)
    area = np.maximum(-(-counts // np.maximum(frames, 1)), 1)
    least = np.minimum(np.maximum(-(-area // rows), _root((area - 1) // 2) + 1), columns)
    most = np.maximum(least, np.minimum(_root(2 * area), columns))
    width = least + _below(seeds, 0, most - least + 1)
    top, left = _below(seeds, 1, rows + 1 + -area // width), _below(seeds, 2, columns + 1 - width)

    top, left, width, length, count = (one[:, None, None, None] for one in (top, left, width, frames, counts))
    frame, row, column = np.ogrid[:longest, :rows, :columns]
    y, x = row - top, column - left
    flags = (y >= 0) & (x >= 0) & (x < width) & (frame < length) & ((y * width + x) * length + frame < count)
    return _listed(flags, counts, int(longest * rows * columns * ratio))


def _share(lengths: Ints, ratio: float) -> Ints:
    return (lengths * ratio).astype(np.int64)


def _root(values: Ints) -> Ints:
    return np.sqrt(values).astype(np.int64)  # exact below 2^52


def _below(seeds: Words, draw: int, bounds: Ints) -> Ints:
    return (hash_words(seeds, draw) % bounds.astype(np.uint64)).astype(np.int64)


def _choose(seeds: Words, lengths: Ints, counts: Ints) -> Flags:
    """Of each example's first `lengths` places, the `counts` with the least hashes, which never tie."""
    places = np.arange(lengths.max(initial=1))
    scores, is_padded = hash_words(seeds[:, None], places), lengths.min(initial=len(places)) < len(places)
    if is_padded:
        scores[padding := places >= lengths[:, None]] = _LAST
    chosen: Flags = scores <= np.sort(scores, axis=1)[np.arange(len(seeds)), counts - 1][:, None]
    if is_padded:
        chosen[padding] = False
    chosen[counts == 0] = False
    return chosen


def _listed(flags: Flags, counts: Ints, most: int) -> Mask:
    valid = np.arange(most) < counts[:, None]
    found = np.flatnonzero(flags) % max(math.prod(flags.shape[1:]), 1)
    if len(found) == valid.size:
        return Mask(found.reshape(valid.shape), valid)
    places = np.zeros(valid.shape, np.int64)
    places[valid] = found
    return Mask(places, valid)
