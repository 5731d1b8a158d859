"""Working through a batch's pictures on several threads, within a budget of decoded bytes."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tarlake.errors import InputError
from tarlake.shards.picture_files import Undecodable, Unfit
from tarlake.sizes import format_size
from tarlake.transforms.context import Context
from tarlake.workers import each, is_abandoned

_MOST_BY_DEFAULT = 8
_LEAST_PICTURE_BYTES = 64 << 10
_LEAST_BATCH_BYTES = 2 << 20
_USUAL_RATIO = 12  # of decoded bytes to those of a file
_REMEDY = "Leave that record out with `where`, or pass on_error='skip'."
_BYTES_A_PIXEL = 16  # at its peak, in the copies that Pillow makes


class Budget:
    """Of one batch. The pictures being decoded stay within `most`, and so do the results it keeps."""

    def __init__(self, most: int, owner: str) -> None:
        self._most = most
        self._owner = owner
        self._held = 0
        self._kept = 0
        self._changed = threading.Condition()

    @contextmanager
    def decoding(self, pixels: int) -> Iterator[None]:
        """Waits for room. A picture that is larger than the budget is decoded alone."""
        size = min(pixels * _BYTES_A_PIXEL, self._most)
        with self._changed:
            while self._held + size > self._most:
                self._changed.wait()
            self._held += size
        try:
            yield
        finally:
            with self._changed:
                self._held -= size
                self._changed.notify_all()

    def keep(self, size: int) -> None:
        """Count a result whose size its file decides."""
        with self._changed:
            self._kept += size
        if self._kept > self._most:
            raise InputError(
                f"{self._owner} would give more than {format_size(self._most)} for the pictures of one "
                "batch. Crop them to one size first, take a smaller batch, or raise its `max_bytes`."
            )


def for_each_row(work: Callable[[int], None], context: Context, field: str, threads: int | None) -> list[int]:
    """Do the work of every row, and give those whose file would not decode. The context is told of them."""
    rows = iter(range(context.size))
    faults: dict[int, InputError] = {}

    def take_rows(_: int) -> None:
        try:
            for row in rows:
                if is_abandoned():
                    return
                try:
                    work(row)
                except (Undecodable, Unfit) as error:
                    faults[row] = type(error)(str(error))  # without the frames that hold its pixels
        finally:
            for _ in rows:  # after an error, so that the other threads stop
                pass

    count = max(min(threads or _default_threads(), context.size), 1)
    each(take_rows, range(count), count)
    for row, fault in sorted(faults.items()):
        if isinstance(fault, Undecodable):
            context.damaged(row, field, str(fault))
        else:
            context.reject(
                row, f"Cannot decode the field {field!r} of {context.name(row)}: {fault}. {_REMEDY}"
            )
    return sorted(faults)


def threads_for(pictures: Sequence[Any]) -> int:
    """The default for a batch. Small pictures get one, as most of their time is spent in Python."""
    size = 0
    for picture in pictures:
        size += len(picture) * _USUAL_RATIO if isinstance(picture, bytes) else getattr(picture, "nbytes", 0)
    if size < max(_LEAST_BATCH_BYTES, _LEAST_PICTURE_BYTES * len(pictures)):
        return 1
    return _default_threads()


def _default_threads() -> int:
    """As many as torch uses, which is one in a loader's worker and under torchrun."""
    torch: Any = sys.modules.get("torch")
    return min(int(torch.get_num_threads()), _MOST_BY_DEFAULT) if torch else 1
