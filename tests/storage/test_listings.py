"""Nothing is removed, opened or committed on the word of a listing alone."""

import json
import re

import pytest

import tarlake
from tarlake import InputError, StorageError
from tarlake.manifests import garbage, lease
from tarlake.storage.store import Store
from tests.cli.commands import run
from tests.support import stored
from tests.support.proxy import s3_error
from tests.support.writing import problems, write_keys


@pytest.fixture
def three_versions(bucket):
    for key, mode in zip("abc", ["create", "overwrite", "overwrite"]):
        write_keys(f"{bucket}/data", key, mode)
    return f"{bucket}/data"


def rewrite_listings(proxy, folder, rewrite):
    """Gives a list that grows with each listing that is changed."""
    changed = []

    def change(body):
        if (new := rewrite(body)) != body:
            changed.append(body)
        return new

    proxy.fault = lambda request: (
        change if f"{folder}%2F&" in f"{request.query}&".replace("/", "%2F") else None
    )
    return changed


def hide(proxy, folder, name=""):
    entry = rf"<Contents><Key>data/{folder}/{name}.*?</Contents>".encode()
    return rewrite_listings(proxy, folder, lambda body: re.sub(entry, b"", body))


def gc(url, proxy, *options):
    command = ["gc", url, "--yes", "--json", f"--storage-option=endpoint_url={proxy.endpoint}", *options]
    return json.loads(run(*command).stdout)


@pytest.mark.parametrize("name", ["00000003", "00000002", "00000001", ""])
def test_gc_spares_the_files_of_a_version_that_is_not_listed(three_versions, proxy, name):
    before = stored.snapshot(three_versions)
    changed = hide(proxy, "_manifests", name)
    assert gc(three_versions, proxy)["files"] == []
    assert changed
    assert stored.snapshot(three_versions) == before


def test_gc_keeps_the_newest_version_though_it_is_not_listed(three_versions, proxy):
    changed = hide(proxy, "_manifests", "00000003")
    assert gc(three_versions, proxy, "--keep", 1)["versions"] == [1, 2]
    assert changed
    assert (stored.keys(three_versions), problems(three_versions)) == (["c"], [])


def test_gc_passes_over_an_old_manifest_that_the_user_has_removed(three_versions, proxy):
    stored.remove(three_versions, "_manifests/00000001.json")
    assert len(gc(three_versions, proxy)["files"]) == 2
    assert problems(three_versions, 2) == problems(three_versions, 3) == []


def test_gc_spares_a_running_write_whose_lease_is_not_listed(three_versions, proxy):
    with tarlake.Writer(three_versions, "append", shard_size=1) as writer:
        for key in "def":
            writer.write(key, {"txt": key})
        changed = hide(proxy, "_writes")
        report = gc(three_versions, proxy)
    assert changed
    assert (report["files"], len(report["running"])) == ([], 1)
    assert (stored.keys(three_versions), problems(three_versions)) == (list("cdef"), [])


def test_gc_spares_files_that_were_committed_after_its_search(tmp_path):
    write_keys(tmp_path, "a")
    with tarlake.Writer(tmp_path, "append", shard_size=1) as writer:
        for key in "bcd":
            writer.write(key, {"txt": key})
        (held,) = (tmp_path / lease.FOLDER).iterdir()
        held.write_text('{"expires": 0}')
        found = garbage.find(Store.at(tmp_path))
    assert any(path.startswith("shards/") for path in found.files)
    garbage.remove(Store.at(tmp_path), found)
    assert (stored.keys(tmp_path), problems(tmp_path)) == (list("abcd"), [])


@pytest.mark.parametrize("name", ["00000003", "0000000[23]", ""])
def test_the_latest_version_is_opened_and_followed_though_it_is_not_listed(three_versions, proxy, name):
    changed = hide(proxy, "_manifests", name)
    assert tarlake.open(three_versions, storage_options=proxy.options).version == 3
    with pytest.raises(InputError, match=r"already exists .*\(version 3\)"):
        tarlake.Writer(three_versions, storage_options=proxy.options)
    assert len(changed) == 2


def test_a_name_that_one_listing_makes_up_is_not_believed(three_versions, proxy):
    changed = rewrite_listings(
        proxy, "_manifests", lambda body: body if changed else body.replace(b"00000003", b"00000007")
    )
    assert tarlake.open(three_versions, storage_options=proxy.options).version == 3
    assert changed


def test_open_goes_on_to_the_next_version_if_gc_expires_the_one_that_it_found(three_versions, proxy):
    def overtake(request):
        if request.path.endswith("00000003.json") and stored.versions(three_versions) == [1, 2, 3]:
            write_keys(three_versions, "d", "append")
            run("gc", three_versions, "--keep", 1, "--yes")

    proxy.intercept = overtake
    assert tarlake.open(three_versions, storage_options=proxy.options).version == 4
    assert stored.manifest(three_versions, 3)["expired"]


@pytest.fixture(params=["s3", "http"])
def unlistable(request, three_versions, proxy, s3_server):
    """Opens a place in a bucket that answers as AWS does to those who may read, but not list."""
    keys = {f"{three_versions.removeprefix('s3:/')}/{path}" for path in stored.files(three_versions)}
    proxy.intercept = lambda one: None if one.path in keys else s3_error(403, "AccessDenied")
    if request.param == "s3":
        return lambda end="", version=None: tarlake.open(three_versions + end, version, proxy.options)
    url = proxy.endpoint + s3_server.publish(three_versions)
    return lambda end="", version=None: tarlake.open(url + end, version)


def test_a_bucket_that_answers_403_for_a_missing_key_opens(unlistable, proxy):
    data = unlistable()
    assert (data.version, data[0]["txt"]) == (3, "c")
    assert any(request.path.endswith("00000004.json") for request in proxy.intercepted)
    with pytest.raises(InputError, match=r"no version 9\. The latest is 3"):
        unlistable(version=9)


def test_a_place_where_all_is_forbidden_is_not_called_empty(unlistable):
    with pytest.raises(StorageError, match=r"Check the (credentials|URL, as a bucket may answer so)"):
        unlistable("-closed")
