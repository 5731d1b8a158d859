"""The files below one URL, on any file system that fsspec knows."""

import gc
import os
import posixpath
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from http import HTTPStatus
from typing import Any, TypeVar

import fsspec

from tarlake.errors import InputError, MissingFileError, StorageError
from tarlake.storage import failures
from tarlake.storage.failures import explained, http_status, without_secrets
from tarlake.storage.retries import DEFAULT_SECONDS, Retries
from tarlake.storage.watch import Watch

Result = TypeVar("Result")

REMOTE_REQUESTS = 32  # requests that one process keeps in flight
# Options that decide only the URL and its signature. Any other may ask for headers, certificates or a proxy.
_PLAIN_OPTIONS = {"endpoint_url", "key", "secret", "token", "anon", "profile", "use_ssl", "region_name"}
_PLAIN_OPTIONS |= {"aws_access_key_id", "aws_secret_access_key", "aws_session_token", "client_kwargs"}
_OWN_OPTIONS = {"only_writer", "retry_seconds"}  # which fsspec never sees
_READ_AHEAD_PROTOCOLS = ("hf", "webhdfs", "dbfs", "ftp")  # by 5 MB, unless they are told not to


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
        store = cls(absolute_url(url), dict(options or {}))
        if not isinstance(stated := store.options.get("only_writer", False), bool):
            raise InputError(f"The storage option only_writer must be true or false, not {stated!r}.")
        store._retry_seconds()
        return store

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
    def is_only_writer(self) -> bool:
        """Whether the user has stated that no two writes to this dataset run at once."""
        return bool(self.options.get("only_writer"))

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
        """The fsspec file system of a file, and its name there. All stores of a process share them.

        That of S3 tries each request once, so that its retries do not multiply with those of `request`.
        """
        url = self.url_of(path)
        protocol = protocol_of(url)
        if protocol == "file":
            return fsspec.filesystem("file"), url
        # The options may hold credentials, so they go to no other kind of store than the one they are for.
        # Those of a local dataset are for its adopted shards.
        options = {}
        if protocol == self.protocol or self.is_local:
            options = {name: value for name, value in self.options.items() if name not in _OWN_OPTIONS}
        try:
            kind = fsspec.get_filesystem_class(url.partition("://")[0].split("::")[0])
        except ValueError:
            raise InputError(f"{self.name_of(path)} has an unknown protocol. Use a path or s3://.") from None
        if protocol == "s3":
            options["config_kwargs"] = _s3_settings(url) | dict(options.get("config_kwargs", {}))
        elif protocol == "http":
            options["client_kwargs"] = _http_settings() | dict(options.get("client_kwargs", {}))
        if kind.async_impl:
            options["use_listings_cache"] = False  # or versions committed later would never be seen
            _spare_connections_in_children()
        filesystem, name = fsspec.core.url_to_fs(url, **options)
        if protocol == "s3":
            filesystem.retries = 1
        return filesystem, name

    def request(self, action: str, path: str, call: Callable[[Any, str], Result]) -> Result:
        """`call(filesystem, name)`, retried where the store is remote. `action` is a verb for errors."""
        with explained(action, self.url_of(path)):
            filesystem, name = self.resolve(path)
            if protocol_of(self.url_of(path)) == "file":
                return call(filesystem, name)
            return self.retries(path).run(lambda: call(filesystem, name))

    def retries(self, path: str) -> Retries:
        """For one request about a remote file."""
        url = self.url_of(path)
        endpoint = self.options.get("client_kwargs", {}).get("endpoint_url", self.options.get("endpoint_url"))
        server = (*url.split("/")[:3], endpoint)
        return Retries(server, url, self._retry_seconds(), self.watch or Watch())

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

    def exists(self, path: str) -> bool:
        """Asks for the file itself, never for a listing.

        A 403 counts as no: so S3 answers for a missing file, unless the whole bucket may be listed.
        """

        def head(filesystem: Any, name: str) -> None:
            bucket, key, _ = filesystem.split_path(name)
            filesystem.call_s3("head_object", Bucket=bucket, Key=key)

        protocol = protocol_of(self.url_of(path))
        try:
            if protocol == "s3":
                self.request("read", path, head)
            elif protocol == "http":
                self.read_range(path, 0, 1)
            else:
                self.size(path)
        except StorageError as error:
            if isinstance(error, MissingFileError) or http_status(error) == HTTPStatus.FORBIDDEN:
                return False
            raise
        return True

    def entries_in(self, folder: str) -> dict[str, dict[str, Any]]:
        """What fsspec lists of each name directly in a folder, which need not exist."""

        def list_anew(filesystem: Any, name: str) -> Any:
            filesystem.invalidate_cache(name)
            return filesystem.ls(name, detail=True)

        try:
            entries = self.request("list", folder, list_anew)
        except MissingFileError:
            return {}
        return {posixpath.basename(entry["name"].rstrip("/")): entry for entry in entries}

    def sizes_in(self, folder: str) -> dict[str, int]:
        return {name: entry["size"] for name, entry in self.entries_in(folder).items()}

    def check_bucket(self) -> None:
        """Raise if the bucket itself is missing: to s3fs that is just another file not found."""
        if self.protocol == "s3":
            bucket, _, prefix = self.url.partition("://")[2].partition("/")
            query = {"Bucket": bucket, "Prefix": posixpath.join(prefix, ""), "MaxKeys": 1}
            self.request("open", "", lambda filesystem, name: filesystem.call_s3("list_objects_v2", **query))

    def remove(self, path: str) -> None:
        self.request("remove", path, lambda filesystem, name: filesystem.rm_file(name))

    def _retry_seconds(self) -> float:
        given = self.options.get("retry_seconds", os.environ.get("TARLAKE_RETRY_SECONDS") or DEFAULT_SECONDS)
        with suppress(TypeError, ValueError):
            if float(given) >= 0:
                return float(given)
        raise InputError(f"retry_seconds (or TARLAKE_RETRY_SECONDS) must be 0 or more, not {given!r}.")

    def _get_range(
        self, protocol: str, filesystem: Any, name: str, start: int, stop: int, watch: Watch
    ) -> tuple[bytes, int]:
        """One try: what came, and how long the server said that it is."""
        names = {*self.options, *self.options.get("client_kwargs", ())}
        if protocol in ("s3", "http") and names - _OWN_OPTIONS <= _PLAIN_OPTIONS:
            from tarlake.storage import direct

            if answer := direct.get(filesystem, name, start, stop, watch):
                return answer
        if filesystem.async_impl:
            import asyncio

            # fsspec's documented coroutine, as the blocking `cat_file` cannot be cancelled.
            request = filesystem._cat_file(name, start=start, end=stop)
            future = asyncio.run_coroutine_threadsafe(request, filesystem.loop)
            data = watch.result(future, failures.seconds_for(stop - start))
        elif protocol in _READ_AHEAD_PROTOCOLS:
            data = filesystem.cat_file(name, start=start, end=stop, cache_type="none")
        else:
            data = filesystem.cat_file(name, start=start, end=stop)
        return bytes(data), len(data)


@cache
def _spare_connections_in_children() -> None:
    """A forked child shares its parent's epoll set. If it collected the connections that it inherits, they
    would leave that set, and the parent's next requests would hear nothing until they timed out."""
    os.register_at_fork(after_in_child=gc.freeze)


def _s3_settings(url: str) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "max_pool_connections": 2 * REMOTE_REQUESTS,
        "retries": {"total_max_attempts": 1},
        "connect_timeout": failures.CONNECT_SECONDS,
        "read_timeout": failures.SILENCE_SECONDS,
    }
    # Left alone, botocore signs URLs in an old way that new buckets refuse. But S3 Express and access points
    # have signatures of their own, which it finds only if none is named.
    bucket = url.split("/")[2]
    if not (bucket.endswith(("--x-s3", "--xa-s3")) or bucket.startswith("arn:")):
        settings["signature_version"] = "s3v4"
    return settings


def _http_settings() -> dict[str, Any]:
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=failures.CONNECT_SECONDS, sock_read=failures.SILENCE_SECONDS)
    return {"timeout": timeout, "trust_env": True}  # or aiohttp ignores the proxy variables
