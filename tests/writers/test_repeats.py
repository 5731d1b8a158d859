"""An append that is run again adds nothing twice, and no write gives a key twice."""

import os
import shutil
import time
from functools import partial

import numpy as np
import pytest

import tarlake
from tarlake import InputError, Writer
from tarlake.writers.adoption.adopt import adopt
from tarlake.writers.array import write_array
from tarlake.writers.chess import write_chess
from tests.cli.commands import info, run
from tests.support import stored, well
from tests.support.foreign import npy, write_tar
from tests.support.media import save_wave, tone
from tests.support.parts import calls_in, convert
from tests.support.writing import TWO_RECORDS, problems, write_keys


def arrays(folder, numbers):
    """A file for each number, with that number as its one slice."""
    folder.mkdir(exist_ok=True)
    for number in numbers:
        np.save(folder / f"{number:03d}.npy", np.array([[number]]))
    return folder


def append(sources, url, **options):
    return write_array(sources, url, mode="append", workers=1, **options)


def values(url):
    return [int(stored.array(members["array.npy"])[0]) for _, members in stored.records(url)]


def as_release_1_wrote_it(url):
    for version in stored.versions(url):
        content = stored.manifest(url, version)
        del content["receipts"]
        stored.replace(url, f"_manifests/{version:08d}.json", stored.sealed(content))


@pytest.mark.parametrize("count", [2, 130])
def test_an_append_takes_only_the_sources_that_the_dataset_lacks(tmp_path, count):
    folder, url = arrays(tmp_path / "in", range(count)), tmp_path / "data"
    assert [append(folder, url), append(folder, url)] == [1, 1]
    with Writer(url, "append") as writer:
        writer.write("other", {"array.npy": [500]})
    assert append(arrays(folder, [count]), url) == 3
    run("gc", url, "--keep", 1, "--yes")
    before = stored.snapshot(url)
    assert append(folder, url) == append(folder / f"{count - 1:03d}.npy", url) == 3
    assert stored.snapshot(url) == before
    assert values(url) == [*range(count), 500, count]
    assert (info(url)["skipped"], problems(url)) == ({"already_written": count}, [])


def test_a_requeued_command_succeeds_and_repeat_adds_again(tmp_path, url):
    command = ["write", "array", arrays(tmp_path / "in", [7]), url, "--mode", "append"]
    assert "Wrote 1 record " in run(*command).stdout
    assert "Wrote 0 records" in run(*command).stdout
    assert "Wrote 1 record " in run(*command, "--repeat").stdout
    assert (values(url), problems(url)) == ([7, 7], [])


def test_a_remote_source_is_known_whether_it_is_listed_named_or_uploaded_again(tmp_path, bucket):
    stored.replace(bucket, "in/a.npy", npy([[1]]))
    append(f"{bucket}/in", tmp_path / "data")
    stored.replace(bucket, "in/a.npy", npy([[1]]))
    assert append(f"{bucket}/in/a.npy", tmp_path / "data") == 1
    stored.replace(bucket, "in/a.npy", npy([[2]]))
    with pytest.raises(InputError, match="another size or time"):
        append(f"{bucket}/in", tmp_path / "data")


def test_a_source_is_known_through_a_link_and_after_a_touch(tmp_path):
    folder, url = arrays(tmp_path / "in", [1]), tmp_path / "data"
    append(folder, url)
    (tmp_path / "link").symlink_to(folder)
    os.utime(folder / "001.npy", (0, 0))
    (tmp_path / "other.npy").symlink_to(folder / "001.npy")
    assert append([tmp_path / "link", tmp_path / "other.npy"], url) == 1


@pytest.mark.parametrize("now", [[[2]], [[1], [2]]], ids=["same size", "grown"])
@pytest.mark.parametrize("is_old", [False, True], ids=["today", "release 1"])
def test_a_source_that_has_changed_is_refused_unless_it_is_to_repeat(tmp_path, now, is_old):
    folder, url = arrays(tmp_path / "in", [1]), tmp_path / "data"
    append(folder, url)
    if is_old:
        as_release_1_wrote_it(url)
    np.save(folder / "001.npy", np.array(now))
    os.utime(folder / "001.npy", (time.time() + 60,) * 2)
    with pytest.raises(InputError, match=r"001\.npy has another size or time.*--repeat"):
        append(folder, url)
    assert [append(folder, url, repeat=True), append(folder, url)] == [2, 2]
    assert values(url) == [1, *np.ravel(now)]


