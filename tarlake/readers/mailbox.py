"""A little memory that a stream shares with its copies in the workers of a plain `DataLoader`."""

import json
import mmap
import multiprocessing.context
import multiprocessing.sharedctypes
import os
import struct
from typing import Any

_HEADER = struct.Struct("qq")  # whether workers have run since the last post, and the state's length
_SLACK = 4096


class Mailbox:
    """The parent posts its state, for workers that outlive an epoch. Workers mark that they have run."""

    def __init__(self, size: int) -> None:
        self._memory: Any = mmap.mmap(-1, size + _SLACK)  # a fork shares it, and it takes no descriptor
        self._owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        if multiprocessing.context.get_spawning_popen() is None:
            return {"_memory": bytearray(self._memory), "_owner": None}  # a plain copy shares nothing
        if isinstance(self._memory, mmap.mmap | bytearray):
            shared = multiprocessing.sharedctypes.RawArray("B", len(self._memory))
            memoryview(shared).cast("B")[:] = bytes(self._memory)
            self._memory, self._owner = shared, os.getpid()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._owner is None:
            self._replace(bytes(self._memory))

    @property
    def workers_ran(self) -> bool:
        return bool(_HEADER.unpack_from(self._memory)[0])

    def mark_run(self) -> None:
        struct.pack_into("q", self._memory, 0, 1)

    def post(self, state: dict[str, Any]) -> None:
        text = json.dumps(state).encode()
        if self._owner != os.getpid() or _HEADER.size + len(text) > len(self._memory):
            self._replace(
                bytes(len(text) + _SLACK)
            )  # a process that copied the stream is no worker of its parent
        struct.pack_into(f"qq{len(text)}s", self._memory, 0, 0, len(text), text)

    def read(self) -> dict[str, Any]:
        size = _HEADER.unpack_from(self._memory)[1]
        state: dict[str, Any] = json.loads(struct.unpack_from(f"{size}s", self._memory, _HEADER.size)[0])
        return state

    def _replace(self, content: bytes) -> None:
        self._memory, self._owner = mmap.mmap(-1, len(content)), os.getpid()
        self._memory[:] = content
