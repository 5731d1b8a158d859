"""The statistics of some records, from their stored arrays."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.lake import stored
from tarlake.manifests.model import Statistics
from tarlake.manifests.schema import Field
from tarlake.manifests.statistics import Moments
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.shards import codecs, npy
from tarlake.writers.packing.stored import Stored

_WAITING_VALUES = 1 << 16


class Tally:
    """The moments of one field. Small arrays wait, and are measured together."""

    def __init__(self, field: Field, before: Statistics) -> None:
        self._field = field
        self._moments = Moments.of(np.zeros((0, *before.shape)), True)
        self._waiting: list[NDArray[Any]] = []
        self._values = 0

    def add(self, member: Stored) -> None:
        array = self._decode(member)
        if not array.size:
            return
        if array.ndim < 2 and not self._field.timed:
            array = array[None]
        if self._waiting and (
            self._values > _WAITING_VALUES or array.shape[1:] != self._waiting[0].shape[1:]
        ):
            self._measure()
        self._waiting.append(array)
        self._values += array.size

    def stored(self) -> Statistics:
        self._measure()
        return self._moments.stored()

    def _measure(self) -> None:
        if self._waiting:
            self._moments = self._moments.merged(Moments.of(np.concatenate(self._waiting), True))
        self._waiting = []
        self._values = 0

    def _decode(self, member: Stored) -> NDArray[Any]:
        codec = codecs.for_reading(self._field.extension, self._field.codec)
        if not codec.is_raw:
            return np.asarray(codec.decode(member.data))
        assert member.shape is not None
        dtype = npy.parse_dtype(self._field.dtype or "")
        count = math.prod(member.shape)
        return np.frombuffer(member.data, dtype, count, len(member.data) - count * dtype.itemsize).reshape(
            member.shape
        )


class Measurement:
    """New statistics of fields that have some, over all the records that are added."""

    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}

    def add(self, snapshot: Snapshot, selection: Selection, stats: Mapping[str, Statistics]) -> None:
        for name in stats.keys() - self._tallies.keys():
            self._tallies[name] = Tally(snapshot.manifest.fields[name], stats[name])
        for member in _members(snapshot, selection, list(stats)):
            self._tallies[member.name].add(member)

    def stored(self) -> dict[str, Statistics]:
        return {name: tally.stored() for name, tally in sorted(self._tallies.items())}


def _members(snapshot: Snapshot, selection: Selection, names: list[str]) -> Iterator[Stored]:
    for number in selection.touched(snapshot.first_records) if names else ():
        for chunk in stored.chunks(snapshot, selection, number, names):
            for record in chunk.records():
                yield from record.fields
