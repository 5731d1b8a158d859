"""The choice of where a stream's bytes come from: shards on disk, the block cache, or ranges in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tarlake.readers.fetch import reader
from tarlake.readers.fetch.covering import Segments
from tarlake.readers.fetch.supply import Blocks, Ranges, Shards, Supply
from tarlake.readers.order.buckets import Buckets
from tarlake.readers.order.order import GROUP_BLOCKS, Order, Placed
from tarlake.readers.order.steps import Pace
from tarlake.readers.streams.ranks import ranks_on_node
from tarlake.readers.views.scope import GAP_BYTES
from tarlake.readers.views.view import View
from tarlake.runs import Ints, boundaries
from tarlake.shards.checksums import PIECE
from tarlake.storage.watch import Watch

_CHUNK_BYTES = 512 << 20
_HELD_CHUNK_BYTES = 128 << 20  # where fetched bytes wait in memory
_LEAST_SLICE_BYTES = 8 << 10
_SHARED_LANES = 2  # with the nodes before and after
_TINY_DATASET_BYTES = 32 << 20
_TINY_BLOCK_BYTES = 64 << 10


@dataclass(frozen=True)
class Backend:
    view: View
    order: Order
    pace: Pace
    may_cache: bool  # false for a source whose mix leaves it no room
    has_buckets: bool

    def supply(self, watch: Watch) -> Supply:
        snapshot = self.view.snapshot
        if snapshot.is_local:
            return Shards(snapshot, watch)
        if not self.uses_cache:
            return Ranges(snapshot, watch)
        is_tiny = snapshot.size <= min(_TINY_DATASET_BYTES, snapshot.cache.size)
        return Blocks(snapshot, watch, is_tiny and self._block_bytes < _TINY_BLOCK_BYTES)

    def chunk_examples(self, processes: int) -> int:
        """How many to plan at once, where this many processes of the rank take turns at steps."""
        is_held = not self.view.snapshot.is_local and not self.uses_cache
        waste = PIECE if is_held and not self.view.kind.is_record else 0
        return reader.chunk_examples(self.view, self._chunk_bytes(processes), waste)

    def _chunk_bytes(self, processes: int) -> int:
        cache = self.view.snapshot.cache
        if self.view.snapshot.is_local:
            return _CHUNK_BYTES
        if not self.uses_cache:
            return _HELD_CHUNK_BYTES
        if cache.size >= self.view.kind.size:
            return _CHUNK_BYTES
        # Each process has up to three chunks under way, and they must not evict the live blocks.
        return min(_CHUNK_BYTES, (cache.size - self._live_bytes) // (3 * processes * ranks_on_node()))

    def segments(self, placed: Placed, counts: Ints) -> Segments:
        """What the cache is to fetch for these examples, which make steps of `counts` each."""
        if not self.uses_cache:
            return []
        indices, low, high = placed
        slice_bytes = self.pace.batch_size * self.view.kind.size // self.order.length
        least = GAP_BYTES  # the ranks of one node share whole blocks
        if self.pace.world_size > ranks_on_node():
            least = _LEAST_SLICE_BYTES if self.view.kind.is_record else PIECE
        if not self.order.shuffle and self.pace.world_size > 1 and slice_bytes >= least:
            # The rest of the block belongs to other ranks, and is large enough to skip.
            starts = boundaries(counts)[:-1]
            low = np.maximum(low, np.repeat(np.minimum.reduceat(indices, starts), counts))
            high = np.minimum(high, np.repeat(np.maximum.reduceat(indices, starts), counts) + 1)
        return list(dict.fromkeys(zip(low.tolist(), high.tolist())))

    @cached_property
    def uses_cache(self) -> bool:
        cache = self.view.snapshot.cache
        if self.view.snapshot.is_local or not self.may_cache:
            return False
        return cache.room() >= self.cache_needed and cache.is_writable()

    @property
    def cache_needed(self) -> int:
        return min(self._live_bytes * 5 // 4, self.view.kind.size)

    @property
    def _block_bytes(self) -> int:
        return self.view.kind.size * min(self.order.block, self.order.length) // max(self.order.length, 1)

    @property
    def _live_bytes(self) -> int:
        """The size of the blocks that this node's ranks are part-way through at any moment."""
        order = self.order
        if not order.shuffle:
            return self._block_bytes * ranks_on_node() + self._window_bytes
        lanes = -(-order.lanes * ranks_on_node() // self.pace.world_size)
        if order.lanes % self.pace.world_size:
            lanes += _SHARED_LANES
        lanes = min(lanes, order.lanes)
        return self._block_bytes * lanes * GROUP_BLOCKS + self._window_bytes * lanes // order.lanes

    @property
    def _window_bytes(self) -> int:
        """Of the examples that buckets sort together, on all ranks. The last window is up to two."""
        if not self.has_buckets:
            return 0
        order = self.order
        return self.view.kind.size * min(2 * Buckets(order).window, order.length) // max(order.length, 1)
