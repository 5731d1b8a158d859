"""Turning trajectories of one HDF5 file into records, a few steps at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.manifests.schema import MetaValue
from tarlake.well import stored
from tarlake.writers.units import Output
from tarlake.writers.well import hdf5
from tarlake.writers.well.boundaries import read_boundaries
from tarlake.writers.well.header import Header, Variable
from tarlake.writers.well.statistics import Meter

SPATIAL = (stored.FIELDS, stored.CONSTANT_FIELDS)

_READ_BYTES, _MOST_READ_BYTES = 32 << 20, 128 << 20


@dataclass(frozen=True)
class Stack:
    """A stored field, and the arrays that lie side by side on its last axis. `shape` leaves out time."""

    name: str
    paths: tuple[str, ...]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


@dataclass(frozen=True)
class Trajectories:
    """Some of one file's, each with its metadata. `first` is the place of the first in the whole source."""

    header: Header
    numbers: range
    first: int
    metadata: list[dict[str, MetaValue]]
    size: int
    measured: bool

    @property
    def work(self) -> int:
        return self.size


def convert(stacks: Sequence[Stack], rows: int, unit: Trajectories, out: Output) -> dict[str, Any]:
    """Write records of up to `rows` steps, and give what was measured of a `measured` unit."""
    header, meter = unit.header, Meter()
    timed = [stack for stack in stacks if stack.name in stored.TIMED]
    with hdf5.open_hdf5(header.file.source, hdf5.DATA_BLOCK) as root:
        with hdf5.readable():
            variables = {
                one.path: (one, root[one.path]) for some in header.variables.values() for one in some
            }
        reader = _Reader(variables)
        length = min(reader.steps_at_once(timed, rows), header.steps)
        buffers = {stack: np.empty((length, *stack.shape), stack.dtype) for stack in timed}
        for place, (number, meta) in enumerate(zip(unit.numbers, unit.metadata), unit.first):
            with hdf5.readable():
                codes, left_out = read_boundaries(root, header, number)
            for reason, count in left_out.items():
                out.skip(reason, count)
            constant = {stored.BOUNDARY_CONDITIONS: codes} | {
                stack.name: reader.fill(np.empty((1, *stack.shape), stack.dtype), stack, number, 0)[0]
                for stack in stacks
                if stack not in timed
            }
            if unit.measured and stored.CONSTANT_FIELDS in constant:
                meter.add(stored.CONSTANT_FIELDS, constant[stored.CONSTANT_FIELDS])
            sequence = f"{header.file.split}/{header.file.name}/{number}"
            for step, arrays in reader.runs(buffers, number, header.steps, rows):
                if unit.measured:
                    meter.add_steps(arrays[stored.FIELDS], is_first=step == 0)
                fields = {f"{name}.npy": array for name, array in (constant | arrays).items()}
                out.write(f"{place:07d}-{step:07d}", fields, meta, sequence)
                out.advance(sum(array.nbytes for array in arrays.values()))
    return meter.result()


@dataclass(frozen=True)
class _Reader:
    arrays: dict[str, tuple[Variable, Any]]  # by path, each with its `h5py.Dataset`

    def steps_at_once(self, timed: Sequence[Stack], rows: int) -> int:
        """Whole records, and if there is room a chunk's steps: each read decompresses all that it touches."""
        step_bytes = sum(stack.size for stack in timed)
        chunk = max(
            (array.chunks[variable.sample_varying] if array.chunks and variable.time_varying else 1)
            for variable, array in self.arrays.values()
            if variable.kept
        )
        wanted = max(_READ_BYTES // step_bytes, min(chunk, _MOST_READ_BYTES // step_bytes))
        return max(int(wanted) // rows, 1) * rows

    def runs(
        self, buffers: dict[Stack, NDArray[Any]], trajectory: int, steps: int, rows: int
    ) -> Iterator[tuple[int, dict[str, NDArray[Any]]]]:
        """Each record's first step and its timed fields, which the next ones overwrite."""
        length = min(map(len, buffers.values()))
        for first in range(0, steps, length):
            filled = {
                stack.name: self.fill(buffer[: steps - first], stack, trajectory, first)
                for stack, buffer in buffers.items()
            }
            for at in range(0, min(length, steps - first), rows):
                yield first + at, {name: array[at : at + rows] for name, array in filled.items()}

    def fill(self, out: NDArray[Any], stack: Stack, trajectory: int, first: int) -> NDArray[Any]:
        """Read steps from `first` on into `out`, whose first axis has the length 1 for an untimed stack."""
        channel, channels = 0, out if stack.shape else out[:, None]
        for path in stack.paths:
            variable, array = self.arrays[path]
            lead: tuple[Any, ...] = (trajectory,) * variable.sample_varying
            lead += (slice(first, first + len(out)),) * variable.time_varying
            target = channels[..., channel : channel + variable.width]
            for slab in _slabs(variable, target):
                with hdf5.readable():
                    values = np.asarray(array[lead + slab])
                into = target[(slice(None), *slab)]
                sizes = [
                    size if kept and kept > 1 else 1 for size, kept in zip(into.shape[1:], variable.kept)
                ]
                _copy(values.reshape(len(out), *sizes, variable.width), into, variable)
            channel += variable.width
        return out


def _slabs(variable: Variable, target: NDArray[Any]) -> list[tuple[slice, ...]]:
    """Slices of the first space axis, so that a step of hundreds of MB is not held twice."""
    size = variable.kept[0] if variable.kept else None
    if size is None or size == 1 or target.nbytes <= _MOST_READ_BYTES:
        return [()]
    length = max(size * _READ_BYTES // target.nbytes, 1)
    return [(slice(at, at + length),) for at in range(0, size, length)]


def _copy(values: NDArray[Any], into: NDArray[Any], variable: Variable) -> None:
    if variable.kept:
        for component in range(variable.width):  # NumPy is slow where its inner loop is this short
            into[..., component] = values[..., component]
    else:
        into[...] = values
