"""Ranges of files on S3 and HTTP, fetched by urllib3 in the caller's thread.

s3fs and aiohttp hold the interpreter's lock for milliseconds a request, which caps what one process can
read. So s3fs only signs the URL. What a bare GET cannot do is left to fsspec.
"""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from tarlake.storage import failures, signing
from tarlake.storage.watch import Watch

_PERIOD_SECONDS = 120  # for which a signature is used, and a refusal is remembered

_refused: dict[tuple[Any, str], int] = {}  # for a file system and server, the period of its last refusal
_on_sent: ContextVar[Callable[[socket.socket], None]] = ContextVar("on_sent")
_deadlines: dict[Callable[[], None], float] = {}  # what ends each running request, and when that is due
os.register_at_fork(after_in_child=_deadlines.clear)


def get(filesystem: Any, name: str, start: int, stop: int, watch: Watch) -> tuple[bytes, int] | None:
    """A range, or no bytes if the answer is longer, and the answer's length. None if it takes fsspec."""
    period = int(time.time() // _PERIOD_SECONDS)
    signer = signing.signer(filesystem, name)
    server, target = _link(signer, name, period)
    if not server or _refused.get((signer, server)) == period:
        return None
    _keep_deadlines(filesystem.loop)
    try:
        return _request(server, target, start, stop, watch)
    except urllib3.exceptions.SSLError as error:
        if not isinstance(error.args[0], ssl.SSLCertVerificationError):
            raise
    except failures.StatusError as error:
        if failures.is_outage(error):
            raise
        if error.status in (404, 416):  # these say nothing of other files
            return None
        if "://" not in name and signer is filesystem and error.status in (301, 307, 400):
            signing.follow(filesystem, name, server, error)
            if signing.signer(filesystem, name) is not signer:
                return get(filesystem, name, start, stop, watch)
    _refused[signer, server] = period
    return None


def _request(server: str, target: str, start: int, stop: int, watch: Watch) -> tuple[bytes, int]:
    def guard(wire: socket.socket) -> None:
        end = partial(_shut, wire)
        request.enter_context(watch.interrupting(end))
        _deadlines[end] = time.monotonic() + failures.seconds_for(stop - start)
        request.callback(_deadlines.pop, end)

    _on_sent.set(guard)
    send = partial(_pool(server, os.getpid()).urlopen, "GET", target, redirect=False, preload_content=False)
    headers = {"Range": f"bytes={start}-{stop - 1}"}
    timeout = urllib3.Timeout(connect=failures.CONNECT_SECONDS, read=failures.SILENCE_SECONDS)
    with ExitStack() as request, send(headers=headers, timeout=timeout) as answer:
        length = answer.length_remaining
        is_plain = answer.headers.get("Content-Encoding", "identity") == "identity"
        if answer.status not in (200, 206) or length is None or not is_plain:
            raise failures.StatusError(answer.status, answer.reason, answer.headers)
        if length > stop - start:
            return b"", length
        return answer.read(), length


@lru_cache(4096)
def _link(filesystem: Any, name: str, period: int) -> tuple[str, str]:
    """The server, which is empty if it takes a password or a proxy, and what to ask of it."""
    url = urlsplit(name if "://" in name else signing.sign(filesystem, name))
    if url.username or (url.scheme in getproxies() and not proxy_bypass(url.netloc)):
        return "", ""
    return f"{url.scheme}://{url.netloc}", f"{url.path or '/'}?{url.query}".removesuffix("?")


@lru_cache(8)
def _pool(server: str, process: int) -> urllib3.HTTPConnectionPool:
    """A process's connections to a server."""
    trust = _trust(os.environ.get("AWS_CA_BUNDLE") or None) if server.startswith("https") else None
    pool = urllib3.PoolManager(maxsize=64, retries=False, ssl_context=trust).connection_from_url(server)

    class Connection(pool.ConnectionCls):  # type: ignore[name-defined, misc]
        def getresponse(self) -> Any:
            _on_sent.get()(self.sock)  # urllib3 has no way to end a request before its answer has begun
            return super().getresponse()

    pool.ConnectionCls = Connection
    return pool


@cache
def _trust(bundle: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=bundle)


@cache
def _keep_deadlines(loop: asyncio.AbstractEventLoop) -> None:
    """A timeout never gives up on a server that trickles, as each byte starts it anew."""

    def end_late_requests() -> None:
        for end, deadline in _deadlines.copy().items():
            if deadline < time.monotonic():
                end()
        loop.call_later(1, end_late_requests)

    loop.call_soon_threadsafe(end_late_requests)


def _shut(wire: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(wire, socket.SHUT_RDWR)  # beneath TLS, which another thread is inside
