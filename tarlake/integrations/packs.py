"""Packs in a transformers model: what to pass it, and a test that it then keeps their records apart.

Such a model takes a new record to start wherever `position_ids` do not rise by one, but only if it gets no
`attention_mask` and uses no cache. Some architectures never do, and none says so.
"""

import inspect
import weakref
from collections.abc import Collection, Mapping
from typing import Any

import torch

from tarlake.errors import InputError
from tarlake.integrations.labels import IGNORED, check_tokens, ignore_padding
from tarlake.tensors import to_tensors

_PIECE = 4  # tokens in each record of a probe
_MOST_ROWS = 2  # flash attention keeps records apart in one row, but not in several
# Shares of what a record changes in the next when they are run as one. In a sound model it changes no bit,
# but a mixture of experts rounds in another way when its other tokens change.
_ROUNDING = 1e-4
_ROUNDING_OF_EXPERTS = 0.1
_NOISE_MARGIN = 4  # times the difference between two equal runs

_passed: weakref.WeakKeyDictionary[Any, set[tuple[Any, ...]]] = weakref.WeakKeyDictionary()


def model_inputs(model: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a transformers model for a batch of `T.CausalLM`, on the model's device.

    On packs no token then attends to another record. A model in which one would is refused, after five small
    forward passes on the first call.
    """
    values = to_tensors(batch)
    ignore_padding(values)
    named = parameters_of(model)
    device = next(model.parameters()).device
    inputs = {
        name: value.to(device) if torch.is_tensor(value) else value
        for name, value in values.items()
        if name in named
    }
    check_tokens(model, values, inputs)
    if "labels" in inputs and "__valid__" in values:
        inputs["labels"] = inputs["labels"].clone()
        inputs["labels"][~values["__valid__"].to(device)] = IGNORED
    if is_packed(values):
        keep_apart(inputs, named)
        check_apart(model, inputs, len(values["input_ids"]), device)
    return inputs


def parameters_of(model: Any) -> Collection[str]:
    """The names of its `forward`, inside the wrappers of DDP, FSDP, `torch.compile` and PEFT."""
    parameters = inspect.signature(model.forward).parameters
    if hasattr(model, "get_base_model"):
        return parameters_of(model.get_base_model())
    if hasattr(model, "_orig_mod"):
        return parameters_of(model._orig_mod)
    passes_all_on = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values())
    if passes_all_on and hasattr(model, "module"):
        return parameters_of(model.module)
    return parameters


def is_packed(batch: Mapping[str, Any]) -> bool:
    """Whether it has packs of tokens, however it was changed."""
    has_pieces = "__keys__" in batch or ("segment_ids" in batch and "position_ids" in batch)
    return has_pieces and "input_ids" in batch


def keep_apart(inputs: dict[str, Any], named: Collection[str]) -> None:
    """Change the inputs of a pack. Padding needs no mask there: each pad is a record of its own."""
    if getattr(inputs.get("attention_mask"), "ndim", None) == 2:
        del inputs["attention_mask"]
    if "use_cache" in named:
        inputs["use_cache"] = False


def check_apart(model: Any, inputs: Mapping[str, Any], batch_size: int, device: Any) -> None:
    """Refuse a model whose output for a record changes with the record before it, given inputs like these.

    Inputs with a mask of their own for each pair of tokens pass, as it is theirs to keep the records apart.
    """
    if "attention_mask" in inputs or "input_ids" not in inputs:
        return
    rows = min(batch_size, _MOST_ROWS)
    case = (rows, *sorted(inputs))
    if case in _passed.get(model, ()):
        return
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            leak, reach, noise = _probe(model, inputs, rows, device)
    finally:
        for module, is_training in modes:
            module.training = is_training
    has_experts = any("expert" in name for name, _ in model.named_parameters())
    allowed = reach * (_ROUNDING_OF_EXPERTS if has_experts else _ROUNDING) + _NOISE_MARGIN * noise
    if not leak < min(allowed, reach / 2):
        raise InputError(
            "In this model the tokens of a pack would attend across its records: changing one record changed "
            "the output for the next. Its `forward` must name `position_ids` and `use_cache`, and its "
            "architecture must start anew where the positions do. With flash attention, use a batch of one "
            "long pack. Or stream whole records, with `bucket_by` in place of `pack`."
        )
    _passed.setdefault(model, set()).add(case)


def _probe(model: Any, inputs: Mapping[str, Any], rows: int, device: Any) -> list[float]:
    """How much a second record's output changes with the first, when they are one record, and by itself."""
    places = torch.arange(2 * _PIECE, device=device).repeat(rows, 1)
    ids = places % (max(int(inputs["input_ids"].max()), 1) + 1)
    other = ids.clone()
    other[:, :_PIECE] = torch.where(ids[:, :_PIECE] > 0, ids[:, :_PIECE] - 1, 1)

    def output(tokens: torch.Tensor, piece: int) -> torch.Tensor:
        own = {"input_ids": tokens, "position_ids": places % piece, "segment_ids": places // piece + 1}
        arguments: dict[str, Any] = {"use_cache": False} if "use_cache" in inputs else {}
        for name, value in inputs.items():
            if torch.is_tensor(value) and value.shape == inputs["input_ids"].shape:
                arguments[name] = own.get(name, torch.ones_like(places)).to(value.dtype)
        return _logits(model(**arguments), places.shape)

    apart = output(ids, _PIECE)
    leak = output(other, _PIECE) - apart
    reach = output(other, 2 * _PIECE) - output(ids, 2 * _PIECE)
    noise = output(ids, _PIECE) - apart
    return [float(change.abs().mean()) for change in (leak, reach, noise)]


def _logits(outputs: Any, shape: torch.Size) -> torch.Tensor:
    """The first output that has values for each token, for the second record."""
    if isinstance(outputs, Mapping):
        outputs = list(outputs.values())
    for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
        if torch.is_tensor(output) and output.shape[:2] == shape:
            return output[:, _PIECE:].float()
    raise InputError(
        "Cannot tell whether this model keeps the records of a pack apart, as it gives no output for each "
        "token. Let it return its logits."
    )
