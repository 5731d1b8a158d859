"""`tarlake.write`, and through it the parts that every converter is made of."""

import os
import signal
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest

import tarlake
from tarlake import InputError, TarlakeError
from tarlake.storage.store import Store
from tests.cli.commands import info, run
from tests.support import stored
from tests.support.docs import ROOT
from tests.support.parts import RECORDS, calls_in, convert, wait_until
from tests.support.reading import numbers_in


def holds(url, parts):
    run("verify", url)
    return numbers_in(tarlake.open(url).stream(64, shuffle=False)) == list(range(RECORDS * parts))


def contents(url):
    manifest = stored.manifest(url)
    return [(shard["hash"], shard["index"]["hash"]) for shard in manifest["shards"]], manifest["stats"]


def test_any_number_of_workers_gives_the_same_bytes_and_leaves_nothing_else(tmp_path, url):
    for place, workers in [(tmp_path / "alone", 1), (url, 2)]:
        function = partial(convert, tmp_path)
        assert tarlake.write(place, range(5), function, workers, shard_size="16KB", stats=["x"]) == 1
        assert len(stored.files(place)) == 1 + 2 * 10
    assert holds(url, 5)
    assert contents(url) == contents(tmp_path / "alone")
    values = np.arange(4) + 1000 * np.arange(5 * RECORDS)[:, None]
    np.testing.assert_allclose(tarlake.open(url).stats["x"]["std"], values.std(0))


def test_a_function_may_take_a_writer_be_a_closure_or_yield_webdataset_samples(tmp_path):
    def with_writer(part, writer):
        writer.write(f"k{part}", {"txt": f"{part} {os.getpid() != parent}"})
        writer.skip("odd", part)

    parent, done = os.getpid(), []
    tarlake.write(url := tmp_path / "data", [1, 2], with_writer, 2, progress=lambda *at: done.append(at))
    tarlake.write(url, ["a", "b"], lambda part: [{"__key__": part, "txt": part}], 1, mode="append")
    found = [(example["__key__"], example["txt"]) for example in tarlake.open(url)]
    assert found == [("k1", "1 True"), ("k2", "2 True"), ("a", "a"), ("b", "b")]
    assert (info(url)["skipped"], done[0], done[-1]) == ({"odd": 3}, (1, 2), (2, 2))


