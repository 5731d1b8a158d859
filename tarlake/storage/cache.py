"""A bounded disk cache of byte ranges, shared by all processes of a node.

A range is the file `blocks/<name>/<start>-<stop>`. It is filled as `<start>-<stop>.part` under a lock that
ends with its process, and then renamed, so a killed process leaves nothing that needs cleaning up. A file
that is evicted stays readable for those who have it open. Readers check what they take from here.
"""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tarlake.errors import StorageError
from tarlake.sizes import parse_size
from tarlake.storage.watch import Watch

DEFAULT_SIZE = 10 << 30
REQUEST_BYTES = 16 << 20

Fetch: TypeAlias = Callable[[int, int], memoryview | bytes]
_Files: TypeAlias = list[tuple[int, int, str]]  # each one's start, stop and path

_ENTRY = re.compile(r"(\d+)-(\d+)(\.part)?")
_PATIENCE_SECONDS = 60  # with another process that is filling the same range
_WRITE_BYTES = 256 << 10  # for a larger write the kernel seeks huge pages, which are slow to get in a VM
_POLL_SECONDS = 0.005
_FULLNESS_AFTER_EVICTION = 0.9


class Entry(NamedTuple):
    """An open file that holds the bytes from `start` on. Its owner closes `descriptor`."""

    descriptor: int
    start: int


@dataclass(frozen=True)
class Cache:
    """`name` stands for a file's content. `fetch(start, stop)` gives fewer bytes only at its end."""

    folder: str
    size: int

    @classmethod
    def at(cls, folder: str | os.PathLike[str] | None, size: int | str | None) -> "Cache":
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = folder or os.environ.get("TARLAKE_CACHE_DIR") or f"{home}/tarlake"
        size = (os.environ.get("TARLAKE_CACHE_SIZE") or DEFAULT_SIZE) if size is None else size
        place = os.path.join(os.path.abspath(os.path.expanduser(folder)), "blocks")
        return cls(place, 0 if size in (0, "0") else parse_size("cache_size", size))

    def is_writable(self) -> bool:
        with suppress(OSError):
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
        return os.access(self.folder, os.W_OK | os.X_OK)

    def fill(self, name: str, start: int, stop: int, fetch: Fetch, watch: Watch, wait: bool) -> Entry | None:
        """An entry that covers the range, made of what the cache has and what it must fetch.

        None if there is no room, or if another process is at it and `wait` is false or our patience ends.
        """
        part = f"{self.folder}/{name}/{start}-{stop}.part"
        deadline = time.monotonic() + wait * _PATIENCE_SECONDS
        try:
            while (entry := self._exact(name, start, stop)) is None:
                with _claim(part) as descriptor:
                    others = self._overlapping(name, start, stop)  # the last holder may have just finished
                    if (entry := _covering(others, start, stop)) is not None:
                        return entry
                    if descriptor is not None:
                        if not self._reserve(descriptor, stop - start):
                            return None
                        end = self._write(descriptor, others, start, stop, fetch)
                        with suppress(FileNotFoundError):  # the user emptied the cache
                            os.rename(part, f"{self.folder}/{name}/{start}-{end}")
                        return Entry(os.dup(descriptor), start)
                if time.monotonic() >= deadline:
                    return None
                watch.sleep(_POLL_SECONDS)
        except OSError as error:
            raise StorageError(
                f"Cannot use the cache in {self.folder}: {error.strerror}. Free some space, lower "
                "`cache_size`, or choose another `cache_dir`."
            ) from error
        return entry

    def forget(self, name: str, start: int, stop: int) -> None:
        """Remove all that holds any of this range."""
        for _, _, path in self._overlapping(name, start, stop):
            with suppress(OSError):
                os.unlink(path)

    def _exact(self, name: str, start: int, stop: int) -> Entry | None:
        """It needs no listing, which takes longer than all else that the cache does for a block."""
        return _covering([(start, stop, f"{self.folder}/{name}/{start}-{stop}")], start, stop)

    def _overlapping(self, name: str, start: int, stop: int) -> _Files:
        try:
            matches = map(_ENTRY.fullmatch, os.listdir(folder := f"{self.folder}/{name}"))
        except OSError:
            return []
        entries = ((int(m[1]), int(m[2]), f"{folder}/{m[0]}") for m in matches if m and not m[3])
        return sorted(entry for entry in entries if entry[0] < stop and start < entry[1])

    def _write(self, descriptor: int, others: _Files, start: int, stop: int, fetch: Fetch) -> int:
        """Write the range into a file, and say how far it reaches."""
        at = start

        def put(data: memoryview | bytes) -> bool:
            nonlocal at
            view = memoryview(data)
            while view:
                written = os.pwrite(
                    descriptor, view[: _WRITE_BYTES - (at - start) % _WRITE_BYTES], at - start
                )
                at, view = at + written, view[written:]
            return bool(data)

        def fetch_up_to(end: int) -> None:
            while at < end and put(fetch(at, min(end, at + REQUEST_BYTES))):
                pass

        for first, last, path in others:
            fetch_up_to(first)
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                while first <= at < (end := min(last, stop, at + REQUEST_BYTES)):
                    if not put(os.pread(file.fileno(), end - at, at - first)):
                        break
        fetch_up_to(stop)
        os.ftruncate(descriptor, at - start)
        return at

    def _reserve(self, descriptor: int, size: int) -> bool:
        """Make room for a file, and give it its size so that others count it."""
        # The ledger saves a scan for each file. It may say too much, never too little.
        ledger = os.open(f"{self.folder}/usage", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            text = os.pread(ledger, 20, 0)
            used = int(text) if text.isdigit() else self.size
            if used + size > self.size >= size:
                used = self._evict(int(self.size * _FULLNESS_AFTER_EVICTION) - size)
            fits = used + size <= self.size
            os.pwrite(ledger, b"%020d" % (used + size * fits), 0)
            os.ftruncate(descriptor, size * fits)
            return fits
        finally:
            _unlock(ledger)

    def _evict(self, target: int) -> int:
        """Remove the least recently used files until `target` bytes are left, and say how many are."""
        files = []
        for folder, _, names in os.walk(self.folder):
            for name in filter(_ENTRY.fullmatch, names):
                with suppress(FileNotFoundError):
                    status = os.stat(path := f"{folder}/{name}")
                    files.append((status.st_mtime_ns, status.st_size, path))
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if used <= target:
                break
            if path.endswith(".part"):
                with _claim(path) as abandoned:
                    used -= size * (abandoned is not None)
            else:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                used -= size
            with suppress(OSError):
                os.rmdir(os.path.dirname(path))
        return used


def _covering(files: _Files, start: int, stop: int) -> Entry | None:
    """One of these that holds the whole range, which now counts as just used."""
    for first, last, path in files:
        if first <= start and stop <= last:
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                with suppress(OSError):  # another user's file
                    os.utime(descriptor)
                return Entry(descriptor, first)
    return None


@contextmanager
def _claim(path: str) -> Iterator[int | None]:
    """The file, open and locked, or None if another has it. It is then removed, unless it was renamed."""
    descriptor = None
    while descriptor is None:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
    ours = False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = _is_at(descriptor, path)
        yield descriptor if ours else None
    finally:
        with suppress(OSError):
            if ours and _is_at(descriptor, path):
                os.unlink(path)
        _unlock(descriptor)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _unlock(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a forked child has it too
    finally:
        os.close(descriptor)
