import gzip
import re
import select
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
import urllib3

from tarlake import StorageError
from tarlake.storage import direct, failures
from tarlake.storage.store import Store
from tarlake.storage.watch import Cancelled, Counts, Watch

CONTENT = bytes(range(256)) * 1000


class Requests(list):
    def __init__(self):
        self.answered = threading.Semaphore(0)


class Handler(BaseHTTPRequestHandler):
    """Serves ranges of `CONTENT`, in the manner that the path names."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.path, self.client_address[1], dict(self.headers)))
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        status, headers, body = 206, {}, CONTENT[first : last + 1]
        if self.path in ("/silent", "/trickle"):
            self.dawdle(len(body))
            return
        if self.path == "/moved":
            status, headers, body = 302, {"Location": "/file"}, b""
        elif self.path == "/packed":
            headers, body = {"Content-Encoding": "gzip"}, gzip.compress(body)
        self.send_response(status)
        if self.path == "/chunked":
            headers, body = {"Transfer-Encoding": "chunked"}, b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers["Content-Length"] = len(body)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        if self.path == "/forgetful":  # closes without saying so
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
        self.server.seen.answered.release()

    def dawdle(self, size):
        """Until the client goes away."""
        self.close_connection = True
        if self.path == "/trickle":
            self.wfile.write(b"HTTP/1.1 206 Partial Content\r\nContent-Length: %d\r\n\r\n" % size)
        self.server.seen.answered.release()
        with suppress(OSError):
            while not select.select([self.connection], [], [], 0.02)[0]:
                self.wfile.write(b"x" * (self.path == "/trickle"))

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = Requests()
        server.block_on_close = False
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}", server.seen
        server.shutdown()


def went_through_fsspec(seen):
    return ["aiohttp" in headers.get("User-Agent", "") for _, _, headers in seen]


@pytest.mark.parametrize(("name", "connections"), [("file", 1), ("a name é", 1), ("forgetful", 3)])
def test_ranges_reuse_a_connection_and_replace_a_stale_one_without_a_retry(name, connections):
    with serving() as (url, seen):
        store = Store.at(url).watched(Watch(counts := Counts()))
        for start in (0, 100, 70_000):
            assert store.read_range(name, start, start + 90_000) == CONTENT[start : start + 90_000]
            seen.answered.acquire()
    assert went_through_fsspec(seen) == [False] * 3
    assert (len({port for _, port, _ in seen}), counts.take()["retries"]) == (connections, 0)


@pytest.mark.parametrize("name", ["moved", "chunked", "packed"])
def test_an_answer_that_takes_more_is_left_to_fsspec_from_then_on(name):
    with serving() as (url, seen):
        for _ in range(2):
            assert Store.at(url).read_range(name, 5, 500) == CONTENT[5:500]
    assert went_through_fsspec(seen) == [False] + [True] * (len(seen) - 1)


@pytest.mark.parametrize("name", ["silent", "trickle"])
def test_a_cancel_ends_a_request_before_and_within_its_answer(name, monkeypatch):
    monkeypatch.setattr(failures, "SILENCE_SECONDS", 1000)
    watch = Watch()
    with serving() as (url, seen), ThreadPoolExecutor() as pool:
        reading = pool.submit(Store.at(url).watched(watch).read_range, name, 0, 100_000)
        seen.answered.acquire()
        watch.cancel()
        with pytest.raises(Cancelled):
            reading.result()
    assert went_through_fsspec(seen) == [False]


def test_a_server_that_only_trickles_is_given_up(monkeypatch):
    monkeypatch.setattr(failures, "seconds_for", lambda size: 0.1)
    with serving() as (url, _):
        filesystem, name = Store.at(url).resolve("trickle")
        with pytest.raises(urllib3.exceptions.ProtocolError, match="more expected"):
            direct.get(filesystem, name, 0, 100_000, Watch())


def test_options_that_add_headers_are_honoured():
    with serving() as (url, seen):
        assert Store.at(url, {"headers": {"X-Team": "lake"}}).read_range("file", 0, 9) == CONTENT[:9]
    assert [headers["X-Team"] for _, _, headers in seen] == ["lake"]


def test_the_proxy_of_the_environment_is_used(monkeypatch):
    with serving() as (url, seen), serving() as (proxy, relayed):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert Store.at(url).read_range("file", 0, 9) == CONTENT[:9]
        assert ([path for path, _, _ in relayed], seen) == ([f"{url}/file"], [])
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert Store.at(url).read_range("other", 0, 9) == CONTENT[:9]
    assert (len(relayed), went_through_fsspec(seen)) == (1, [False])


def test_all_stores_of_a_process_share_their_connections():
    with serving() as (url, seen), ThreadPoolExecutor(4) as pool:
        stores = [Store.at(f"{url}/{number}") for number in range(100)]
        assert set(pool.map(lambda store: store.read_range("file", 0, 9), stores)) == {CONTENT[:9]}
    assert len({port for _, port, _ in seen}) <= 4


def test_tls_needs_a_certificate_that_is_trusted(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(context) as (url, seen), pytest.raises(StorageError, match="certificate"):
        Store.at(url).read_range("file", 0, 9)
    assert not seen
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with serving(context) as (url, seen):
        assert Store.at(url).read_range("file", 1, 200_000) == CONTENT[1:200_000]
    assert went_through_fsspec(seen) == [False]


@pytest.mark.parametrize("options", [{}, {"anon": True}])
def test_s3_accepts_the_signed_url_of_an_odd_name(minio, bucket, options):
    minio.filesystem.pipe_file(f"{bucket}/a b+c%20é&=#.tar", CONTENT)
    if options:
        minio.publish(bucket)
    filesystem, name = Store.at(bucket, options).resolve("a b+c%20é&=#.tar")
    assert direct.get(filesystem, name, 3, 99, Watch()) == (CONTENT[3:99], 96)
    assert ("AWS4-HMAC-SHA256" in filesystem.sign(name)) == (not options)
