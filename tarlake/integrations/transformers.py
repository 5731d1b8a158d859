"""Streams in transformers' `Trainer`. Needs the `trainer` extra."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from statistics import fmean
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from tarlake.errors import InputError, MissingExtraError
from tarlake.extras import require
from tarlake.integrations import packs
from tarlake.integrations.labels import IGNORED, check_tokens, ignore_padding
from tarlake.integrations.loops import Endless, FromTheStart, check_ranks
from tarlake.readers.streams.feed import Feed
from tarlake.readers.streams.stream import Stream
from tarlake.tensors import to_tensors

require("accelerate", "trainer", "StreamTrainer")
if not hasattr(Trainer, "get_resumed_dataloader"):
    raise MissingExtraError(
        "StreamTrainer needs a newer transformers. In a checkout of tarlake, run: pip install '.[trainer]'"
    )

_ENTRY = "tarlake"  # of `stateful_callbacks`, in a checkpoint's trainer_state.json
_FOLLOWS = "tarlake_follows"  # another, which is there once a run has been resumed with `follow`


class _Inputs(dict[str, Any]):
    """What the model gets of a batch's valid rows."""

    batch_size = 0  # with the fillers
    rows = 0
    terms = 0  # of its mean loss: its rows, or the tokens that a language model predicts
    weight = 1.0  # of that mean, so that every term of an update counts the same
    is_packed = False


class _Fillers(_Inputs):
    """A batch with no valid row. The model runs on it to keep the ranks in step, and its loss is dropped."""


class _Checkpoints(TrainerCallback):  # type: ignore[misc]
    """Keeps the stream's state in the Trainer's own, so that the two are saved as one file."""

    def __init__(self, follow: bool) -> None:
        self.steps: Endless | None = None
        self.has_followed = False
        self._follow = follow

    def load(self, args: Any, state: Any) -> None:
        if self.steps is None or not state.global_step:
            return
        try:
            if _ENTRY not in state.stateful_callbacks:
                raise InputError("The checkpoint has no stream's state, as StreamTrainer did not save it.")
            self.steps.load_state_dict(state.stateful_callbacks[_ENTRY], self._follow)
            self.has_followed = self._follow or _FOLLOWS in state.stateful_callbacks
        except InputError as error:
            if not args.ignore_data_skip:
                raise InputError(
                    f"{error} To start this stream from its beginning, set ignore_data_skip."
                ) from None

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.steps is not None:
            state.stateful_callbacks[_ENTRY] = self.steps.state_dict()
            if self.has_followed:
                state.stateful_callbacks[_FOLLOWS] = {}

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.steps is not None:
            self.steps.close()


