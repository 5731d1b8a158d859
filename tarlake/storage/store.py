"""The files below one URL, on any file system that fsspec knows."""

import gc
import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from http import HTTPStatus
from typing import Any, TypeVar

import fsspec

from tarlake.errors import InputError, MissingFileError, StorageError
from tarlake.storage import failures
from tarlake.storage.failures import explained, http_status, retrying, without_secrets
from tarlake.storage.watch import Watch

Result = TypeVar("Result")

REMOTE_REQUESTS = 32  # requests that one process keeps in flight
# Options that decide only the URL and its signature. Any other may ask for headers, certificates or a proxy.
_PLAIN_OPTIONS = {"endpoint_url", "key", "secret", "token", "anon", "profile", "use_ssl", "region_name"}
_PLAIN_OPTIONS |= {"aws_access_key_id", "aws_secret_access_key", "aws_session_token", "client_kwargs"}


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
    watch: Watch | None = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, url: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> "Store":
        return cls(absolute_url(url), dict(options or {}))

    def watched(self, watch: Watch) -> "Store":
        """The same store, with its requests counted and cancelled by `watch`."""
        return replace(self, watch=watch)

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

    def resolve(self, path: str, single_try: bool = False) -> tuple[Any, str]:
        """The fsspec file system of a file, and its name there. fsspec keeps one for each process.

        With `single_try` it leaves retries to the caller, so that they do not multiply.
        """
        url = self.url_of(path)
        protocol = protocol_of(url)
        if protocol == "file":
            return fsspec.filesystem("file"), url
        # The options may hold credentials, so they go to no other kind of store than the one they are for.
        # Those of a local dataset are for its adopted shards.
        options = dict(self.options) if protocol == self.protocol or self.is_local else {}
        try:
            kind = fsspec.get_filesystem_class(url.partition("://")[0].split("::")[0])
        except ValueError:
            raise InputError(f"{self.name_of(path)} has an unknown protocol. Use a path or s3://.") from None
        if protocol == "s3":
            options["config_kwargs"] = _s3_settings(single_try) | dict(options.get("config_kwargs", {}))
        elif protocol == "http":
            options["client_kwargs"] = _http_settings() | dict(options.get("client_kwargs", {}))
        if kind.async_impl:
            options["use_listings_cache"] = False  # or versions committed later would never be seen
            _spare_connections_in_children()
        filesystem, name = fsspec.core.url_to_fs(url, **options)
        if protocol == "s3" and single_try:
            filesystem.retries = 1
        return filesystem, name

    def request(self, action: str, path: str, call: Callable[[Any, str], Result]) -> Result:
        """`call(filesystem, name)`, retried where the store is remote. `action` is a verb for errors."""
        with explained(action, self.url_of(path)):
            filesystem, name = self.resolve(path, single_try=True)
            if protocol_of(self.url_of(path)) == "file":
                return call(filesystem, name)
            return retrying(lambda: call(filesystem, name), self.watch or Watch())

    def read(self, path: str) -> bytes:
        return self.request("read", path, lambda filesystem, name: bytes(filesystem.cat_file(name)))

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        """Bytes `start` to `stop`. There are fewer only if the file ends before `stop`."""
        watch = self.watch or Watch()
        protocol = protocol_of(self.url_of(path))

        def fetch(filesystem: Any, name: str) -> bytes:
            try:
                data, length = self._get_range(protocol, filesystem, name, start, stop, watch)
            except Exception as error:
                if http_status(error) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return b""
                raise
            if protocol != "file":
                watch.count("requests")
                watch.count("bytes_fetched", len(data))
            if len(data) == stop - start:
                return data
            size = filesystem.size(name)
            if length == max(size - start, 0) < stop - start:
                return data
            if length == size:
                raise StorageError(
                    f"Cannot read {self.name_of(path)}: the server sends the whole file when asked for a "
                    "part. Serve the dataset with one that supports HTTP ranges, such as nginx."
                )
            raise OSError(f"the server sent {length:,} bytes in place of {stop - start:,}")

        return self.request("read", path, fetch) if stop > start else b""

    def size(self, path: str) -> int:
        return self.request("read", path, lambda filesystem, name: int(filesystem.size(name)))

    def entries_in(self, folder: str) -> dict[str, dict[str, Any]]:
        """What fsspec lists of each name directly in a folder, which need not exist."""
        try:
            entries = self.request("list", folder, lambda filesystem, name: filesystem.ls(name, detail=True))
        except MissingFileError:
            return {}
        return {posixpath.basename(entry["name"].rstrip("/")): entry for entry in entries}

    def sizes_in(self, folder: str) -> dict[str, int]:
        return {name: entry["size"] for name, entry in self.entries_in(folder).items()}

    def check_bucket(self) -> None:
        """Raise if the bucket itself is missing: to s3fs that is just another file not found."""
        if self.protocol == "s3":
            bucket, _, prefix = self.url.partition("://")[2].partition("/")
            query = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": 1}
            self.request("open", "", lambda filesystem, name: filesystem.call_s3("list_objects_v2", **query))

    def remove(self, path: str) -> None:
        self.request("remove", path, lambda filesystem, name: filesystem.rm_file(name))

    def _get_range(
        self, protocol: str, filesystem: Any, name: str, start: int, stop: int, watch: Watch
    ) -> tuple[bytes, int]:
        """One try: what came, and how long the server said that it is."""
        names = {*self.options, *self.options.get("client_kwargs", ())}
        if protocol in ("s3", "http") and names <= _PLAIN_OPTIONS:
            from tarlake.storage import direct

            if answer := direct.get(filesystem, name, start, stop, watch):
                return answer
        if filesystem.async_impl:
            import asyncio

            # fsspec's documented coroutine, as the blocking `cat_file` cannot be cancelled.
            request = filesystem._cat_file(name, start=start, end=stop)
            future = asyncio.run_coroutine_threadsafe(request, filesystem.loop)
            data = watch.result(future, failures.seconds_for(stop - start))
        else:
            data = filesystem.cat_file(name, start=start, end=stop)
        return bytes(data), len(data)


@cache
def _spare_connections_in_children() -> None:
    """A forked child shares its parent's epoll set. If it collected the connections that it inherits, they
    would leave that set, and the parent's next requests would hear nothing until they timed out."""
    os.register_at_fork(after_in_child=gc.freeze)


def _s3_settings(single_try: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "max_pool_connections": 2 * REMOTE_REQUESTS,
        "retries": {"total_max_attempts": 1},
    }
    settings["signature_version"] = "s3v4"  # or URLs are signed in an old way that new buckets refuse
    if single_try:  # other settings also make it another file system to fsspec
        settings |= {"connect_timeout": failures.CONNECT_SECONDS, "read_timeout": failures.SILENCE_SECONDS}
    return settings


def _http_settings() -> dict[str, Any]:
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=failures.CONNECT_SECONDS, sock_read=failures.SILENCE_SECONDS)
    return {"timeout": timeout}
