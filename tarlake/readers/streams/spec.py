"""The shape and dtype of each field of a stream's batches."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tarlake.errors import InputError
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.collate import forms_in
from tarlake.readers.streams.epochs import Epochs
from tarlake.transforms.layout import Form


class Spec(NamedTuple):
    """`shape` starts with the batch size, and has None for an axis that varies. A list has no `dtype`."""

    shape: tuple[int | None, ...]
    dtype: torch.dtype | np.dtype[Any] | None


def spec_of(epochs: Epochs) -> dict[str, Spec]:
    """From a sample batch, since users' own functions declare nothing."""
    if not epochs.length:
        raise InputError("This stream has no examples, so its batches have no shapes. Check its filter.")
    specs: dict[str, Spec] = {}
    for sample in epochs.samples():
        specs |= {name: _either(name, specs.get(name, own), own) for name, own in _of(epochs, sample).items()}
    return specs


def _either(name: str, one: Spec, other: Spec) -> Spec:
    if one.dtype != other.dtype or len(one.shape) != len(other.shape):
        raise InputError(f"The sources give {name!r} as {one} and as {other}. Call `spec` on each of them.")
    return Spec(tuple(a if a == b else None for a, b in zip(one.shape, other.shape)), one.dtype)


def _of(epochs: Epochs, sample: Batch) -> dict[str, Spec]:
    batch = epochs.pipeline.deliver(sample)
    size = epochs.pace.batch_size
    if not isinstance(batch, Mapping):
        raise InputError(
            f"This stream's batches are {type(batch).__name__}, not dicts. Call `spec` before `map_batch`."
        )
    specs = {}
    for name, column in batch.items():
        if not isinstance(column, torch.Tensor if epochs.pipeline.gives_tensors else np.ndarray):
            specs[name] = Spec((size,), None)
            continue
        form = forms_in(sample, epochs.pipeline.layout).get(name, Form())
        found = tuple(column.shape)
        declared: tuple[int | None, ...] = (None, *found[2:]) if name in sample.padded else found[1:]
        if form.shape is not None and len(form.shape) == len(declared):
            declared = form.shape
        rest = tuple(None if wanted is None else axis for wanted, axis in zip(declared, found[1:]))
        first = size if found[:1] == (len(sample.seeds),) else None
        specs[name] = Spec((first, *rest) if found else (), column.dtype)
    return specs
