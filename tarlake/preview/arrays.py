"""Arrays whose values stay in the shard until a part of them is asked for."""

import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests.schema import format_shape
from tarlake.preview.members import MOST_BYTES, Member, TooLarge
from tarlake.shards import codecs, foreign_arrays, npy
from tarlake.shards.checksums import PIECE
from tarlake.workers import each


@dataclass(frozen=True)
class Array:
    """Values in C order, which `read(start, stop)` gives from the byte `offset` on."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    read: Callable[[int, int], bytes]
    offset: int = 0
    threads: int = 1

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        content = values.tobytes()
        return cls(values.dtype, values.shape, lambda start, stop: content[start:stop])

    def __str__(self) -> str:
        return f"{self.dtype} {format_shape(self.shape)}"

    def __getitem__(self, place: int) -> "Array":
        return replace(self, shape=self.shape[1:], offset=self.offset + place * self._row_bytes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flat(self) -> "Array":
        return replace(self, shape=(self.size,))

    def head(self, rows: int) -> NDArray[Any]:
        """The first rows: fewer if there are no more, or if they would be too large."""
        rows = min(rows, self.shape[0], max(MOST_BYTES // max(self._row_bytes, 1), 1))
        content = self.read(self.offset, self.offset + rows * self._row_bytes)
        return np.ndarray((rows, *self.shape[1:]), self.dtype, content)

    def thinned(self, side: int) -> NDArray[Any]:
        """Every n-th place of the first two axes, so that neither has more than `side`.

        Of an array that is too large to read whole, only those lines are read.
        """
        step = math.ceil(max(self.shape[:2]) / side)
        if self.shape[0] * self._row_bytes <= MOST_BYTES:
            return self.head(self.shape[0])[::step, ::step].copy()
        lines = range(0, self.shape[0], step)
        if len(lines) * self._row_bytes > MOST_BYTES:
            raise TooLarge
        return np.stack(each(lambda at: self[at].head(self.shape[1])[::step].copy(), lines, self.threads))

    @property
    def _row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])


def arrays_of(member: Member) -> dict[str, Array]:
    """A member's arrays, by what to add to the field's name. There are none if it holds something else."""
    codec = member.codec
    if codec in (codecs.NPY, codecs.NPY_FILE):
        return {"": _npy(member)}
    if codec is codecs.TENBIN:
        return {f"[{at}]": Array.of(one) for at, one in enumerate(foreign_arrays.decode_ten(member.whole()))}
    if codec is codecs.NPZ:
        content = member.whole()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise TooLarge
        return {f"[{name!r}]": Array.of(one) for name, one in foreign_arrays.decode_npz(content).items()}
    return {}


def _npy(member: Member) -> Array:
    if member.codec is codecs.NPY and not member.is_compressed:  # in a group it has no header
        dtype = npy.parse_dtype(member.field.dtype or "")
        offset = member.size - dtype.itemsize * math.prod(member.shape)
        return Array(dtype, member.shape, member.read, offset, member.snapshot.store.threads)
    if not member.is_compressed:
        dtype, shape, is_plain = foreign_arrays.describe_npy(member.read(0, PIECE), member.size)
        if is_plain:
            offset = member.size - dtype.itemsize * math.prod(shape)
            return Array(dtype, shape, member.read, offset, member.snapshot.store.threads)
    return Array.of(foreign_arrays.decode_npy(member.whole()))