def test_an_overwrite_forgets_the_sources_before_it(tmp_path):
    first, second, url = arrays(tmp_path / "a", [1]), arrays(tmp_path / "b", [2]), tmp_path / "data"
    append(first, url)
    write_array(second, url, mode="overwrite")
    append([first, second], url)
    assert values(url) == [2, 1]


def test_the_sources_of_release_1_are_known_from_its_commits_and_outlast_them(tmp_path):
    folder, url = tmp_path / "in", tmp_path / "data"
    for number in range(2):
        append(arrays(folder, [number]), url)
    as_release_1_wrote_it(url)
    with Writer(url, "append", provenance={"sources": "any form"}) as writer:
        writer.write("other", {"array.npy": [500]})
    assert append(arrays(folder, [2]), url) == 4
    run("gc", url, "--keep", 1, "--yes")
    assert (append(folder, url), values(url)) == (4, [0, 1, 500, 2])


def test_a_write_of_release_1_that_listed_only_some_sources_is_known_whole_or_refused(tmp_path):
    folder, url = arrays(tmp_path / "in", range(103)), tmp_path / "data"
    append(folder, url)
    as_release_1_wrote_it(url)
    assert append(folder, url) == 1
    with pytest.raises(InputError, match="not known which are new"):
        append(arrays(folder, [200]), url)
    append(folder / "200.npy", url)
    assert (append(folder, url), values(url)) == (2, [*range(103), 200])


def test_sources_that_a_limit_left_partly_unread_are_not_passed_over_in_silence(tmp_path):
    (source := tmp_path / "games.pgn").write_text('[Result "1-0"]\n\n1. e4 e5 1-0\n\n' * 3)
    write = partial(write_chess, source, tmp_path / "data", min_ply=0, mode="append", workers=1)
    assert [write(max_games=1), write(max_games=1)] == [1, 1]
    with pytest.raises(InputError, match=r"'max_games': 1.*may have taken other records"):
        write()


def test_an_append_of_the_well_takes_only_the_new_files(tmp_path):
    source = well.write_source(tmp_path / "source")
    run("write", "well", source / "data/train", tmp_path / "data", "--workers", 1)
    run("write", "well", source, tmp_path / "data", "--workers", 1, "--mode", "append")
    run("write", "well", source, tmp_path / "whole", "--workers", 1)
    for column in ("split", "file", "trajectory"):
        assert stored.column(tmp_path / "data", column) == stored.column(tmp_path / "whole", column)


def test_a_clip_has_the_same_name_whether_or_not_others_are_passed_over(tmp_path):
    for name in ("a/1.wav", "a/2.wav", "b/1.wav"):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        save_wave(path, tone(9), 8000)
    for sources in ("in/a", "in"):
        run("write", "audio", tmp_path / sources, tmp_path / "data", "--mode", "append")
    assert stored.column(tmp_path / "data", "source")[-1] == "b/1.wav"


def test_a_new_file_of_a_record_that_the_dataset_has_is_refused(tmp_path):
    (folder := tmp_path / "in").mkdir()
    command = ["write", "files", folder, tmp_path / "data", "--mode", "append"]
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text("1")
        run(*command)
    (folder / "a.cls").write_text("1")
    assert "has the record 'a', but not its file" in run(*command, status=2).stderr
    assert stored.column(tmp_path / "data", "stem") == ["a", "b"]


def once(action):
    """A progress function that runs a rival write in the middle of another."""
    actions = [action]
    return lambda done, total: done == total and actions and actions.pop()()


@pytest.mark.parametrize("shard_size", ["1MB", 1], ids=["its own parts", "the other's parts"])
def test_of_two_racing_copies_of_a_job_one_adds_its_records_and_both_succeed(tmp_path, url, shard_size):
    job = partial(append, arrays(tmp_path / "in", range(3)), url, shard_size=shard_size)
    assert job(progress=once(job)) == 1
    assert (values(url), stored.orphans(url), problems(url)) == ([0, 1, 2], [], [])


def test_a_job_that_loses_some_sources_to_a_rival_is_refused_and_then_adds_the_rest(tmp_path):
    folder, url = arrays(tmp_path / "in", range(2)), tmp_path / "data"
    with pytest.raises(InputError, match="has some of these records already"):
        append(folder, url, progress=once(lambda: append(folder / "001.npy", url)))
    assert (append(folder, url), values(url)) == (2, [1, 0])


