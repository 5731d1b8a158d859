"""Transforms for language models."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.transform import Arrays, Transform, Values

_MASK = "loss_mask"


@dataclass(frozen=True)
class NextToken(Transform):
    """From `n + 1` tokens, gives `input_ids` and `targets`: int64 `[n]`, the second shifted by one.

    A `loss_mask` that marks the tokens to predict is shifted with the targets. Where the tokens are padded,
    `loss_mask` is false for the padding.
    """

    field: str = "tokens"

    needs_arrays = True

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.field,)

    def describe(self, forms: Forms) -> Forms:
        tokens = forms[self.field]
        shape = None
        if tokens.dtype is not None and tokens.shape is not None:
            self._check(tokens.dtype, tokens.shape)
            shape = (tokens.shape[0] and tokens.shape[0] - 1,)
        given = dict.fromkeys(["input_ids", "targets"], Form(np.dtype(np.int64), shape))
        if _MASK in forms or tokens.padded or self.field + IS_PAD in forms:
            dtype = forms.get(_MASK, Form()).dtype
            given[_MASK] = Form(
                dtype if dtype and dtype.kind == "f" else np.dtype(bool), shape, masks="targets"
            )
        forms = {name: form for name, form in forms.items() if name != _MASK + IS_PAD}
        return {**forms, **given}

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        tokens = arrays[self.field]
        if tokens.ndim != 2 or tokens.dtype.kind not in "iu" or len(arrays) == 1 == tokens.shape[1]:
            self._check(tokens.dtype, tokens.shape[1:])
        given: Arrays = {
            "input_ids": tokens[:, :-1].astype(np.int64),
            "targets": tokens[:, 1:].astype(np.int64),
        }
        masks = []
        if self.field + IS_PAD in arrays:
            masks.append(~arrays[self.field + IS_PAD][:, 1:])
        if self.field + LENGTH in arrays:
            masks.append(np.arange(1, tokens.shape[1]) < arrays[self.field + LENGTH][:, None])
        if batch.get(_MASK) is not None:
            masks.append(self._shifted(self.arrays(batch, [_MASK]), tokens.shape))
            batch = {
                name: value for name, value in batch.items() if name not in (_MASK + LENGTH, _MASK + IS_PAD)
            }
        if masks:
            given[_MASK] = reduce(operator.mul, masks)
        return batch | given

    def _shifted(self, stored: Arrays, shape: tuple[int, ...]) -> NDArray[Any]:
        """The stored mask of the targets. Weights stay weights, and a record with no mask has all targets."""
        mask = stored[_MASK]
        lacks = stored.get(_MASK + LENGTH, np.ones(shape[0])) == 0
        if mask.ndim != 2 or (mask.shape != shape and not lacks.any()) or mask.shape[1] > shape[1]:
            raise InputError(
                f"NextToken needs a `loss_mask` with an entry for each token, {format_shape(shape[1:])}, but "
                f"it is {format_shape(mask.shape[1:])}. Take the same rows of both, or leave it out."
            )
        shifted = np.zeros((shape[0], shape[1] - 1), mask.dtype if mask.dtype.kind == "f" else bool)
        shifted[:, : max(mask.shape[1] - 1, 0)] = mask[:, 1:]
        shifted[lacks] = 1
        return shifted

    def _check(self, dtype: np.dtype, shape: tuple[int | None, ...]) -> None:
        if dtype.kind not in "iu" or len(shape) != 1 or shape[0] in (0, 1):
            raise InputError(
                f"NextToken needs a row of at least 2 whole numbers for each example, but {self.field!r} is "
                f"{dtype} {format_shape(shape)}. Use `windows(n + 1)`; for a batch, call `.batch()`."
            )
