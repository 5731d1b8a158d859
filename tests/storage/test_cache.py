"""The cache on disks that have no locks, are full, or fail."""

import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tarlake
from tarlake.storage.cache import Cache
from tarlake.storage.watch import Watch
from tests.support.reading import numbers_in, write_numbers

CONTENT = bytes(range(250)) * 400
BLOCK = 1000


@pytest.fixture
def no_flock(monkeypatch):
    calls = []

    def flock(descriptor, operation):
        calls.append(operation)
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    yield
    assert calls


def fill(cache, number, fetched, wait=True):
    """The bytes of a block as the cache gives them, or None."""

    def fetch(start, stop):
        fetched.append(number)
        return CONTENT[start:stop]

    entry = cache.fill("shard", number * BLOCK, (number + 1) * BLOCK, fetch, Watch(), wait)
    if entry is None:
        return None
    with open(entry.descriptor, "rb") as file:
        return file.read()


def block(number):
    return CONTENT[number * BLOCK : (number + 1) * BLOCK]


def held(cache):
    return sum(path.stat().st_size for path in Path(cache.folder).glob("*/*"))


def fail_writes(monkeypatch, number, when=lambda: True):
    """Gives a list that grows with each write of a block that fails."""
    failed = []

    def pwrite(descriptor, data, offset, original=os.pwrite):
        if len(data) >= BLOCK and when():
            failed.append(len(data))
            raise OSError(number, os.strerror(number))
        return original(descriptor, data, offset)

    monkeypatch.setattr(os, "pwrite", pwrite)
    return failed


@pytest.mark.usefixtures("no_flock")
@pytest.mark.parametrize("blocks", [200, 20])
def test_without_flock_threads_share_each_block_and_keep_to_the_size(tmp_path, blocks):
    cache = Cache.at(tmp_path, blocks * BLOCK)
    fetched = []
    numbers = sorted([*range(60)] * 4)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda number: fill(cache, number, fetched), numbers)) == [*map(block, numbers)]
    assert 0 < held(cache) <= cache.size
    if blocks > 60:
        assert sorted(fetched) == list(range(60))


@pytest.mark.usefixtures("no_flock")
def test_without_flock_the_block_of_a_killed_process_is_taken_over_once_it_is_old(tmp_path):
    cache = Cache.at(tmp_path, "1MB")
    part = Path(cache.folder, "shard", f"0-{BLOCK}.part")
    part.parent.mkdir(parents=True)
    part.write_bytes(b"half")
    assert fill(cache, 0, [], wait=False) is None
    os.utime(part, (0, time.time() - 60))
    assert (fill(cache, 0, [], wait=False), part.exists()) == (block(0), False)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT])
def test_on_a_full_disk_the_cache_goes_on_within_what_it_has(tmp_path, monkeypatch, caplog, number):
    cache = Cache.at(tmp_path, "1MB")
    failed = fail_writes(monkeypatch, number, lambda: held(cache) > 30 * BLOCK)
    got = [fill(cache, at, []) for at in range(100)]
    assert got == [None if at == 30 else block(at) for at in range(100)]
    assert (len(failed), 20 * BLOCK < held(cache) < 30 * BLOCK) == (1, True)
    (message,) = caplog.messages
    assert os.strerror(number) in message


def test_a_disk_that_fails_still_gives_what_it_has_and_costs_no_more_fetches(tmp_path, monkeypatch):
    cache = Cache.at(tmp_path, "1MB")
    fill(cache, 0, [])
    failed = fail_writes(monkeypatch, errno.EIO)
    fetched = []
    assert [fill(cache, number, fetched) for number in (1, 2, 3, 0)] == [None, None, None, block(0)]
    assert (fetched, len(failed), held(cache)) == ([1], 1, BLOCK)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO, errno.ENOSYS])
def test_a_stream_gives_every_example_whatever_the_caches_disk_does(bucket, monkeypatch, request, number):
    data = write_numbers(f"{bucket}/data", 64, 1000, shard_size="64KB")
    if number == errno.ENOSYS:
        request.getfixturevalue("no_flock")
    else:
        failed = fail_writes(monkeypatch, number)
    assert sorted(numbers_in(tarlake.open(data.url).stream(8))) == list(range(64))
    assert number == errno.ENOSYS or failed
