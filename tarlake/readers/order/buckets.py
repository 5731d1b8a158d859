"""An order in which neighbours have about the same length. docs/format.md specifies it.

The plain order is cut into windows. Within one, each pool of lanes sorts its own examples, so a rank still
needs only its own blocks. Then all pools visit runs of their sorted examples in one shuffled order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tarlake.hashing import Words, hash_words
from tarlake.readers.order.order import BUCKET_RUNS, BUCKET_TIES, DEFAULT_LANES, Order, Placed, permute
from tarlake.runs import Ints, boundaries, unroll

_WINDOW_TURNS = 1024
_LEAST_POOL = 1024  # examples. With fewer, the pools' lengths at one rank of the sorting differ widely
_RUN_TURNS = (8, 4, 2, 1)
_LEAST_RUNS = 8  # of an epoch
# Lengths count up to 3% more, at random, so that each epoch has other batches.
_UNIT = 1024
_JITTER = 32


@dataclass(frozen=True)
class Buckets:
    order: Order

    @property
    def window(self) -> int:
        """The positions that are sorted together. The last window also takes those that are left over."""
        return _WINDOW_TURNS * self._turn

    @property
    def pools(self) -> int:
        """A pool is one lane, unless the dataset is small."""
        order = self.order
        most = min(order.length // _LEAST_POOL, order.lanes) if order.shuffle else 1
        return next((count for count in range(most, 0, -1) if order.lanes % count == 0), 1)

    def place(self, seeds: Words, positions: Ints, lengths_of: Callable[[Ints], Ints]) -> Placed:
        """Like `Order.place`. `lengths_of` gives the lengths of any examples."""
        pools = self.pools
        last = max(self.order.length // self.window - 1, 0)
        window = np.minimum(positions // self.window, last)
        firsts = window * self.window
        sizes = np.where(window == last, self.order.length - firsts, self.window)
        pool = positions % pools
        ranks = self._ranks(hash_words(seeds, BUCKET_RUNS, window), positions - firsts, sizes)

        keys, epoch = np.unique(seeds, return_inverse=True)
        labels = (epoch * (last + 1) + window) * pools + pool
        _, heads, own = np.unique(labels, return_index=True, return_inverse=True)
        counts = (sizes[heads] - pool[heads] + pools - 1) // pools
        owner, turn = unroll(counts)
        if len(keys) > 1:
            keys = seeds[heads][owner]
        placed = self.order.place(keys, (firsts + pool)[heads][owner] + turn * pools)
        lengths = lengths_of(placed.indices)
        if self.order.shuffle:
            jitter = hash_words(keys, BUCKET_TIES, placed.indices) % np.uint64(_JITTER)
            lengths = lengths * (_UNIT + jitter.view(np.int64))
        picks = np.lexsort((-lengths, owner))[boundaries(counts)[own] + ranks]
        return Placed(*(array[picks] for array in placed))

    def _ranks(self, keys: Words, offsets: Ints, sizes: Ints) -> Ints:
        """For positions at these offsets in windows of these sizes: their places in their sorted pools."""
        if not self.order.shuffle:
            return offsets
        pools = self.pools
        run, inside = np.divmod(offsets, self._run)
        full, rest = np.divmod(sizes, self._run)
        # A short run comes last, but has any lengths, or `drop_last` would always leave out the shortest.
        short = (keys % (full + 1).astype(np.uint64)).view(np.int64)
        is_full = run < full
        slots = short.copy()
        slots[is_full] = permute(run[is_full], full[is_full], keys[is_full])
        in_short_run = (rest - offsets % pools + pools - 1) // pools
        ranks: Ints = (slots * self._run + inside) // pools + in_short_run * (is_full & (slots >= short))
        return ranks

    @property
    def _turn(self) -> int:
        """Positions that take all lanes equally often, and are no fewer with few lanes."""
        return self.order.lanes * -(-DEFAULT_LANES // self.order.lanes)

    @property
    def _run(self) -> int:
        fitting = (turns for turns in _RUN_TURNS if turns * self._turn * _LEAST_RUNS <= self.order.length)
        return next(fitting, 1) * self._turn
