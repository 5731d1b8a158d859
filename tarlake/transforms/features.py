"""Rows of features, such as an audio encoder's, with some of them masked."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tarlake.errors import InputError, whole_number
from tarlake.manifests.schema import format_shape
from tarlake.transforms import masks
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.transform import Transform, Values


@dataclass(frozen=True)
class FeatureMask(Transform):
    """From features `[T, D]`, gives `all_features`, `mask_idx` and `target_features`.

    `all_features` is the features as float32. In a stream it shares their memory if they are float32.
    `mask_idx` is int64 and ascending, and `target_features` is `all_features[mask_idx]`. Where lengths vary,
    no padding is masked: those two end in zeros, and `target_valid` is true before that.

    Args:
        mask_ratio: `int(T × mask_ratio)` rows are masked, of each example's own `T`.
        strategy: `random` masks any rows, and `span` masks runs of them.
        span_length: The rows in a run. The last run may be shorter, and runs may touch.
        field: The name of the features.
    """

    mask_ratio: float = 0.5
    strategy: Literal["random", "span"] = "random"
    span_length: int = 10
    field: str = "features"

    needs_arrays = True

    def __post_init__(self) -> None:
        masks.check_settings(self.mask_ratio, self.strategy, ("random", "span"))
        whole_number("span_length", self.span_length, 1, 2**62)

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.field,)

    def describe(self, forms: Forms) -> Forms:
        given = forms[self.field]
        length = width = None
        if given.dtype is not None and given.shape is not None:
            self._check(given.dtype, given.shape)
            length, width = given.shape
        count = length and int(length * float(self.mask_ratio))
        return {
            **forms,
            "all_features": Form(np.dtype(np.float32), (length, width)),
            "target_features": Form(np.dtype(np.float32), (count, width)),
            **masks.forms_for(forms, self.field, count),
        }

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        features = arrays[self.field]
        ratio = float(self.mask_ratio)
        self._check(features.dtype, features.shape[1:])
        lengths, is_padded = masks.real_rows(arrays, self.field)
        if self.strategy == "span":
            mask = masks.span(context.seeds, lengths, features.shape[1], ratio, self.span_length)
        else:
            mask = masks.random(context.seeds, lengths, features.shape[1], ratio)
        features = features.astype(np.float32, order="C", copy=False)
        return {
            **batch,
            "all_features": features,
            "target_features": mask.take(features),
            **mask.columns(is_padded),
        }

    def _check(self, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> None:
        if dtype.kind not in "iuf" or len(shape) != 2:
            raise InputError(
                f"FeatureMask needs real numbers [T, D] for each example, but {self.field!r} is {dtype} "
                f"{format_shape(shape)}. Write sound with --encoder; for a batch, call `.batch()`."
            )
