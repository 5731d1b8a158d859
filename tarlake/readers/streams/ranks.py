"""Which rank this process is, and of how many. A stream asks anew for each loop."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info

from tarlake.errors import InputError, whole_number


@dataclass(frozen=True)
class Ranks:
    """The arguments of `Dataset.stream`. What is None comes from torch, else from the environment."""

    rank: int | None = None
    world_size: int | None = None
    group: Any = None
    parents: tuple[int, int] | None = None  # what the process found that pickled this, for its workers
    receiver: int = 0  # the process that unpickled it. If that one forks workers, they ask for themselves

    def __post_init__(self) -> None:
        if self.group is not None and (self.rank, self.world_size) != (None, None):
            raise InputError(
                "`group` gives the rank and the world size. Pass it, or those two, but not both."
            )
        if self.group is not None and not isinstance(self.group, dist.ProcessGroup):
            raise InputError(
                f"group is {self.group!r:.80}. Pass a process group that this rank is in, such as "
                "`mesh.get_group('dp')`."
            )
        if self.world_size is not None:
            whole_number("world_size", self.world_size, 1, 2**31)
        if self.rank is not None:
            whole_number("rank", self.rank, 0, (self.world_size or 2**31) - 1)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.group is not None:  # which cannot be pickled
            return Ranks, self.find()
        found = None
        with suppress(InputError):  # the worker will raise it again
            found = self.find()
        return _unpickled, (self.rank, self.world_size, found)

    def find(self, needs_rank: bool = True) -> tuple[int, int]:
        """The rank and the world size. Without `needs_rank`, a rank that is not yet known is given as 0."""
        if self.parents is not None and self.receiver == os.getpid() and get_worker_info() is not None:
            return self.parents
        if self.group is not None:
            return self.group.rank(), self.group.size()
        if self.world_size == 1 or (self.rank is not None and self.world_size is not None):
            return int(self.rank or 0), int(self.world_size)
        rank, size = _of_the_job()
        if self.rank is not None and (self.rank or (size or 1) > 1):
            raise InputError(
                f"rank={self.rank} is given without world_size, which may differ from the job's. Pass both, "
                "or neither, or `group`. For all examples on this rank, pass world_size=1."
            )
        if self.world_size is not None and size not in (None, self.world_size):
            raise InputError(
                f"world_size={self.world_size} is given without rank, but the job has {size} ranks. Pass "
                "both, or `group`."
            )
        size = int(self.world_size or size or 1)
        if rank is None and size > 1 and needs_rank:
            raise InputError(
                f"The world size is {size}, but this process's rank is not known. Call "
                "`torch.distributed.init_process_group` first, set RANK, or pass rank and world_size."
            )
        return whole_number(f"With a world_size of {size}, rank", rank or 0, 0, size - 1), size


def _unpickled(rank: int | None, world_size: int | None, parents: tuple[int, int] | None) -> Ranks:
    return Ranks(rank, world_size, None, parents, os.getpid())


def ranks_on_node() -> int:
    """The ranks that share this node's cache, as `torchrun` tells."""
    return _variable("LOCAL_WORLD_SIZE") or 1


def _of_the_job() -> tuple[int | None, int | None]:
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return _variable("RANK"), _variable("WORLD_SIZE")


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise InputError(
            f"The environment variable {name} is {text!r}. Set it to a whole number, or unset it."
        )
    return int(text) if text else None
