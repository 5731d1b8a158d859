"""An HTTP proxy on loopback, which logs, delays and spoils what passes.

`python -m tests.support.proxy PORT SECONDS` runs one that only delays. It prints its port, and ends
with its input.
"""

import os
import re
import socket
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

_PIPE_BYTES = 1 << 20


class Request(NamedTuple):
    method: str
    path: str
    size: int  # of the answer's body
    query: str = ""
    head: str = ""  # in lower case

    @property
    def is_shard(self):
        return self.method == "GET" and self.path.endswith(".tar")


def reply(status, body=b"", **headers):
    lines = [f"HTTP/1.1 {status} Made Up", f"Content-Length: {len(body)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


def s3_error(status, code, **headers):
    return reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode(), **headers)


class Proxy:
    """Two hooks spoil a request.

    `intercept(request)` may give a `reply`, which is sent in the server's place. `intercepted` lists those.
    `fault(request)` comes once the server has answered. It may give a function that rewrites the body, or
    name a fault: cut, short, busy, stall, stall_in_body, page, flip, whole or lost.
    """

    def __init__(self, upstream, delay=0.0):
        self.requests = []
        self.intercepted = []
        self.fault = lambda request: None
        self.intercept = lambda request: None
        self._upstream, self._delay = upstream, delay
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.options = {"endpoint_url": self.endpoint}
        self._closed, self._clients, self._lock = threading.Event(), set(), threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._closed.set()
        for connection in [self._listener, *self._clients]:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def shard_requests(self):
        return [request for request in self.requests if request.is_shard]

    @property
    def shard_bytes(self):
        return sum(request.size for request in self.shard_requests)

    def spoil(self, faults, suffix=".tar"):
        """Give the next GETs of such files these faults, one each."""
        faults = iter(faults)
        self.fault = lambda one: (
            next(faults, None) if one.method == "GET" and one.path.endswith(suffix) else None
        )

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        self._clients.add(client)
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._upstream)) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._relay(client, server):
                pass
        self._clients.discard(client)

    def _relay(self, client, server):
        asked = _head(client)
        method, target = asked.decode().split()[:2]
        path, _, query = target.partition("?")
        request = Request(method, path, 0, query, asked.decode().lower())
        sent = _body(client, request.head)
        self._closed.wait(self._delay)
        with self._lock:
            made_up = self.intercept(request)
        if made_up is not None:
            self.intercepted.append(request)
            client.sendall(b"".join(made_up.partition(b"\r\n\r\n")[:2]) if method == "HEAD" else made_up)
            return True
        server.sendall(re.sub(rb"(?i)expect: .*\n", b"", asked) + sent)
        head = _head(server)
        length = re.search(rb"(?i)content-length: (\d+)", head)
        size = int(length[1]) if length and method != "HEAD" else 0
        request = request._replace(size=size)
        with self._lock:
            self.requests.append(request)
            fault = self.fault(request)
        if callable(fault):
            client.sendall(reply(int(head.split()[1]), fault(server.recv(size, socket.MSG_WAITALL))))
            return True
        if fault == "lost":
            return False
        if fault is not None:
            return self._spoil(fault, client, head, server.recv(size, socket.MSG_WAITALL))
        client.sendall(head)
        if b"chunked" in head.lower():
            body = b""
            while not body.endswith(b"0\r\n\r\n"):
                body += server.recv(65536)
            client.sendall(body)
        _pass_on(server, client, size)
        return b"connection: close" not in head.lower()

    def _spoil(self, fault, client, head, body):
        def answer(status, content):
            client.sendall(b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (status, len(content), content))

        if fault in ("cut", "stall_in_body"):
            client.sendall(head + body[: len(body) // 2])
        if fault.startswith("stall"):
            client.recv(1)  # until the client gives up
        elif fault == "short":
            answer(b"206 Partial Content", body[: len(body) // 2])
        elif fault == "busy":
            answer(b"503 Service Unavailable", b"<Error><Code>SlowDown</Code><Message>Busy</Message></Error>")
        elif fault == "page":
            answer(b"200 OK", b"<html><body>Please sign in to use this network.</body></html>")
        elif fault == "flip":
            answer(b"206 Partial Content", body.translate(bytes(range(255, -1, -1))))
        elif fault == "whole":
            answer(b"200 OK", bytes(int(re.search(rb"(?i)content-range: .*/(\d+)", head)[1])))
        return not fault.startswith(("cut", "stall"))


def _head(connection):
    while (end := (seen := connection.recv(65536, socket.MSG_PEEK)).find(b"\r\n\r\n")) < 0:
        if not seen:
            raise ConnectionError
    return connection.recv(end + 4)


def _body(client, head):
    if "expect: 100-continue" in head:
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    length = re.search(r"\ncontent-length: (\d+)", head)
    return client.recv(int(length[1]), socket.MSG_WAITALL) if length and int(length[1]) else b""


def _pass_on(source, sink, size):
    if not hasattr(os, "splice") or size < _PIPE_BYTES // 16:
        sink.sendall(source.recv(size, socket.MSG_WAITALL) if size else b"")
        return
    import fcntl

    outlet, inlet = os.pipe()  # through the kernel, so that the proxy takes little of a benchmark's cores
    try:
        with suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        while size:
            if not (count := os.splice(source.fileno(), inlet, min(size, _PIPE_BYTES))):
                raise ConnectionError
            size -= count
            while count:
                count -= os.splice(outlet, sink.fileno(), count)
    finally:
        os.close(outlet)
        os.close(inlet)


if __name__ == "__main__":
    with Proxy(int(sys.argv[1]), float(sys.argv[2])) as running:
        print(running.port, flush=True)
        sys.stdin.read()
