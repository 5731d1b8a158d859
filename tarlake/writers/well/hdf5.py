"""Opening an HDF5 file on any store, and taking from it what must be there."""

import gc
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from tarlake.errors import InputError, TarlakeError
from tarlake.extras import require
from tarlake.workers import each
from tarlake.writers.inputs.sources import Source

HEADER_BLOCK, DATA_BLOCK = 64 << 10, 1 << 20

_CACHED_BLOCKS = 32
_RANGE_BYTES, _RANGES_AT_ONCE = 4 << 20, 8


@contextmanager
def open_hdf5(source: Source, block: int) -> Iterator[Any]:
    """An `h5py.File`. Small reads of a remote one fetch `block` bytes.

    `Unusable` inside the block becomes an `InputError` that names the file.
    """
    h5py = require("h5py", "well", "Reading HDF5")
    with ExitStack() as stack:
        remote = None
        if source.store.is_local:
            source.read(0, 1)  # HDF5 would report a forbidden file, or a pointer, as a damaged one
        else:
            remote = stack.enter_context(_Remote(source, block))
        try:
            with readable():
                # Some shared file systems have no locks.
                file = h5py.File(remote) if remote else h5py.File(source.store.url, locking=False)
            yield stack.enter_context(file)
        except Exception as error:
            if remote and remote.failure:
                raise remote.failure from None
            if isinstance(error, Unusable):
                raise InputError(f"{source} {error}") from None
            raise


class Unusable(Exception):
    """What is wrong with the open file, as the rest of a sentence that starts with its name."""


@contextmanager
def readable() -> Iterator[None]:
    """Around calls to h5py, which has no error class of its own."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        if "truncated file" in str(error):
            raise Unusable("is cut short: its header gives a larger size. Download it again.") from None
        raise Unusable(f"is not an HDF5 file, or is damaged ({error}). Download it again.") from None


def lacks(what: str) -> Unusable:
    return Unusable(f"has no {what}, which The Well's format requires. Add it, or leave the file out.")


def group(parent: Any, name: str) -> Any:
    if not hasattr(found := parent.get(name), "keys"):
        raise lacks(f"group {_path(parent, name)!r}")
    return found


def numbers(parent: Any, name: str) -> Any:
    """An `h5py.Dataset` of real numbers or bools, which lie in this file."""
    if getattr(found := parent.get(name), "shape", None) is None:
        raise lacks(f"array {_path(parent, name)!r}")
    if found.dtype.kind not in "biuf" or found.dtype.itemsize > 8:
        raise Unusable(f"has {found.name!r} as {found.dtype}. Store it as real numbers, such as float32.")
    if found.is_virtual or found.external:  # HDF5 reads zeros in place of a file that it cannot find
        raise Unusable(f"keeps {found.name!r} in other files. Copy the values into it, as h5repack does.")
    return found


def attribute(node: Any, name: str) -> Any:
    """As Python's own values: an array is a list, and bytes are text."""
    if name not in node.attrs:
        raise lacks(f"attribute {name!r} on {node.name!r}")
    return plain(node.attrs[name])


def names(node: Any, name: str) -> list[str]:
    value = attribute(node, name)
    return [str(one) for one in (value if isinstance(value, list) else [value]) if one not in (None, "")]


def flags(node: Any, name: str, count: int) -> list[bool]:
    value = attribute(node, name)
    values = value if isinstance(value, list) else [value]
    if len(values) != count or any(one not in (0, 1) for one in values):
        wanted = "true or false" + f" for each of {count} dimensions" * (count > 1)
        raise Unusable(f"has {value!r:.80} as the attribute {name!r} of {node.name!r}. Make it {wanted}.")
    return [bool(one) for one in values]


def flag(node: Any, name: str) -> bool:
    return flags(node, name, 1)[0]


def plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [plain(one) for one in value] if value.ndim else plain(value[()])
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.floating):
        return float(str(value))  # so that a float32 0.1 is found by `where("x = 0.1")`
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float) else None


def _path(parent: Any, name: str) -> str:
    return f"{parent.name.rstrip('/')}/{name}"


class _Remote(io.RawIOBase):
    """HDF5 jumps between small reads, which go through a cache, and large ones, fetched side by side."""

    def __init__(self, source: Source, block: int) -> None:
        self.failure: TarlakeError | None = None  # h5py may put an error of its own in its place
        self._source, self._block, self._position = source, block, 0
        self._cached = lru_cache(_CACHED_BLOCKS)(source.read)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, start = memoryview(buffer).cast("B"), self._position
        stop = max(min(start + len(out), self._source.size), start)

        def fill(first: int) -> None:
            last = min(first + _RANGE_BYTES, stop)
            out[first - start : last - start] = self._source.read(first, last)

        # h5py holds its lock here. A thread that we wait for would need it to collect an h5py object.
        collecting = gc.isenabled()
        gc.disable()
        try:
            if stop - start >= self._block // 2:
                each(fill, range(start, stop, _RANGE_BYTES), _RANGES_AT_ONCE)
            elif stop > start:
                edges = range(start - start % self._block, stop, self._block)
                blocks = b"".join([self._cached(edge, edge + self._block) for edge in edges])
                out[: stop - start] = blocks[start - edges[0] : stop - edges[0]]
        except TarlakeError as error:
            self.failure = error
            raise
        finally:
            if collecting:
                gc.enable()
        self._position = stop
        return stop - start
