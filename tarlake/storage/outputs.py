"""Making files: streamed and durable ones, and ones that appear only if their name is free."""

import errno
import logging
import os
import uuid
from contextlib import suppress
from http import HTTPStatus
from typing import Any, BinaryIO

from tarlake.storage.failures import explained, http_status
from tarlake.storage.store import Store

log = logging.getLogger("tarlake")

_UPLOAD_PART_BYTES = 32 << 20
_SINGLE_PUT_BYTES = 1 << 30  # a multipart upload is not a dependable conditional write
_FOLDER_RETRIES = 3
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class Output:
    """A new file, written front to back. It is on stable storage once `finish` returns."""

    def __init__(self, store: Store, path: str, durable: bool = True) -> None:
        self._durable = durable
        self._url = store.url_of(path)
        self._local = store.is_local
        self._file: Any
        with explained("write", self._url):
            if self._local:
                self._file = _open_local(self._url, durable)
            else:
                filesystem, name = store.resolve(path)
                _make_remote_folder(store, filesystem, name)
                self._file = filesystem.open(name, "wb", block_size=_UPLOAD_PART_BYTES)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        with explained("write", self._url):
            self._file.write(data)
            if self._local:
                self._file.flush()  # or a forked child could write what is buffered a second time

    def finish(self, forget: bool = False) -> None:
        """With `forget`, a local file then leaves the page cache."""
        with explained("write", self._url):
            if self._local and self._durable:
                os.fsync(self._file.fileno())
                if forget and hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._file.close()

    def abandon(self) -> None:
        """Give up without publishing more. What was written locally stays, for the caller to remove."""
        with suppress(Exception):
            if hasattr(self._file, "discard") and not self._local:
                # Marked closed first, as closing an fsspec file would upload it.
                self._file.closed = True
                self._file.discard()
            else:
                self._file.close()


def write_file(store: Store, path: str, data: bytes, durable: bool = True) -> None:
    """Write a whole file, replacing any of that name. Unless `durable`, a power cut may undo it."""
    if not store.is_local:

        def put(filesystem: Any, name: str) -> None:
            _make_remote_folder(store, filesystem, name)
            filesystem.pipe_file(name, data)

        store.request("write", path, put)
        return
    output = Output(store, path, durable)
    try:
        output.write(data)
        output.finish()
    except BaseException:
        output.abandon()
        raise


def create_file(store: Store, path: str, data: bytes) -> bool:
    """Create a whole file in one step if its name is free, and say whether it was. There is no retry.

    After a `StorageError` the file may or may not exist.
    """
    with explained("write", store.url_of(path)):
        try:
            if store.is_local:
                _link_new_file(store, path, data)
            else:
                filesystem, name = store.resolve(path)
                _make_remote_folder(store, filesystem, name)
                options = {"chunksize": _SINGLE_PUT_BYTES} if store.protocol == "s3" else {}
                filesystem.pipe_file(name, data, mode="create", **options)
        except OSError as error:
            if isinstance(error, FileExistsError) or http_status(error) == HTTPStatus.PRECONDITION_FAILED:
                return False
            raise
    return True


def sync_folder(store: Store, path: str) -> None:
    """Make the names in a local folder survive a power cut."""
    if store.is_local:
        with explained("write", store.url_of(path)):
            _sync_folder(store.url_of(path))


def _link_new_file(store: Store, path: str, data: bytes) -> None:
    folder, name = os.path.split(store.url_of(path))
    draft, final = f"{folder}/.{name}.{uuid.uuid4().hex}.tmp", f"{folder}/{name}"
    try:
        write_file(store, draft, data)
        try:
            os.link(draft, final)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            warn_not_atomic(store)
            if os.path.exists(final):
                raise FileExistsError(final) from None
            os.rename(draft, final)
    finally:
        with suppress(OSError):
            os.unlink(draft)
    _sync_folder(folder)


def warn_not_atomic(store: Store) -> None:
    log.warning(
        "The store of %s cannot create a file atomically, so writers that commit at the same moment "
        "can lose each other's records. Run one writer at a time there.",
        store,
    )


def _open_local(path: str, durable: bool) -> BinaryIO:
    def attempt() -> BinaryIO:
        _make_folder(os.path.dirname(path), durable)
        return open(path, "wb")

    # A writer that gives up removes the empty folders of a new dataset, perhaps between these two steps.
    for _ in range(_FOLDER_RETRIES):
        with suppress(FileNotFoundError):
            return attempt()
    return attempt()


def _make_folder(folder: str, durable: bool = True) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        if not os.path.lexists(parent):
            _make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(folder)
        if durable:
            _sync_folder(parent)


def _make_remote_folder(store: Store, filesystem: Any, name: str) -> None:
    # Object stores have no folders, and there `makedirs` would create a mistyped bucket.
    if not filesystem.async_impl and store.protocol != "memory":
        filesystem.makedirs(name.rpartition("/")[0], exist_ok=True)


def _sync_folder(folder: str) -> None:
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
