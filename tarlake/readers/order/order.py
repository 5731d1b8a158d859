"""The order of an epoch, as a pure function from positions to examples.

docs/format.md specifies it in integer arithmetic. Saved states depend on every detail, so any change
needs a new `ORDER_VERSION`, beside this one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tarlake import native
from tarlake.hashing import Words, hash_words, scramble
from tarlake.runs import Ints, ints

ORDER_VERSION = 2  # the newest. It only adds to version 1
DEFAULT_LANES = 96
MOST_LANES = 2**16
BLOCK_BYTES = 4 << 20
GROUP_BLOCKS = 4  # a lane is shuffled within this many blocks

# What an epoch's seed is hashed with, for each of its uses.
_SHORT_BLOCK, _BLOCKS, _GROUP, _EXAMPLE, BUCKET_RUNS, BUCKET_TIES, LEGS = range(7)
_ROUNDS = 6
_SMALLEST_SIDE = 4
_HALF = np.uint64(32)


class Placed(NamedTuple):
    """Examples, each with the segment `low` to `high` around it: the part of its block that its lane owns."""

    indices: Ints
    low: Ints
    high: Ints


@dataclass(frozen=True)
class Order:
    length: int
    block: int  # examples in a block
    lanes: int
    shuffle: bool

    def place(self, seeds: Words, positions: Ints) -> Placed:
        """The examples at these positions. `seeds` has the epoch's seed for each position, or one for all."""
        if not self.shuffle:
            low = positions - positions % self.block
            return Placed(positions, low, np.minimum(low + self.block, self.length))
        if native.kernel is None:
            return self.shuffle_in_python(seeds, positions)
        placed = np.empty((3, len(positions)), np.int64)
        given = map(np.ascontiguousarray, (seeds, ints(positions)))
        native.kernel.shuffle(self.length, self.block, self.lanes, *given, placed)
        return Placed(*placed)

    def shuffle_in_python(self, seeds: Words, positions: Ints) -> Placed:
        block = self.block
        length = self.length
        # The blocks are laid out in slots, in their permuted order. A spot is a place in that layout.
        full = (length - 1) // block  # all blocks but the last, which may be short
        lack = (full + 1) * block - length
        short = (hash_words(seeds, _SHORT_BLOCK) % np.uint64(full + 1)).view(np.int64)

        def slot_of(spots: Ints) -> Ints:
            return (spots + lack * (spots >= (short + 1) * block - lack)) // block

        def start_of(slots: Ints) -> Ints:
            return slots * block - lack * (slots > short)

        turn = positions // self.lanes  # several times as fast as `divmod`
        lane = positions - turn * self.lanes
        share, longer = divmod(length, self.lanes)
        lane_start = lane * share + np.minimum(lane, longer)
        lane_stop = lane_start + share + (lane < longer)
        spot = lane_start + turn

        group = slot_of(spot) // GROUP_BLOCKS * GROUP_BLOCKS
        first = np.maximum(start_of(group), lane_start)
        size = np.minimum(start_of(group + GROUP_BLOCKS), lane_stop) - first
        spot = first + permute(spot - first, size, hash_words(seeds, _GROUP, first))

        slot = slot_of(spot)
        start = start_of(slot)
        blocks = _permute_blocks(np.where(slot == short, 0, slot - (slot > short)), full, seeds)
        shift = np.where(slot == short, full, blocks) * block - start
        low, high = np.maximum(start, lane_start), np.minimum(start_of(slot + 1), lane_stop)
        return Placed(spot + shift, low + shift, high + shift)


def block_examples(length: int, size: int, least: int, lanes: int, shuffle: bool) -> int:
    """How many of `length` examples, stored in `size` bytes, make a block.

    In a small dataset blocks shrink, so that every lane still mixes a whole group of them.
    """
    examples = max(BLOCK_BYTES * length // max(size, 1), least)
    return max(min(examples, -(-length // (lanes * GROUP_BLOCKS))) if shuffle else examples, 1)


def example_seeds(seeds: Words, indices: Ints) -> Words:
    """The root of each example's randomness."""
    return hash_words(seeds, _EXAMPLE, indices)


def permute(values: Ints, sizes: Ints, seeds: Words) -> Ints:
    if native.kernel is None:
        return permute_in_python(values, sizes, seeds)
    images = values.astype(np.int64)
    native.kernel.permute(images, np.ascontiguousarray(sizes, np.int64), np.ascontiguousarray(seeds))
    return images


def permute_in_python(values: Ints, sizes: Ints, seeds: Words) -> Ints:
    """Each value's image under the permutation of `range(size)` that its seed picks.

    A Feistel network permutes a square that holds the range, again and again until the value is back inside.
    """
    sides = np.maximum(np.ceil(np.sqrt(sizes)), _SMALLEST_SIDE).astype(np.uint64)
    result = _feistel(values.astype(np.uint64), sides, seeds).view(np.int64)
    outside = np.flatnonzero(result >= sizes)
    while len(outside):
        again = _feistel(result[outside].view(np.uint64), sides[outside], seeds[outside]).view(np.int64)
        result[outside] = again
        outside = outside[again >= sizes[outside]]
    return result


def _feistel(values: Words, sides: Words, seeds: Words) -> Words:
    left, right = np.divmod(values, sides)
    for round_number in range(_ROUNDS):
        mixed = scramble(seeds ^ (right + np.uint64(round_number << 32)))
        mixed >>= _HALF
        mixed *= sides
        mixed >>= _HALF
        mixed += left
        # The sum is below twice the side, and where it is below the side the difference wraps to be huge.
        left, right = right, np.minimum(mixed, mixed - sides)
    return left * sides + right


def _permute_blocks(blocks: Ints, count: int, seeds: Words) -> Ints:
    if count <= 1:
        return blocks
    if len(seeds) == 1 and count < len(blocks):  # fewer blocks than values: do each once
        return _permute_blocks(np.arange(count), count, seeds)[blocks]
    return permute(
        blocks, np.full(len(blocks), count), np.broadcast_to(hash_words(seeds, _BLOCKS), len(blocks))
    )
