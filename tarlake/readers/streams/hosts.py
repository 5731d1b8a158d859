"""Refusing the ways of a training framework in which a stream would give wrong batches.

A framework does not tell a dataset that it has wrapped it, so only the call stack shows who is asking.
"""

import sys
import traceback

from tarlake.errors import InputError

_FIT_LOOPS = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")
_EVALUATION_LOOPS = ("lightning.pytorch.loops.evaluation_loop", "pytorch_lightning.loops.evaluation_loop")
_DATA_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")


def refusal(world_size: int, loses_state: bool = False) -> InputError | None:
    """The error for the callers of a stream that a `DataLoader` is about to read, if there is one.

    `loses_state` says that the caller is moving it away from a loaded state.
    """
    # Not this frame itself, whose variables would then hold all the others in a cycle.
    callers = {frame.f_globals.get("__name__"): frame for frame, _ in traceback.walk_stack(sys._getframe(1))}
    if "accelerate.data_loader" in callers and "transformers.trainer" in callers:
        return InputError(
            "transformers' Trainer would batch and shard this stream a second time. Use "
            "`tarlake.integrations.transformers.StreamTrainer` in its place."
        )
    if "accelerate.data_loader" in callers and (world_size > 1 or loses_state):
        return InputError(
            "Accelerate would shard this stream a second time, and count its epochs from 0 after a resume. "
            "Prepare `stream.loader()` in place of a DataLoader."
        )
    if any(name in callers for name in _DATA_LOADERS) and not any(
        name in callers for name in _EVALUATION_LOOPS
    ):
        loops = [callers[name].f_locals["self"] for name in _FIT_LOOPS if name in callers]
        if any(loop.trainer.ckpt_path for loop in loops):
            return InputError(
                "Lightning does not always resume a stream inside a DataLoader, and would train on its first "
                "epochs again. Use `tarlake.integrations.lightning.StreamDataModule`, or `stream.loader()`."
            )
    return None
