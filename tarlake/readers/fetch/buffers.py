"""Memory for batches, used again once the last array or tensor that lay in it is gone.

Fresh memory costs as much as the read that fills it, because each page is first mapped and cleared.
"""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, TypeAlias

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
        self._lent: dict[int, tuple[weakref.ref[Bytes], Bytes]] = {}  # by the id of the reference

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any], zeroed: bool = False) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        if size < _LEAST_BYTES:
            return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
        memory = self._fitting(size)
        if memory is None:
            memory = np.empty(size + _CACHE_LINE, np.uint8)
            memory = memory[-memory.ctypes.data % _CACHE_LINE :][:size]
        # Through a memoryview, so that all views keep this array alive, and not just `memory`.
        data: Bytes = np.frombuffer(memory.data, np.uint8, size)
        watcher = weakref.ref(data, self._take_back)
        self._lent[id(watcher)] = watcher, memory
        if zeroed:
            data.fill(0)
        return np.ndarray(shape, dtype, data)

    def _take_back(self, watcher: weakref.ref[Bytes]) -> None:
        _, memory = self._lent.pop(id(watcher))
        self._spare.append(memory)

    def _fitting(self, size: int) -> Bytes | None:
        """The one that was last let go of, as the processor may still have it in its cache."""
        with suppress(IndexError):
            for _ in range(len(self._spare)):
                memory = self._spare.pop()
                if size <= len(memory) <= 2 * size:
                    return memory
                self._spare.appendleft(memory)
        return None