def test_parts_join_as_one_writer_would_have_joined_their_records(tmp_path):
    def record(number, sequence, value):
        return f"k{number}", {"a.npy": np.full(number + 1, number)}, {"v": value}, sequence

    parts = [[record(0, "s", 1)], [], [record(1, "s", 1), record(2, "t", 0.5)], [record(3, None, None)]]
    tarlake.write(tmp_path / "parts", parts, iter, 1, timed=["a"], assets={"note": b"hi"})
    with tarlake.Writer(tmp_path / "whole", timed=["a"]) as writer:
        for one in (one for part in parts for one in part):
            writer.write(*one)
    ours, theirs = tarlake.open(tmp_path / "parts"), tarlake.open(tmp_path / "whole")
    assert (ours.schema, ours.asset("note")) == (theirs.schema, b"hi")
    assert ours.index().collect().equals(theirs.index().collect())
    assert [one["a"].tolist() for one in ours.windows(3)] == [[0, 1, 1], [2, 2, 2], [3, 3, 3], [3, 3, 3]]


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (("b", {"x.npy": np.zeros(2, np.int8)}), "Part 1 .* is int8, but float64"),
        (("b", {"x.npy": np.zeros(3)}), "last axis of 'x' varies"),
        (("b", {"x.npy": np.zeros(2)}, {"v": 2}, "s"), "constant metadata"),
        (("b", {"x.npy": np.zeros(2)}, {"v": 0.5}), "too large for float64"),
        (("b.c", {"x.npy": np.zeros(2)}), "'b.c'"),
        ("b", "A record is a tuple"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_and_leaves_nothing(tmp_path, later, message):
    first = ("a", {"x.npy": np.zeros(2)}, {"v": 2**60}, "s")
    with pytest.raises(InputError, match=message):
        tarlake.write(tmp_path / "data", [[first], [later]], iter, 1, stats=["x"])
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("parts", "function", "message"),
    [
        ("a.txt", iter, "Pass a list"),
        ([1], None, "Pass a function"),
        ([], iter, "No record was written"),
        ([1], lambda part: None, "Let it yield"),
        ([threading.Lock()] * 2, iter, "Cannot send"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, parts, function, message):
    with pytest.raises(InputError, match=message):
        tarlake.write(tmp_path / "data", parts, function, 2)


@pytest.mark.parametrize(
    ("fault", "workers", "kind"),
    [("fail", 1, ZeroDivisionError), ("fail", 2, ZeroDivisionError), ("die", 2, TarlakeError)],
)
def test_a_write_that_fails_keeps_its_finished_parts_for_the_next(
    tmp_path, url, fault, workers, kind, caplog
):
    (tmp_path / f"{fault}-8").touch()
    with pytest.raises(kind):
        tarlake.write(url, range(10), partial(convert, tmp_path), workers)
    assert ("Run the same write again" in caplog.text, stored.versions(url)) == (True, [])
    (tmp_path / f"{fault}-8").unlink()
    (tmp_path / "calls").unlink()
    tarlake.write(url, range(10), partial(convert, tmp_path), 1)
    assert 8 in calls_in(tmp_path)
    assert len(calls_in(tmp_path)) <= 3
    assert holds(url, 10)
    assert len(stored.files(url)) == 1 + 2 * 10


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_write_that_is_killed_at_80_percent_redoes_only_the_rest(tmp_path, url, how):
    for part in (8, 9):
        (tmp_path / f"hold-{part}").touch()
    program = (
        "import functools, sys, tarlake; from tests.support.parts import convert; "
        "tarlake.write(sys.argv[1], range(10), functools.partial(convert, sys.argv[2]), 2)"
    )
    command = [sys.executable, "-c", program, url, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        wait_until(lambda: len(calls_in(tmp_path)) == 10)
        os.killpg(process.pid, how) if how == signal.SIGINT else process.kill()  # as a terminal does
        said = process.communicate(timeout=60)[1]  # which waits for the workers too, as they share the pipe
    if how == signal.SIGINT:
        assert ("finished and kept: 8" in said, said.count("Traceback")) == (True, 1)
    for path in [tmp_path / "calls", *tmp_path.glob("hold-*")]:
        path.unlink()
    subprocess.run(command, cwd=ROOT, check=True)
    assert calls_in(tmp_path) == {8: 1, 9: 1}
    assert holds(url, 10)


def stopped_at_the_last_part(url, parts, function, **options):
    def stop(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tarlake.write(url, parts, function, 1, progress=stop, **options)


def version_of_the_code(body, tmp_path):
    names = {"__name__": "script", "convert": convert, "folder": str(tmp_path)}
    exec(f"{body}\ndef function(part):\n    return convert(folder, shifted(part))", names)
    return names["function"]


@pytest.mark.parametrize(
    ("body", "options", "redone"),
    [
        ("\n\nSHIFT = 0\ndef shifted(part): return part + SHIFT", {}, 1),
        ("SHIFT = 1\ndef shifted(part): return part + SHIFT", {}, 4),
        ("SHIFT = 0\ndef shifted(part): return part - SHIFT", {}, 4),
        ("SHIFT = 0\ndef shifted(part): return part + SHIFT", {"shard_size": "1MB"}, 4),
        ("SHIFT = 0\ndef shifted(part): return part + SHIFT", {"stats": ["x"]}, 4),
        ("SHIFT = 0\ndef shifted(part): return part + SHIFT", {"resume": False}, 4),
    ],
)
def test_parts_are_kept_only_for_the_same_code_and_options(tmp_path, body, options, redone):
    first = version_of_the_code("SHIFT = 0\ndef shifted(part): return part + SHIFT", tmp_path)
    stopped_at_the_last_part(tmp_path / "data", range(4), first)
    tarlake.write(tmp_path / "data", range(4), version_of_the_code(body, tmp_path), 1, **options)
    assert calls_in(tmp_path).total() == 4 + redone


def test_a_part_whose_file_has_changed_is_converted_again(tmp_path):
    def read(path):
        yield path.stem, {"txt": path.read_text()}

    paths = [tmp_path / f"{name}.txt" for name in "abc"]
    for path in paths:
        path.write_text("old")
    stopped_at_the_last_part(tmp_path / "data", paths, read)
    paths[1].write_text("new")
    os.utime(paths[1], (0, 0))
    tarlake.write(tmp_path / "data", paths, read, 1)
    assert [example["txt"] for example in tarlake.open(tmp_path / "data")] == ["old", "new", "old"]


@pytest.mark.parametrize(("folder", "harm"), [("shards", None), ("_index", b"cut"), ("_parts", b'{"id":')])
def test_a_part_that_is_no_longer_whole_is_converted_again(tmp_path, folder, harm):
    stopped_at_the_last_part(url := tmp_path / "data", range(4), partial(convert, tmp_path))
    path = min((url / folder).iterdir())
    path.unlink() if harm is None else path.write_bytes(harm)
    tarlake.write(url, range(4), partial(convert, tmp_path), 1)
    assert calls_in(tmp_path).total() == 4 + 2
    assert holds(url, 4)


def test_a_twin_that_takes_a_running_writes_parts_and_commits_first_stays_whole(tmp_path):
    def twin(done, total):
        if done == total and not stored.versions(url):
            tarlake.write(url, range(4), partial(convert, tmp_path), 1)

    with pytest.raises(InputError, match="already exists"):
        tarlake.write(url := tmp_path / "data", range(4), partial(convert, tmp_path), 1, progress=twin)
    assert calls_in(tmp_path).total() == 4 + 1
    assert holds(url, 4)


@pytest.mark.parametrize("error", [KeyboardInterrupt, InputError])
def test_a_write_that_fails_after_its_twin_committed_its_parts_removes_none_of_them(tmp_path, error):
    def twin(done, total):
        if done == total and not stored.versions(url):
            tarlake.write(url, range(4), partial(convert, tmp_path), 1)
            raise error

    with pytest.raises(error):
        tarlake.write(url := tmp_path / "data", range(4), partial(convert, tmp_path), 2, progress=twin)
    assert calls_in(tmp_path).total() == 4
    assert holds(url, 4)


def test_a_listing_that_lacks_the_notes_costs_no_finished_part(tmp_path, monkeypatch):
    real, hidden = Store.sizes_in, []

    def sizes_in(store, folder):
        return hidden.append(folder) or {} if folder == "_parts" else real(store, folder)

    (tmp_path / "fail-3").touch()
    with monkeypatch.context() as patch:
        patch.setattr(Store, "sizes_in", sizes_in)
        with pytest.raises(ZeroDivisionError):
            tarlake.write(url := tmp_path / "data", range(4), partial(convert, tmp_path), 2)
    (tmp_path / "fail-3").unlink()
    tarlake.write(url, range(4), partial(convert, tmp_path), 1)
    assert hidden
    assert calls_in(tmp_path) == {0: 1, 1: 1, 2: 1, 3: 2}
    assert holds(url, 4)
