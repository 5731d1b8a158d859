"""Pinning batches and copying them to a device, in a thread ahead of the loop."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from itertools import chain, islice
from typing import Any

import torch

from tarlake.readers.batches.batch import Step
from tarlake.workers import ahead

_BATCHES_AHEAD = 2


def moved(
    steps: Generator[Step, None, None], pin_memory: bool, device: torch.device | None
) -> Generator[Step, None, None]:
    """The steps, with their tensors pinned (where there is CUDA) and on `device`."""
    pin = pin_memory and torch.cuda.is_available()
    if not pin and (device is None or device.type == "cpu"):
        return steps
    is_cuda = device is not None and device.type == "cuda"
    # A new thread starts on GPU 0, and would open a context there.
    gpu = device if is_cuda else torch.cuda.current_device() if pin else None
    side: Any = torch.cuda.Stream(device) if is_cuda else None  # type: ignore[no-untyped-call]

    def move(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.pin_memory() if pin and tensor.is_cpu else tensor
        return tensor if device is None else tensor.to(device, non_blocking=is_cuda)

    def copy(first: Iterator[Step]) -> Generator[Step, None, None]:
        with closing(steps), nullcontext() if gpu is None else torch.cuda.device(gpu):
            for value, skips in chain(first, steps):
                with torch.cuda.stream(side) if is_cuda else nullcontext():
                    value = _each_tensor(move, value)
                if is_cuda:
                    side.synchronize()
                yield value, skips

    def claim(tensor: torch.Tensor) -> torch.Tensor:
        tensor.record_stream(torch.cuda.current_stream(device))  # or its memory could be reused while in use
        return tensor

    def hand_over() -> Generator[Step, None, None]:
        # The first step forks the workers, so it is made here. A child frees what all other threads kept for
        # themselves, and hangs if that is FFmpeg's scaler, which PyAV keeps for a thread that has used it.
        first = iter(list(islice(steps, 1)))
        with ahead(copy(first), _BATCHES_AHEAD) as ready:
            for value, skips in ready:
                yield _each_tensor(claim, value) if is_cuda else value, skips

    return hand_over()


def _each_tensor(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {name: _each_tensor(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_each_tensor(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
