"""Transforms for language models, on windows, padded records and packs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.transforms.context import Context, Flags
from tarlake.transforms.layout import Form, Forms
from tarlake.transforms.pieces import Pieces, go_on, shifted
from tarlake.transforms.transform import Arrays, Transform, Values

_MASK = "loss_mask"
_SEGMENTS = "segment_ids"
_POSITIONS = "position_ids"
_IGNORED = -100  # torch's cross-entropy passes over such a label
_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class _OfTokens(Transform):
    """What the two share: which tokens there are to predict."""

    field: str = "tokens"

    needs_arrays = True

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.field,)

    def _length(self, forms: Forms) -> tuple[int | None] | None:
        """The shape of an example's tokens, if it is known."""
        tokens = forms[self.field]
        if tokens.dtype is None or tokens.shape is None:
            return None
        self._check(tokens.dtype, tokens.shape)
        return (tokens.shape[0],)

    def _tokens(self, batch: Values) -> NDArray[Any]:
        tokens = self.numbers(self.field, batch[self.field])
        is_usual = tokens.ndim == 2 and tokens.dtype.kind in "iu"
        if not is_usual or (tokens.shape[1] == 1 and len(self.arrays(batch, self.needs)) == 1):
            self._check(tokens.dtype, tokens.shape[1:])
        return tokens

    def _pieces(self, batch: Values, context: Context, shape: tuple[int, ...]) -> Pieces | None:
        """None unless it is on packs. In a mix, a row of another source is one piece."""
        if batch.get(_SEGMENTS) is None or batch.get(_POSITIONS) is None:
            return None
        segments = self._widened(batch, context, _SEGMENTS, shape, 1)
        positions = self._widened(batch, context, _POSITIONS, shape, np.arange(shape[1]))
        return Pieces(segments, positions)

    def _predicted(
        self, batch: Values, context: Context, shape: tuple[int, ...], goes_on: Flags | None
    ) -> NDArray[Any] | None:
        """For each token but the first, whether to predict it, or its weight. None if all are alike."""
        arrays = self.arrays(batch, self.needs)
        masks: list[NDArray[Any]] = []
        if self.field + IS_PAD in arrays:
            masks.append(~arrays[self.field + IS_PAD][:, 1:])
        if self.field + LENGTH in arrays:
            masks.append(np.arange(1, shape[1]) < arrays[self.field + LENGTH][:, None])
        if goes_on is not None:
            masks.append(goes_on)
        if batch.get(_MASK) is not None:
            stored = self._widened(batch, context, _MASK, shape, 1)[:, 1:]
            masks.append(stored.astype(stored.dtype if stored.dtype.kind == "f" else bool))
        if not masks:
            return None
        predicted = masks.pop()
        for mask in masks:
            predicted = predicted * mask
        return predicted

    def _widened(
        self, batch: Values, context: Context, name: str, shape: tuple[int, ...], default: Any
    ) -> NDArray[Any]:
        """A field with an entry for each token. A row that lacks it has the default."""
        values = self.numbers(name, batch[name])
        if values.shape == shape and name not in context.lacking and name + LENGTH not in batch:
            return values
        lacks: Flags = ~context.present(name)
        if values.shape == shape and not lacks.any():
            return values
        if values.ndim != 2 or not lacks.any() or values.shape[1] > shape[1]:
            raise InputError(
                f"{type(self).__name__} needs a `{name}` with an entry for each token, "
                f"{format_shape(shape[1:])}, but it is {format_shape(values.shape[1:])}. Take the same rows "
                "of both, or leave it out."
            )
        widened = np.zeros(shape, values.dtype)
        widened[:, : values.shape[1]] = values
        widened[lacks] = default
        return widened

    def _check(self, dtype: np.dtype, shape: tuple[int | None, ...]) -> None:
        if dtype.kind not in "iu" or len(shape) != 1 or shape[0] in (0, 1):
            raise InputError(
                f"{type(self).__name__} needs a row of at least 2 whole numbers for each example, but "
                f"{self.field!r} is {dtype} {format_shape(shape)}. Use `windows(n + 1)` or `pack(n + 1)`; "
                "for a batch, call `.batch()`."
            )


