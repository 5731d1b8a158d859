"""Which rank this process is, and of how many."""

import os

import torch.distributed

from tarlake.errors import InputError, whole_number


def find(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """One that is None comes from `torch.distributed`, else from the environment."""
    joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    if rank is None and world_size != 1:  # asking for a world of one means "all of it, here"
        rank = torch.distributed.get_rank() if joined else _variable("RANK", 0)
    if world_size is None:
        world_size = torch.distributed.get_world_size() if joined else _variable("WORLD_SIZE", 1)
    world_size = whole_number("world_size", world_size, 1, 2**31)
    return whole_number(f"With a world_size of {world_size}, rank", rank or 0, 0, world_size - 1), world_size


def ranks_on_node() -> int:
    """The ranks that share this node's cache, as `torchrun` tells."""
    return max(_variable("LOCAL_WORLD_SIZE", 1), 1)


def _variable(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise InputError(
            f"The environment variable {name} is {text!r}. Set it to a whole number, or unset it."
        )
    return int(text or default)
