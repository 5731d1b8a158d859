"""The statistics of what a stream gives in one epoch."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import IS_PAD, LENGTH
from tarlake.manifests.statistics import Moments, as_arrays
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.stages import check_whole
from tarlake.readers.batches.summary import Summary
from tarlake.readers.fetch.buffers import Buffers
from tarlake.readers.order.steps import Place
from tarlake.readers.streams.epochs import BEFORE_ALL, Epochs, Loop
from tarlake.storage.watch import Counts, Watch
from tarlake.tensors import copy_to_array
from tarlake.transforms.layout import Form

EXACT_BYTES = 256 << 20  # of one field's values. Above that, its quantiles come from the sketch

_MOST_EXAMPLES = 1024  # in a batch
_BATCHES_A_CHUNK = 32
_QUANTILES = {"q01": 0.01, "q99": 0.99}


def measure(epochs: Epochs, names: Sequence[str]) -> dict[str, dict[str, NDArray[Any]]]:
    """Over the examples of all ranks, in batches of its own, so that every rank gets the same numbers."""
    if not epochs.length:
        raise InputError("This stream has no examples, so it has no statistics. Check its filter.")
    most = epochs.chunk_examples(1)
    epochs = epochs.rewound(BEFORE_ALL).surveying(min(max(most // _BATCHES_A_CHUNK, 1), _MOST_EXAMPLES))
    chunks = epochs.chunks(Place(0, 0), range(len(epochs)), most)
    meters = {name: _Meter(name, epochs.pipeline.layout.forms.get(name, Form())) for name in names}
    counts = Counts()
    with closing(epochs.reads(chunks, Loop(counts, Watch(counts), Buffers()))) as reads:
        for read, _ in reads:
            batch = epochs.finished(read)
            check_whole(batch)
            for meter in meters.values():
                meter.add(batch)
    return {name: meter.summary() for name, meter in meters.items()}


class _Meter:
    """Measures one field, without its fillers and its padding."""

    def __init__(self, name: str, form: Form) -> None:
        self._name = name
        self._form = form
        self._moments: Moments | None = None
        self._held: list[NDArray[Any]] = []
        self._size = 0

    def add(self, batch: Batch) -> None:
        values = self._real(batch)
        moments = Moments.of(values, timed=True)
        if self._moments is None:
            self._moments = moments
        elif np.shape(moments.count) == np.shape(self._moments.count):
            self._moments = self._moments.merged(moments)
        else:
            raise InputError(f"The last axis of {self._name!r} varies between batches. Pad it to one size.")
        self._size += values.nbytes
        if self._size <= EXACT_BYTES and moments.sketch is not None:
            self._held.append(values.reshape(-1, np.size(moments.count)))
        else:
            self._held.clear()

    def summary(self) -> Summary:
        assert self._moments is not None
        summary = Summary(as_arrays(self._moments.stored()))
        if self._size > EXACT_BYTES or self._moments.sketch is None:
            return summary
        for dim in np.flatnonzero(summary["count"]).tolist():
            column = np.concatenate([rows[:, dim] for rows in self._held], dtype=np.float64)
            exact = np.quantile(column[np.isfinite(column)], list(_QUANTILES.values()))
            for name, value in zip(_QUANTILES, exact):
                summary[name].flat[dim] = value
        return summary

    def _real(self, batch: Batch) -> NDArray[Any]:
        """The rows that hold data, along one axis."""
        name = self._name
        if name not in batch.values:
            known = [one for one in batch.values if not one.startswith("__")]
            raise InputError(f"This stream's batches have no {name!r}, only {listing(known)}.")
        values = copy_to_array(batch.values[name])
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
            raise InputError(f"Statistics need {name!r} as real numbers that stack. Decode or pad it first.")
        is_real = copy_to_array(batch.values["__valid__"]).astype(bool)
        is_real &= ~batch.lacking.get(name, np.False_)
        lengths = copy_to_array(batch.values.get(name + LENGTH))
        is_pad = copy_to_array(batch.values.get(name + IS_PAD))
        if lengths is not None:
            is_real &= lengths > 0
        if is_pad is None:
            is_pad = _padding_of_packs(batch, values)
        has_time = self._form.offsets or is_pad is not None or self._varies(lengths)
        if values.ndim < 2 or not has_time:
            return np.asarray(values[is_real])
        frames = np.repeat(is_real[:, None], values.shape[1], 1)
        if lengths is not None:
            frames &= np.arange(values.shape[1]) < lengths[:, None]
        if is_pad is not None:
            if is_pad.shape != frames.shape:
                raise InputError(
                    f"{name + IS_PAD!r} is {list(is_pad.shape)}, but {name!r} is {list(values.shape)}. Cut "
                    "the mask wherever the field is cut."
                )
            frames &= is_pad == 0
        return np.asarray(values[frames])

    def _varies(self, lengths: Any) -> bool:
        """Whether `_length` tells of a first axis that varies, and not just of a field that is optional."""
        return lengths is not None and (self._form.shape is None or self._form.shape[:1] == (None,))


def _padding_of_packs(batch: Batch, values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """None unless these values have an entry for each row of a pack."""
    segments = copy_to_array(batch.values.get("segment_ids"))
    if "__keys__" not in batch.values or np.shape(segments) != values.shape[:2]:
        return None
    return np.asarray(segments == 0)
