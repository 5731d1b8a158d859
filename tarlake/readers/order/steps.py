"""Which positions of which epoch one rank takes at each step."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch.distributed
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.runs import Ints, unroll

_FIRST_CHUNK_EXAMPLES = 512  # chunks start small for a quick first batch, and then grow
_GROWTH = 32


class Cursor(NamedTuple):
    """All ranks together have received the positions before `position`."""

    epoch: int
    position: int


class Draws(NamedTuple):
    """The positions of some steps, `counts` for each. One that is not `valid` is a filler."""

    epochs: Ints
    positions: Ints
    valid: NDArray[np.bool_]
    counts: Ints
    salt: tuple[int, ...] = ()  # the seed of each mix on the way here, and this source's place in it


@dataclass(frozen=True)
class Pace:
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool

    @classmethod
    def of(cls, batch_size: int, rank: int | None, world_size: int | None, drop_last: bool) -> "Pace":
        """A rank or world size that is None comes from `torch.distributed`, else from the environment."""
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        if rank is None and world_size != 1:  # asking for a world of one means "all of it, here"
            rank = torch.distributed.get_rank() if joined else _variable("RANK", 0)
        if world_size is None:
            world_size = torch.distributed.get_world_size() if joined else _variable("WORLD_SIZE", 1)
        world_size = whole_number("world_size", world_size, 1, 2**31)
        rank = whole_number(f"With a world_size of {world_size}, rank", rank or 0, 0, world_size - 1)
        return cls(whole_number("batch_size", batch_size, 1, 2**31), rank, world_size, bool(drop_last))

    @property
    def width(self) -> int:
        """The positions in a step, across all ranks."""
        return self.batch_size * self.world_size

    def steps(self, positions: int) -> int:
        return positions // self.width if self.drop_last else -(-positions // self.width)

    def advanced(self, length: int, cursor: Cursor, steps: int) -> Cursor:
        """After these steps, which may run on into later epochs. One that ends an epoch stays in it."""
        left = self.steps(length - cursor.position)
        if steps <= left:
            return Cursor(cursor.epoch, min(cursor.position + steps * self.width, length))
        epochs, step = divmod(steps - left - 1, self.steps(length))
        return Cursor(cursor.epoch + 1 + epochs, min((step + 1) * self.width, length))

    def chunks(self, length: int, in_turns: bool, cursor: Cursor, steps: range, most: int) -> Iterator[Draws]:
        """The draws of these steps, counted from `cursor`, in chunks of up to `most` examples or one step.

        Ranks take a step's positions `in_turns`, or else each a contiguous slice of them.
        """
        examples = _FIRST_CHUNK_EXAMPLES
        while steps:
            count = max(min(examples, most) // self.batch_size, 1)
            chunk, steps, examples = steps[:count], steps[count:], min(examples * _GROWTH, most)
            yield self._draws(length, in_turns, cursor, np.arange(chunk.start, chunk.stop, chunk.step))

    def _draws(self, length: int, in_turns: bool, cursor: Cursor, steps: Ints) -> Draws:
        rank, ranks = self.rank, self.world_size
        later = steps - self.steps(length - cursor.position)
        wraps, step = np.divmod(later, self.steps(length))
        epochs = np.where(later < 0, cursor.epoch, cursor.epoch + 1 + wraps)
        starts = np.where(later < 0, cursor.position + steps * self.width, step * self.width)
        sizes = np.minimum(self.width, length - starts)
        if in_turns:
            offsets = (rank - starts) % ranks
            counts = (sizes - offsets + ranks - 1) // ranks
        else:
            each, extra = np.divmod(sizes, ranks)
            offsets, counts = rank * each + np.minimum(rank, extra), each + (rank < extra)
        valid, counts = counts > 0, np.maximum(counts, 1)
        owner, place = unroll(counts)
        positions = (starts + offsets * valid)[owner] + place * (ranks if in_turns else 1)
        return Draws(epochs[owner], positions, valid[owner], counts)


def _variable(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise InputError(
            f"The environment variable {name} is {text!r}. Set it to a whole number, or unset it."
        )
    return int(text or default)
