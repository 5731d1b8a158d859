"""Wide mixes, many nodes, and records of very different sizes, against a server that counts what it sends."""

import os
import threading
from contextlib import contextmanager

import numpy as np
import pytest

import tarlake
from tarlake import workers
from tarlake.readers.fetch import files
from tarlake.storage.watch import Watch
from tests.support import http_folder, stored
from tests.support.reading import numbers_in, plain, take, write_numbers


@contextmanager
def counting(folder):
    """The URL of the folder, and the path and size of each answer."""
    sent = []
    with http_folder.serve(folder, sent=sent) as url:
        yield url, sent


def total(sent, folder):
    return sum(size for path, size in sent if f"/{folder}/" in path)


@pytest.mark.parametrize(("ranks", "here", "shuffle"), [(11, 8, True), (20, 4, True), (4, 1, False)])
def test_all_nodes_together_fetch_each_byte_about_once(tmp_path, monkeypatch, ranks, here, shuffle):
    write_numbers(tmp_path / "data", 2000, width=5000)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(here))
    seen = []
    with counting(tmp_path) as (url, sent):
        for rank in range(ranks):
            data = tarlake.open(f"{url}/data", cache_dir=tmp_path / f"node{rank // here}")
            seen += numbers_in(data.stream(8, shuffle=shuffle, rank=rank, world_size=ranks))
    assert sorted(seen) == list(range(2000))
    assert 0.95 < total(sent, "shards") / stored.manifest(tmp_path / "data")["shards"][0]["size"] < 1.35


def test_a_filter_fetches_only_its_columns_and_once_for_each_node(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        for number in range(9000):
            writer.write(f"r{number}", {"txt": str(number)}, {"n": number % 7, "a.b": f"{number**5:x}"})
    index = stored.manifest(tmp_path / "data")["shards"][0]["index"]
    with counting(tmp_path) as (url, sent):

        def kept(condition):
            return len(tarlake.open(f"{url}/data", cache_dir=tmp_path / "cache").where(condition))

        assert (kept("n = 6"), kept("n < 6")) == (1285, 7715)
        assert index["footer_size"] < total(sent, "_index") < index["size"] / 10
        for path in tmp_path.glob("cache/blocks/*/*"):
            path.write_bytes(path.read_bytes()[::-1])
        assert (kept("n = 6"), kept("\"a.b\" = 'f3'")) == (1285, 1)
        path = tmp_path / "data" / index["path"]
        path.write_bytes(path.read_bytes()[:100] + b"?" + path.read_bytes()[101:])
        with pytest.raises(tarlake.DamageError, match=r"\.parquet is damaged"):
            kept("key = 'r1'")


def test_large_records_among_many_small_ones_are_not_fetched_as_one_block(tmp_path, monkeypatch):
    monkeypatch.setattr("tarlake.readers.fetch.supply._LARGEST_BLOCK", 1 << 20)
    monkeypatch.setattr("tarlake.readers.streams.backend._TINY_DATASET_BYTES", 0)
    with tarlake.Writer(tmp_path / "data") as writer:
        for number in range(3040):
            writer.write(f"r{number}", {"bin": bytes([number % 256]) * (10 if number < 3000 else 100_000)})
    with counting(tmp_path) as (url, sent):
        data = tarlake.open(f"{url}/data", cache_dir=tmp_path / "cache")
        found = [value[0] for batch in data.stream(shuffle=False) for value in batch["bin"]]
    assert found == [number % 256 for number in range(3040)]
    assert 300_000 < max(size for _, size in sent) <= 1 << 20


@pytest.mark.parametrize("cache_size", ["1GB", "1MB"])
def test_a_wide_mix_keeps_to_the_budget_of_one_stream(tmp_path, monkeypatch, cache_size):
    monkeypatch.setattr(files, "_MOST_DESCRIPTORS", 20)
    write_numbers(tmp_path / "data", 30, width=5000, shard_size="100KB")

    def mixed(url):
        opened = (tarlake.open(url, cache_dir=tmp_path / "cache", cache_size=cache_size) for _ in range(40))
        return tarlake.mix([data.stream(16) for data in opened])

    with counting(tmp_path) as (url, _):
        loop = iter(mixed(f"{url}/data"))
        batches = take(loop, 30)
        names = [thread.name for thread in threading.enumerate()]
        links = [os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd")]
        loop.close()
    assert (names.count("tarlake-prefetch"), names.count("tarlake-fetch")) == (1, 32)
    assert sum(link.startswith(str(tmp_path)) for link in links) <= 20 + 1 + 2 * 32  # with those being filled
    assert plain(batches) == plain(take(mixed(tmp_path / "data"), 30))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tarlake-fetch")]


def test_a_loop_that_ends_leaves_the_shared_threads_to_another(tmp_path):
    write_numbers(tmp_path / "data", 600, width=2000, shard_size="100KB")
    with counting(tmp_path) as (url, _), pytest.warns(UserWarning, match="too small"):  # noqa: PT031
        first, second = (iter(tarlake.open(f"{url}/data", cache_size=0).stream(4)) for _ in range(2))
        seen = take(first, 1) + take(second, 1)
        first.close()
        assert sorted(numbers_in(seen[1:] + list(second))) == np.arange(600).tolist()


def test_an_error_in_one_request_ends_the_waits_of_the_others():
    waiting = threading.Event()

    def request(number):
        if number:
            waiting.set()
            Watch().sleep(3600)
        waiting.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workers.each(request, range(2), 2)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tarlake-request")]
