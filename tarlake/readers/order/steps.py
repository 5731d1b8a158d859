"""Which positions of which epoch one rank takes at each step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.runs import Ints, unroll

_FIRST_CHUNK_EXAMPLES = 512  # chunks start small for a quick first batch, and then grow
_GROWTH = 32


class Place(NamedTuple):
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

    @property
    def width(self) -> int:
        """The positions in a step, across all ranks."""
        return self.batch_size * self.world_size

    def steps(self, positions: int) -> int:
        return positions // self.width if self.drop_last else -(-positions // self.width)

    def advanced(self, length: int, start: Place, steps: int) -> Place:
        """After these steps, which may run on into later epochs. One that ends an epoch stays in it."""
        left = self.steps(length - start.position)
        if steps <= left:
            return Place(start.epoch, min(start.position + steps * self.width, length))
        epochs, step = divmod(steps - left - 1, self.steps(length))
        return Place(start.epoch + 1 + epochs, min((step + 1) * self.width, length))

    def chunks(self, length: int, in_turns: bool, start: Place, steps: range, most: int) -> Iterator[Draws]:
        """The draws of these steps, counted from `start`, in chunks of up to `most` examples or one step.

        Ranks take a step's positions `in_turns`, or else each a contiguous slice of them.
        """
        examples = _FIRST_CHUNK_EXAMPLES
        while steps:
            count = max(min(examples, most) // self.batch_size, 1)
            chunk = steps[:count]
            steps = steps[count:]
            examples = min(examples * _GROWTH, most)
            yield self._draws(length, in_turns, start, np.arange(chunk.start, chunk.stop, chunk.step))

    def _draws(self, length: int, in_turns: bool, start: Place, steps: Ints) -> Draws:
        rank, ranks = self.rank, self.world_size
        later = steps - self.steps(length - start.position)
        wraps, step = np.divmod(later, self.steps(length))
        epochs = np.where(later < 0, start.epoch, start.epoch + 1 + wraps)
        starts = np.where(later < 0, start.position + steps * self.width, step * self.width)
        sizes = np.minimum(self.width, length - starts)
        if in_turns:
            offsets = (rank - starts) % ranks
            counts = (sizes - offsets + ranks - 1) // ranks
        else:
            each, extra = np.divmod(sizes, ranks)
            offsets, counts = rank * each + np.minimum(rank, extra), each + (rank < extra)
        valid, counts = counts > 0, np.maximum(counts, 1)
        owner, row = unroll(counts)
        positions = (starts + offsets * valid)[owner] + row * (ranks if in_turns else 1)
        return Draws(epochs[owner], positions, valid[owner], counts)
