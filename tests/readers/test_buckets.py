"""`bucket_by`: steps whose examples have about the same length."""

import json

import numpy as np
import pytest

import tarlake
from tarlake import InputError
from tarlake.readers.order import buckets
from tests.support import order_oracle
from tests.support.reading import check_resumes_at_every_step, plain, saved, take, with_noise

COUNT = 7000
LENGTHS = np.random.default_rng(0).lognormal(4, 1, COUNT).astype(int) + 1


def write(url, lengths):
    with tarlake.Writer(url, timed=["tokens"], grouped=True) as writer:
        tokens = [np.full(length, number, np.uint16) for number, length in enumerate(lengths)]
        keys = [f"d{number}" for number in range(len(lengths))]
        writer.write_batch(keys, {"tokens.npy": tokens}, meta={"n": np.arange(len(lengths))})
    return tarlake.open(url)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("buckets") / "data", LENGTHS)


def bucketed(data, size=32, **options):
    return data.stream(size, bucket_by="tokens", format="numpy", **options)


def numbers_in(batches):
    return [number for batch in batches for number in batch["tokens"][batch["__valid__"], 0].tolist()]


def useful(batches):
    return LENGTHS[numbers_in(batches)].sum() / sum(batch["tokens"].size for batch in batches)


@pytest.mark.parametrize("options", [{}, {"lanes": 1}, {"shuffle": False}])
def test_over_four_fifths_of_the_tokens_are_useful_and_each_example_comes_once(data, options):
    stream = bucketed(data, **options)
    batches = list(stream)
    assert useful(list(data.stream(32, format="numpy"))) < 0.25 < 0.8 < useful(batches)
    assert (len(batches), sorted(numbers_in(batches))) == (len(stream), list(range(COUNT)))


@pytest.mark.parametrize(
    ("count", "lanes", "shuffle"), [(5, 96, True), (1000, 7, True), (3333, 96, True), (2000, 4, False)]
)
def test_buckets_have_the_order_that_the_format_specifies(data, monkeypatch, count, lanes, shuffle):
    monkeypatch.setattr(buckets, "_WINDOW_TURNS", 8)
    stream = bucketed(data[:count], 100, seed=3, lanes=lanes, shuffle=shuffle)
    stream.set_epoch(2)
    key = order_oracle.hashed(3, 2)
    order = order_oracle.epoch_order(count, saved(stream)["block"], lanes, key) if shuffle else range(count)
    assert numbers_in(stream) == order_oracle.in_buckets(order, LENGTHS.tolist(), lanes, key, shuffle, 8)


def test_a_small_state_resumes_on_other_ranks_after_where_and_split(data):
    part = data.where("n % 3 > 0").split([0.9, 0.1])[0]
    stream = bucketed(part)
    before = numbers_in(take(stream, 50))
    state = saved(stream)
    assert len(json.dumps(state)) < 300
    ranks = [bucketed(part, 16, rank=rank, world_size=5).loader(int(rank == 0)) for rank in range(5)]
    for rank in ranks:
        rank.load_state_dict(state)
    batches = [batch for step in zip(*ranks, strict=True) for batch in step]
    assert sorted(before + numbers_in(batches)) == part.index().collect()["n"].to_list()
    assert useful(batches) > 0.6


def test_each_epoch_has_other_batches_and_drop_last_drops_any_lengths(data):
    stream = bucketed(data[:1000], drop_last=True)
    epochs = [[frozenset(numbers_in([batch])) for batch in stream] for _ in range(8)]
    assert len(set(epochs[0]) & set(epochs[1])) < len(stream) // 2
    dropped = [LENGTHS[list(set(range(1000)).difference(*epoch))].mean() for epoch in epochs]
    assert min(dropped) < np.median(LENGTHS) < max(dropped)


def test_buckets_resume_at_every_step_of_a_mix(data):
    def make():
        streams = [
            bucketed(part, 16, rank=1, world_size=2).map(with_noise) for part in (data[:200], data[200:230])
        ]
        return tarlake.mix(streams, [1, 1], 150)

    check_resumes_at_every_step(make)


def test_an_alternating_mix_keeps_its_sources_buckets(data):
    batches = list(tarlake.mix([bucketed(data[:3520]), bucketed(data[3520:7000])], alternate=True))
    assert useful(batches) > 0.75


def test_an_object_store_gives_the_same_batches_and_fetches_each_byte_once(data, bucket, proxy):
    tarlake.copy(data, f"{bucket}/data")
    remote = tarlake.open(f"{bucket}/data", storage_options=proxy.options)
    assert plain(take(bucketed(remote), 9)) == plain(take(bucketed(data), 9))
    assert sorted(numbers_in(bucketed(remote))) == list(range(COUNT))
    assert proxy.shard_bytes < 1.2 * data._view.snapshot.size


def test_a_stream_takes_the_states_buckets_or_its_lack_of_them(data):
    for one, other in [
        (bucketed(data[:99]), data[:99].stream(format="numpy")),
        (data[:99].stream(format="numpy"), bucketed(data[:99])),
    ]:
        take(one, 1)
        other.load_state_dict(saved(one))
        assert plain(other) == plain(one)


def test_release_one_would_refuse_a_state_with_buckets_but_not_one_without(data):
    assert [
        saved(one)["order_version"] for one in (bucketed(data), tarlake.zip(bucketed(data)), data.stream())
    ] == [2, 2, 1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: data.stream(bucket_by="token"), "those are 'tokens'"),
        (lambda data: bucketed(data.rename({"tokens": "ids"})), "those are 'ids'"),
        (lambda data: bucketed(data.windows(1)), "Every window has the same rows"),
        (lambda data: bucketed(data.pack(64)), "Every pack has the same rows"),
        (lambda data: data.select("n").stream().load_state_dict(saved(bucketed(data))), "Select that field"),
    ],
)
def test_what_cannot_be_bucketed_is_explained(data, build, message):
    with pytest.raises(InputError, match=message):
        build(data)
