"""Another commit, or a `gc`, at the worst moment of each operation."""

import pytest

import tarlake
from tarlake.lake import operation, revival
from tarlake.manifests import commit, garbage, versions
from tarlake.storage.store import Store
from tests.cli.commands import info, run
from tests.lake.records import before, column, key, numbers, write
from tests.support import stored
from tests.support.writing import problems

OPERATIONS = {
    "delete": lambda url: tarlake.delete(url, keys=key(1)),
    "annotate": lambda url: tarlake.annotate(url, {"key": [key(2)], "score": [7]}),
    "compact": tarlake.compact,
    "tag": lambda url: tarlake.tag(url, "ours", 1),
    "append": lambda url: write(url, [8]),
}
RIVALS = {
    "delete": lambda url: tarlake.delete(url, keys=key(3)),
    "annotate": lambda url: tarlake.annotate(url, {"key": [key(4)], "score": [9]}),
    "compact": tarlake.compact,
    "append": lambda url: write(url, [6]),
}


def collect(url):
    run("gc", url, "--keep", 1, "--yes")


@pytest.fixture
def data(tmp_path):
    write(tmp_path, range(3), stats=["x"])
    write(tmp_path, range(3, 6))
    return tmp_path


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("ours", OPERATIONS)
def test_both_of_two_racing_commits_take_effect(data, monkeypatch, ours, rival):
    tarlake.tag(data, "first", 1)
    tarlake.delete(data, keys=key(0))
    hits = before(monkeypatch, commit, "create_file", lambda: (RIVALS[rival](data), collect(data)))
    OPERATIONS[ours](data)
    assert hits
    expected = [1] * (ours != "delete") + [2] + [3] * (rival != "delete") + [4, 5]
    expected += [6] * (rival == "append") + [8] * (ours == "append")
    scores = {2: 7} if ours == "annotate" else {}
    scores |= {4: 9} if rival == "annotate" else {}
    collect(data)
    assert (numbers(data), problems(data)) == (expected, [])
    assert not scores or column(data, "score") == list(map(scores.get, expected))
    tarlake.compact(data)
    assert tarlake.open(data).stats["x"]["mean"][0] == pytest.approx(sum(expected) / len(expected))


def test_a_delete_looks_again_after_an_overwrite(data, monkeypatch):
    hits = before(monkeypatch, commit, "create_file", lambda: write(data, [7, 8, 9, 1], "overwrite"))
    tarlake.delete(data, keys=key(1))
    assert (hits, numbers(data)) == ([3], [7, 8, 9])


def test_a_whole_column_becomes_nullable_if_records_arrive_without_it(data, monkeypatch):
    before(monkeypatch, commit, "create_file", lambda: write(data, [6]))
    tarlake.annotate(data, {"label": [0, 1, 2], "score": [5, 6, 7]}, on="label")
    assert info(data)["metadata"]["score"]["nullable"]
    assert column(data, "score") == [5, 6, 7, 5, 6, 7, None]


def test_an_operation_starts_again_if_gc_removes_the_version_that_it_began_on(data, monkeypatch):
    hits = before(monkeypatch, operation, "Transaction", lambda: (tarlake.compact(data), collect(data)))
    tarlake.delete(data, keys=key(1))
    assert (len(hits), numbers(data)) == (1, [0, 2, 3, 4, 5])


REVIVALS = {
    "tag": (lambda url: tarlake.tag(url, "old", 1), "old"),
    "restore": (lambda url: tarlake.restore(url, 1), None),
}


@pytest.mark.parametrize(("revive", "version"), REVIVALS.values(), ids=REVIVALS)
@pytest.mark.parametrize("moment", ["gc has searched", "gc has read the tags", "the commit is due"])
def test_gc_removes_nothing_that_a_tag_or_a_restore_brings_back(url, monkeypatch, revive, version, moment):
    write(url, [0])
    write(url, [1], "overwrite")
    store = Store.at(url)
    found = garbage.find(store, 1)
    assert (found.versions, len(found.files)) == ([1], 2)
    real = Store.entries_in
    monkeypatch.setattr(
        Store, "entries_in", lambda own, folder: {} if folder == "_writes" else real(own, folder)
    )
    if moment == "the commit is due":
        hits = before(
            monkeypatch, commit, "create_file", lambda: (garbage.remove(store, found), collect(url))
        )
        revive(url)
    else:
        place = (versions, "expire") if moment == "gc has read the tags" else (garbage, "remove")
        hits = before(monkeypatch, *place, lambda: revive(url))
        garbage.remove(store, found)
    collect(url)
    assert (len(hits), numbers(url, version)) == (1, [0])
    assert version is None or numbers(url, 1) == [0]


@pytest.mark.parametrize("revive", [one for one, _ in REVIVALS.values()], ids=REVIVALS)
def test_a_version_that_gc_takes_first_is_not_brought_back(tmp_path, monkeypatch, revive):
    write(tmp_path, [0])
    write(tmp_path, [1], "overwrite")
    hits = before(monkeypatch, revival.lease.Lease, "renew", lambda: collect(tmp_path))
    with pytest.raises(tarlake.InputError, match="has expired"):
        revive(tmp_path)
    assert (len(hits), stored.versions(tmp_path)) == (1, [1, 2])
