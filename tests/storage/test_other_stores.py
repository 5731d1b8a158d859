"""Stand-ins on loopback for what MinIO does not do: regions, S3 Express, and the Hugging Face Hub."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

import tarlake
from tarlake.storage import signing
from tarlake.storage.outputs import write_file
from tarlake.storage.store import Store
from tests.support import stored
from tests.support.reading import numbers_in, write_numbers

CONTENT = bytes(range(256)) * 10
SESSION = b"""<CreateSessionResult><Credentials><SessionToken>token</SessionToken>
<SecretAccessKey>secret</SecretAccessKey><AccessKeyId>key</AccessKeyId>
<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"""


@contextmanager
def serving(answer):
    """`answer(request)` gives a status, headers and a body. Gives the URL, and the answered requests."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def respond(self):
            self.sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            if status == 200 and (asked := self.headers.get("Range")):
                first, last = map(int, re.findall(r"\d+", asked))
                status = 206
                body = body[first : last + 1]
            seen.append((self.path, status, len(body)))
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body * (self.command != "HEAD"))

        do_GET = do_HEAD = do_PUT = do_POST = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def signed_urls(seen):
    return [status for path, status, _ in seen if "X-Amz-Signature" in path]


@pytest.mark.parametrize(("status", "names_region"), [(301, True), (400, True), (400, False)])
def test_a_bucket_in_another_region_is_read_by_signed_urls(status, names_region):
    def answer(request):
        region = {"x-amz-bucket-region": "eu-west-3"}
        if "/eu-west-3/s3/" in unquote(request.path) + request.headers.get("Authorization", ""):
            return 200, region, CONTENT
        return status, region if names_region or request.command == "HEAD" else {}, b""

    with serving(answer) as (endpoint, seen):
        store = Store.at("s3://far/data", {"endpoint_url": endpoint})
        for name in "abc":
            assert store.read_range(name, 5, 500) == CONTENT[5:500]
    assert signed_urls(seen) == [status, 206, 206, 206]


def test_on_aws_a_url_is_signed_for_the_regions_own_host(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    filesystem, name = Store.at("s3://far/data").resolve("a")
    signer = signing.in_region(filesystem, "me-south-1", "https://far.s3.amazonaws.com")
    url = urlsplit(signing.sign(signer, name))  # which sends no request
    assert url.netloc == "far.s3.me-south-1.amazonaws.com"
    assert "/me-south-1/s3/" in unquote(url.query)


def test_s3_express_is_written_and_read_with_its_sessions():
    def answer(request):
        if request.path.endswith("?session"):
            return 200, {}, SESSION
        if "x-amz-s3session-token" not in f"{request.path} {request.headers}".lower():
            return 403, {}, b""
        return 200, {"ETag": '"1"'}, CONTENT * (request.command == "GET")

    with serving(answer) as (endpoint, seen):
        store = Store.at("s3://fast--use1-az4--x-s3/data", {"endpoint_url": endpoint})
        write_file(store, "a", CONTENT)
        assert store.read_range("a", 5, 500) == CONTENT[5:500]
    assert signed_urls(seen) == [206]
    assert 403 not in [status for _, status, _ in seen]


def hub(folder):
    """Answers for the repository datasets/team/lake, whose files are those of `folder`."""

    def entry(path):
        described = {"path": str(path.relative_to(folder)), "oid": "0" * 40, "size": path.stat().st_size}
        return described | {"type": "directory" if path.is_dir() else "file"}

    def answer(request):
        path = unquote(urlsplit(request.path).path)
        if "/paths-info/" in path:
            asked = [folder / name for name in parse_qs(request.sent.decode())["paths"]]
            return 200, {}, json.dumps([entry(one) for one in asked if one.exists()]).encode()
        if "/main" not in path or "/revision/" in path:
            return 200, {}, b'{"id": "team/lake"}'
        place = folder / path.partition("/main")[2].lstrip("/")
        if not place.exists():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        if "/tree/" in path:
            return 200, {}, json.dumps([*map(entry, place.iterdir())]).encode()
        return 200, {}, place.read_bytes()

    return answer


def test_the_hub_sends_only_the_bytes_that_are_counted_and_shows_new_versions(tmp_path):
    write_numbers(tmp_path, 100, 16_000)
    with serving(hub(tmp_path)) as (endpoint, seen):
        options = {"endpoint": endpoint, "token": False}
        data = tarlake.open("hf://datasets/team/lake", storage_options=options)
        stream = data[:2].stream(2, shuffle=False)
        assert numbers_in(stream) == [0, 1]
        sent = sum(size for path, _, size in seen if path.endswith(".tar"))
        assert 128_000 <= sent <= stream.metrics()["bytes_fetched"] < 200_000

        write_numbers(tmp_path, 1, 16_000, first=100, mode="append")
        assert stored.versions(tmp_path) == [1, 2]
        assert tarlake.open("hf://datasets/team/lake", storage_options=options).version == 2
