import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tarlake
from tarlake import InputError
from tests.support import order_oracle
from tests.support.reading import (
    check_resumes_at_every_step,
    numbers_in,
    plain,
    saved,
    take,
    with_noise,
    write_numbers,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("mix") / "data", 1000, shard_size="200KB")


def mixed(data, size=10, weights=(0.7, 0.3), examples=60, **options):
    """Of a large source, and one of 7 examples whose numbers start at 900."""
    streams = [part.stream(size, **options).map(with_noise) for part in (data[:900], data[900:907])]
    return tarlake.mix(streams, weights, examples)


def column(batches, name):
    return [value for batch in batches for value in batch[name][batch["__valid__"]].tolist()]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 60)), min_size=1, max_size=5).filter(
        lambda sources: any(weight for weight, _ in sources)
    ),
    st.sampled_from([1, 4, 12]),
    st.integers(0, 2**64 - 1),
)
def test_a_mix_has_the_order_that_the_format_specifies(data, sources, lanes, seed):
    weights, lengths = zip(*sources)
    streams = [data[:length].stream(16, seed=5, lanes=lanes) for length in lengths]
    mix = tarlake.mix(streams, weights, examples=100, seed=seed)
    batches = [*mix, *mix]
    shares = [weight / sum(weights) for weight in weights]
    expected = []
    for source, epoch, position in order_oracle.mix_order(shares, lengths, lanes, seed, 200):
        block, key = saved(streams[source])["block"], order_oracle.hashed(seed, source, 5, epoch)
        expected.append((source, order_oracle.epoch_order(lengths[source], block, lanes, key)[position]))
    assert list(zip(column(batches, "__source__"), numbers_in(batches))) == expected


@pytest.mark.parametrize("weights", [(0.7, 0.3), (1, 1, 1), (0.9, 0.05, 0.03, 0.02)])
def test_every_few_hundred_examples_keep_to_the_weights(data, weights):
    mix = tarlake.mix([data.stream(500) for _ in weights], weights, examples=20_000)
    sources = np.array(column(mix, "__source__"))
    for source, weight in enumerate(weights):
        counts = np.convolve(sources == source, np.ones(300), "valid")
        assert np.abs(counts - 300 * weight / sum(weights)).max() <= 10  # chance alone strays by up to 30


def test_a_small_source_comes_evenly_with_a_new_order_and_randomness_in_each_pass(data):
    batches = list(mixed(data, examples=700))
    own = [pair for pair in zip(numbers_in(batches), column(batches, "noise")) if pair[0] >= 900]
    passes = [tuple(number for number, _ in own[at : at + 7]) for at in range(0, len(own) - 6, 7)]
    assert all(sorted(one) == list(range(900, 907)) for one in passes)
    assert len(set(passes)) > 0.8 * len(passes) > 20
    assert len(set(own)) == len(own)


def test_a_source_larger_than_its_share_goes_on_in_the_next_epoch(data):
    mix = mixed(data, examples=400)
    counts = Counter(number for _ in range(4) for number in numbers_in(mix))
    assert {counts[number] for number in range(900)} == {1, 2}


@pytest.mark.parametrize(("ranks", "size"), [(2, 6), (3, 4), (12, 1)])
def test_any_ranks_see_the_same_examples_at_every_step(data, ranks, size):
    def steps(ranks, size):
        own = [mixed(data, size, examples=65, rank=rank, world_size=ranks) for rank in range(ranks)]
        return [sorted(zip(numbers_in(step), column(step, "noise"))) for step in zip(*own, strict=True)]

    assert steps(ranks, size) == steps(1, 12)


def test_a_mix_resumes_at_every_step_of_three_epochs_while_a_small_source_wraps(data):
    check_resumes_at_every_step(lambda: mixed(data, 8, (0.3, 0.7), 50, rank=1, world_size=2), epochs=3)


def test_a_mix_resumes_on_other_ranks_with_workers(data):
    mix = mixed(data)
    mix.set_epoch(2)
    take(mix, 2)
    state, seen = saved(mix), []
    assert len(json.dumps(state)) < 2048
    for rank in range(3):
        loader = mixed(data, 4, rank=rank, world_size=3).loader(2)
        loader.load_state_dict(state)
        seen += column(loader, "noise")
    assert sorted(seen) == sorted(column(mix, "noise"))


def test_mixes_nest(data):
    def make():
        return tarlake.mix([mixed(data), data[950:].stream(10)], [1, 1], examples=40)

    batches = list(make())
    assert [number >= 950 for number in numbers_in(batches)] == column(batches, "__source__")
    check_resumes_at_every_step(make)


def test_a_key_that_a_source_lacks_is_zero_or_none(data):
    def with_mask(example):
        return example | {"mask": np.ones(3, bool), "note": "first"}

    (batch,) = tarlake.mix([data.stream(20).map(with_mask), data.stream(20)], examples=20)
    is_first = (batch["__source__"] == 0).tolist()
    assert set(is_first) == {True, False}
    assert batch["mask"].tolist() == [[first] * 3 for first in is_first]
    assert batch["note"] == ["first" if first else None for first in is_first]


def test_a_varying_field_and_a_fixed_one_are_padded_together(data, tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        for length in (1, 2, 6):
            writer.write(f"v{length}", {"x.npy": np.ones(length, np.int64)})
    (batch,) = tarlake.mix([data[:3].stream(12), tarlake.open(tmp_path / "data").stream(12)], examples=12)
    lengths = [int(key[1:]) if key[0] == "v" else 4 for key in batch["__key__"]]
    assert (batch["x"].dtype, batch["x_length"].tolist()) == (torch.int64, lengths)
    assert not any(row[length:].any() for row, length in zip(batch["x"], lengths))


@pytest.mark.parametrize("other", [np.zeros(5, np.int32), np.zeros(4, np.float32), "text"])
def test_what_cannot_be_stacked_is_refused_when_the_mix_is_built(data, other):
    with pytest.raises(InputError, match=r"Cannot mix 'x': it is int32 \[4\] in source 0"):
        tarlake.mix([data.stream(), data.stream().map(lambda example: example | {"x": other})])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: tarlake.mix([data.stream(2), data.stream(3)]), "agree on batch_size"),
        (lambda data: tarlake.mix([data, data]), r"\.stream\("),
        (lambda data: tarlake.mix([]), "list of 1 to"),
        (lambda data: tarlake.mix([data.stream(), data[:0].stream()], [1, 1]), "Source 1 .* no examples"),
        (lambda data: mixed(data, weights=[1]), "needs 2 weights"),
        (lambda data: mixed(data, weights=[1, -1]), "needs 2 weights"),
        (lambda data: mixed(data, weights=[1, float("nan")]), "needs 2 weights"),
        (lambda data: mixed(data, examples=0), "examples"),
        (lambda data: mixed(data, weights=[1, 1]).load_state_dict(saved(mixed(data))), "same mix"),
        (lambda data: mixed(data[1:]).load_state_dict(saved(mixed(data))), "other examples"),
        (lambda data: mixed(data).load_state_dict(saved(data.stream())), "this kind of stream"),
    ],
)
def test_a_bad_mix_is_explained(data, build, message):
    with pytest.raises(InputError, match=message):
        build(data)


def test_a_mix_does_not_depend_on_where_its_sources_have_got_to(data):
    moved = data.stream(10)
    take(moved, 3)
    assert plain(tarlake.mix([moved], examples=30)) == plain(tarlake.mix([data.stream(10)], examples=30))
