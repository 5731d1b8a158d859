"""Transforms for language models."""

from dataclasses import dataclass

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.transform import Arrays, Transform, Values


@dataclass(frozen=True)
class NextToken(Transform):
    """From `n + 1` tokens, gives `input_ids` and `targets`: int64 `[n]`, the second shifted by one.

    Where the tokens are padded it also gives `loss_mask`, which is true where the target is real.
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
        if tokens.padded or self.field + IS_PAD in forms:
            given["loss_mask"] = Form(np.dtype(bool), shape, loss_mask=True)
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
        if (is_pad := arrays.get(self.field + IS_PAD)) is not None:
            given["loss_mask"] = ~is_pad[:, 1:]
        elif (lengths := arrays.get(self.field + LENGTH)) is not None:
            given["loss_mask"] = np.arange(1, tokens.shape[1]) < lengths[:, None]
        return batch | given

    def _check(self, dtype: np.dtype, shape: tuple[int | None, ...]) -> None:
        if dtype.kind not in "iu" or len(shape) != 1 or shape[0] in (0, 1):
            raise InputError(
                f"NextToken needs a row of at least 2 whole numbers for each example, but {self.field!r} is "
                f"{dtype} {format_shape(shape)}. Use `windows(n + 1)`; for a batch, call `.batch()`."
            )
