"""Which positions of which epoch one rank takes at each step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.runs import Ints, boundaries, ints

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

    def advanced(self, length: int, start: Place, steps: int, first: int) -> Place:
        """After these steps, which may run on into later epochs. One that ends an epoch stays in it.

        The epoch of `start` has `first` positions, and later ones have `length`.
        """
        left = self.steps(first - start.position)
        if steps <= left:
            return Place(start.epoch, min(start.position + steps * self.width, first))
        epochs, step = divmod(steps - left - 1, self.steps(length))
        return Place(start.epoch + 1 + epochs, min((step + 1) * self.width, length))

    def chunks(
        self, length: int, lanes: int | None, start: Place, steps: range, most: int, first: int | None = None
    ) -> Iterator[Draws]:
        """The draws of these steps, counted from `start`, in chunks of up to `most` examples or one step.

        `first` is the length of the epoch of `start`, if it differs from that of later ones.
        """
        if first is None:
            first = length
        if lanes and lanes % self.world_size:
            most = min(most, _SORTED_LANES // min(lanes, self.width) * self.batch_size)
        examples = _FIRST_CHUNK_EXAMPLES
        while steps:
            taken = max(min(examples, most) // self.batch_size, 1)
            chunk = np.arange(steps.start, steps[:taken].stop, steps.step)
            steps = steps[taken:]
            examples = min(examples * _GROWTH, most)
            later = chunk - self.steps(first - start.position)
            wraps, step = np.divmod(later, max(self.steps(length), 1))
            epochs = np.where(later < 0, start.epoch, start.epoch + 1 + wraps)
            starts = np.where(later < 0, start.position + chunk * self.width, step * self.width)
            sizes = np.minimum(self.width, np.where(later < 0, first, length) - starts)
            yield self.share(epochs, starts, sizes, lanes)

    def share(self, epochs: Ints, starts: Ints, sizes: Ints, lanes: int | None) -> Draws:
        """This rank's part of steps that each have `sizes` positions from their start.

        Ranks share a step's positions by their `lanes`. Without lanes each takes a contiguous slice.
        """
        rank = self.rank
        ranks = self.world_size
        in_turns = lanes is not None and lanes % ranks == 0
        if in_turns:
            offsets = (rank - starts) % ranks
            counts = (sizes - offsets + ranks - 1) // ranks
        else:
            each, extra = np.divmod(sizes, ranks)
            offsets = rank * each + np.minimum(rank, extra)
            counts = each + (rank < extra)
        valid = counts > 0
        counts = np.maximum(counts, 1)
        stride = ranks if in_turns else 1
        edges = boundaries(counts) * stride
        places = np.arange(0, edges[-1], stride) + np.repeat(offsets * valid - edges[:-1], counts)
        valid = np.repeat(valid, counts)
        if lanes is not None and not in_turns:
            steps = np.repeat(np.arange(len(counts)), counts)
            places = _by_lane(starts, sizes, lanes, steps, places) * valid
        return Draws(np.repeat(epochs, counts), np.repeat(starts, counts) + places, valid, counts)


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
