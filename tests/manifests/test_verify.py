import io
import tarfile

import numpy as np
import pytest

from tarlake import Writer
from tarlake.manifests import verify, versions
from tarlake.storage.store import Store
from tests.support import stored
from tests.support.writing import problems, write_keys


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def found(url):
    return [(problem.kind, problem.url.removeprefix(f"{url}/"), problem.keys) for problem in problems(url)]


@pytest.fixture
def shard(url):
    """The second of two shards. It holds d, e and f, whose arrays have three pieces."""
    with Writer(url, shard_size=500_000) as writer:
        for key in "abcdef":
            optional = {"txt": key} if key != "e" else {}
            writer.write(key, {"x.npy": np.full(150_000, 7, np.uint8), "bin": b""} | optional)
        writer.add_asset("vocab", b"words")
    assert found(url) == []
    return stored.manifest(url)["shards"][1]


def places(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {member.name: member for member in archive}


DAMAGE = {
    "first byte": (lambda data, at: flipped(data, at["e.x.npy"].offset_data), "altered", "e"),
    "last piece": (lambda data, at: flipped(data, at["d.x.npy"].offset_data + 150_127), "altered", "d"),
    "small field": (lambda data, at: flipped(data, at["f.txt"].offset_data), "altered", "f"),
    "tar header": (lambda data, at: flipped(data, at["e.x.npy"].offset), "altered", ""),
    "zeroed": (lambda data, at: bytes(len(data)), "altered", "def"),
    "cut between records": (lambda data, at: data[: at["e.x.npy"].offset], "cut", "ef"),
    "cut in a member": (lambda data, at: data[: at["f.x.npy"].offset_data + 70_000], "cut", "f"),
    "cut in the end marker": (lambda data, at: data[:-1], "cut", ""),
    "emptied": (lambda data, at: b"", "cut", "def"),
    "grown": (lambda data, at: data + b"\0", "grown", ""),
}


@pytest.mark.parametrize(("damage", "kind", "keys"), DAMAGE.values(), ids=DAMAGE)
def test_damage_to_a_shard_is_found_with_the_keys_it_touches(url, shard, damage, kind, keys):
    data = stored.read(url, shard["path"])
    stored.replace(url, shard["path"], damage(data, places(data)))
    assert found(url) == [(kind, shard["path"], list(keys))]


@pytest.mark.parametrize(("damage", "kind", "keys"), DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("url", ["disk"], indirect=True)
def test_a_quick_check_finds_every_wrong_size_with_the_same_keys(url, shard, damage, kind, keys):
    data, store = stored.read(url, shard["path"]), Store.at(url)
    stored.replace(url, shard["path"], damage(data, places(data)))
    expected = [] if kind == "altered" else [verify.Problem(kind, f"{url}/{shard['path']}", list(keys))]
    assert verify.verify(store, versions.load(store), quick=True) == expected


def test_workers_find_what_one_process_does(tmp_path, monkeypatch):
    monkeypatch.setattr(verify, "_TASK_SHARDS", 1)
    for keys in ("ab", "cd", "a"):
        write_keys(tmp_path, keys, "append")
    paths = [shard["path"] for shard in stored.manifest(tmp_path)["shards"]]
    stored.remove(tmp_path, paths[1])
    store = Store.at(tmp_path)
    assert verify.verify(store, versions.load(store), workers=2) == [
        verify.Problem("missing", f"{tmp_path}/{paths[1]}", ["c", "d"]),
        verify.Problem("repeated_key", f"{tmp_path}/{paths[2]}", ["a"]),
    ]


def test_a_missing_shard_touches_all_its_keys(url, shard):
    stored.remove(url, shard["path"])
    assert found(url) == [("missing", shard["path"], list("def"))]


def test_damage_to_an_index_or_an_asset_is_found(url, shard):
    for path in (shard["index"]["path"], stored.manifest(url)["assets"]["vocab"]["path"]):
        whole = stored.read(url, path)
        for kind, data in {"altered": flipped(whole, 4), "cut": whole[:-1], "grown": whole + b" "}.items():
            stored.replace(url, path, data)
            assert found(url) == [(kind, path, [])]
        stored.remove(url, path)
        assert found(url) == [("missing", path, [])]
        stored.replace(url, path, whole)


def test_all_damage_is_reported_and_progress_still_reaches_the_total(url, shard):
    first = stored.manifest(url)["shards"][0]
    size = sum(len(stored.read(url, path)) for path in (first["path"], shard["path"])) + len(b"words")
    stored.remove(url, first["path"])
    stored.remove(url, shard["index"]["path"])
    stored.replace(url, shard["path"], b"cut")
    store, done = Store.at(url), []
    manifest = versions.load(store)
    assert [problem.kind for problem in verify.verify(store, manifest, done.append)] == [
        *("missing", "missing", "cut")
    ]
    assert sum(done) == verify.total_bytes(manifest) == size


def test_damage_is_placed_in_a_shard_larger_than_one_read(tmp_path):
    with Writer(tmp_path) as writer:
        for key in "abcd":
            writer.write(key, {"bin": bytes(5 << 20)})
    path = stored.manifest(tmp_path)["shards"][0]["path"]
    stored.replace(tmp_path, path, flipped(flipped(stored.read(tmp_path, path), 8 << 20), 19 << 20))
    assert found(tmp_path) == [("altered", path, ["b", "d"])]


def test_a_key_repeated_across_shards_is_reported_where_it_comes_again(url):
    for keys in ("abc", "xy", "cza", "a"):
        write_keys(url, keys, "append")
    paths = [shard["path"] for shard in stored.manifest(url)["shards"]]
    assert found(url) == [("repeated_key", paths[2], ["c", "a"]), ("repeated_key", paths[3], ["a"])]
    assert problems(url, 2) == []
