"""The C kernel against its oracle. `scripts/sanitize` runs this file under AddressSanitizer."""

import contextlib
import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

from tarlake import native
from tarlake.readers.batches.texts import Texts
from tarlake.readers.fetch.copying import ALTERED, CUT, DONE, Opened, copy_in_python
from tarlake.readers.fetch.numbering import number_rows_in_python
from tarlake.readers.order.order import Order, permute, permute_in_python
from tarlake.readers.views.packing import best_fit, best_fit_in_python
from tarlake.readers.views.strings import strings_in_python
from tarlake.transforms.pieces import Pieces, shifted, shifted_in_python
from tests.conftest import skip_outside_ci

PIECE = 65_536
CONTENT = np.random.default_rng(0).bytes(4 * PIECE)
SALTS = itertools.count()
EDGES = st.builds(
    lambda piece, near, by: piece * PIECE + near + by,
    st.integers(0, 3),
    st.sampled_from([0, 128, 1024, 4096, 30_000, PIECE - 4096]),
    st.integers(-2, 2),
)
WILD = st.sampled_from([-(2**63), -1, 0, 1, PIECE, 2**31, 2**60, 2**60 + 1, 2**63 - 1])


@pytest.fixture(scope="module")
def kernel():
    if native.kernel is None:
        skip_outside_ci("the kernel is not built")
    return native.kernel


