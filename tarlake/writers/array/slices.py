"""The slices of a stored array along any axis, read a chunk at a time."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.storage.failures import explained
from tarlake.writers.inputs.array_files import StoredArray, spooled

CHUNK_BYTES = 32 << 20


def check_axis(array: StoredArray, axis: int) -> int:
    """`axis` counted from the front. Raises if the array cannot be sliced along it."""
    if array.dtype.hasobject:
        raise InputError(
            f"{array.label} holds pickled Python objects, and loading them runs code. Save it with a numeric "
            "dtype, or write arrays of different lengths with `tarlake.Writer`."
        )
    rank, shape = len(array.shape), list(array.shape)
    if not rank:
        raise InputError(f"{array.label} is a single value, with no axis to slice. Leave it out (--field).")
    if not -rank <= axis < rank:
        raise InputError(
            f"{array.label} has the shape {shape}, so no axis {axis}. Use --sample-axis 0 to {rank - 1}."
        )
    if not array.size:
        raise InputError(f"{array.label} is empty: its shape is {shape}. Check the file, or leave it out.")
    return axis % rank


def runs(array: StoredArray, axis: int) -> tuple[int, int]:
    """A slice lies in the file as this many runs, each of this many bytes."""
    shape, at = _file_order(array, axis)
    return math.prod(shape[:at]), math.prod(shape[at + 1 :]) * array.dtype.itemsize


def chunks(array: StoredArray, axis: int, wanted: range, length: int) -> Iterator[NDArray[Any]]:
    """The `wanted` slices along `axis`, which becomes the first, in C-ordered arrays of up to `length`.

    `wanted` may start after 0 only in a plain `.npy`: any other is read from its start.
    """
    (shape, at), (rows, width) = _file_order(array, axis), runs(array, axis)

    def arranged(data: NDArray[np.uint8]) -> NDArray[Any]:
        flat: NDArray[Any] = data.reshape(-1)
        if array.is_bfloat16:  # which is the upper half of a float32
            flat = flat.view("<u2").astype(np.uint32) << 16
        values = flat.view(array.value_dtype).reshape(*shape[:at], -1, *shape[at + 1 :])
        return np.ascontiguousarray(np.moveaxis(values.T if array.fortran_order else values, axis, 0))

    spans = ((first * width, min(first + length, wanted.stop) * width) for first in wanted[::length])
    if rows == 1:
        if wanted.start:
            array.file.seek(wanted.start * width, io.SEEK_CUR)
        yield from (arranged(_read(array, stop - start)) for start, stop in spans)
        return
    with ExitStack() as stack:
        file: IO[bytes]
        if array.path is None:  # neither a compressed stream nor an object store can serve many small runs
            file, offset = stack.enter_context(spooled(array.blocks(array.size))), 0
        else:
            with explained("read", array.path):
                file, offset = stack.enter_context(open(array.path, "rb")), array.file.tell()
        for start, stop in spans:
            with explained("read", array.label):
                data = _gather(file, offset + start, rows, shape[at] * width, stop - start)
            yield arranged(data)


def _file_order(array: StoredArray, axis: int) -> tuple[tuple[int, ...], int]:
    """The shape with its slowest axis first, and the place of `axis` in that."""
    axis = check_axis(array, axis)
    return (array.shape[::-1], len(array.shape) - 1 - axis) if array.fortran_order else (array.shape, axis)


def _read(array: StoredArray, size: int) -> NDArray[np.uint8]:
    data, filled = np.empty(size, np.uint8), 0
    for block in array.blocks(size):
        data.data[filled : filled + len(block)] = block
        filled += len(block)
    return data


def _gather(file: IO[bytes], offset: int, rows: int, stride: int, width: int) -> NDArray[np.uint8]:
    """`rows` runs of `width` bytes, `stride` apart. Only a chunk of the file is mapped at a time."""
    data = np.empty((rows, width), np.uint8)
    step = max(1, CHUNK_BYTES // stride)
    for first in range(0, rows, step):
        target = data[first : first + step]
        mapped = np.memmap(file, np.uint8, "r", offset + first * stride, (len(target) - 1) * stride + width)
        target[:] = np.ndarray(target.shape, np.uint8, mapped, strides=(stride, 1))
    return data
