"""Locks on the cache's files, between all threads and processes of a node.

A lock is an `flock`, which ends with its process. Where the file system has none, as Lustre may not, a file
belongs to whoever created it, until it has lain unchanged for a while.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

POLL_SECONDS = 0.005
_ABANDONED_SECONDS = 10
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def claim(path: str) -> Iterator[int | None]:
    """The file, open and locked, or None if another has it. It is then removed, unless it was renamed."""
    descriptor, is_new = _open(path)
    ours = False
    try:
        with suppress(BlockingIOError):
            if _flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB) or is_new or _take_over(descriptor):
                ours = is_at(descriptor, path)
        yield descriptor if ours else None
    finally:
        with suppress(OSError):
            if ours and is_at(descriptor, path):
                os.unlink(path)
        _close(descriptor)


@contextmanager
def hold(path: str) -> Iterator[int]:
    """The file, open and locked, as soon as no other has it. It stays."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if _flock(descriptor, fcntl.LOCK_EX):
            yield descriptor
            return
        while True:
            with claim(f"{path}.lock") as lock:
                if lock is not None:
                    yield descriptor
                    return
            time.sleep(POLL_SECONDS)
    finally:
        _close(descriptor)


def is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _open(path: str) -> tuple[int, bool]:
    """The file's descriptor, and whether this call created it."""
    while True:
        try:
            return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), True
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        except FileExistsError:
            with suppress(FileNotFoundError):
                return os.open(path, os.O_RDWR | os.O_NOFOLLOW), False


def _flock(descriptor: int, operation: int) -> bool:
    """False if the file system has no locks."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


def _take_over(descriptor: int) -> bool:
    """If its holder was only slow, both write the same bytes, which does no harm."""
    if time.time() - os.fstat(descriptor).st_mtime < _ABANDONED_SECONDS:
        return False
    os.utime(descriptor)
    return True


def _close(descriptor: int) -> None:
    try:
        _flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a forked child has it too
    finally:
        os.close(descriptor)
