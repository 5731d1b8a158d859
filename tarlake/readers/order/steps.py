"""Which positions of which epoch one rank takes at each step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.runs import Ints, boundaries, ints, unroll

_FIRST_CHUNK_EXAMPLES = 512  # chunks start small for a quick first batch, and then grow
_GROWTH = 32
_SORTED_LANES = 1 << 20  # of all steps of a chunk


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

    def chunks(
        self, length: int, lanes: int | None, start: Place, steps: range, most: int
    ) -> Iterator[Draws]:
        """The draws of these steps, counted from `start`, in chunks of up to `most` examples or one step.

        Ranks share a step's positions by their `lanes`. Without lanes each takes a contiguous slice.
        """
        if lanes and lanes % self.world_size:
            most = min(most, _SORTED_LANES // min(lanes, self.width) * self.batch_size)
        examples = _FIRST_CHUNK_EXAMPLES
        while steps:
            taken = max(min(examples, most) // self.batch_size, 1)
            chunk = steps[:taken]
            steps = steps[taken:]
            examples = min(examples * _GROWTH, most)
            yield self._draws(length, lanes, start, np.arange(chunk.start, chunk.stop, chunk.step))

    def _draws(self, length: int, lanes: int | None, start: Place, steps: Ints) -> Draws:
        rank = self.rank
        ranks = self.world_size
        in_turns = lanes is not None and lanes % ranks == 0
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
        valid = counts > 0
        counts = np.maximum(counts, 1)
        owner, row = unroll(counts)
        places = (offsets * valid)[owner] + row * (ranks if in_turns else 1)
        if lanes is not None and not in_turns:
            places = _by_lane(starts, sizes, lanes, owner, places) * valid[owner]
        positions = starts[owner] + places
        return Draws(epochs[owner], positions, valid[owner], counts)


def _by_lane(starts: Ints, sizes: Ints, lanes: int, step: Ints, places: Ints) -> Ints:
    """The position, counted from its step's start, at each of these places of a step that is sorted by lane.

    Then a rank keeps to the same few lanes. A step's lanes are neighbours, and may be few, so they are sorted
    by a multiple that spreads any neighbours evenly.
    """
    spread = next(number for number in count(-(-63 * lanes // 100)) if math.gcd(number, lanes) == 1)
    width = min(lanes, int(sizes.max()))
    firsts = np.argsort((starts[:, None] + np.arange(width)) % lanes * spread % lanes, axis=1)
    ends = boundaries(((sizes[:, None] - firsts + lanes - 1) // lanes).ravel())
    places = places + ends[step * width]
    lane = ends.searchsorted(places, "right") - 1
    return ints(firsts.ravel()[lane] + (places - ends[lane]) * lanes)