def copies_of(bounds, size, offset=0):
    """For runs of a member that lies at `offset`: the copies, end to end, and the member's checksums."""
    rows, place = [], 0
    for start, stop in bounds:
        first, last = start // PIECE * PIECE, min(-(-stop // PIECE) * PIECE, size)
        rows.append([0, offset + start, offset + stop, place, offset + first, offset + last, start // PIECE])
        place += stop - start
    pieces = [CONTENT[at : min(at + PIECE, size)] for at in range(0, size, PIECE)]
    return np.array(rows).T.copy(), np.array(list(map(xxhash.xxh3_64_intdigest, pieces)), np.uint64), place


@settings(max_examples=1500)
@given(st.data(), EDGES, st.integers(0, 600), st.sampled_from(["bytes", "descriptor", "mapping"]))
def test_the_kernel_equals_its_oracle_also_on_damage_and_bad_offsets(
    kernel, tmp_path_factory, data, size, offset, way
):
    size = max(size, 1)
    places = (EDGES | st.integers(0, size)).map(lambda at: min(max(at, 0), size))
    runs = data.draw(st.lists(st.tuples(places, places).map(sorted), min_size=1, max_size=5))
    bounds = [(min(start, size - 1), max(stop, min(start, size - 1) + 1)) for start, stop in runs]
    copies, checksums, total = copies_of(bounds, size, offset + 7)
    stored = bytearray(offset) + CONTENT[:size]
    fault = data.draw(st.sampled_from([None, None, "flip", "cut", "number", "shift", "closed"]))
    shift = data.draw(WILD) if fault == "shift" else -7
    if fault == "flip":
        stored[offset + min(data.draw(places), size - 1)] ^= 1
    elif fault == "cut":
        del stored[offset + data.draw(places) :]
    elif fault == "number":
        at = data.draw(st.integers(0, 6)), data.draw(st.integers(0, len(bounds) - 1))
        copies[at] = data.draw(
            WILD | EDGES.map(lambda by: int(copies[at]) + by) | EDGES.map(lambda by: int(copies[at]) - by)
        )
    (path := tmp_path_factory.getbasetemp() / "member").write_bytes(stored)
    with path.open("rb") as file:
        contents = {"bytes": bytes(stored), "descriptor": file.fileno(), "mapping": kernel.map(file) or b""}
        results = []
        for copy, content in (kernel.copy, contents[way]), (copy_in_python, file.fileno()):
            out, opened = np.zeros(total, np.uint8), None if fault == "closed" else Opened(content, shift)
            status, at = copy(copies, 0, len(bounds), [opened], checksums, out, next(SALTS))
            done = sum(stop - start for start, stop in bounds[:at])
            results.append((status, at, out[:done].tobytes() if fault != "number" or not status else None))
    if fault in ("number", "shift"):  # where a piece is both wrong and cut, either may be found first
        results = [(ALTERED if status == CUT else status, *rest) for status, *rest in results]
    assert results[0] == results[1]
    if fault is None:
        assert results[0] == (DONE, len(bounds), b"".join(CONTENT[start:stop] for start, stop in bounds))


@pytest.mark.parametrize("size", [100, 20_000])
def test_a_noted_piece_is_checked_again_in_the_very_bytes_that_are_read(kernel, size):
    copies, checksums, total = copies_of([(9000, 9000 + size), (50_100 - size, 50_100)], PIECE)
    out, salt = np.zeros(total, np.uint8), next(SALTS)
    assert kernel.copy(copies, 0, 2, [Opened(CONTENT, 0)], checksums, out, salt) == (DONE, 2)
    altered = CONTENT[:50_099] + bytes([CONTENT[50_099] ^ 1]) + CONTENT[50_100:]
    assert kernel.copy(copies, 0, 2, [Opened(altered, 0)], checksums, out, salt) == (ALTERED, 1)
    assert kernel.copy(copies, 0, 2, [Opened(altered, 0)], checksums, out, next(SALTS)) == (ALTERED, 0)


@pytest.mark.parametrize(
    ("begin", "end", "file"), [(-1, 1, None), (0, 2, None), (1, 0, None), (0, 1, ("text", 0)), (0, 1, ())]
)
def test_arguments_that_make_no_sense_are_an_exception(kernel, begin, end, file):
    copies, checksums, total = copies_of([(0, 10)], 10)
    with pytest.raises((ValueError, TypeError, IndexError)):
        kernel.copy(copies, begin, end, [file], checksums, np.zeros(total, np.uint8), 0)


@given(
    st.lists(st.tuples(st.integers(1, 40) | st.integers(1, 2**50), st.integers(0, 2**64 - 1)), max_size=20)
)
def test_the_kernel_permutes_as_its_oracle_does(kernel, pairs):
    sizes = np.array([size for size, _ in pairs], np.int64)
    seeds = np.array([seed for _, seed in pairs], np.uint64)
    values = np.array([seed % size for size, seed in pairs], np.int64)
    assert permute(values, sizes, seeds).tolist() == permute_in_python(values, sizes, seeds).tolist()
    with pytest.raises(ValueError, match="a size that is larger"):
        kernel.permute(np.append(values, 5), np.append(sizes, 5), np.append(seeds, np.uint64(0)))


@settings(max_examples=500)
@given(
    st.data(),
    st.integers(1, 3000) | st.integers(1, 2**60),
    st.integers(1, 40) | st.integers(1, 2**59),
    st.sampled_from([1, 2, 7, 96, 257, 2**16]),
    st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=3),
)
def test_the_kernel_shuffles_as_its_oracle_does(kernel, data, length, block, lanes, seeds):
    order = Order(length, block, lanes, shuffle=True)
    starts = data.draw(st.lists(st.integers(0, length - 1), min_size=1, max_size=3))
    positions = np.concatenate([np.arange(start, min(start + 700, length)) for start in starts])
    seeds = np.array(seeds, np.uint64)
    if len(seeds) > 1:
        seeds = np.resize(seeds, len(positions))
    np.testing.assert_array_equal(order.place(seeds, positions), order.shuffle_in_python(seeds, positions))
    for position in (-1, length):
        with pytest.raises(ValueError, match="must lie in the epoch"):
            order.place(seeds[:1], np.array([position]))


BUS_ERRORS = """
import faulthandler, mmap, os, sys
import numpy as np
from tarlake.native import kernel
from tarlake.readers.fetch.copying import CUT
with open(sys.argv[1], "r+b") as file:
    ours, theirs = kernel.map(file), mmap.mmap(file.fileno(), 0)
    file.truncate(0)
copies = np.array([[0], [0], [10], [0], [0], [10], [0]])
for handle in (faulthandler.disable, faulthandler.enable):
    handle()
    found = kernel.copy(copies, 0, 1, [(ours, 0)], np.zeros(1, np.uint64), bytearray(10), 0)
    print(found == (CUT, 0), flush=True)
theirs[0]
"""


def test_a_bus_error_ends_a_copy_and_any_other_still_ends_the_process(kernel, tmp_path):
    (tmp_path / "file").write_bytes(CONTENT)
    ended = subprocess.run(
        [sys.executable, "-c", BUS_ERRORS, tmp_path / "file"], capture_output=True, text=True
    )
    assert (ended.stdout.split(), ended.returncode) == (["True", "True"], -signal.SIGBUS)
    assert "Bus error" in ended.stderr


@given(st.data(), st.sampled_from([1, 7, 40, 256, 2049, 2**30]))
def test_the_kernel_packs_as_the_oracle_does(kernel, data, room):
    pairs = data.draw(st.lists(st.tuples(st.integers(0, 2), st.integers(1, room)), max_size=200))
    groups, sizes = np.array(sorted(pairs, key=lambda pair: pair[0]), np.int64).reshape(-1, 2).T
    assert best_fit(sizes, groups, room).tolist() == best_fit_in_python(sizes, groups, room).tolist()
    for size in (0, room + 1):
        with pytest.raises(ValueError, match="must fit"):
            best_fit(np.array([size]), np.array([0]), room)


@given(st.lists(st.tuples(*[st.integers(0, 20)] * 4), max_size=10), st.integers(0, 5))
def test_the_kernel_numbers_rows_as_the_oracle_does(kernel, runs, spare):
    runs = np.array(runs, np.int64).reshape(-1, 4)
    runs[:, 0] = np.cumsum(runs[:, 0] + runs[:, 1]) - runs[:, 1]
    size = runs[-1:, :2].sum() + spare
    found, expected = (np.full((2, size), -1, np.int32) for _ in range(2))
    kernel.number_rows(runs, *found)
    number_rows_in_python(runs, *expected)
    np.testing.assert_array_equal(found, expected)
    for place, rows in ((-1, 1), (size, 1), (0, -1), (2**63 - 1, 2**63 - 1)):
        with pytest.raises(ValueError, match="inside both"):
            kernel.number_rows(np.array([[place, rows, 1, 0]]), *found)


@given(st.integers(0, 3), st.integers(2, 200), st.integers(0, 2**32))
def test_the_kernel_shifts_pieces_as_the_oracle_does(kernel, count, width, seed):
    rng = np.random.default_rng(seed)
    segments = rng.integers(-1, 3, (count, width), np.int32)
    positions = rng.integers(-(2**31), 2**31, (count, width), np.int32)
    found, found_flags = shifted(Pieces(segments, positions))
    expected, expected_flags = shifted_in_python(Pieces(segments, positions))
    for one, other in zip([*found, found_flags], [*expected, expected_flags]):
        np.testing.assert_array_equal(one, other, strict=True)
    assert found_flags.tolist() == [[0 < a == b for a, b in itertools.pairwise(row)] for row in segments]
    for wrong in (-1, 0, 1, width + 1, 2**62):
        with pytest.raises(ValueError, match="one entry less") if count else contextlib.nullcontext():
            kernel.shift_pieces(wrong, segments, positions, *found, found_flags)


@given(st.data(), st.lists(st.text(max_size=12), min_size=1, max_size=9))
def test_the_kernel_and_its_oracle_give_back_the_strings_of_a_column(kernel, data, strings):
    text = "".join(strings).encode()
    starts = np.cumsum([0, *(len(one.encode()) for one in strings)])
    slots = np.array(data.draw(st.lists(st.integers(0, len(strings) - 1))), np.int64)
    for make, kind in itertools.product((kernel.strings, strings_in_python), (list, Texts)):
        found = make(kind, text, starts.data, slots.data)
        assert (type(found), found) == (kind, [strings[slot] for slot in slots])
    with pytest.raises(UnicodeDecodeError):
        kernel.strings(list, b"a\xff", np.arange(3), np.arange(2))
    for bounds, slot in (([0, 0], -1), ([0, 0], 1), ([-1, 0], 0), ([1, 0], 0), ([0, len(text) + 1], 0)):
        with pytest.raises(IndexError):
            kernel.strings(list, text, np.array(bounds), np.array([slot]))
