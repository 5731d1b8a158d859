"""What passes between a stream and its copies in the workers of a plain `DataLoader`: one shared tensor."""

import json
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import get_worker_info

from tarlake.errors import InputError, whole_number

_MOST_WORKERS = 256
_REMEMBERED_LOOPS = 31
# The tensor's words: the next epoch, the text's size, each worker's last loop, recent loops with their
# epochs, and then the text of a state.
_NEXT_EPOCH = 0
_SIZE = 1
_WORKERS = 2
_LOOPS = _WORKERS + _MOST_WORKERS
_TEXT = _LOOPS + 2 * _REMEMBERED_LOOPS
_SPARE_BYTES = 1024


class Relay:
    """The parent posts its state there, and its workers agree there on each loop's epoch.

    The tensor is made when the process first forks, or pickles the stream.
    """

    def __init__(self, state: Callable[[], Any]) -> None:
        self._state = state
        self._tensor: Any = None
        self._owner = 0
        self._loop: int | None = None  # in a worker
        _relays.add(self)

    def __getstate__(self) -> dict[str, Any]:
        _share([self])
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _relays.add(self)

    @property
    def next_epoch(self) -> int:
        """The epoch after the last that workers have begun. It is 0 if they have not run since `post`."""
        return int(self._tensor.numpy()[_NEXT_EPOCH]) if self._is_own() else 0

    def post(self) -> None:
        if not self._is_own():  # a copy that is moved is no worker of its original
            return
        words = self._tensor.numpy()
        text = self._text()
        if len(text) > words[_TEXT:].nbytes:  # it has followed a change. The next fork makes a larger tensor
            words[_SIZE] = 0
            self._owner = 0
            return
        words[_TEXT:].view("u1").data[: len(text)] = text
        words[_SIZE] = len(text)
        words[_NEXT_EPOCH] = 0

    def posted(self) -> Any:
        words = self._tensor.numpy()
        if not words[_SIZE]:
            raise InputError(
                "The stream has changed since this DataLoader's workers began. Make a new DataLoader."
            )
        return json.loads(words[_TEXT:].tobytes()[: words[_SIZE]])

    def join(self, epoch: int, is_fixed: bool) -> int:
        """In a worker, at a loop's start: the loop's epoch, or 0 if it starts at the worker's own place.

        That place is in `epoch`, and `is_fixed` if the loop must start there. Workers come at any time, so
        the first one decides, and notes it under a number that all of them compute alike.
        """
        worker: Any = get_worker_info()
        words = self._tensor.numpy()
        own = _WORKERS + whole_number("A DataLoader's num_workers", worker.id + 1, 1, _MOST_WORKERS) - 1
        loader = hash((worker.seed - worker.id, worker.num_workers)) % 2**32 + 1
        if self._loop is None:  # a loader has the same seed again if its user seeds torch for each epoch
            self._loop = int(words[own]) if words[own] >> 30 == loader else loader << 30
        self._loop += 1
        words[own] = self._loop
        at = _LOOPS + 2 * (self._loop % _REMEMBERED_LOOPS)
        following = 0 if is_fixed else int(words[_NEXT_EPOCH])  # before the look-up, which the first ends
        if words[at] != self._loop:
            words[at + 1] = following
            words[at] = self._loop
            words[_NEXT_EPOCH] = (following or epoch) + 1
        return 0 if is_fixed else int(words[at + 1])

    def _text(self) -> bytes:
        return json.dumps(self._state()).encode()

    def _is_own(self) -> bool:
        return self._owner == os.getpid() and bool(self._tensor.is_shared())


def _share(relays: list[Relay]) -> None:
    """Give each its own words. They lie in one tensor, as a shared one takes a file descriptor."""
    if get_worker_info() is None and (new := [relay for relay in relays if not relay._is_own()]):
        sizes = [_TEXT + (2 * len(relay._text()) + _SPARE_BYTES) // 8 for relay in new]
        with torch.inference_mode(False):
            tensor: Any = torch.zeros(sum(sizes), dtype=torch.int64, device="cpu")
        for relay, words in zip(new, tensor.share_memory_().split(sizes)):
            relay._tensor = words
            relay._owner = os.getpid()
            relay.post()


_relays: weakref.WeakSet[Relay] = weakref.WeakSet()
os.register_at_fork(before=lambda: _share(list(_relays)))
