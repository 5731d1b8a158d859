"""A little memory that a stream shares with its copies in the workers of a plain `DataLoader`."""

import json
import mmap
import multiprocessing.context
import multiprocessing.heap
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
        self._passable: multiprocessing.heap.BufferWrapper | None = None  # its memory, once it was spawned

    def __getstate__(self) -> dict[str, Any]:
        if multiprocessing.context.get_spawning_popen() is None:
            return {"content": bytes(self._memory)}  # a plain copy shares nothing
        if self._passable is None:
            content, self._passable = (
                bytes(self._memory),
                multiprocessing.heap.BufferWrapper(len(self._memory)),
            )
            self._memory, self._owner = self._passable.create_memoryview(), os.getpid()
            self._memory[:] = content
        return {"passable": self._passable, "owner": self._owner}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "content" in state:
            self._replace(state["content"])
        else:
            self._passable, self._owner = state["passable"], state["owner"]
            self._memory = state["passable"].create_memoryview()

    @property
    def workers_ran(self) -> bool:
        return bool(_HEADER.unpack_from(self._memory)[0])

    def mark_run(self) -> None:
        struct.pack_into("q", self._memory, 0, 1)

    def post(self, state: dict[str, Any]) -> None:
        text = json.dumps(state).encode()
        # A process that copied the stream and moves it is no worker of its parent.
        if self._owner != os.getpid() or _HEADER.size + len(text) > len(self._memory):
            self._replace(bytes(len(text) + _SLACK))
        struct.pack_into(f"qq{len(text)}s", self._memory, 0, 0, len(text), text)

    def read(self) -> dict[str, Any]:
        size = _HEADER.unpack_from(self._memory)[1]
        state: dict[str, Any] = json.loads(struct.unpack_from(f"{size}s", self._memory, _HEADER.size)[0])
        return state

    def _replace(self, content: bytes) -> None:
        self._memory, self._owner, self._passable = mmap.mmap(-1, len(content)), os.getpid(), None
        self._memory[:] = content
