"""A busy store is waited for, and a wrong address is not."""

import socket
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from time import time

import pytest

import tarlake
from tarlake import InputError, StorageError
from tarlake.storage import failures
from tarlake.storage.store import Store
from tests.support import s3, stored
from tests.support.proxy import Proxy, s3_error
from tests.support.reading import numbers_in, write_numbers

SLOW_DOWN = s3_error(503, "SlowDown")


@pytest.fixture
def store(bucket, proxy):
    stored.replace(f"{bucket}/data", "file", b"content")
    return Store.at(f"{bucket}/data", proxy.options)


def busy_until(proxy, clock, seconds, answer=SLOW_DOWN):
    proxy.intercept = lambda request: answer if clock.now < seconds else None


def test_a_stream_lives_through_minutes_of_slow_down_and_says_that_it_waits(bucket, proxy, clock, caplog):
    write_numbers(url := f"{bucket}/data", 20)
    stream = tarlake.open(url, storage_options=proxy.options).stream(4, shuffle=False)
    proxy.intercept = lambda request: SLOW_DOWN if request.is_shard and clock.now < 120 else None
    assert numbers_in(stream) == list(range(20))
    assert stream.metrics()["retries"] == len(proxy.intercepted) > 10
    assert f"Waiting for {url}/shards/" in caplog.messages[0]
    assert "503" in caplog.messages[0]


def test_many_threads_that_wait_give_one_message(store, proxy, clock, caplog, monkeypatch):
    monkeypatch.setattr(failures, "pause", lambda attempt: 0.25)
    busy_until(proxy, clock, 20)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: store.read_range("file", 0, 7), range(8))) == {b"content"}
    assert len(proxy.intercepted) >= 80
    assert len(caplog.messages) == 1


def test_a_short_wait_gives_no_message(store, proxy, clock, caplog):
    busy_until(proxy, clock, 1)
    assert store.read_range("file", 0, 7) == b"content"
    assert (len(proxy.intercepted) >= 3, caplog.messages) == (True, [])


@pytest.mark.parametrize(("options", "budget"), [({}, 300), ({"retry_seconds": 40}, 40)])
def test_the_budget_is_spent_once_and_not_again_by_what_cleans_up(store, proxy, clock, options, budget):
    store = Store.at(store.url, store.options | options)
    busy_until(proxy, clock, float("inf"))
    with pytest.raises(StorageError, match=r"stayed busy.*retry_seconds"):
        store.read_range("file", 0, 7)
    assert budget <= clock.now < budget + 13
    assert len(set(clock.pauses)) == len(clock.pauses)  # jitter
    with pytest.raises(StorageError):
        store.remove("file")
    assert clock.now < budget + 20

    proxy.intercept = lambda request: None
    assert store.size("file") == 7
    busy_until(proxy, clock, clock.now + 25)
    assert store.read_range("file", 0, 7) == b"content"


@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.parametrize("way", ["range", "s3fs", "aiohttp"])
def test_a_retry_comes_no_sooner_than_the_server_asks(store, proxy, clock, s3_server, way, as_date):
    when = formatdate(time() + 100, usegmt=True) if as_date else 100
    busy_until(proxy, clock, 0.01, s3_error(429, "TooManyRequests", Retry_After=when))
    if way == "aiohttp":
        store = Store.at(proxy.endpoint + s3_server.publish(store.url))
    assert (store.read_range("file", 0, 7) if way == "range" else store.read("file")) == b"content"
    (pause,) = clock.pauses
    assert 80 < pause < 101


@pytest.mark.parametrize("asked", ["soon", "999999999"])
def test_a_retry_after_that_is_nonsense_stays_within_the_budget(store, proxy, clock, asked):
    busy_until(proxy, clock, 0.01, s3_error(503, "SlowDown", Retry_After=asked))
    assert store.read_range("file", 0, 7) == b"content"
    assert 0 < clock.now < 301


@pytest.mark.parametrize("protocol", ["s3", "http"])
def test_a_wrong_endpoint_fails_within_seconds(clock, protocol):
    endpoint = f"http://127.0.0.1:{s3.free_port()}"
    place = ("s3://bucket/data", None, {"endpoint_url": endpoint}) if protocol == "s3" else [endpoint]
    with pytest.raises(StorageError, match="Check the URL"):
        tarlake.open(*place)
    assert 3 < clock.now < 7


def test_a_mistyped_host_fails_within_seconds(clock, monkeypatch):
    def no_such_host(*arguments, **options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    with pytest.raises(StorageError, match=r"not known.*Check the URL"):
        tarlake.open("http://mistyped.invalid/data")
    assert 3 < clock.now < 7


@pytest.mark.parametrize(
    "read", [lambda store: store.read_range("file", 0, 7), lambda store: store.read("file")]
)
def test_a_server_that_has_answered_and_then_goes_away_is_waited_for(store, s3_server, clock, read):
    with Proxy(s3_server.port) as passing:
        store = Store.at(store.url, passing.options | {"retry_seconds": 60})
        assert read(store) == b"content"
    with pytest.raises(StorageError):
        read(store)
    assert clock.now >= 60


@pytest.mark.parametrize("answer", [s3_error(403, "AccessDenied"), s3_error(507, "XMinioStorageFull")])
def test_a_refusal_is_not_retried(store, proxy, clock, answer):
    busy_until(proxy, clock, 1, answer)
    with pytest.raises(StorageError):
        store.remove("file")
    assert (len(proxy.intercepted), clock.pauses) == (1, [])


@pytest.mark.parametrize("options", [{"retry_seconds": -1}, {"retry_seconds": "long"}, {"only_writer": "no"}])
def test_a_bad_value_of_our_own_options_is_named(tmp_path, options):
    with pytest.raises(InputError, match=f"{next(iter(options))} .*must be"):
        tarlake.Writer(tmp_path, storage_options=options)
