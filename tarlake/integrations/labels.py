"""The tokens and labels that a transformers model gets."""

from collections.abc import Mapping
from typing import Any

import torch

from tarlake.errors import InputError

IGNORED = -100  # a label with no loss


def ignore_padding(values: dict[str, Any]) -> None:
    """Stored `labels` are padded with 0, which is a class. Make those `IGNORED`, in a batch of tensors.

    So is a first token that is its own label in a pack, since only the record before could predict it.
    """
    labels = values.get("labels")
    if not torch.is_tensor(labels) or labels.ndim != 2 or labels.dtype not in (torch.int32, torch.int64):
        return

    def fits(name: str) -> bool:
        return getattr(values.get(name), "shape", None) == labels.shape

    is_ignored = torch.zeros_like(labels, dtype=torch.bool)
    if torch.is_tensor(lengths := values.get("labels_length")):
        is_ignored |= torch.arange(labels.shape[1], device=labels.device) >= lengths[:, None]
    if "__keys__" in values and all(map(fits, ("segment_ids", "position_ids", "input_ids"))):
        is_ignored |= values["segment_ids"] == 0
        is_ignored |= (values["position_ids"] == 0) & (labels == values["input_ids"].to(labels.dtype))
    values["labels"] = labels.masked_fill(is_ignored, IGNORED)


def check_tokens(model: Any, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
    """Refuse a batch whose `tokens` would not reach a language model."""
    takes_ids = getattr(model, "main_input_name", None) == "input_ids"
    if takes_ids and "tokens" in values and not inputs.keys() & {"tokens", "input_ids", "inputs_embeds"}:
        raise InputError(
            "The model takes `input_ids`, but the batch has only `tokens`. Call `stream.map(T.CausalLM())`."
        )
