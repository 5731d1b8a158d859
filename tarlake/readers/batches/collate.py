"""From a batch to its examples, and from examples to a batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import LENGTH
from tarlake.readers.batches.batch import Batch
from tarlake.tensors import is_tensor
from tarlake.transforms.layout import Form, Forms, Layout

_NUMBERS = (bool, int, float, complex)


def stack_padded(values: Sequence[Any], dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> NDArray[Any]:
    """Arrays of `shape` as one, with zeros after a short one and in place of None."""
    sizes: Any = shape
    if shape[:1] == (None,):
        sizes = (max((len(value) for value in values if value is not None), default=0), *shape[1:])
    stacked = np.zeros((len(values), *sizes), dtype)
    for at, value in enumerate(values):
        if value is not None:
            stacked[(at, slice(len(value))) if shape else at] = value
    return stacked


def forms_in(batch: Batch, layout: Layout) -> Forms:
    """The layout's, and what plain functions have padded since."""
    return {**layout.forms, **dict.fromkeys(batch.padded, Form(padded=True))}


def split(batch: Batch, layout: Layout) -> list[dict[str, Any]]:
    """Each example as NumPy arrays and Python values, with no padding and no field that it lacks."""
    columns = batch.values
    forms = forms_in(batch, layout)
    examples: list[dict[str, Any]] = [{"__key__": key} for key in columns["__key__"]]
    padded = {name for name, form in forms.items() if form.padded and name + LENGTH in columns}
    for name, column in columns.items():
        is_hidden = name.startswith("__") and name != "__keys__"
        if is_hidden or (name.endswith(LENGTH) and name.removesuffix(LENGTH) in padded):
            continue
        if not hasattr(column, "__len__") or len(column) != len(examples):
            raise InputError(
                f"The batch's {name!r} has no entry for each example, so a plain function cannot be mapped "
                "over it. Map that function earlier, or use `map_batch`."
            )
        values = column
        if isinstance(column, np.ndarray) and column.ndim == 1:
            is_number = name in forms and forms[name].number
            values = column.tolist() if is_number else [column[at, ...] for at in range(len(column))]
        elif name in padded and not isinstance(column, list):
            values = [row[:length] for row, length in zip(column, columns[name + LENGTH].tolist())]
        lacking = batch.absent[name].tolist() if name in batch.absent else [False] * len(examples)
        for example, value, lacks in zip(examples, values, lacking):
            if not lacks:
                example[name] = value
    return examples


def join(examples: list[Any], batch: Batch, layout: Layout, varying: Callable[[], frozenset[str]]) -> None:
    """Give the batch the values of the examples that functions made of its own.

    `varying()` names the fields whose lengths differ in other batches.
    """
    before = batch.values
    forms = forms_in(batch, layout)
    optional = [name for name, form in forms.items() if form.optional and name in before]
    names = dict.fromkeys([name for example in examples for name in example] + optional)
    batch.values = {}
    batch.absent = {}
    batch.padded = batch.padded.intersection(names)
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A mapped function gave the name {name!r}. An example's names are text.")
        if name.startswith("__") and name in before:
            continue
        form = forms.get(name, Form())
        values: list[Any] = [example.get(name) for example in examples]
        lacks = np.array([name not in example for example in examples])
        if form.optional:
            batch.absent[name] = lacks
        elif lacks.any():
            raise InputError(
                f"A mapped function gave {name!r} for some examples, but not for "
                f"{before['__key__'][int(lacks.argmax())]!r}. Return the same names for every example."
            )
        old = before.get(name)
        if not form.padded and not form.ragged and all(_is_array(one) and one.ndim for one in values):
            lengths = {len(one) for one in values}
            is_as_before = getattr(old, "shape", ())[1:2] == tuple(lengths)
            if len(lengths) > 1 or (not is_as_before and name in varying()):
                form = Form(padded=True)
                batch.padded |= {name}
        is_unchanged = isinstance(old, list) and all(a is b for a, b in zip(old, values))
        batch.values[name] = old if is_unchanged else _column(name, values, form, before["__key__"])
        if form.padded and name + LENGTH not in names:
            sizes = [len(value) if getattr(value, "ndim", 0) else 1 for value in values]
            batch.values[name + LENGTH] = np.array(sizes, np.int64) * ~lacks
    batch.values |= {name: column for name, column in before.items() if name.startswith("__")}


def _column(name: str, values: list[Any], form: Form, keys: Sequence[str]) -> Any:
    given = [value for value in values if value is not None]
    if not given and form.dtype is not None and form.optional:
        return stack_padded(values, form.dtype, form.shape or ())
    is_whole = form.optional or len(given) == len(values)
    if not (given and is_whole and all(_is_array(value) or isinstance(value, _NUMBERS) for value in given)):
        return values
    if all(isinstance(value, _NUMBERS) for value in given):
        return np.array([False if value is None else value for value in values])
    if form.dtype is None and form.ragged:
        return values

    shape = tuple(np.shape(given[0]))
    free = 1 if form.padded else 0  # how many leading axes may differ
    for value, key in zip(values, keys):
        if value is not None and (np.ndim(value) != len(shape) or np.shape(value)[free:] != shape[free:]):
            raise InputError(
                f"A mapped function gave {name!r} the shape {list(np.shape(value))} for {key!r}, but "
                f"{list(shape)} for another example, so they cannot be stacked. Only the first axis may "
                "vary: pad the others there, or return a list."
            )
    if len(given) == len(values) and all(map(is_tensor, given)):
        import torch

        return (
            torch.nn.utils.rnn.pad_sequence(given, batch_first=True) if free and shape else torch.stack(given)
        )
    arrays = [None if value is None else np.asarray(value) for value in values]
    dtype = np.result_type(*{array.dtype for array in arrays if array is not None})
    if free and shape and (form.shape != shape or any(len(one) != shape[0] for one in given)):
        return stack_padded(arrays, dtype, (None, *shape[1:]))
    return stack_padded(arrays, dtype, shape)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.number | np.bool_) or is_tensor(value)
