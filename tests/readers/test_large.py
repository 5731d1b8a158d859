"""Reads that are large enough for a system call each, and for a second thread."""

import itertools
import os
import threading

import numpy as np
import pytest

import tarlake
from tarlake import DamageError
from tests.support import stored
from tests.support.reading import numbers_in, take, write_numbers

WIDTH = 70_000  # 280 KB, in five pieces
RECORD = 512 + -(-(128 + 4 * WIDTH) // 512) * 512


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)


@pytest.fixture
def readers(monkeypatch):
    """The names of the threads that have read. Each waits for the other at its first read."""
    names, meeting, preadv = set(), threading.Barrier(2), os.preadv

    def meet_and_read(*arguments):
        if (name := threading.current_thread().name) not in names:
            names.add(name)
            meeting.wait(30)
        return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", meet_and_read)
    return names


def flip(folder, *places):
    """Change the byte at each (record, offset in its payload) of a dataset of one shard."""
    with open(folder / stored.manifest(folder)["shards"][0]["path"], "r+b") as file:
        for record, offset in places:
            at = record * RECORD + 512 + offset
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at)[0] ^ 1]), at)


def test_two_threads_fill_a_batch_and_the_second_ends_with_the_loop(tmp_path, readers):
    data, before = write_numbers(tmp_path / "data", 30, WIDTH), threading.active_count()
    assert sorted(numbers_in(data.stream(8))) == list(range(30))
    assert readers == {"tarlake-prefetch", "tarlake-read"}
    assert len(take(data.stream(8), 1)) == 1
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
    monkeypatch.setattr("tarlake.readers.fetch.files._MOST_OPEN", 3)
    data = write_numbers(tmp_path / "data", 40, WIDTH, shard_size=2 * RECORD + 1024)
    assert sorted(numbers_in(data.stream(20))) == list(range(40))


def test_a_read_that_comes_in_parts_is_finished(tmp_path, monkeypatch):
    def stingy(descriptor, buffers, offset):
        return preadv(descriptor, [next(filter(len, buffers))[:50_000]], offset)

    data, preadv = write_numbers(tmp_path / "data", 6, WIDTH), os.preadv
    monkeypatch.setattr(os, "preadv", stingy)
    assert sorted(numbers_in(data.stream(6))) == list(range(6))


def test_a_failing_disk_in_the_second_thread_is_an_error_of_the_loop(tmp_path, readers, monkeypatch):
    def failing(*arguments):
        count = preadv(*arguments)
        if threading.current_thread().name == "tarlake-read":
            raise OSError(5, "Input/output error")
        return count

    data, preadv = write_numbers(tmp_path / "data", 8, WIDTH), os.preadv
    monkeypatch.setattr(os, "preadv", failing)
    with pytest.raises(tarlake.StorageError, match="Input/output error"):
        take(data.stream(8), 1)
    assert len(readers) == 2


@pytest.mark.parametrize("is_cold", [False, True])
def test_a_batch_is_asked_for_at_once_only_while_reads_reach_the_disk(tmp_path, monkeypatch, is_cold):
    data, hints = write_numbers(tmp_path / "data", 6, WIDTH), []
    monkeypatch.setattr("tarlake.readers.fetch.large._disk_blocks", itertools.count(0, int(is_cold)).__next__)
    monkeypatch.setattr(os, "posix_fadvise", lambda _, *hint: hints.append(hint[:2]), raising=False)
    monkeypatch.setattr(os, "POSIX_FADV_WILLNEED", 3, raising=False)
    assert numbers_in(data.stream(3, shuffle=False)) == list(range(6))
    assert hints == [(record * RECORD + 512, 128 + 4 * WIDTH) for record in range(6 * is_cold)]
