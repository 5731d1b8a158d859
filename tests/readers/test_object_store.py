"""Streams from S3 and HTTP, through a proxy that counts and spoils requests."""

import gc
import itertools
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import pytest

import tarlake
from tarlake import DamageError, StorageError
from tarlake.storage.store import Store
from tests.support import stored
from tests.support.reading import numbers_in, saved, take, write_numbers

RECORDS, WIDTH = 640, 16_000  # 41 MB, which is too much to fetch as whole shards


@pytest.fixture(scope="module")
def remote(s3_server):
    return write_numbers(f"{s3_server.new_bucket()}/data", RECORDS, WIDTH, shard_size="8MB").url


@pytest.fixture(scope="module")
def size(remote):
    return sum(shard["size"] for shard in stored.manifest(remote)["shards"])


@pytest.fixture
def data(remote, proxy):
    return tarlake.open(remote, storage_options=proxy.options)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("tarlake.storage.failures._FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr("tarlake.storage.failures.SILENCE_SECONDS", 1)


@pytest.fixture(params=["s3", "http"])
def through(request, remote, proxy, s3_server):
    """Opens the dataset through the proxy, once by each protocol."""
    if request.param == "http":
        return lambda **options: tarlake.open(proxy.endpoint + s3_server.publish(remote), **options)
    return lambda **options: tarlake.open(remote, storage_options=proxy.options, **options)


def is_whole(batches):
    return sorted(numbers_in(batches)) == list(range(RECORDS))


def cached_files():
    return [path for path in Path(os.environ["TARLAKE_CACHE_DIR"]).glob("blocks/*/*") if path.is_file()]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_fetches_each_byte_once_and_the_next_none(through, proxy, size, workers):
    loader = through().stream(16, lanes=4).loader(workers)
    assert is_whole(loader)
    fetched, metrics = proxy.shard_bytes, loader.metrics()
    assert 0.98 * size < fetched < 1.05 * size
    assert fetched <= metrics["bytes_fetched"] < 1.01 * fetched
    assert len(proxy.shard_requests) <= metrics["requests"] < 60
    assert (metrics["retries"], metrics["wait_seconds"] > 0) == (0, True)
    assert is_whole(loader)
    assert proxy.shard_bytes - fetched < 0.01 * size
    assert loader.metrics()["cache_hits"] >= metrics["cache_hits"] + 16


@pytest.mark.parametrize("shuffle", [True, False])
def test_ranks_with_their_own_caches_together_fetch_the_dataset_once(through, proxy, size, tmp_path, shuffle):
    batches = []
    for rank in range(4):
        data = through(cache_dir=tmp_path / str(rank))
        batches += data.stream(20, 0, shuffle, rank=rank, world_size=4, lanes=8).loader(2)
    assert is_whole(batches)
    assert proxy.shard_bytes < 1.15 * size


def test_a_resume_at_ninety_percent_fetches_no_block_that_was_used_up(remote, data, proxy, size, tmp_path):
    first = tarlake.open(remote, cache_dir=tmp_path).stream(16)
    take(first, 36)
    resumed = data.stream(16)
    resumed.load_state_dict(saved(first))
    rest = numbers_in(resumed)
    assert rest == numbers_in(first)
    live_blocks = {number // saved(first)["block"] for number in rest}
    assert proxy.shard_bytes < 1.1 * size * len(live_blocks) * saved(first)["block"] / RECORDS < 0.25 * size


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("fault", ["cut", "short", "busy", "stall", "stall_in_body", "page", "flip"])
def test_passing_faults_are_retried(through, proxy, fault):
    stream = through().stream(16, lanes=4)
    proxy.spoil([fault, None, fault])
    assert is_whole(stream)
    assert stream.metrics()["retries"] >= 2


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("suffix", [".json", ".parquet"])
def test_manifests_and_indexes_are_retried_too(through, proxy, suffix):
    faults = iter(["cut", "busy", "short", "page", "flip"][: 3 + 2 * (suffix == ".parquet")])
    proxy.spoil(faults, suffix)
    assert is_whole(through().stream(16))
    assert list(faults) == []  # every one was dealt to a request


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("cut", StorageError, "Check the URL"),
        ("short", StorageError, "in place of"),
        ("busy", StorageError, "stayed busy"),
        ("page", StorageError, "in place of"),
        ("whole", StorageError, "supports HTTP ranges"),
        ("flip", DamageError, "fails its checksum"),
    ],
)
def test_a_lasting_fault_is_a_clear_error_after_a_few_tries(through, proxy, fault, kind, message):
    stream = through()[:2].stream(2, shuffle=False)
    proxy.spoil(itertools.repeat(fault))
    with pytest.raises(kind, match=message) as caught:
        list(stream)
    assert "/shards/" in str(caught.value)
    assert len(proxy.shard_requests) <= 6
    proxy.spoil([])
    assert numbers_in(stream) == [0, 1]


