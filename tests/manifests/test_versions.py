import functools
import http.server
import threading

import pytest

from tarlake import DamageError, InputError, StorageError
from tarlake.manifests import versions
from tarlake.storage.store import Store
from tests.support import stored
from tests.support.writing import write_keys

FIRST, SECOND = "_manifests/00000001.json", "_manifests/00000002.json"


def load(url, version=None):
    return versions.load(Store.at(url), version)


@pytest.fixture
def two_versions(url):
    write_keys(url, "a")
    write_keys(url, "bc", "append")
    return url


def test_the_latest_version_is_the_default_and_stray_files_are_ignored(two_versions):
    for name in (".00000003.json.0f.tmp", "00000004.json.bak", "5.json"):
        stored.replace(two_versions, f"_manifests/{name}", b"{}")
    assert (load(two_versions).records, load(two_versions, 1).records) == (3, 1)


def test_a_version_that_does_not_exist_names_the_latest(two_versions):
    with pytest.raises(InputError, match=r"no version 3\. The latest is 2"):
        load(two_versions, 3)


@pytest.mark.parametrize("version", [None, 1])
def test_a_place_without_a_dataset_says_so(url, version):
    with pytest.raises(InputError, match="There is no dataset at"):
        load(url, version)


def test_a_missing_bucket_is_told_from_a_missing_dataset(s3_server):
    with pytest.raises(StorageError, match="bucket's name"):
        load("s3://no-such-bucket/data")


def test_a_change_to_any_byte_and_a_cut_at_any_byte_are_noticed(tmp_path):
    write_keys(tmp_path, "a")
    whole = (tmp_path / FIRST).read_bytes()
    for at in range(len(whole)):
        flipped = [whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :] for bit in (1, 128)]
        for data in (whole[:at], *flipped):
            (tmp_path / FIRST).write_bytes(data)
            with pytest.raises(DamageError, match=r"00000001\.json is damaged.*Restore it"):
                load(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda url: b"<html>Bad gateway</html>",
        lambda url: b"[" * 100_000,
        lambda url: stored.read(url, FIRST),
        lambda url: stored.sealed(stored.manifest(url) | {"shards": [{"path": "a.tar"}]}),
    ],
    ids=["an error page", "deep nesting", "another version's file", "missing entries"],
)
def test_a_damaged_manifest_points_to_the_version_before_which_still_opens(two_versions, damage):
    stored.replace(two_versions, SECOND, damage(two_versions))
    with pytest.raises(DamageError, match=r"earlier version \(such as 1\)"):
        load(two_versions)
    assert load(two_versions, 1).records == 1


@pytest.mark.parametrize(
    "newer",
    [
        lambda content: b'{"format_version": 3, "all": "different"}',
        lambda content: stored.sealed(content | {"requires": ["holograms"]}, format_version=2),
        lambda content: stored.sealed(content | {"fields": {"x": {"extension": "x.av1", "codec": "av1"}}}),
    ],
    ids=["format", "feature", "codec"],
)
def test_a_newer_manifest_asks_for_an_upgrade_and_is_not_written_over(two_versions, newer):
    stored.replace(two_versions, SECOND, newer(stored.manifest(two_versions)))
    for use in (
        load,
        lambda url: write_keys(url, "d", "append"),
        lambda url: write_keys(url, "d", "overwrite"),
    ):
        with pytest.raises(InputError, match="upgrade tarlake"):
            use(two_versions)
    assert stored.versions(two_versions) == [1, 2]


def test_entries_that_a_later_release_adds_are_ignored(two_versions):
    content = stored.manifest(two_versions) | {"note": 1}
    content["shards"][0]["note"] = 1
    stored.replace(two_versions, SECOND, stored.sealed(content))
    assert load(two_versions).records == 3


def test_an_expired_version_says_so_and_its_number_is_not_used_again(two_versions):
    stored.replace(two_versions, FIRST, stored.sealed({"version": 1, "expired": True}))
    with pytest.raises(InputError, match=r"Version 1 .* has expired\. The latest is 2"):
        load(two_versions, 1)
    assert write_keys(two_versions, "d", "append") == 3


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


def test_over_plain_http_the_latest_version_is_found_without_a_listing(tmp_path):
    (tmp_path / "_manifests").mkdir()
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        for newest in range(10):
            assert versions.latest(Store.at(f"http://127.0.0.1:{server.server_port}")) == newest
            (tmp_path / f"_manifests/{newest + 1:08d}.json").write_bytes(b"{")
    finally:
        server.shutdown()
        server.server_close()
