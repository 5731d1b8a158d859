"""What writing needs of a local file system: folders that last, and names that are taken only once."""

import ctypes
import errno
import os
from contextlib import suppress
from typing import BinaryIO

_FOLDER_RETRIES = 3
_UNSUPPORTED = (errno.EPERM, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1


def open_new(path: str, durable: bool) -> BinaryIO:
    """Open a file for writing, and make the folders above it."""

    def attempt() -> BinaryIO:
        _make_folder(os.path.dirname(path), durable)
        return open(path, "wb")

    # A writer that gives up removes the empty folders of a new dataset, perhaps between these two steps.
    for _ in range(_FOLDER_RETRIES):
        with suppress(FileNotFoundError):
            return attempt()
    return attempt()


def name_once(draft: str, final: str) -> bool:
    """Give a file the name `final` in one atomic step, or raise `FileExistsError`. `draft` may remain.

    False means that the file system has no such step, as most mounts of buckets have not.
    """
    for step in (os.link, _rename_unless_taken):
        try:
            step(draft, final)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        else:
            return True
    return False


def sync_folder(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a folder that may be written but not listed
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems have no such call
            raise
    finally:
        os.close(descriptor)


def _rename_unless_taken(draft: str, final: str) -> None:
    """Linux has this for disks without hard links, such as FAT and SMB. Python has no name for it."""
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if rename(_AT_FDCWD, os.fsencode(draft), _AT_FDCWD, os.fsencode(final), _RENAME_NOREPLACE):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def _make_folder(folder: str, durable: bool = True) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        if not os.path.lexists(parent):
            _make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(folder)
        if durable:
            sync_folder(parent)
