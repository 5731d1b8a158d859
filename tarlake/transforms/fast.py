"""Chunks of actions as FAST tokens to train on."""

import copy
import os
import posixpath
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.robot.fast_tokenizer import PUBLISHED, UNREPRESENTABLE, FastTokenizer, check_finite
from tarlake.storage.store import Store
from tarlake.tensors import copy_to_array, like
from tarlake.transforms.actions import ACTION, FAST_MASK, FAST_TOKENS, without
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.transform import Arrays, Rng, Transform, Values

_CLIPPED_SHARE = 0.1  # quantile normalising leaves 2% outside by design
# Those 2% lie together in a few stretches of episodes, so the first chunks of an epoch prove nothing.
_CHUNKS_BEFORE_DOUBTING_QUANTILES = 4096
_COUNTS = ("fast_chunks", "fast_values", "fast_clipped", "fast_truncated", "fast_unrepresentable")


@dataclass(frozen=True)
class FastActionEncode(Transform):
    """From `action` `[T, D]`, gives `fast_action_tokens` (int64, padded with 0) and `fast_action_mask`.

    Padded frames are zeroed first. With no action, or only padding, a single example gets neither form, and
    a batch's row has a mask that is all false.

    Args:
        path: A tokenizer, or its folder, URL or name on the Hugging Face Hub.
        max_length: The tokens to keep of each chunk.
        trim_to_mask: Whether to drop the columns that are padding in every row. One is always kept.
        clip: Whether to cast to float32 and clip to [-1, 1] first.
        on_overflow: What to do about a chunk of more than `max_length` tokens.
        on_non_chunk: With "skip", an action that is not `[T, D]` counts as no action.
        max_lengths: Lower limits for some datasets, by their path, URL or folder name.

    Attributes:
        counts: What it has counted in this process, under the names that `stream.metrics()` uses.
    """

    path: str | os.PathLike[str] | FastTokenizer = PUBLISHED
    max_length: int = 256
    trim_to_mask: bool = False
    clip: bool = True
    on_overflow: Literal["truncate", "raise"] = "truncate"
    on_non_chunk: Literal["raise", "skip"] = "raise"
    max_lengths: Mapping[str | os.PathLike[str], int] | None = None
    tokenizer: FastTokenizer = field(init=False, repr=False, compare=False)
    counts: Counter[str] = field(init=False, repr=False, compare=False, default_factory=Counter)
    _patience: int = field(init=False, repr=False, compare=False, default=0)
    _action: Form = field(init=False, repr=False, compare=False, default=Form())

    def __post_init__(self) -> None:
        whole_number("max_length", self.max_length, 1)
        if not isinstance(limits := self.max_lengths or {}, Mapping):
            raise InputError(f"max_lengths is {limits!r:.80}. Pass a dict, such as {{'data/droid': 224}}.")
        for source, limit in limits.items():
            if not isinstance(source, str | os.PathLike):
                raise InputError(f"max_lengths names {source!r}. Name a dataset by its path, URL or folder.")
            whole_number(f"max_lengths[{source!r}]", limit, 1)
        if self.on_overflow not in ("truncate", "raise"):
            raise InputError(f"on_overflow is {self.on_overflow!r}. Pass 'truncate' or 'raise'.")
        if self.on_non_chunk not in ("raise", "skip"):
            raise InputError(f"on_non_chunk is {self.on_non_chunk!r}. Pass 'raise' or 'skip'.")
        tokenizer = self.path if isinstance(self.path, FastTokenizer) else FastTokenizer.load(self.path)
        object.__setattr__(self, "tokenizer", tokenizer)

    def bind(self, origin: Origin) -> Self:
        if self.max_lengths and not origin.url:
            raise InputError("max_lengths sets limits by dataset. Map it over each source, not over the mix.")
        limits = [
            limit
            for source, limit in (self.max_lengths or {}).items()
            if os.fspath(source) == posixpath.basename(origin.url) or str(Store.at(source)) == origin.url
        ]
        bound = copy.copy(self)  # with the same tokenizer and counts
        object.__setattr__(bound, "max_length", min([self.max_length, *limits]))
        if origin.forms.get(ACTION, Form()).normalized == "quantile":
            object.__setattr__(bound, "_patience", _CHUNKS_BEFORE_DOUBTING_QUANTILES)
        if origin.certain:
            object.__setattr__(bound, "_action", origin.forms.get(ACTION, Form()))
        return bound

    def arguments(self) -> dict[str, Any]:
        # A relative path names another dataset from another folder, so each is kept in full too.
        limits = {os.fspath(source): limit for source, limit in (self.max_lengths or {}).items()}
        limits = {str(Store.at(source)): limit for source, limit in limits.items()} | limits
        return super().arguments() | {
            "path": self.tokenizer,
            "max_lengths": dict(sorted(limits.items())) or None,
        }

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        return self if ACTION in given else None

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch with `action` in place of its tokens. Without `fast_action_mask`, all of them count.

        A row whose tokens are not those of a whole chunk is zeros, and false in `__valid__`.
        """
        if FAST_TOKENS not in batch:
            return dict(batch)
        horizon, dim = self._chunk_shape()
        rows = self._unpadded(batch)
        dtype = np.float64 if self._action.dtype == np.float64 else np.float32
        actions = np.zeros((len(rows), horizon, dim), dtype)
        valid = np.zeros(len(rows), bool)
        for at, ids in enumerate(rows):
            with suppress(InputError):
                actions[at] = self.tokenizer.decode([ids], horizon, dim)[0]
                valid[at] = True
        if "__valid__" in batch:
            valid &= np.asarray(copy_to_array(batch["__valid__"]), bool)
        given = {ACTION: like(actions, batch[FAST_TOKENS]), "__valid__": like(valid, batch[FAST_TOKENS])}
        return without(batch, [FAST_TOKENS, FAST_MASK]) | given

    def describe(self, forms: Forms) -> Forms:
        action = forms.get(ACTION, Form())
        if action.widened:
            raise InputError(
                "FastActionEncode comes after PadStateAndAction, so it would encode the added zeros into "
                "the targets. Map it before the padding."
            )
        if action.shape is not None and len(action.shape) != 2 and self.on_non_chunk == "raise":
            raise _not_a_chunk("each example", action.shape)
        # A free axis lets a mix stack sources with different limits.
        shape = (None if self.trim_to_mask or self.max_lengths else self.max_length,)
        return {
            **forms,
            FAST_TOKENS: Form(np.dtype(np.int64), shape),
            FAST_MASK: Form(np.dtype(bool), shape, masks=FAST_TOKENS),
        }

    def __call__(self, example: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        encoded = super().__call__(example)
        return encoded if encoded[FAST_MASK].any() else dict(example)

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, [ACTION])
        for name in _COUNTS:
            context.count(name, 0)
        tokens = np.zeros((context.size, self.max_length), np.int64)
        lengths = np.zeros(context.size, np.int64)
        if ACTION in arrays and context.size and self._is_chunk(arrays[ACTION], context):
            actions, horizons = _without_padding(arrays, context)
            for horizon in sorted(set(horizons.tolist()) - {0}):
                places = np.flatnonzero(horizons == horizon)
                tokens[places], lengths[places] = self._encode(actions[places, :horizon], places, context)
        width = max(int(lengths.max(initial=0)), 1) if self.trim_to_mask else self.max_length
        tokens = np.ascontiguousarray(tokens[:, :width])
        return {**batch, FAST_TOKENS: tokens, FAST_MASK: np.arange(tokens.shape[1]) < lengths[:, None]}

    def counted(self, counts: Mapping[str, int]) -> None:
        # The texts never vary, so that Python shows each once.
        self.counts.update(counts)
        clips_much = self.counts["fast_clipped"] > _CLIPPED_SHARE * self.counts["fast_values"]
        if counts["fast_clipped"] and clips_much and self.counts["fast_chunks"] > self._patience:
            warnings.warn(
                f"FastActionEncode has clipped more than {_CLIPPED_SHARE:.0%} of the action values so far to "
                "[-1, 1]. Map `Normalize` before it. `fast_clipped` in `stream.metrics()` counts them.",
                stacklevel=1,
            )
        if counts["fast_truncated"]:
            warnings.warn(
                f"FastActionEncode truncated chunks to max_length={self.max_length} tokens, which will not "
                "decode. Raise max_length. `fast_truncated` in `stream.metrics()` counts them.",
                stacklevel=1,
            )
        if counts["fast_unrepresentable"]:
            warnings.warn(UNREPRESENTABLE, stacklevel=1)

    def _chunk_shape(self) -> tuple[int, int]:
        shape = self._action.shape or (self.tokenizer.horizon, self.tokenizer.dim)
        if len(shape) != 2 or shape[0] is None or shape[1] is None:
            raise InputError(
                "FastActionEncode knows no one shape of the chunks, so it cannot decode them. Use what "
                "`T.load` gives for a stream of windows, or `tokenizer.decode(ids, horizon, dim)`."
            )
        return shape[0], shape[1]

    def _unpadded(self, batch: Mapping[str, Any]) -> list[NDArray[Any]]:
        rows = [self.numbers(FAST_TOKENS, row) for row in copy_to_array(batch[FAST_TOKENS])]
        masks = [np.ones(row.shape, bool) for row in rows]
        if FAST_MASK in batch:
            masks = [self.numbers(FAST_MASK, row) != 0 for row in copy_to_array(batch[FAST_MASK])]
        are_ids = all(row.ndim == 1 and (row.dtype.kind in "iu" or not row.size) for row in rows)
        if not are_ids or [row.shape for row in rows] != [mask.shape for mask in masks]:
            raise InputError(
                f"{FAST_TOKENS!r} must be a row of whole numbers for each example, and {FAST_MASK!r} must "
                "have the same shape."
            )
        return [row[mask] for row, mask in zip(rows, masks)]

    def _is_chunk(self, actions: NDArray[Any], context: Context) -> bool:
        is_chunk = actions.ndim == 3 and actions.shape[2] > 0
        if not is_chunk and self.on_non_chunk == "raise":
            raise _not_a_chunk(context.name(0), actions.shape[1:])
        if not is_chunk:
            context.count("fast_non_chunks", np.ones(context.size, int))
        return is_chunk

    def _encode(self, chunks: NDArray[Any], places: NDArray[Any], context: Context) -> tuple[Any, Any]:
        """The tokens and their counts. `chunks` is a copy of those at these places of the batch."""

        def name(place: int) -> str:
            return context.name(int(places[place]))

        clipped: Any = 0
        if self.clip:
            check_finite(chunks, name)
            with np.errstate(over="ignore"):
                chunks = chunks.astype(np.float32, copy=False)
            clipped = np.count_nonzero(np.abs(chunks) > 1, axis=(1, 2))
            chunks = chunks.clip(-1, 1, out=chunks)
        tokens, lengths, lost = self.tokenizer.encode_batch(chunks, self.max_length, name)
        too_long = lengths > self.max_length
        if self.on_overflow == "raise" and too_long.any():
            place = int(too_long.argmax())
            raise InputError(
                f"The action of {name(place)} takes {lengths[place]:,} FAST tokens, more than "
                f"max_length={self.max_length}. Raise max_length, or take shorter chunks."
            )
        found: list[Any] = [1, chunks[0].size, clipped, too_long, lost]
        for count, amounts in zip(_COUNTS, found):
            by_row = np.zeros(context.size, np.int64)
            by_row[places] = amounts
            context.count(count, by_row)
        return tokens, lengths


@dataclass(frozen=True)
class DropFastActionSupervision(Transform):
    """Removes `fast_action_tokens` and `fast_action_mask`. `reason` is for whoever reads the config."""

    reason: str = ""

    def describe(self, forms: Forms) -> Forms:
        return without(forms, [FAST_TOKENS, FAST_MASK])

    def apply(self, batch: Values, context: Context) -> Values:
        return without(batch, [FAST_TOKENS, FAST_MASK])


def _without_padding(arrays: Arrays, context: Context) -> tuple[NDArray[Any], NDArray[Any]]:
    """The actions with padded frames zeroed, and each one's count of frames: 0 where none is real."""
    actions = arrays[ACTION]
    count, frames, _ = actions.shape
    horizons = arrays.get(ACTION + LENGTH, np.full(count, frames))
    is_real = np.arange(frames) < horizons[:, None]
    if (is_pad := arrays.get(ACTION + IS_PAD)) is not None:
        if is_pad.shape not in ((count, frames), (count, 1, frames)):
            raise InputError(
                f"The action_is_pad of {context.name(0)} has the shape {format_shape(is_pad.shape[1:])}, "
                f"but the action has {frames} frames, so it must be [{frames}] or [1, {frames}]. Cut the "
                "mask wherever the action is cut."
            )
        is_real &= is_pad.reshape(count, frames) == 0
        actions = actions.copy()
        actions[~is_real] = 0
    return actions, horizons * (is_real.any(1) & ~context.lacking.get(ACTION, np.False_))


def _not_a_chunk(example: str, shape: tuple[int | None, ...]) -> InputError:
    return InputError(
        f"FastActionEncode needs a chunk [T, D], but the action of {example} has the shape "
        f"{format_shape(shape)}. Take `windows({{'action': 50}}, pad=True)`; for a batch, call `.batch()`. "
        "With on_non_chunk='skip' such an example gets no tokens."
    )