def test_racing_copies_of_an_adoption_add_its_shards_once(tmp_path):
    job = partial(adopt, write_tar(tmp_path / "0.tar", {"a.txt": b""}), tmp_path / "data", mode="append")
    assert not job(progress=once(job)).is_new
    assert (stored.versions(tmp_path / "data"), stored.orphans(tmp_path / "data")) == ([1], [])


def test_a_copied_shard_is_passed_over_if_it_was_touched_and_refused_if_it_changed(tmp_path):
    write_keys(tmp_path / "first", "ab")
    (shard,) = (tmp_path / "first/shards").iterdir()
    job = partial(adopt, shard, tmp_path / "data", mode="append")
    job()
    os.utime(shard, (0, 0))
    assert not job().is_new
    shutil.copy(write_tar(tmp_path / "grown.tar", {f"{key}.txt": b"" for key in "abc"}), shard)
    with pytest.raises(InputError, match="has changed"):
        job()


def test_write_converts_only_the_parts_that_the_dataset_lacks(tmp_path):
    job = partial(
        tarlake.write, tmp_path / "data", convert=partial(convert, tmp_path), workers=1, mode="append"
    )
    assert [job(range(2)), job(range(2)), job(range(3))] == [1, 1, 2]
    assert calls_in(tmp_path) == {0: 1, 1: 1, 2: 1}
    assert len(stored.keys(tmp_path / "data")) == 60


def keyed(prefix, text=""):
    return lambda part: [(f"{prefix}{part}", {"txt": text})]


def test_write_judges_the_parts_of_another_function_by_their_records(tmp_path):
    job = partial(tarlake.write, tmp_path / "data", workers=1, mode="append")
    job(range(2), keyed("a"))
    assert job(range(2), keyed("b")) == 2
    assert job(range(2), lambda part: keyed("a")(part)) == 2
    assert job(range(3), lambda part: keyed("a")(part)) == 3
    with pytest.raises(InputError, match="has the key 'b1' already, which the part 1 gives"):
        job([5, 1], keyed("b", "other"))
    with pytest.raises(InputError, match="has the key 'a0' already"):
        job(range(2), keyed("a"), repeat=True)
    assert stored.keys(tmp_path / "data") == ["a0", "a1", "b0", "b1", "a2"]
    assert stored.orphans(tmp_path / "data") == []


def test_write_refuses_a_key_that_a_racing_append_has_added(tmp_path):
    rival = once(lambda: write_keys(tmp_path, ["a1"], "append"))
    with pytest.raises(InputError, match="has the key 'a1' already"):
        tarlake.write(tmp_path, range(2), keyed("a"), 1, mode="append", progress=rival)
    assert stored.keys(tmp_path) == ["a1"]


@pytest.mark.parametrize(("first", "second", "most"), [(0, 1, 2), (4, 8, 9)])
def test_a_key_from_two_parts_is_refused_early_and_names_both(tmp_path, first, second, most):
    def records(part):
        seen.append(part)
        yield "same" if part in (f"p{first}", f"p{second}") else part, {"txt": ""}

    seen = []
    with pytest.raises(
        InputError, match=f"'same' comes from both the part 'p{first}' and the part 'p{second}'"
    ):
        tarlake.write(tmp_path / "data", [f"p{number}" for number in range(9)], records, 1)
    assert len(seen) == most
    assert not (tmp_path / "data").exists()


def test_a_writer_refuses_a_key_of_any_earlier_shard_and_goes_on(url):
    keys = ["m", "c", "x", "é", "a", "n", "b"]
    with Writer(url, shard_size=TWO_RECORDS) as writer:
        for count, key in enumerate(keys, 1):
            writer.write(key, {"txt": key})
            for earlier in keys[:count]:
                with pytest.raises(InputError, match="written already"):
                    writer.write(earlier, {"txt": "again"})
    assert stored.keys(url) == keys
    assert len(stored.manifest(url)["shards"]) > 3


def test_a_writers_append_that_is_run_again_adds_nothing(url):
    job = partial(write_keys, url, mode="append", shard_size=TWO_RECORDS)
    assert [job("abcd"), job("e"), job("abcd")] == [1, 2, 2]
    with pytest.raises(InputError, match="has some of these records already"):
        job("abfg")
    assert (stored.keys(url), stored.orphans(url)) == (list("abcde"), [])
