"""Tokens as text, or with no tokenizer as ids: each record of a pack apart, and those with loss marked."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.markup import tag
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.kinds.plain import FEW_VALUES
from tarlake.runs import ints

_ACTIONS = "fast_action_tokens"
_NAMES = ("tokens", "input_ids", "targets", _ACTIONS)
_NO_LOSS = -100  # in `labels`
_HALF_A_LETTER = "\ufffd"  # what ends the text of tokens that stop inside a character
_TOKENS = 512
_MARKED_TOKENS = 4096  # as the first token with loss may follow a long prompt


def draw(subject: Subject) -> Figure | None:
    array = subject.numbers(1)
    if array is None or array.dtype.kind not in "iu" or subject.name not in _NAMES:
        return None
    tokenizer = None if subject.name == _ACTIONS else subject.assets.tokenizer
    loss = _loss(subject)
    segments = _segments(subject)
    if tokenizer is None and loss is None and segments is None and array.size <= FEW_VALUES:
        return None
    decode = _as_numbers if tokenizer is None else tokenizer.decode
    ids = array.head(_TOKENS if loss is None and segments is None else _MARKED_TOKENS)
    notes = first_of(len(ids), array.size, "tokens")
    if loss is None:
        loss = np.zeros(len(ids), bool)
    else:
        notes.append(f"The {np.count_nonzero(loss):,} marked tokens, of {len(ids):,}, carry loss.")
    if segments is None:
        segments = np.ones(len(ids), np.int64)
    pieces = [_runs(decode, ids[own], loss[own]) for own in _stretches(segments) if segments[own.start]]
    if len(pieces) > 1:
        notes.append(f"{len(pieces):,} records, each in its own box.")
    if padding := np.count_nonzero(segments == 0):
        notes.append(f"Padding: {padding:,} of the tokens.")
    lines = []
    boxes = []
    for runs in pieces:
        lines += "".join(f"⟦{text}⟧" if has_loss else text for text, has_loss in runs).split("\n")
        boxes.append(tag("pre", *(tag("mark" if has_loss else "span", text) for text, has_loss in runs)))
    whole = "".join(text for runs in pieces for text, _ in runs)
    return Figure("text", lines, tag("div", *boxes, class_="stack"), notes, whole)


def _as_numbers(ids: NDArray[Any]) -> str:
    return " ".join(map(str, ids.tolist()))


def _loss(subject: Subject) -> NDArray[np.bool_] | None:
    """`NextToken` marks its targets, and `CausalLM` has labels beside its inputs."""
    if subject.name == "input_ids":
        labels = subject.beside("labels")
        return None if labels is None else np.not_equal(labels.head(_MARKED_TOKENS), _NO_LOSS)
    mask = subject.beside("fast_action_mask" if subject.name == _ACTIONS else "loss_mask")
    return None if mask is None else mask.head(_MARKED_TOKENS).astype(bool)


def _segments(subject: Subject) -> NDArray[Any] | None:
    """A number for each record of a pack, and 0 for padding."""
    if segments := subject.beside("segment_ids"):
        return segments.head(_MARKED_TOKENS)
    if positions := subject.beside("position_ids"):
        return ints(1 + np.cumsum(positions.head(_MARKED_TOKENS) == 0))
    return None


def _stretches(values: NDArray[Any]) -> list[slice]:
    """The runs of equal values."""
    cuts = np.flatnonzero(values[1:] != values[:-1]) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts.tolist(), len(values)])]


def _runs(decode: Callable[[Any], str], ids: NDArray[Any], loss: NDArray[np.bool_]) -> list[tuple[str, bool]]:
    """The text, cut where the loss begins or ends. Decoded alone, a run may lose a space or half a letter."""
    text = decode(ids)
    runs = []
    start = 0
    for own in _stretches(loss):
        stop = len(text)
        if own.stop < len(ids):
            stop = len(decode(ids[: own.stop]).rstrip(_HALF_A_LETTER))
        stop = max(stop, start)
        runs.append((text[start:stop], bool(loss[own.start])))
        start = stop
    return runs
