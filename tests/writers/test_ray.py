from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import tarlake
from tests.support import stored
from tests.support.cluster import two_nodes
from tests.support.parts import RECORDS, calls_in, convert, wait_until
from tests.support.reading import numbers_in


@pytest.fixture(scope="module")
def cluster(s3_server):
    with two_nodes() as running:
        yield running


def test_an_error_in_a_task_reaches_the_caller_as_it_is(cluster, tmp_path):
    (tmp_path / "fail-1").touch()
    with pytest.raises(ZeroDivisionError):
        tarlake.write(tmp_path / "data", range(3), partial(convert, tmp_path), ray=cluster.address)
    assert calls_in(tmp_path)[1] == 1


def test_a_node_that_dies_half_way_loses_and_repeats_no_record(cluster, tmp_path, bucket):
    """It comes last, as it leaves the cluster with one node."""
    holds = [tmp_path / f"hold-{part}" for part in range(5, 10)]
    for path in holds:
        path.touch()
    with ThreadPoolExecutor(1) as pool:
        write = partial(tarlake.write, ray=cluster.address, shard_size="16KB")
        version = pool.submit(write, url := f"{bucket}/data", range(10), partial(convert, tmp_path))
        wait_until(lambda: version.done() or sum(part >= 5 for part in calls_in(tmp_path)) == 2)
        cluster.kill_second_node()
        for path in holds:
            path.unlink()
    assert (version.result(), max(calls_in(tmp_path).values())) == (1, 2)
    assert numbers_in(tarlake.open(url).stream(shuffle=False)) == list(range(10 * RECORDS))
    assert len(stored.files(url)) == 1 + 2 * 20