@pytest.mark.usefixtures("impatient")
def test_an_outage_is_not_skipped_as_damage(data, proxy):
    proxy.spoil(itertools.repeat("busy"))
    with pytest.raises(StorageError):
        list(data[:2].stream(2, on_error="skip"))


def test_breaking_out_does_not_wait_for_a_stalled_request(data, proxy):
    proxy.fault = lambda request: "stall" if request.is_shard and "-000004" in request.path else None
    stream = data.stream(16, shuffle=False)
    assert numbers_in(take(stream, 1)) == list(range(16))
    assert stream.metrics()["retries"] == 0


def test_a_forked_child_leaves_its_parents_connections_working(through, proxy):
    data = through()
    data[0]
    child = multiprocessing.get_context("fork").Process(target=lambda: (data[1], gc.collect()))
    child.start()
    child.join()
    stream = data[:2].stream()
    assert (child.exitcode, len(numbers_in(stream)), stream.metrics()["retries"]) == (0, 2, 0)


@pytest.mark.parametrize("harm", [lambda content: content[::-1], lambda content: content[:100], None])
def test_a_damaged_or_deleted_cached_block_is_fetched_again(data, proxy, size, harm):
    assert is_whole(data.stream(16, lanes=4))
    for path in cached_files()[::2]:
        path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
    assert is_whole(data.stream(16, lanes=4))
    assert proxy.shard_bytes > 1.2 * size


def test_datasets_with_equal_shard_names_share_a_cache(bucket):
    write_numbers(f"{bucket}/a", 50)
    write_numbers(f"{bucket}/b", 50, first=50)
    (theirs,), manifest = stored.manifest(f"{bucket}/a")["shards"], stored.manifest(f"{bucket}/b")
    (own,) = manifest["shards"]
    stored.replace(f"{bucket}/b", theirs["path"], stored.read(f"{bucket}/b", own["path"]))
    own["path"] = theirs["path"]
    stored.replace(f"{bucket}/b", "_manifests/00000001.json", stored.sealed(manifest))
    for name, first in [("a", 0), ("b", 50)] * 2:
        stream = tarlake.open(f"{bucket}/{name}").stream(shuffle=False)
        assert numbers_in(stream) == list(range(first, first + 50))
        assert stream.metrics()["retries"] == 0


def test_eight_processes_share_a_cache_that_a_killed_one_was_filling(data, proxy, size):
    def read():
        assert is_whole(data.stream(16, lanes=4))

    proxy.spoil(itertools.repeat("stall_in_body"))
    processes = [multiprocessing.get_context("fork").Process(target=read) for _ in range(9)]
    processes[0].start()
    deadline = time.monotonic() + 60
    while len(proxy.shard_requests) < 16 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert any(path.suffix == ".part" for path in cached_files())
    proxy.spoil([])
    proxy.requests.clear()
    for process in processes[1:8]:
        process.start()
    processes[0].kill()
    processes[8].start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [-9] + [0] * 8
    assert proxy.shard_bytes < 1.2 * size
    assert not any(path.suffix == ".part" for path in cached_files())


