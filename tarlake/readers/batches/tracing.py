"""Running a pipeline's transforms one by one on a few examples, to note what each does."""

import copy
from typing import Any

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.schema import LENGTH
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.stages import Pipeline, Vectorised
from tarlake.tensors import to_arrays
from tarlake.transforms.inference import Link
from tarlake.transforms.layout import Form, Forms, Layout
from tarlake.transforms.transform import Values


def trace(pipeline: Pipeline, batch: Batch) -> list[Link]:
    """Each transform as it was given to `map`. Raises `InputError` for a plain function."""
    stages = [stage for stage in pipeline.stages if isinstance(stage, Vectorised)]
    if len(stages) < len(pipeline.stages):
        raise InputError(
            "This stream maps a plain function, which cannot be saved without pickle. Make it a "
            "`T.Transform`, or save the stream as it is before that function."
        )
    pipeline.rename(batch)
    layouts = [*(stage.layout for stage in stages), pipeline.layout]
    links = []
    for stage, layout in zip(stages, layouts[1:]):
        before = copy.deepcopy(to_arrays(batch.values))
        stage(batch)
        after = to_arrays(batch.values)
        kept = [name for name in before if name in after and not name.startswith("__")]
        changes = tuple(name for name in kept if not _is_same(before[name], after[name]))
        links.append(Link(stage.given, _forms(before, stage.layout), _forms(after, layout), changes))
    return links


def _forms(values: Values, layout: Layout) -> Forms:
    """The layout's, with the dtypes and shapes of these values where it does not know them."""
    if layout.certain:
        return layout.forms
    forms = {}
    for name, column in values.items():
        if name.startswith("__"):
            continue
        forms[name] = layout.forms.get(name, Form())._replace(dtype=None, shape=None)
        if isinstance(column, np.ndarray):
            shape: tuple[int | None, ...] = column.shape[1:]
            if name + LENGTH in values and shape:
                shape = (None, *shape[1:])
            forms[name] = forms[name]._replace(dtype=column.dtype, shape=shape)
    return forms


def _is_same(before: Any, after: Any) -> bool:
    if isinstance(before, np.ndarray) and isinstance(after, np.ndarray):
        return np.array_equal(before, after, equal_nan=before.dtype.kind == after.dtype.kind == "f")
    if isinstance(before, list | tuple) and isinstance(after, list | tuple):
        return len(before) == len(after) and all(map(_is_same, before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        return before.keys() == after.keys() and all(_is_same(before[key], after[key]) for key in before)
    return type(before) is type(after) and repr(before) == repr(after)
