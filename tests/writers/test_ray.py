from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import tarlake
from tests.cli.commands import run
from tests.support import foreign, sources, stored
from tests.support.cluster import two_nodes
from tests.support.parts import RECORDS, calls_in, convert, wait_until
from tests.support.reading import numbers_in


@pytest.fixture(scope="module")
def cluster(s3_server):
    with two_nodes() as running:
        yield running


@pytest.mark.parametrize("converter", sources.CONVERTERS)
def test_one_worker_two_workers_and_ray_write_the_same(cluster, tmp_path, converter):
    command, found = sources.arguments(converter, tmp_path / "source", 10), []
    shard_size = "6KB" if converter in ("chess", "audio") else "32KB"  # grouped, and compressed
    for name, way in {
        "one": ["--workers", 1],
        "two": ["--workers", 2],
        "ray": ["--ray", cluster.address],
    }.items():
        run(*command, url := tmp_path / name, "--shard-size", shard_size, *way)
        manifest = stored.manifest(url)
        shards, assets = manifest.pop("shards"), manifest.pop("assets").values()
        files = [*shards, *(shard["index"] for shard in shards), *assets]
        found.append(
            (
                [stored.read(url, file["path"]) for file in files],
                manifest | {"commit": None, "checksum": None},
            )
        )
    assert found[0] == found[1] == found[2]
    assert len({shard["path"].split("-")[1] for shard in shards}) > 1  # parts


def test_adopting_and_verifying_run_on_ray(cluster, tmp_path):
    for number in range(3):
        foreign.write_tar(tmp_path / f"{number}.tar", {f"r{number}.txt": b"heron"})
    run("adopt", tmp_path / "{0..2}.tar", url := tmp_path / "data", "--ray", cluster.address)
    assert [example["__key__"] for example in tarlake.open(url)] == ["r0", "r1", "r2"]
    run("verify", url, "--ray", cluster.address)
    foreign.write_tar(tmp_path / "1.tar", {"r1.txt": b"egret"})
    assert "r1" in run("verify", url, "--ray", cluster.address, status=1).output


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