@dataclass(frozen=True)
class NextToken(_OfTokens):
    """From `n + 1` tokens, gives `input_ids` and `targets`: int64 `[n]`, the second shifted by one.

    A `loss_mask` that marks the tokens to predict is shifted with the targets. Where the tokens are padded,
    `loss_mask` is false for the padding. On packs it is also false across records, and `segment_ids` and
    `position_ids` become those of the inputs.
    """

    @cached_property
    def _marks(self) -> tuple[str, ...]:
        """The names that a batch of plain windows lacks. Without them there is only the shift to make."""
        padded = (self.field, "input_ids", "targets")
        return (_MASK, _SEGMENTS, *(name + suffix for name in padded for suffix in (LENGTH, IS_PAD)))

    def describe(self, forms: Forms) -> Forms:
        shape = self._length(forms)
        if shape is not None and shape[0] is not None:
            shape = (shape[0] - 1,)
        given = dict.fromkeys(["input_ids", "targets"], Form(_INT64, shape))
        is_packed = _SEGMENTS in forms and _POSITIONS in forms
        if is_packed:
            given[_SEGMENTS] = Form(forms[_SEGMENTS].dtype, shape)
            given[_POSITIONS] = Form(_INT64, shape)
        if _MASK in forms or forms[self.field].padded or self.field + IS_PAD in forms or is_packed:
            dtype = forms.get(_MASK, Form()).dtype
            if dtype is None or dtype.kind != "f":
                dtype = np.dtype(bool)
            given[_MASK] = Form(dtype, shape, masks="targets")
        forms = {name: form for name, form in forms.items() if name != _MASK + IS_PAD}
        return {**forms, **given}

    def apply(self, batch: Values, context: Context) -> Values:
        tokens = self._tokens(batch)
        given: Arrays = {
            "input_ids": tokens[:, :-1].astype(np.int64),
            "targets": tokens[:, 1:].astype(np.int64),
        }
        if not context.lacking and batch.keys().isdisjoint(self._marks):
            return batch | given
        pieces = self._pieces(batch, context, tokens.shape)
        goes_on = None
        if pieces is not None:
            inputs, goes_on = shifted(pieces)
            given[_SEGMENTS] = inputs.segments
            given[_POSITIONS] = inputs.positions
        predicted = self._predicted(batch, context, tokens.shape, goes_on)
        if predicted is not None:
            given[_MASK] = predicted
        return _replaced(batch, context, given)


@dataclass(frozen=True)
class CausalLM(_OfTokens):
    """From `n` tokens, gives what a transformers model takes: `input_ids`, `position_ids` and `labels`.

    All are int64 `[n]`. The model shifts the labels itself. They are -100 wherever there is no loss: for a
    record's first token, for padding and fillers, where a stored `loss_mask` is false, and where stored
    `labels` are -100.
    """

    def describe(self, forms: Forms) -> Forms:
        form = Form(_INT64, self._length(forms))
        given = {"input_ids": form, _POSITIONS: form, "labels": form._replace(fill=_IGNORED)}
        if _SEGMENTS in forms and _POSITIONS in forms:
            given[_SEGMENTS] = form._replace(dtype=forms[_SEGMENTS].dtype)
        return {**forms, **given}

    def apply(self, batch: Values, context: Context) -> Values:
        tokens = self._tokens(batch)
        pieces = self._pieces(batch, context, tokens.shape)
        labels = tokens.astype(np.int64)
        given: Arrays = {"input_ids": labels.copy(), "labels": labels}
        goes_on = None
        if pieces is None:
            given[_POSITIONS] = np.tile(np.arange(tokens.shape[1]), (len(tokens), 1))
        else:
            given[_SEGMENTS] = pieces.segments
            given[_POSITIONS] = pieces.positions.astype(np.int64, copy=False)
            goes_on = go_on(pieces.segments)
        predicted = self._predicted(batch, context, tokens.shape, goes_on)
        if predicted is not None:
            is_predicted = predicted.astype(bool, copy=False)
            if predicted.dtype != bool and (predicted != is_predicted).any():
                raise InputError(
                    "CausalLM's labels cannot hold the weights of this `loss_mask`. Use NextToken, and "
                    "weigh the loss by its mask."
                )
            np.copyto(labels[:, 1:], _IGNORED, where=~is_predicted)
        labels[:, :1] = _IGNORED
        labels[~context.valid] = _IGNORED
        if getattr(batch.get("labels"), "ndim", 0) == 2:
            self._keep_ignored(labels, self._widened(batch, context, "labels", tokens.shape, 0), context)
        return _replaced(batch, context, given)

    def _keep_ignored(self, labels: NDArray[Any], stored: NDArray[Any], context: Context) -> None:
        """A dataset that came tokenized marks its prompts in `labels` of its own."""
        has_stored = context.present("labels")[:, None]
        labels[has_stored & (stored == _IGNORED)] = _IGNORED
        if (has_stored & (labels != _IGNORED) & (labels != stored)).any():
            raise InputError(
                f"CausalLM would replace `labels` that are not {self.field!r} itself or -100, as shifted "
                "ones are not. Leave them out with `select`, or give them another name with `rename`."
            )


def _replaced(batch: Values, context: Context, given: Arrays) -> Values:
    """The batch with these fields, which every row has now, and whose old padding is no longer true."""
    batch = batch | given
    for name in given:
        context.lacking.pop(name, None)
        batch.pop(name + LENGTH, None)
        batch.pop(name + IS_PAD, None)
    return batch
