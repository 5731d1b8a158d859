"""Memory for batches, used again once the last array or tensor that lay in it is gone.

Fresh memory costs as much as the read that fills it, because each page is first mapped and cleared.
"""

import weakref
from collections import deque
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]

_LEAST_BYTES = 256 << 10  # the allocator itself keeps smaller blocks
_MOST_SPARE = 12
_CACHE_LINE = 64  # copies and hashes are faster from the start of one


class Buffers:
    """For all fields and sources of one loop. Any thread may take them, and let go of them."""

    def __init__(self) -> None:
        self._spare: deque[Bytes] = deque(maxlen=_MOST_SPARE)

    def take(self, size: int, zeroed: bool) -> Bytes:
        if size < _LEAST_BYTES:
            return (np.zeros if zeroed else np.empty)(size, np.uint8)
        memory = self._fitting(size)
        if memory is None:
            memory = np.empty(size + _CACHE_LINE, np.uint8)
            memory = memory[-memory.ctypes.data % _CACHE_LINE :][:size]
        # Through a memoryview, so that all views keep this array alive, and not just `memory`.
        data: Bytes = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(data, self._spare.append, memory).atexit = False
        if zeroed:
            data.fill(0)
        return data

    def _fitting(self, size: int) -> Bytes | None:
        """The one that was last let go of, as the processor may still have it in its cache."""
        with suppress(IndexError):
            for _ in range(len(self._spare)):
                memory = self._spare.pop()
                if size <= len(memory) <= 2 * size:
                    return memory
                self._spare.appendleft(memory)
        return None