@pytest.mark.parametrize("workers", [0, 2])
def test_a_cache_far_smaller_than_the_dataset_stays_in_bounds(through, proxy, size, workers, monkeypatch):
    monkeypatch.setattr("tarlake.readers.order.order.BLOCK_BYTES", 256 << 10)
    seen = []
    for batch in through(cache_size="8MB").stream(4, lanes=2).loader(workers):
        seen += numbers_in([batch])
    assert sorted(seen) == list(range(RECORDS))
    assert 4 << 20 < sum(path.stat().st_size for path in cached_files()) <= 8 << 20
    assert proxy.shard_bytes < 1.3 * size


@pytest.mark.parametrize("cache_size", [0, "1MB"])
def test_a_cache_too_small_for_the_live_blocks_names_the_size_needed(through, proxy, size, cache_size):
    with pytest.warns(UserWarning, match=r"Set cache_size to at least 40MB"):
        stream = through(cache_size=cache_size).stream(16)
    assert is_whole(stream)
    assert not cached_files()
    assert proxy.shard_bytes < 2 * size


def test_a_cache_that_cannot_be_written_is_a_warning(through, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot be written"):
        assert is_whole(through(cache_dir=tmp_path / "file").stream(16))


@pytest.mark.parametrize("shuffle", [True, False])
def test_selecting_a_small_field_does_not_fetch_the_video_beside_it(bucket, proxy, shuffle):
    with tarlake.Writer(f"{bucket}/data") as writer:
        for number in range(6):
            writer.write(f"r{number}", {"cls": number, "mp4": np.zeros(4 << 20, np.uint8).tobytes()})
    stream = tarlake.open(f"{bucket}/data", storage_options=proxy.options).select("cls").stream(6, 0, shuffle)
    assert sorted(next(iter(stream))["cls"].tolist()) == list(range(6))
    assert proxy.shard_bytes < 100_000


def test_a_filter_does_not_fetch_what_it_leaves_out(data, proxy, size):
    assert sorted(numbers_in(data.where("n % 320 < 16").stream())) == [*range(16), *range(320, 336)]
    assert proxy.shard_bytes < 0.06 * size


def test_http_finds_the_latest_version_without_a_listing(bucket, s3_server):
    for version in range(5):
        write_numbers(f"{bucket}/data", 2, first=2 * version, mode="append")
    data = tarlake.open(s3_server.endpoint + s3_server.publish(f"{bucket}/data"))
    assert (data.version, numbers_in(data.stream(shuffle=False))) == (5, list(range(10)))


@pytest.mark.usefixtures("impatient")
def test_an_http_server_that_fails_is_not_taken_to_lack_the_file(remote, proxy, s3_server):
    store = Store.at(proxy.endpoint + s3_server.publish(remote))
    path = "_manifests/00000001.json"
    for fault in ("busy", "stall"):
        faults = iter([fault] * 2)
        proxy.fault = lambda request, faults=faults: next(faults, None)
        assert store.size(path) == len(stored.read(remote, path))
    proxy.fault = lambda request: "busy"
    with pytest.raises(StorageError, match="503"):
        store.size(path)


def test_opening_and_appending_to_ten_thousand_shards_touches_none_of_them(bucket, proxy):
    write_numbers(url := f"{bucket}/data", 3)
    manifest = stored.manifest(url)
    (shard,) = manifest["shards"]
    manifest["shards"] = [
        shard | {"path": f"shards/{n}.tar", "index": shard["index"] | {"path": f"_index/{n}.parquet"}}
        for n in range(10_000)
    ]
    stored.replace(url, "_manifests/00000001.json", stored.sealed(manifest))
    write_numbers(url, 2, first=3, mode="append")  # would fail if it needed any of those files
    data = tarlake.open(url, storage_options=proxy.options)
    assert (len(data), len(data.stream(2))) == (30_002, 15_001)
    assert all("/_manifests/" in request.path for request in proxy.requests[1:])  # after one listing
    assert numbers_in(data[-2:].stream(shuffle=False)) == [3, 4]
