"""An HTTP proxy on loopback for GET and HEAD, which logs, delays and spoils what passes.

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

    @property
    def is_shard(self):
        return self.method == "GET" and self.path.endswith(".tar")


class Proxy:
    """`fault(request)` may name one: cut, short, busy, stall, stall_in_body, page, flip or whole."""

    def __init__(self, upstream, delay=0.0):
        self.requests = []
        self.fault = lambda request: None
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
        self._closed.wait(self._delay)
        server.sendall(asked)
        head = _head(server)
        length = re.search(rb"(?i)content-length: (\d+)", head)
        size = int(length[1]) if length and method != "HEAD" else 0
        request = Request(method, target.partition("?")[0], size)
        with self._lock:
            self.requests.append(request)
            fault = self.fault(request)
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
