"""The files below one URL, on any file system that fsspec knows."""

import os
import posixpath
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, TypeVar

import fsspec

from tarlake.errors import InputError, MissingFileError
from tarlake.storage.failures import explained, http_status, retrying, without_secrets

Result = TypeVar("Result")

REMOTE_REQUESTS = 16  # requests that one process keeps in flight


def absolute_url(url: str | os.PathLike[str]) -> str:
    """A URL that means the same from any working directory. A local one is a plain path."""
    text = os.fspath(url) if isinstance(url, str | os.PathLike) else ""
    if not text:
        raise InputError(f"{url!r} is not a location. Give a path, or a URL such as s3://bucket/name.")
    text = text.removeprefix("file://").removeprefix("local://")
    return text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


def protocol_of(url: str) -> str:
    name = url.partition("://")[0] if "://" in url else "file"
    return {"s3a": "s3", "https": "http", "gcs": "gs"}.get(name, name)


@dataclass(frozen=True)
class Store:
    """Holds a URL and options, never a connection, so it can be pickled and survives a fork.

    A path is relative to `url`, or is itself an absolute path or URL, as that of an adopted shard is.
    Every method raises `StorageError`, and `MissingFileError` for a file that does not exist.
    """

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def at(cls, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> "Store":
        return cls(absolute_url(url), dict(options or {}))

    def __str__(self) -> str:
        return without_secrets(self.url)

    @property
    def protocol(self) -> str:
        return protocol_of(self.url)

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def threads(self) -> int:
        """How many requests are worth sending at once."""
        return 1 if self.is_local else REMOTE_REQUESTS

    def url_of(self, path: str) -> str:
        if "://" in path or path.startswith("/"):
            return path
        return f"{self.url}/{path}" if path else self.url

    def name_of(self, path: str) -> str:
        """The file's URL, for a message."""
        return without_secrets(self.url_of(path))

    def resolve(self, path: str) -> tuple[Any, str]:
        """The fsspec file system of a file, and its name there. fsspec keeps one for each process."""
        url = self.url_of(path)
        protocol = protocol_of(url)
        if protocol == "file":
            return fsspec.filesystem("file"), url
        # The options may hold credentials, so they go to no other kind of store than the one they are for.
        options = dict(self.options) if protocol == self.protocol else {}
        if protocol == "s3":
            defaults = {"max_pool_connections": 2 * REMOTE_REQUESTS, "retries": {"total_max_attempts": 1}}
            options["config_kwargs"] = defaults | dict(options.get("config_kwargs", {}))
        try:
            kind = fsspec.get_filesystem_class(url.partition("://")[0].split("::")[0])
        except ValueError:
            raise InputError(f"{self.name_of(path)} has an unknown protocol. Use a path or s3://.") from None
        if kind.async_impl:
            options["use_listings_cache"] = False  # or versions committed later would never be seen
        filesystem, name = fsspec.core.url_to_fs(url, **options)
        return filesystem, name

    def request(
        self,
        action: str,
        path: str,
        call: Callable[[Any, str], Result],
        on_retry: Callable[[], None] | None = None,
        cancelled: threading.Event | None = None,
    ) -> Result:
        """`call(filesystem, name)`, retried where the store is remote. `action` is a verb for errors."""
        with explained(action, self.url_of(path)):
            filesystem, name = self.resolve(path)
            if protocol_of(self.url_of(path)) == "file":
                return call(filesystem, name)
            return retrying(lambda: call(filesystem, name), on_retry, cancelled)

    def read(self, path: str) -> bytes:
        return self.request("read", path, lambda filesystem, name: bytes(filesystem.cat_file(name)))

    def read_range(
        self,
        path: str,
        start: int,
        stop: int,
        on_retry: Callable[[], None] | None = None,
        cancelled: threading.Event | None = None,
    ) -> bytes:
        """Bytes `start` to `stop`. There are fewer only if the file ends before `stop`."""

        def fetch(filesystem: Any, name: str) -> bytes:
            try:
                data: bytes = filesystem.cat_file(name, start=start, end=stop)
            except Exception as error:
                if http_status(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return b""
                raise
            if len(data) > stop - start:
                raise OSError("the server ignored the range that was asked for")
            if len(data) < stop - start and filesystem.size(name) > start + len(data):
                raise OSError(f"the server sent {len(data):,} of {stop - start:,} bytes")
            return data

        return self.request("read", path, fetch, on_retry, cancelled) if stop > start else b""

    def size(self, path: str) -> int:
        return self.request("read", path, lambda filesystem, name: int(filesystem.size(name)))

    def sizes_in(self, folder: str) -> dict[str, int]:
        """The name and size of each file directly in a folder, which need not exist."""
        try:
            entries = self.request("list", folder, lambda filesystem, name: filesystem.ls(name, detail=True))
        except MissingFileError:
            return {}
        return {posixpath.basename(entry["name"].rstrip("/")): entry["size"] for entry in entries}

    def check_bucket(self) -> None:
        """Raise if the bucket itself is missing: to s3fs that is just another file not found."""
        if self.protocol == "s3":
            self.request(
                "open",
                "",
                lambda filesystem, name: filesystem.call_s3(
                    "list_objects_v2", Bucket=name.partition("/")[0], Prefix=name.partition("/")[2], MaxKeys=1
                ),
            )

    def remove(self, path: str) -> None:
        self.request("remove", path, lambda filesystem, name: filesystem.rm_file(name))