class StreamTrainer(Trainer):  # type: ignore[misc]
    """A `Trainer` whose datasets may be streams. For a subclass of `Trainer`, list this one first.

    The stream's own batch size holds, and its state is in each checkpoint. The model gets only the fields
    that its `forward` names. A filler adds nothing to a loss or a metric. On packs, no token attends to
    another record, and a model in which one would is refused.

    With `follow=True` a checkpoint also resumes on a later version of the data, or with other weights.
    """

    def __init__(self, *args: Any, follow: bool = False, **options: Any) -> None:
        super().__init__(*args, **options)
        collator = options.get("data_collator", args[2] if len(args) > 2 else None)
        if collator is not None and isinstance(self.train_dataset, Feed):
            raise InputError("A stream's batches need no data_collator. Do its work in `stream.map_batch`.")
        self._checkpoints = _Checkpoints(follow)
        self._resumed_from: str | None = None
        self.add_callback(self._checkpoints)
        self._inputs: _Inputs | None = None  # those of the step that is being computed
        self._kept_rows: list[int] = []  # in evaluation, for each process
        self._terms: list[int] = []  # in evaluation, of each step
        self._losses: list[float] = []
        self._loss_is_next = False
        # On the instance, because users' subclasses replace the method and do not call ours.
        self.compute_loss: Callable[..., Any] = partial(self._weighted_loss, self.compute_loss)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Feed):
            return super().get_train_dataloader()
        self._checkpoints.steps = self._loop(Endless, self.train_dataset)
        return self._checkpoints.steps

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """It loads the stream's state, since a change that it follows moves the end of the last epoch."""
        values = super().set_initial_training_values(args, dataloader)
        self._checkpoints.has_followed = False
        if not isinstance(dataloader, Endless) or not self._resumed_from:
            return values
        state = TrainerState.load_from_json(os.path.join(self._resumed_from, TRAINER_STATE_NAME))
        self._checkpoints.load(args, state)
        if not self._checkpoints.has_followed or args.max_steps > 0:
            return values
        _, updates, *others, _ = values  # those of an epoch
        max_steps = _last_update(dataloader.stream, args, state.global_step, updates)
        epochs = math.ceil(max_steps / updates) if max_steps > state.global_step else 0
        return epochs, updates, *others, max_steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, Endless):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        stream = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(stream, str):
            stream = self.eval_dataset[stream]
        if not isinstance(stream, Feed):
            return super().get_eval_dataloader(eval_dataset)
        return self.get_test_dataloader(stream)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Feed):
            return super().get_test_dataloader(test_dataset)
        if test_dataset is self.train_dataset and self.is_in_train:
            raise InputError(
                "Evaluating on the training stream would move it. Call `data.stream` once for each."
            )
        if self.args.batch_eval_metrics:
            raise InputError("batch_eval_metrics cannot tell a stream's last batch. Turn it off.")
        return self._loop(FromTheStart, test_dataset)

    def num_examples(self, dataloader: Any) -> Any:
        stream = getattr(dataloader, "stream", None)
        return stream.num_examples if isinstance(stream, Stream) else super().num_examples(dataloader)

    def get_total_train_batch_size(self, args: Any) -> Any:
        stream = self.train_dataset
        if not isinstance(stream, Stream):
            return super().get_total_train_batch_size(args)
        return stream.batch_size * stream.world_size * args.gradient_accumulation_steps

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> Any:
        batches, items = super().get_batch_samples(epoch_iterator, num_batches, device)
        if batches and isinstance(batches[0], _Inputs):
            self._weigh(batches)
        return batches, items

    def training_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        self._begin(model, inputs)
        return super().training_step(model, inputs, *args, **options)

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        if isinstance(dataloader, FromTheStart):
            ranks = self._gathered(dataloader.stream.rank)
            # The processes of a model that is split over several have the same examples.
            self._is_first = [ranks.index(rank) == process for process, rank in enumerate(ranks)]
            self.gather_function = self._gather_valid_rows
        self._terms = []
        self._losses = []
        output = super().evaluation_loop(dataloader, *args, **options)
        name = f"{options.get('metric_key_prefix', 'eval')}_loss"
        if name in output.metrics and self._losses and sum(self._terms):  # Trainer's is a mean of rows
            output.metrics[name] = fmean(self._losses, self._terms)
        return output

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        self._begin(model, inputs)
        if self._inputs is not None:
            self._terms.append(self._weigh([inputs]))
            self._kept_rows = [
                rows * is_first for rows, is_first in zip(self._gathered(inputs.rows), self._is_first)
            ]
        loss, logits, labels = super().prediction_step(model, inputs, *args, **options)
        self._loss_is_next = loss is not None
        return loss, logits, labels

    def _inner_training_loop(self, *args: Any, **options: Any) -> Any:
        self._resumed_from = options.get("resume_from_checkpoint")
        return super()._inner_training_loop(*args, **options)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        def counted(inputs: Any) -> Any:
            if not isinstance(inputs, _Fillers):
                return inputs
            names = inputs.keys() & {"labels", "shift_labels"}
            return {**inputs, **{name: torch.full_like(inputs[name], IGNORED) for name in names}}

        items = super()._get_num_items_in_batch(list(map(counted, batch_samples)), device)
        return items.clamp(min=1) if torch.is_tensor(items) else items

    def _begin(self, model: Any, inputs: Any) -> None:
        self._inputs = inputs if isinstance(inputs, _Inputs) else None
        if self._inputs is not None and self._inputs.is_packed:
            with self.accelerator.autocast():
                packs.check_apart(model, inputs, self._inputs.batch_size, self.args.device)

    def _loop(self, kind: type[Endless | FromTheStart], stream: Feed) -> Any:
        args = self.args
        check_ranks(stream, args.world_size // self.get_tp_size() // self.get_cp_size() // self.get_sp_size())
        return kind(
            stream,
            self._model_inputs,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
        )

    def _model_inputs(self, batch: Any) -> _Inputs:
        if not isinstance(batch, Mapping) or "__valid__" not in batch:
            raise InputError(
                "StreamTrainer needs batches that are dicts with `__valid__`, which marks the fillers. From "
                "`map_batch`, return {**batch, ...}."
            )
        named = {*packs.parameters_of(self.model), *self.label_names}
        values = to_tensors(batch)
        if "label" in values and "label" not in named:  # as Trainer's own collator has it
            values.setdefault("labels", values.pop("label"))
        ignore_padding(values)
        valid = values["__valid__"]
        keeps_all = not self.args.remove_unused_columns
        inputs = _Inputs() if valid.any() else _Fillers()
        inputs.batch_size = len(valid)
        inputs.rows = int(valid.sum())
        for name, value in values.items():
            if name in named or (keeps_all and not name.startswith("__")):
                inputs[name] = _valid_rows(name, value, valid) if 0 < inputs.rows < len(valid) else value
        check_tokens(self.model, values, inputs)
        inputs.terms = inputs.rows
        if inputs.rows and "position_ids" in values and getattr(inputs.get("labels"), "ndim", 0) == 2:
            inputs.terms = int((inputs["labels"][:, 1:] != IGNORED).sum())
        inputs.is_packed = packs.is_packed(values)
        if inputs.is_packed:
            packs.keep_apart(inputs, named)
        return inputs

    def _weigh(self, batches: list[_Inputs]) -> int:
        """Set the weights of an update's batches. Gives the terms of all processes."""
        terms = self._gathered(sum(inputs.terms for inputs in batches))
        for inputs in batches:
            inputs.weight = inputs.terms * len(batches) * len(terms) / max(sum(terms), 1)
        return sum(terms)

    def _weighted_loss(
        self, compute: Callable[..., Any], model: Any, inputs: Any, *args: Any, **options: Any
    ) -> Any:
        result = compute(model, inputs, *args, **options)
        own, self._inputs = self._inputs, None
        if own is None:
            return result
        weight = own.weight
        if options.get("num_items_in_batch") is not None:  # the loss is a share of a mean over all tokens
            weight = float(own.rows > 0)
        if weight == 1:
            return result
        loss, *outputs = result if isinstance(result, tuple) else [result]
        loss = loss * weight if weight else loss.nan_to_num() * 0
        return (loss, *outputs) if outputs else loss

    def _gathered(self, number: int) -> list[int]:
        if self.args.world_size == 1:
            return [number]
        return list(self.accelerator.gather(torch.tensor([number], device=self.args.device)).tolist())

    def _gather_valid_rows(self, values: Any) -> Any:
        """In place of Accelerate's `gather_for_metrics`, which needs as many rows on every process."""
        if self._loss_is_next:  # Trainer has repeated it for a batch of the size in its arguments
            self._loss_is_next = False
            loss = self.accelerator.gather(values[:1]).mean()
            self._losses.append(loss.item())
            return loss.repeat(sum(self._kept_rows))
        if isinstance(values, Mapping):
            return {name: self._gather_valid_rows(value) for name, value in values.items()}
        if isinstance(values, list | tuple):
            return type(values)(map(self._gather_valid_rows, values))
        if not torch.is_tensor(values):
            return values
        gathered = self.accelerator.gather(
            self.accelerator.pad_across_processes(values if values.ndim else values[None])
        )
        return torch.cat(
            [own[:rows] for own, rows in zip(gathered.chunk(len(self._kept_rows)), self._kept_rows)]
        )


def _last_update(stream: Feed, args: Any, done: int, updates: int) -> int:
    """The one that ends the stream's last epoch. Each of Trainer's own epochs has so many `updates`."""
    each = args.gradient_accumulation_steps
    left = stream.steps_left + math.ceil((args.num_train_epochs - stream.epoch - 1) * len(stream))
    epochs, taken = divmod(done, updates)
    later, batches = divmod(taken * each + max(left, 0), len(stream))
    return int((epochs + later) * updates + math.ceil(batches / each))


def _valid_rows(name: str, value: Any, valid: torch.Tensor) -> Any:
    if isinstance(value, list) and len(value) == len(valid):
        return [one for one, is_valid in zip(value, valid.tolist()) if is_valid]
    if not torch.is_tensor(value) or not value.ndim:
        return value
    if len(value) != len(valid):
        raise InputError(
            f"The fillers of a batch cannot be taken out of {name!r}, which has no row for each example. "
            "Leave bad examples out with `where`, or make it inside the model."
        )
    return value[valid]
