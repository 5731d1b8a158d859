import json
import threading
import time
from types import SimpleNamespace

import pytest

from tarlake import StorageError, Writer
from tarlake.manifests import lease
from tarlake.storage.store import Store
from tests.support import stored
from tests.support.proxy import s3_error


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_000_000, time=lambda: clock.now)
    monkeypatch.setattr(lease, "time", clock)
    return clock


def leases(url):
    return [json.loads(stored.read(url, path)) for path in stored.files(url) if path.startswith("_writes/")]


def started(url):
    writer = Writer(url, shard_size=1)
    for key in "ab":
        writer.write(key, {"txt": key})
    writer.add_asset("vocab", b"v")
    return writer


def test_a_lease_names_its_writes_files_and_ends_with_the_write(url, clock):
    with started(url):
        (held,) = leases(url)
        assert held["expires"] == clock.now + 3600
        assert [path.split("/")[1][:16] for path in stored.files(url)] == [held["id"]] * 4
    assert leases(url) == []
    assert stored.manifest(url)["commit"]["id"] == held["id"]
    assert "tarlake-lease" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.timeout(30)
def test_a_lease_is_renewed_while_the_writer_is_idle(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(lease, "_RENEWAL_SECONDS", 0.01)
    with started(tmp_path):
        (path,) = (tmp_path / "_writes").iterdir()
        clock.now += 100
        while str(clock.now + 3600) not in path.read_text():
            time.sleep(0.01)
    assert leases(tmp_path) == []


def test_a_write_whose_lease_lapsed_commits_if_its_files_are_still_there(url, clock):
    with started(url):
        clock.now += 7200
    assert stored.keys(url) == ["a", "b"]


@pytest.mark.parametrize("folder", ["shards", "_index", "_assets"])
@pytest.mark.parametrize("renewed", [False, True])
def test_a_write_whose_file_was_collected_after_a_lapse_commits_nothing(url, clock, folder, renewed):
    writer = started(url)
    clock.now += 7200
    (victim,) = [path for path in stored.files(url) if path.startswith(folder)]
    stored.remove(url, victim)
    if renewed:
        writer._transaction.lease.renew()
    with pytest.raises(StorageError, match=f"{victim} was removed.*Nothing was committed"):
        writer.close()
    assert stored.files(url) == []


@pytest.mark.timeout(60)
def test_a_renewal_that_waits_for_a_busy_store_does_not_hold_up_the_end_of_a_lease(
    bucket, proxy, monkeypatch
):
    monkeypatch.setattr(lease, "_RENEWAL_SECONDS", 0.01)
    held = lease.Lease(Store.at(f"{bucket}/data", proxy.options | {"retry_seconds": 1000}), "0" * 16)
    held.take()
    proxy.intercept = lambda request: s3_error(503, "SlowDown")
    while not proxy.intercepted:
        time.sleep(0.01)
    held.let_expire()
    assert "tarlake-lease" not in [thread.name for thread in threading.enumerate()]
