"""The shape and dtype of each key of a stream's batches."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from tarlake.errors import InputError
from tarlake.readers.streams.source import Source
from tarlake.transforms.layout import Key


class Spec(NamedTuple):
    """`shape` starts with the batch size, and has None for an axis that varies. A list has no `dtype`."""

    shape: tuple[int | None, ...]
    dtype: torch.dtype | None


def spec_of(source: Source) -> dict[str, Spec]:
    """From a sample batch, since users' own functions declare nothing."""
    if not source.length:
        raise InputError("This stream has no examples, so its batches have no shapes. Check its filter.")
    sample = source.sample()
    batch, size = source.pipeline.deliver(sample), source.pace.batch_size
    if not isinstance(batch, Mapping):
        raise InputError(
            f"This stream's batches are {type(batch).__name__}, not dicts. Call `spec` before `map_batch`."
        )
    specs = {}
    for name, column in batch.items():
        if not isinstance(column, torch.Tensor):
            specs[name] = Spec((size,), None)
            continue
        key, found = source.pipeline.layout.keys.get(name, Key()), tuple(column.shape)
        declared = key.shape if key.shape is not None and len(key.shape) == len(found) - 1 else found[1:]
        rest = tuple(None if wanted is None else axis for wanted, axis in zip(declared, found[1:]))
        first = size if found[:1] == (len(sample.seeds),) else None
        specs[name] = Spec((first, *rest) if found else (), column.dtype)
    return specs
