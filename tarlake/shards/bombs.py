"""How far compressed data that someone else made may expand."""

import gzip
from collections.abc import Iterator
from typing import IO

from tarlake.errors import InputError
from tarlake.sizes import format_size

ALWAYS_BYTES = 256 << 20
MOST_RATIO = 200

_BLOCK = 1 << 20


class Bomb(InputError):
    """Its message follows the name of what expands."""

    def __init__(self, stored: int) -> None:
        super().__init__(
            f"expands from {format_size(stored)} past the limit of {format_size(limit(stored))} "
            f"({MOST_RATIO} times its size, and at least {format_size(ALWAYS_BYTES)})"
        )


def limit(stored: int) -> int:
    return max(ALWAYS_BYTES, MOST_RATIO * stored)


def gunzipped(stored: IO[bytes], size: int) -> Iterator[bytes]:
    """The content of a gzip file of `size` bytes. Raises `Bomb`, or what `gzip` does for bad data."""
    done = 0
    with gzip.GzipFile(fileobj=stored, mode="rb") as file:
        while block := file.read(_BLOCK):
            if (done := done + len(block)) > limit(size):
                raise Bomb(size)
            yield block
