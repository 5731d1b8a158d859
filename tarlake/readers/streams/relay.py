"""What passes between a stream and its copies in the workers of a plain `DataLoader`: one shared tensor."""

import json
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import get_worker_info

_LOOPS, _SIZE, _HEADER = range(3)  # the tensor's first words. A state's text follows them
_SLACK = 1024


class Relay:
    """The parent posts its state there, for workers that outlive an epoch. Workers mark that they have run.

    The tensor is made when the process first forks, or pickles the stream.
    """

    def __init__(self, state: Callable[[], Any]) -> None:
        self._state = state
        self._words: Any = None  # int64
        self._owner = 0
        _relays.add(self)

    def __getstate__(self) -> dict[str, Any]:
        _share([self])
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _relays.add(self)

    @property
    def workers_ran(self) -> bool:
        """Whether they have since the last `post`."""
        return self._words is not None and bool(self._words[_LOOPS])

    def mark_run(self) -> None:
        if self._words is not None:
            self._words[_LOOPS] = 1

    def post(self) -> None:
        if get_worker_info() is not None:
            return
        if self._words is None or not self._is_own():  # a copy that is moved is no worker of its original
            self._words = None
            return
        text = self._text()
        self._words.numpy()[_HEADER:].view("u1").data[: len(text)] = text
        self._words[_SIZE] = len(text)
        self._words[_LOOPS] = 0

    def read(self) -> Any:
        return json.loads(self._words.numpy()[_HEADER:].tobytes()[: int(self._words[_SIZE])])

    def _text(self) -> bytes:
        return json.dumps(self._state()).encode()

    def _is_own(self) -> bool:
        return self._words is not None and self._owner == os.getpid() and self._words.is_shared()


def _share(relays: list[Relay]) -> None:
    """Give each its own words. They lie in one tensor, as a shared one takes a file descriptor."""
    if get_worker_info() is None and (new := [relay for relay in relays if not relay._is_own()]):
        sizes = [_HEADER + (2 * len(relay._text()) + _SLACK) // 8 for relay in new]
        tensor: Any = torch.zeros(sum(sizes), dtype=torch.int64, device="cpu")
        for relay, words in zip(new, tensor.share_memory_().split(sizes)):
            relay._words = words
            relay._owner = os.getpid()
            relay.post()


_relays: weakref.WeakSet[Relay] = weakref.WeakSet()
os.register_at_fork(before=lambda: _share(list(_relays)))
