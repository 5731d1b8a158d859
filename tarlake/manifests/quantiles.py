"""A sketch of each dimension's values, from which `q01` and `q99` come, however often it is merged.

It keeps some of the values with bounds on their ranks, as Greenwald and Khanna's summary does. Between two
kept values the rank is in doubt by at most `a * count + b * (the rank, from the nearer end)`. A merge adds
doubts and ranks alike, so that limit survives any number of merges in any order, and nothing is random.
"""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import DamageError

MOST_DIMENSIONS = 1024  # each takes a few KB of every manifest

# At the rank of 1% these allow a doubt of 0.19% of the count, and a quantile is off by at most half of that.
_DOUBT_OF_COUNT, _DOUBT_OF_RANK = 0.0004, 0.15
# Only log2(count) / 40 of that is used, or sketches that had used it all could never be thinned when merged.
_FULL_DOUBT_BITS = 40
_WAITING_ROWS, _WAITING_VALUES = 1 << 14, 1 << 20
_WAITING_ARRAYS = 4096
_WORD = 8


class Ranks(NamedTuple):
    """Distinct values of one dimension in rising order, the least and the greatest among them."""

    values: NDArray[np.float64]
    through: NDArray[np.int64]  # at least this many values are less or equal
    below: NDArray[np.int64]  # at most this many are less

    @classmethod
    def of(cls, column: NDArray[np.float64]) -> "Ranks":
        values, counts = np.unique(column[np.isfinite(column)] + 0.0, return_counts=True)  # -0 becomes 0
        through = np.cumsum(counts)
        return cls(values, through, through - counts)

    @property
    def total(self) -> int:
        return int(self.through[-1]) if len(self.values) else 0

    def merged(self, other: "Ranks") -> "Ranks":
        values = np.union1d(self.values, other.values)
        through, below = np.zeros((2, len(values)), np.int64)
        for part in (self, other):
            through += np.append(0, part.through)[part.values.searchsorted(values, "right")]
            below += np.append(part.below, part.total)[part.values.searchsorted(values)]
        return Ranks(values, through, below)

    def thinned(self) -> "Ranks":
        """With as few of its values as the limit on doubt allows."""
        total, last = self.total, len(self.values) - 1
        if last < 2:
            return self
        share = min(math.log2(total) / _FULL_DOUBT_BITS, 1)
        flat, slope = share * _DOUBT_OF_COUNT * total, share * _DOUBT_OF_RANK
        reach = np.minimum(
            self.through * (1 + slope) + flat, (self.through + flat + slope * total) / (1 + slope)
        )
        furthest = self.below.searchsorted(reach.astype(np.int64), "right") - 1
        kept = [0]
        while kept[-1] < last:
            kept.append(max(furthest.item(kept[-1]), kept[-1] + 1))
        places = np.array(kept)
        return Ranks(self.values[places], self.through[places], self.below[places])

    def quantile(self, share: float) -> float | None:
        """Interpolated as `numpy.quantile` does, which it equals while no value nearby has been dropped."""
        if not self.total:
            return None
        place, fraction = divmod(share * (self.total - 1), 1)
        middles = (self.through[:-1] + self.below[1:]) / 2
        low, high = self.values[middles.searchsorted([place + 0.5, place + 1.5])].tolist()
        return float(low if low == high else low * (1 - fraction) + high * fraction)


@dataclass(frozen=True)
class Sketch:
    """Rows wait until there are enough of them, so that a small record costs no work for each dimension."""

    width: int
    ranks: tuple[Ranks, ...] = ()  # one for each dimension, or none yet
    waiting: tuple[NDArray[np.float64], ...] = ()
    waiting_rows: int = 0

    @classmethod
    def of(cls, rows: NDArray[np.float64]) -> "Sketch":
        """Of `[rows, dimensions]`, which must not change afterwards. Only finite values count."""
        return cls(rows.shape[1], (), (rows,), len(rows))._bounded()

    @classmethod
    def from_text(cls, text: str, width: int) -> "Sketch":
        try:
            planes = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
            words = planes.reshape(_WORD, -1).T.copy().view("<i8").ravel()
            sizes, (values, steps, ties) = words[:width], words[width:].reshape(3, -1)
            if len(sizes) != width or sizes.sum() != len(values):
                raise ValueError("it has other dimensions than its field")
        except (ValueError, zlib.error) as error:
            raise DamageError(f"A manifest's sketch of quantiles cannot be read: {error}.") from None
        ranks = []
        for stop, size in zip(np.cumsum(sizes).tolist(), sizes.tolist()):
            own = slice(stop - size, stop)
            through = np.cumsum(steps[own])
            ranks.append(Ranks(values[own].view("<f8"), through, through - ties[own]))
        return cls(width, tuple(ranks))

    def merged(self, other: "Sketch") -> "Sketch":
        ranks = self.ranks or other.ranks
        if self.ranks and other.ranks:
            ranks = tuple(ours.merged(theirs).thinned() for ours, theirs in zip(self.ranks, other.ranks))
        rows = self.waiting_rows + other.waiting_rows
        return Sketch(self.width, ranks, self.waiting + other.waiting, rows)._bounded()

    def settled(self) -> "Sketch":
        """With no rows waiting."""
        if not self.waiting:
            return self
        ranks = [Ranks.of(column) for column in np.concatenate(self.waiting).T]
        if self.ranks:
            ranks = [old.merged(new) for old, new in zip(self.ranks, ranks)]
        return Sketch(self.width, tuple(one.thinned() for one in ranks))

    def quantile(self, share: float) -> list[float | None]:
        return [ranks.quantile(share) for ranks in self.settled().ranks]

    def text(self) -> str:
        """As docs/format.md specifies it."""
        ranks = self.settled().ranks
        words = np.concatenate(
            [
                [len(one.values) for one in ranks],
                *(one.values.view(np.int64) for one in ranks),
                *(np.diff(one.through, prepend=0) for one in ranks),
                *(one.through - one.below for one in ranks),
            ],
            dtype="<i8",
        )
        return base64.b64encode(zlib.compress(words.view(np.uint8).reshape(-1, _WORD).T.tobytes())).decode()

    def _bounded(self) -> "Sketch":
        most_rows = min(_WAITING_ROWS, _WAITING_VALUES // self.width)
        is_full = self.waiting_rows >= most_rows or len(self.waiting) >= _WAITING_ARRAYS
        return self.settled() if is_full else self
