"""Ranges over kept-alive HTTP connections, received straight into their buffer.

s3fs and aiohttp hold the interpreter's lock for milliseconds a request, which caps what one process can
read. So s3fs only signs the URL. What a bare GET cannot do is left to fsspec.
"""

import os
import socket
import ssl
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import numpy as np

from tarlake.storage.failures import is_transient
from tarlake.storage.watch import Watch

_SIGNED_SECONDS = 900
_PERIOD_SECONDS = 120  # for which a signature is used, and a refusal is remembered
_MOST_IDLE = 64
# Options that decide only the URL and its signature. Any other may ask for headers, certificates or a proxy.
_PLAIN_OPTIONS = {"endpoint_url", "key", "secret", "token", "anon", "profile", "use_ssl", "region_name"}
_PLAIN_OPTIONS |= {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"}


class Patience(NamedTuple):
    """Seconds to wait for a connection, for the next byte, and for a whole answer."""

    connection: float
    silence: float
    whole: float


class Part(NamedTuple):
    """`data` is empty if the server's `length` is more than was asked for."""

    data: memoryview
    length: int


class _Link(NamedTuple):
    is_secure: bool
    host: str
    target: str


class _Status(OSError):
    def __init__(self, response: HTTPResponse) -> None:
        super().__init__(f"the server answered {response.status} {response.reason}")
        self.status = response.status


_idle: defaultdict[tuple[bool, str], deque[HTTPConnection]] = defaultdict(deque)
_refused: dict[tuple[Any, str], int] = {}  # for a file system and host, the period of its last refusal
os.register_at_fork(after_in_child=_idle.clear)


def suits(options: Mapping[str, Any]) -> bool:
    """Whether a bare GET honours these storage options."""
    return (options.keys() - {"client_kwargs"}) | set(options.get("client_kwargs", ())) <= _PLAIN_OPTIONS


def get(filesystem: Any, name: str, start: int, stop: int, watch: Watch, patience: Patience) -> Part | None:
    """A range of a file on S3 or HTTP. None if it takes more: a redirect, a certificate or an explanation."""
    period = int(time.time() // _PERIOD_SECONDS)
    link = _link(filesystem, name, period)
    if link is None or _refused.get((filesystem, link.host)) == period:
        return None
    try:
        return _request(link, start, stop, watch, patience)
    except _Status as error:
        if error.status >= HTTPStatus.BAD_REQUEST and is_transient(error):
            raise
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
            return None
    except ssl.SSLCertVerificationError:
        pass
    _refused[filesystem, link.host] = period
    return None


@lru_cache(4096)
def _link(filesystem: Any, name: str, period: int) -> _Link | None:
    url = urlsplit(name if "://" in name else filesystem.sign(name, expiration=_SIGNED_SECONDS))
    if url.username or (url.scheme in getproxies() and not proxy_bypass(url.netloc)):
        return None
    target = quote(f"{url.path}?{url.query}".removesuffix("?"), safe="%/?=&:@!$'()*+,;")
    return _Link(url.scheme == "https", url.netloc, target)


def _request(link: _Link, start: int, stop: int, watch: Watch, patience: Patience) -> Part:
    idle, deadline = _idle[link[:2]], time.monotonic() + patience.whole
    while True:
        try:
            connection, is_new = idle.pop(), False
        except IndexError:
            connection, is_new = _connect(link, patience.connection), True
        response, wire = None, connection.sock
        try:
            with watch.interrupting(partial(_shut, wire)):
                wire.settimeout(patience.silence)
                connection.request("GET", link.target, headers={"Range": f"bytes={start}-{stop - 1}"})
                with (response := connection.getresponse()):
                    part = _receive(response, stop - start, deadline)
        except BaseException as error:
            connection.close()
            if is_new or response is not None or not isinstance(error, ConnectionError | ssl.SSLEOFError):
                raise
            continue  # the server had closed it while it was idle
        if response.will_close or len(part.data) < part.length or len(idle) >= _MOST_IDLE:
            connection.close()
        else:
            idle.append(connection)
        return part


def _connect(link: _Link, seconds: float) -> HTTPConnection:
    connection = (
        HTTPSConnection(link.host, timeout=seconds, context=_trust())
        if link.is_secure
        else HTTPConnection(link.host, timeout=seconds)
    )
    connection.connect()
    return connection


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=os.environ.get("AWS_CA_BUNDLE") or None)


def _shut(wire: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(wire, socket.SHUT_RDWR)  # beneath TLS, which another thread is inside


def _receive(response: HTTPResponse, most: int, deadline: float) -> Part:
    length = response.length
    is_plain = response.getheader("Content-Encoding", "identity") == "identity"
    if length is None or not is_plain or response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        raise _Status(response)
    data = rest = np.empty(length if length <= most else 0, np.uint8).data
    while rest:
        # One system call at a time, or a server that only trickles would never be given up.
        if not (count := response.fp.readinto1(rest)):
            raise OSError(f"the connection was cut after {length - len(rest):,} of {length:,} bytes")
        if (rest := rest[count:]) and time.monotonic() > deadline:
            raise TimeoutError("the server sends too slowly")
    return Part(data, length)
