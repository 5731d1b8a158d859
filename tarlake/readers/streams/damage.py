"""Passing over damaged examples, for `on_error="skip"`."""

import numpy as np

from tarlake.errors import DamageError
from tarlake.readers.batches.batch import Batch
from tarlake.readers.fetch import reader
from tarlake.readers.views.view import View
from tarlake.runs import Ints, ints
from tarlake.storage.watch import Counts
from tarlake.transforms.context import Flags, Skip

_STAND_IN_TRIES = 64


def read_around(view: View, indices: Ints, valid: Flags, max_skipped: int, counts: Counts) -> Batch:
    """These examples. In `indices` and `valid`, a readable one takes the place of each damaged one."""
    try:
        return reader.read(view, indices, counts)
    except DamageError:
        if max_skipped < 0:
            raise
    damage = {}
    for at, index in enumerate(indices.tolist()):
        try:
            reader.read(view, ints([index]), counts)
        except DamageError as error:
            damage[at] = Skip(f"example {index}. {error}", max_skipped)
    skips = [skip for at, skip in damage.items() if valid[at]]
    readable = np.delete(indices, list(damage))
    indices[list(damage)] = readable[0] if len(readable) else stand_in(view, max_skipped, counts)
    valid[list(damage)] = False
    batch = reader.read(view, indices, counts)
    batch.skips = skips
    batch.mark(valid.copy())
    return batch


def stand_in(view: View, max_skipped: int, counts: Counts) -> int:
    """A readable example, sought all over the dataset. The last try is left to the caller."""
    tries = 1 if max_skipped < 0 else min(len(view), _STAND_IN_TRIES)
    indices = [attempt * len(view) // tries for attempt in range(tries)]
    for index in indices[:-1]:
        try:
            reader.read(view, ints([index]), counts)
        except DamageError:
            continue
        return index
    return indices[-1]
