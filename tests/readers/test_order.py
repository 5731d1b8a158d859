from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarlake.hashing import hash_words, scramble, words
from tarlake.readers.order.order import Order, block_examples, permute
from tarlake.readers.order.steps import Pace, Place
from tests.support import order_oracle as oracle
from tests.support.reading import numbers_in, write_numbers

SEEDS = st.integers(0, 2**64 - 1)


def test_the_hash_is_splitmix64():
    # The first outputs for the seed 1234567, as published with the generator's reference code.
    states = [(1234567 + n * 0x9E3779B97F4A7C15) % 2**64 for n in range(3)]
    assert scramble(words(states)).tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@given(st.integers(1, 1500), st.integers(1, 200), st.integers(1, 130), SEEDS, st.integers(0, 9))
def test_the_order_is_the_permutation_that_the_format_specifies(count, block, lanes, seed, epoch):
    placed = Order(count, block, lanes, True).place(hash_words(seed, epoch), np.arange(count))
    assert sorted(placed.indices.tolist()) == list(range(count))
    assert placed.indices.tolist() == oracle.epoch_order(count, block, lanes, oracle.hashed(seed, epoch))


@given(st.integers(1, 1500), st.integers(1, 200), st.integers(1, 130), SEEDS)
def test_a_segment_holds_just_the_examples_that_one_lane_takes_from_one_block(count, block, lanes, seed):
    placed = Order(count, block, lanes, True).place(hash_words(seed, 0), np.arange(count))
    taken = {}
    for position, (index, low, high) in enumerate(zip(*(column.tolist() for column in placed))):
        taken.setdefault((position % lanes, index // block, low, high), []).append(index)
    assert all(sorted(indices) == list(range(low, high)) for (_, _, low, high), indices in taken.items())


@given(
    st.integers(1, 300),
    st.integers(1, 9),
    st.integers(1, 7),
    st.sampled_from([None, 1, 5, 12, 96]),
    st.booleans(),
    st.data(),
)
def test_each_step_covers_the_next_positions_across_all_ranks(count, size, ranks, lanes, drop_last, data):
    start = data.draw(st.integers(0, count - 1))
    steps = [list(range(at, min(at + size * ranks, count))) for at in range(start, count, size * ranks)]
    steps = [step for step in steps if len(step) == size * ranks or not drop_last]
    if drop_last and count < size * ranks:
        return
    found = [[] for _ in steps]
    for rank in range(ranks):
        pace = Pace(size, rank, ranks, drop_last)
        assert pace.steps(count - start) == len(steps)
        chunks = pace.chunks(count, lanes, Place(0, start), range(len(steps)), 20)
        own = [
            (part[0], part[1])
            for draws in chunks
            for part in np.hsplit(np.array([draws.positions, draws.valid]), np.cumsum(draws.counts)[:-1])
        ]
        assert len(own) == len(steps)
        for step, (positions, valid) in enumerate(own):
            assert 1 <= len(positions) <= size
            assert valid.all() or (len(positions) == 1 and len(steps[step]) < ranks)
            found[step] += positions[valid == 1].tolist()
    assert [sorted(step) if lanes else step for step in found] == steps


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("order") / "data", 1003, shard_size="100KB")


@settings(max_examples=25)
@given(st.integers(1, 60), st.integers(1, 7), SEEDS)
def test_a_stream_follows_one_order_on_any_ranks_and_batch_size(data, size, ranks, seed):
    expected = oracle.epoch_order(1003, 3, 96, oracle.hashed(seed, 0))  # a block is 1003 / 384, rounded up
    steps = [range(at, min(at + size * ranks, 1003)) for at in range(0, 1003, size * ranks)]
    for rank in range(ranks):
        own = [expected[position] for step in steps for position in oracle.share(step, rank, ranks, 96)]
        assert numbers_in(data.stream(size, seed, rank=rank, world_size=ranks)) == own


@pytest.mark.parametrize(("ranks", "size", "most"), [(40, 32, 1.1), (11, 2, 1.2), (128, 8, 1.35)])
def test_the_ranks_of_a_node_keep_to_few_lanes(ranks, size, most):
    lanes = set()
    for rank in range(ranks):
        for draws in Pace(size, rank, ranks, False).chunks(10**9, 96, Place(0, 0), range(200), 10**4):
            lanes |= {(rank // 8, lane) for lane in (draws.positions % 96).tolist()}
    assert 96 <= len(lanes) <= 96 * most


def test_the_order_does_not_depend_on_where_the_data_lies_or_what_is_selected(data, bucket):
    copy = write_numbers(f"{bucket}/elsewhere", 1003, shard_size="100KB")
    assert numbers_in(copy.select("x", "label").stream(50, seed=4)) == numbers_in(data.stream(50, seed=4))


def test_seed_and_epoch_are_not_added():
    orders = [
        Order(500, 2, 96, True).place(hash_words(*key), np.arange(500)).indices for key in [(0, 1), (1, 0)]
    ]
    assert (orders[0] == orders[1]).mean() < 0.05


def test_a_batch_of_a_dataset_sorted_by_class_holds_most_classes():
    count = 10**6
    for record_bytes in (1024, 80 << 10):
        order = Order(count, block_examples(count, count * record_bytes, 1, 96, True), 96, True)
        classes = order.place(hash_words(0, 0), np.arange(count // 256 * 256)).indices // 10_000
        assert np.mean([len(set(batch)) for batch in classes.reshape(-1, 256).tolist()]) >= 85


@pytest.mark.parametrize("size", [2, 3, 5, 17])
def test_small_permutations_send_a_value_everywhere_equally_often(size):
    trials = 20_000
    images = permute(np.zeros(trials, np.int64), np.full(trials, size), hash_words(7, np.arange(trials)))
    spread = 5 * (trials / size) ** 0.5
    assert all(abs(found - trials / size) < spread for found in Counter(images.tolist()).values())


def test_a_trillion_examples_need_no_list():
    placed = Order(10**12, 2 << 20, 96, True).place(hash_words(0, 0), np.arange(10**12 - 5000, 10**12))
    assert len(set(placed.indices.tolist())) == 5000
    assert 0 <= placed.indices.min() < 10**11 < 9 * 10**11 < placed.indices.max() < 10**12
