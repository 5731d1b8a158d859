"""What a batch of packs has beside its fields: `segment_ids`, `position_ids` and `__keys__`."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake import native
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.fetch.columns import Chunk
from tarlake.readers.views import strings
from tarlake.runs import Ints, boundaries

_INT32 = np.dtype(np.int32)


class Numbering:
    """For the steps of one chunk. The ids are made a step at a time, as they outweigh the tokens."""

    def __init__(self, chunk: Chunk) -> None:
        assert chunk.located.contents is not None
        excerpts, segments, positions = chunk.located.contents
        self._width = chunk.view.kind.packed_rows
        self._bounds = chunk.bounds.tolist()
        self._firsts = excerpts.example.searchsorted(chunk.bounds).tolist()
        places = (excerpts.example - chunk.bounds[chunk.steps[excerpts.example]]) * self._width + excerpts.row
        self._runs = np.stack([places, excerpts.rows, segments, positions], axis=1)
        heads = np.flatnonzero(positions == 0)
        self._keys = strings.maker(*chunk.located.table.lists("key"))
        self._slots = excerpts.slot[heads]
        self._edges = boundaries(np.bincount(excerpts.example[heads], minlength=self._bounds[-1])).tolist()

    def of(self, step: int, buffers: Buffers) -> dict[str, Any]:
        first, stop = self._bounds[step : step + 2]
        ids = buffers.take((2, stop - first, self._width), _INT32)
        segments = ids[0]
        positions = ids[1]
        _number_rows(self._runs[self._firsts[step] : self._firsts[step + 1]], segments, positions)
        edges = self._edges[first : stop + 1]
        base = edges[0]
        keys = self._keys(self._slots[base : edges[-1]])
        listed = [keys[low - base : high - base] for low, high in pairwise(edges)]
        return {"segment_ids": segments, "position_ids": positions, "__keys__": listed}


def number_rows_in_python(runs: Ints, segments: NDArray[np.int32], positions: NDArray[np.int32]) -> None:
    """Each run is a place, a count of rows, their segment and their first position. The rest become 0."""
    segments.fill(0)
    positions.fill(0)
    for place, rows, segment, position in runs.tolist():
        segments.reshape(-1)[place : place + rows] = segment
        positions.reshape(-1)[place : place + rows] = np.arange(position, position + rows)


_number_rows = native.kernel.number_rows if native.kernel else number_rows_in_python
