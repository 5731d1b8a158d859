"""A bounded disk cache of byte ranges, shared by all processes of a node.

A range is the file `blocks/<name>/<start>-<stop>`. It is filled as `<start>-<stop>.part` under a lock that
ends with its process, and then renamed, so a killed process leaves nothing that needs cleaning up. A file
that is evicted stays readable for those who have it open. Readers check what they take from here.
"""

import errno
import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tarlake.sizes import parse_size
from tarlake.storage import locks
from tarlake.storage.watch import Watch

log = logging.getLogger("tarlake")

DEFAULT_SIZE = 10 << 30
REQUEST_BYTES = 16 << 20

Fetch: TypeAlias = Callable[[int, int], memoryview | bytes]
_Spans: TypeAlias = list[tuple[int, int, str]]  # each one's start, stop and path

_ENTRY = re.compile(r"(\d+)-(\d+)(\.part)?")
_PATIENCE_SECONDS = 60  # with another process that is filling the same range
_WRITE_BYTES = 256 << 10  # for a larger write the kernel seeks huge pages, which are slow to get in a VM
_FULLNESS_AFTER_EVICTION = 0.9
_SETBACK_SECONDS = 600


class _File(NamedTuple):
    last_use: int
    size: int
    path: str


class _Setback(NamedTuple):
    """After a failed write, this process keeps a cache within `size` for a while."""

    size: int
    until: float


_setbacks: dict[str, _Setback] = {}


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

    def room(self) -> int:
        """The bytes that it may hold now: `size`, or less for a while after a failed write."""
        setback = _setbacks.get(self.folder)
        if setback is None or time.monotonic() > setback.until:
            return self.size
        return min(self.size, setback.size)

    def fill(self, name: str, start: int, stop: int, fetch: Fetch, watch: Watch, wait: bool) -> Entry | None:
        """An entry that covers the range, made of what the cache has and what it must fetch.

        None if there is no room or the disk fails, or if another process is at it and `wait` is false or our
        patience ends.
        """
        room = self.room()
        try:
            return self._fill(name, start, stop, fetch, watch, wait)
        except OSError as error:
            self._set_back(error, room)
            return None

    def _fill(self, name: str, start: int, stop: int, fetch: Fetch, watch: Watch, wait: bool) -> Entry | None:
        part = f"{self.folder}/{name}/{start}-{stop}.part"
        deadline = time.monotonic() + wait * _PATIENCE_SECONDS
        while (entry := self._exact(name, start, stop)) is None:
            with locks.claim(part) as descriptor:
                others = self._overlapping(name, start, stop)  # the last holder may have just finished
                if (entry := _covering(others, start, stop)) is not None:
                    return entry
                if descriptor is not None:
                    if not self._reserve(descriptor, stop - start):
                        return None
                    end = self._write(descriptor, others, start, stop, fetch)
                    with suppress(FileNotFoundError):
                        if locks.is_at(descriptor, part):  # unless the user emptied the cache
                            os.rename(part, f"{self.folder}/{name}/{start}-{end}")
                    return Entry(os.dup(descriptor), start)
            if time.monotonic() >= deadline:
                return None
            watch.sleep(locks.POLL_SECONDS)
        return entry

    def _set_back(self, error: OSError, room: int) -> None:
        """A full disk leaves the cache a little less than it has. Any other failure leaves it nothing."""
        size = 0
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            held = sum(file.size for file in self._files() if not file.path.endswith(".part"))
            size = int(min(held, room) * _FULLNESS_AFTER_EVICTION)
        if self.room() != room:  # another thread has met the same failure
            return
        _setbacks[self.folder] = _Setback(size, time.monotonic() + _SETBACK_SECONDS)
        if size:
            with suppress(OSError):
                self._evict(size)
        if room == self.size:
            log.warning(
                "Cannot write to the cache in %s: %s. Reading goes on, but fetches more. Free some space, "
                "lower `cache_size`, or choose another `cache_dir`.",
                self.folder,
                error.strerror,
            )

    def forget(self, name: str, start: int, stop: int) -> None:
        """Remove all that holds any of this range."""
        for _, _, path in self._overlapping(name, start, stop):
            with suppress(OSError):
                os.unlink(path)

    def _exact(self, name: str, start: int, stop: int) -> Entry | None:
        """It needs no listing, which takes longer than all else that the cache does for a block."""
        return _covering([(start, stop, f"{self.folder}/{name}/{start}-{stop}")], start, stop)

    def _overlapping(self, name: str, start: int, stop: int) -> _Spans:
        try:
            matches = map(_ENTRY.fullmatch, os.listdir(folder := f"{self.folder}/{name}"))
        except OSError:
            return []
        entries = ((int(m[1]), int(m[2]), f"{folder}/{m[0]}") for m in matches if m and not m[3])
        return sorted(entry for entry in entries if entry[0] < stop and start < entry[1])

    def _write(self, descriptor: int, others: _Spans, start: int, stop: int, fetch: Fetch) -> int:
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
        room = self.room()
        if size > room:
            return False
        # The ledger saves a scan for each file. It may say too much, never too little.
        with locks.hold(f"{self.folder}/usage") as ledger:
            text = os.pread(ledger, 20, 0)
            used = int(text) if text.isdigit() else room
            if used + size > room:
                used = self._evict(int(room * _FULLNESS_AFTER_EVICTION) - size)
            fits = used + size <= room
            os.pwrite(ledger, b"%020d" % (used + size * fits), 0)
            os.ftruncate(descriptor, size * fits)
            return fits

    def _files(self) -> list[_File]:
        files = []
        for folder, _, names in os.walk(self.folder):
            for name in filter(_ENTRY.fullmatch, names):
                with suppress(OSError):
                    status = os.stat(path := f"{folder}/{name}")
                    files.append(_File(status.st_mtime_ns, status.st_size, path))
        return files

    def _evict(self, target: int) -> int:
        """Remove the least recently used files until `target` bytes are left, and say how many are."""
        files = self._files()
        used = sum(file.size for file in files)
        for _, size, path in sorted(files):
            if used <= target:
                break
            if path.endswith(".part"):
                with locks.claim(path) as abandoned:
                    used -= size * (abandoned is not None)
            else:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                used -= size
            with suppress(OSError):
                os.rmdir(os.path.dirname(path))
        return used


def _covering(files: _Spans, start: int, stop: int) -> Entry | None:
    """One of these that holds the whole range, which now counts as just used."""
    for first, last, path in files:
        if first <= start and stop <= last:
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                with suppress(OSError):  # another user's file
                    os.utime(descriptor)
                return Entry(descriptor, first)
    return None
