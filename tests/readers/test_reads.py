"""Reads of every size: through mappings, through system calls, and on a second thread."""

import itertools
import os
import resource
import threading

import numpy as np
import pytest

import tarlake
from tarlake import DamageError, native
from tarlake.readers.fetch import copying, files
from tests.support import stored
from tests.support.reading import numbers_in, take, write_numbers

TOKENS = np.random.default_rng(0).integers(2**16, size=400_000, dtype=np.uint16)
WIDTH = 70_000  # 280 KB, in five pieces
RECORD = 512 + -(-(128 + 4 * WIDTH) // 512) * 512


@pytest.fixture(autouse=True, params=["kernel", "python"])
def _either_copy_on_two_cores(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(native, "kernel", None)
    monkeypatch.setattr(files, "_SHARED_BYTES", 1 << 20)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


@pytest.fixture
def readers(monkeypatch):
    """The names of the threads that have copied. Each waits for the other at its first copy."""
    names, meeting = set(), threading.Barrier(2)
    home, name = (native.kernel, "copy") if native.kernel else (copying, "copy_in_python")
    copy = getattr(home, name)

    def meet_and_copy(*arguments):
        if (thread := threading.current_thread().name) not in names:
            names.add(thread)
            meeting.wait(30)
        return copy(*arguments)

    monkeypatch.setattr(home, name, meet_and_copy)
    return names


def flip(folder, *places):
    """Change the byte at each (record, offset in its payload) of a dataset of one shard."""
    with open(folder / stored.manifest(folder)["shards"][0]["path"], "r+b") as file:
        for record, offset in places:
            at = record * RECORD + 512 + offset
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)


@pytest.mark.parametrize(("seconds", "threads"), [(-1, 1), (1000, 0)])
def test_a_thread_takes_over_once_reads_are_slow_and_no_batch_is_lost(
    tmp_path, monkeypatch, seconds, threads
):
    monkeypatch.setattr("tarlake.readers.streams.prefetch._SLOW_SECONDS", seconds)
    loop = iter(write_numbers(tmp_path / "data", 900, 4).stream(1, shuffle=False))
    first = [next(loop) for _ in range(12)]
    assert [one.name for one in threading.enumerate()].count("tarlake-prefetch") == threads
    assert numbers_in([*first, *loop]) == list(range(900))


def test_two_threads_fill_a_batch_and_the_second_ends_with_the_loop(tmp_path, readers):
    data, before = write_numbers(tmp_path / "data", 30, WIDTH), threading.active_count()
    assert sorted(numbers_in(data.stream(8, prefetch=True))) == list(range(30))
    assert readers == {"tarlake-prefetch", "tarlake-read"}
    assert len(take(data.stream(8, prefetch=True), 1)) == 1
    assert threading.active_count() == before


@pytest.mark.usefixtures("readers")
@pytest.mark.parametrize("records", [[0], [1], [7], [0, 1], [1, 2, 6]])
def test_the_first_damaged_record_is_named_whichever_thread_read_it(tmp_path, records):
    data = write_numbers(tmp_path / "data", 8, WIDTH)
    flip(tmp_path / "data", *((record, 100_000) for record in records))
    with pytest.raises(DamageError, match=f"'r{records[0]}' fails its checksum"):
        take(data.stream(8, shuffle=False), 1)


@pytest.mark.parametrize("offset", [20, 65_535, 65_536, 131_072, 262_143, 262_144, 127 + 4 * WIDTH])
def test_every_piece_is_checked_to_its_edges(tmp_path, offset):
    data = write_numbers(tmp_path / "data", 1, WIDTH)
    flip(tmp_path / "data", (0, offset))
    with pytest.raises(DamageError, match="'r0' fails its checksum"):
        data[0]


@pytest.mark.parametrize("size", [65_408, 65_409, 65_536, 130_944, 130_945, 196_480])
def test_windows_that_start_and_end_around_the_edges_of_pieces_are_right(tmp_path, size):
    values = np.random.default_rng(0).integers(256, size=400_000, dtype=np.uint8)
    with tarlake.Writer(tmp_path / "data", timed=["x"]) as writer:
        writer.write("one", {"x.npy": values})
    windows = tarlake.open(tmp_path / "data").windows(size)
    for start in (0, 1, 65_407, 65_408, 65_409, 400_000 - size):
        np.testing.assert_array_equal(windows[start]["x"], values[start : start + size])


def test_a_file_is_not_closed_for_room_before_its_reads_are_made(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_DESCRIPTORS", 3)
    data = write_numbers(tmp_path / "data", 40, WIDTH, shard_size=2 * RECORD + 1024)
    assert sorted(numbers_in(data.stream(20))) == list(range(40))


def test_a_failing_disk_is_an_error_of_the_loop(tmp_path):
    data = write_numbers(tmp_path, 8, WIDTH)
    (shard,) = (tmp_path / "shards").iterdir()
    shard.unlink()
    shard.mkdir()  # which opens, and then fails every read
    with pytest.raises(tarlake.StorageError, match="Is a directory"):
        take(data.stream(8), 1)


@pytest.mark.parametrize("is_cold", [False, True])
def test_a_batch_is_asked_for_at_once_only_while_reads_reach_the_disk(tmp_path, monkeypatch, is_cold):
    data, hints = write_numbers(tmp_path / "data", 6, WIDTH), []
    monkeypatch.setattr(files, "_disk_blocks", itertools.count(0, int(is_cold)).__next__)
    monkeypatch.setattr(os, "posix_fadvise", lambda _, *hint: hints.append(hint[:2]), raising=False)
    monkeypatch.setattr(os, "POSIX_FADV_WILLNEED", 3, raising=False)
    assert numbers_in(data.stream(3, shuffle=False)) == list(range(6))
    assert hints == [(record * RECORD + 512, 128 + 4 * WIDTH) for record in range(6 * is_cold)]


def corpus(url):
    with tarlake.Writer(url, shard_size="500KB", timed=["tokens"]) as writer:
        for number, part in enumerate(np.array_split(TOKENS, 8)):
            writer.write(str(number), {"tokens.npy": part}, sequence=0)
    return tarlake.open(url)


def check_windows(batch, stride):
    rows = np.minimum(stride * batch["__index__"].numpy()[:, None] + np.arange(100), len(TOKENS) - 1)
    np.testing.assert_array_equal(batch["tokens"], TOKENS[rows])


@pytest.mark.parametrize("pad", [False, True])
def test_windows_hold_their_rows_also_across_records_and_shards(url, pad):
    for batch in corpus(url).windows(100, stride=43, pad=pad).stream(64):
        check_windows(batch, 43)
        assert batch["tokens"].untyped_storage().nbytes() == batch["tokens"].nbytes


@pytest.mark.parametrize("harm", ["zeros", "cut", "copied over"])
def test_a_shard_that_changes_after_its_pieces_were_checked_gives_an_error_and_no_wrong_batch(tmp_path, harm):
    loop = iter(corpus(tmp_path).windows(100, stride=43).stream(64, prefetch=False))
    take(loop, 60)
    shard = max((tmp_path / "shards").iterdir())
    with shard.open("wb" if harm == "copied over" else "r+b") as file:
        if harm == "cut":
            file.truncate(8192)
        else:
            file.seek(180_000)
            file.write(bytes(4096))
    with pytest.raises(DamageError, match="past the end" if harm == "cut" else "is damaged"):  # noqa: PT012
        for batch in loop:
            check_windows(batch, 43)


def test_a_cached_block_that_changes_is_fetched_again(bucket, tmp_path):
    corpus(f"{bucket}/data")
    data = tarlake.open(f"{bucket}/data", cache_dir=tmp_path)
    loop = iter(stream := data.windows(100, stride=43).stream(64, prefetch=False))
    take(loop, 60)
    cut, altered = tmp_path.glob("blocks/*/*")
    os.truncate(cut, 4096)
    altered.write_bytes(bytes(altered.stat().st_size))
    for batch in loop:
        check_windows(batch, 43)
    assert stream.metrics()["retries"] == 2


def test_tiny_records_are_each_checked(tmp_path):
    rows = TOKENS.reshape(-1, 80)
    with tarlake.Writer(tmp_path) as writer:
        for number, row in enumerate(rows):
            writer.write(str(number), {"row.npy": row})
    (shard,) = (tmp_path / "shards").iterdir()
    data = bytearray(shard.read_bytes())
    data[data.index(rows[4000].tobytes())] ^= 1
    shard.write_bytes(data)
    batches = []
    with pytest.raises(DamageError, match="'4000' fails its checksum"):
        batches.extend(tarlake.open(tmp_path).stream(50, shuffle=False))
    np.testing.assert_array_equal(np.concatenate([batch["row"] for batch in batches]), rows[:4000])


def test_under_a_limit_on_address_space_no_shard_is_mapped(tmp_path, monkeypatch):
    def is_mapped():
        loop = iter(write_numbers(tmp_path, 200, mode="overwrite").stream(100))
        assert len(numbers_in(take(loop, 1))) == 100
        with open("/proc/self/maps") as maps:
            return str(tmp_path) in maps.read()

    monkeypatch.setattr("tarlake.readers.streams.prefetch._MOST_THREADS", 0)
    assert is_mapped() == bool(native.kernel)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (1 << 45, limits[1]))
    try:
        assert not is_mapped()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
