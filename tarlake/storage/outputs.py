"""Making files: streamed and durable ones, and ones that appear only if their name is free."""

import os
import threading
import uuid
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from tarlake.errors import StorageError
from tarlake.storage import disk, uploads
from tarlake.storage.failures import explained, http_status
from tarlake.storage.store import Store

_SINGLE_PUT_BYTES = 1 << 30  # a multipart upload is not a dependable conditional write
# Here the server decides whether a name is free. Elsewhere fsspec first looks and then writes.
_CONDITIONAL_PROTOCOLS = ("s3", "gs", "abfs", "abfss", "az")
_NO_DISK_STEP = "its file system has neither hard links nor a rename that spares an existing file"

_memory_lock = threading.Lock()


class Output:
    """A new file, written front to back. It is on stable storage once `finish` returns."""

    def __init__(self, store: Store, path: str, durable: bool = True) -> None:
        self._durable = durable
        self._url = store.url_of(path)
        self._local = store.is_local
        self._file: Any
        with explained("write", self._url):
            if self._local:
                self._file = disk.open_new(self._url, durable)
            elif store.protocol == "s3":
                self._file = uploads.Upload(store, path)
            else:
                filesystem, name = store.resolve(path)
                _make_remote_folder(store, filesystem, name)
                self._file = filesystem.open(name, "wb", block_size=uploads.PART_BYTES)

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
            if isinstance(self._file, uploads.Upload):
                self._file.discard()
            elif hasattr(self._file, "discard") and not self._local:
                # Marked closed first, as closing an fsspec file would upload it.
                self._file.closed = True
                self._file.discard()
            else:
                self._file.close()


def write_file(store: Store, path: str, data: bytes, durable: bool = True) -> None:
    """Write a whole file, replacing any of that name. Unless `durable`, a power cut may undo it."""
    if not store.is_local and (store.protocol != "s3" or len(data) < uploads.PART_BYTES):
        store.request("write", path, partial(_put, store, data))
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
        if store.is_local:
            return _create_local(store, path, data)
        if store.protocol == "memory":
            with _memory_lock:
                return _create_remote(store, data, *store.resolve(path))
        if store.is_only_writer:
            if store.exists(path):
                return False
            _put(store, data, *store.resolve(path))
            return True
        return _create_remote(store, data, *store.resolve(path))


def check_creation(store: Store, path: str, data: bytes, spare: str) -> None:
    """Write a file, and refuse a store on which `create_file` could let two writers win.

    `spare` is a free name beside `path`, which a kill may leave behind with the same content.
    """
    if store.is_only_writer or store.protocol == "memory":
        write_file(store, path, data, durable=False)
    elif store.is_local:
        _check_disk(store, path, data, spare)
    elif store.protocol in _CONDITIONAL_PROTOCOLS:
        _check_server(store, path, data)
    else:
        raise _refusal(store, f"fsspec has no such step for {store.protocol}://")


def sync_folder(store: Store, path: str) -> None:
    """Make the names in a local folder survive a power cut."""
    if store.is_local:
        with explained("write", store.url_of(path)):
            disk.sync_folder(store.url_of(path))


def _check_disk(store: Store, path: str, data: bytes, spare: str) -> None:
    with explained("write", store.url_of(path)):
        try:
            write_file(store, spare, data, durable=False)
            if not disk.name_once(store.url_of(spare), store.url_of(path)):
                raise _refusal(store, _NO_DISK_STEP)
        except FileExistsError:
            os.replace(store.url_of(spare), store.url_of(path))
        finally:
            with suppress(OSError):
                os.unlink(store.url_of(spare))


def _check_server(store: Store, path: str, data: bytes) -> None:
    """Creating a file that is known to exist shows what the server makes of the condition."""
    write_file(store, path, data)
    try:
        is_ignored = store.request("write", path, partial(_create_remote, store, data))
    except StorageError as error:
        if http_status(error) == HTTPStatus.NOT_IMPLEMENTED:
            raise _refusal(store, "it answers If-None-Match with 501 Not Implemented") from error
        raise
    if is_ignored:
        raise _refusal(store, "it ignores If-None-Match")


def _refusal(store: Store, reason: str) -> StorageError:
    return StorageError(
        f"The store of {store} cannot create a file in one atomic step: {reason}. So two writes at once "
        "could lose each other's records. If only one runs at a time, state that with the storage option "
        "only_writer=true. Otherwise write to another store. Nothing was committed."
    )


def _create_local(store: Store, path: str, data: bytes) -> bool:
    final = store.url_of(path)
    folder, name = os.path.split(final)
    draft = f"{folder}/.{name}.{uuid.uuid4().hex}.tmp"
    try:
        write_file(store, draft, data)
        if not disk.name_once(draft, final):
            if not store.is_only_writer:
                raise _refusal(store, _NO_DISK_STEP)
            if os.path.exists(final):
                return False
            os.rename(draft, final)
    except FileExistsError:
        return False
    finally:
        with suppress(OSError):
            os.unlink(draft)
    disk.sync_folder(folder)
    return True


def _create_remote(store: Store, data: bytes, filesystem: Any, name: str) -> bool:
    try:
        _put(store, data, filesystem, name, mode="create")
    except OSError as error:
        if isinstance(error, FileExistsError) or http_status(error) == HTTPStatus.PRECONDITION_FAILED:
            return False
        raise
    return True


def _put(store: Store, data: bytes, filesystem: Any, name: str, **options: Any) -> None:
    _make_remote_folder(store, filesystem, name)
    if store.protocol == "s3":
        options["chunksize"] = _SINGLE_PUT_BYTES
    filesystem.pipe_file(name, data, **options)


def _make_remote_folder(store: Store, filesystem: Any, name: str) -> None:
    # Object stores have no folders, and there `makedirs` would create a mistyped bucket.
    if not filesystem.async_impl and store.protocol != "memory":
        filesystem.makedirs(name.rpartition("/")[0], exist_ok=True)
