"""Weights that change with the examples seen, steps that alternate between sources, and a mix's metrics."""

from collections import Counter

import numpy as np
import pytest

import tarlake
from tarlake import InputError
from tarlake import transforms as T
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

PLAN = {0: [0.9, 0.1], 700: [0.5, 0.5], 1500: [0, 1]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("phases") / "data", 400)


def mixed(data, size, weights=PLAN, examples=1000, alternate=False, **options):
    """Of the numbers below 300, and the others."""
    streams = [part.stream(size, format="numpy", **options) for part in (data[:300], data[300:])]
    return tarlake.mix(streams, weights, examples, alternate=alternate)


def test_each_phase_has_its_shares_and_each_source_whole_passes_across_a_resume_on_other_ranks(data):
    first = mixed(data, 50)
    steps = [numbers_in([batch]) for batch in take(first, 8)]
    ranks = [mixed(data, 20, rank=rank, world_size=5) for rank in range(5)]
    for rank in ranks:
        rank.load_state_dict(saved(first))
    steps += [numbers_in(step) for _ in range(2) for step in zip(*ranks, strict=True)]
    numbers = np.concatenate(steps)
    shares = [(own < 300).mean() for own in np.split(numbers, [700, 1500])]
    assert shares == pytest.approx([0.9, 0.5, 0], abs=0.01)
    for end in np.cumsum(list(map(len, steps))):
        counts = np.bincount(numbers[:end], minlength=400)
        assert (np.ptp(counts[:300]) <= 1, np.ptp(counts[300:]) <= 1) == (True, True)


@pytest.mark.parametrize(("lanes", "seed"), [(1, 0), (12, 1)])
def test_phases_have_the_order_that_the_format_specifies(data, lanes, seed):
    plan = {0: [2, 1, 1], 37: [0, 1, 3], 50: [5, 1, 0], 170: [1, 1, 1]}
    lengths = [90, 7, 30]
    streams = [data[:length].stream(16, seed=5, lanes=lanes) for length in lengths]
    mix = tarlake.mix(streams, plan, examples=100, seed=seed)
    batches = [*mix, *mix, *mix]
    expected = []
    for source, epoch, position in order_oracle.phases_order(plan, lengths, lanes, seed, 300):
        key = order_oracle.hashed(seed, source, 5, epoch)
        order = order_oracle.epoch_order(lengths[source], saved(streams[source])["block"], lanes, key)
        expected.append((source, order[position]))
    sources = [source for batch in batches for source in batch["__source__"].tolist()]
    assert list(zip(sources, numbers_in(batches))) == expected


@pytest.mark.parametrize("alternate", [False, True])
def test_a_plan_resumes_at_every_step(data, alternate):
    plan = {0: [1, 0], 21: [1, 3], 70: [2, 1]}

    def make():
        return mixed(data, 4, plan, 45, alternate, rank=1, world_size=2).map(with_noise)

    check_resumes_at_every_step(make)


def test_a_dict_with_one_entry_is_its_list_and_a_plan_resumes_in_any_unit(data):
    assert saved(mixed(data, 8, {0: [3, 1]})) == saved(mixed(data, 8, [3, 1]))
    mix = mixed(data, 100)
    take(mix, 8)
    resumed = mixed(data, 100, {1500: [0, 7], 0: [9, 1], 700: [3, 3]})
    resumed.load_state_dict(saved(mix))
    assert plain(resumed) == plain(mix)


@pytest.mark.parametrize("alternate", [False, True])
def test_metrics_count_each_sources_examples_and_epochs_also_after_a_resume(data, alternate):
    mix = mixed(data, 30, alternate=alternate)
    counts = Counter(number >= 300 for number in numbers_in([*mix, *take(mix, 20)]))
    resumed = mixed(data, 10, alternate=alternate, rank=2, world_size=3).loader()
    resumed.load_state_dict(saved(mix))
    for metrics in (mix.metrics(), resumed.metrics()):
        assert [metrics["source_0_examples"], metrics["source_1_examples"]] == [counts[False], counts[True]]
        epochs = [metrics["source_0_epochs"], metrics["source_1_epochs"]]
        assert epochs == pytest.approx([counts[False] / 300, counts[True] / 100])


@pytest.mark.parametrize(("ranks", "size"), [(1, 10), (2, 5), (5, 2)])
def test_alternating_steps_have_one_source_on_all_ranks_and_lose_nothing_at_short_ones(data, ranks, size):
    def steps(ranks, size):
        own = [mixed(data, size, [3, 1], 103, True, rank=rank, world_size=ranks) for rank in range(ranks)]
        return [step for _ in range(5) for step in zip(*own, strict=True)]

    found = steps(ranks, size)
    sources = [{*np.concatenate([batch["__source__"] for batch in step]).tolist()} for step in found]
    numbers = [sorted(numbers_in(step)) for step in found]
    assert sources == [{int(own[0] >= 300)} for own in numbers]
    assert list(map(len, numbers)) == ([10] * 10 + [3]) * 5
    assert abs(sources.count({0}) - 0.75 * 55) <= 2
    counts = np.bincount(np.concatenate(numbers), minlength=400)
    assert {*counts.tolist()} == {1, 2}
    assert numbers == [sorted(numbers_in(step)) for step in steps(1, 10)]


def test_grids_of_different_sizes_alternate_through_the_mixs_own_transforms(tmp_path):
    streams = []
    for side in (4, 6):
        with tarlake.Writer(tmp_path / str(side), timed=["grid"]) as writer:
            for number in range(12):
                writer.write(f"g{number}", {"grid.npy": np.full((3, side, side, 2), number, np.float32)})
        streams.append(tarlake.open(tmp_path / str(side)).stream(4))
    with pytest.raises(InputError, match="cannot be stacked"):
        tarlake.mix(streams)
    stats = {"grid": {"mean": [1, 1], "std": [2, 2]}}
    mix = tarlake.mix(streams, alternate=True).map(T.Normalize(["grid"], "zscore", stats=stats))
    batches = list(mix.map(with_noise).loader())
    assert Counter(tuple(batch["grid"].shape) for batch in batches) == {
        (4, 3, 4, 4, 2): 3,
        (4, 3, 6, 6, 2): 3,
    }
    for batch in batches:
        assert batch["grid"][:, 0, 0, 0, 0].tolist() == [(int(key[1:]) - 1) / 2 for key in batch["__key__"]]
    assert mix.spec()["grid"].shape == (4, 3, None, None, 2)
    assert mix.statistics("grid")["grid"]["mean"] == pytest.approx([2.25, 2.25])


def started(mix):
    take(mix, 1)
    return saved(mix)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: mixed(data, 8, {5: [1, 1]}), "needs the key 0"),
        (lambda data: mixed(data, 8, {}), "needs the key 0"),
        (lambda data: mixed(data, 8, {0: [1, 1], 0.5: [1, 2]}), "count of examples"),
        (lambda data: mixed(data, 8, {0: [1, 1], 9: [1]}), "needs 2 weights"),
        (lambda data: mixed(data, 8, {key: [1, 1] for key in range(1001)}), "the most is 1,000"),
        (
            lambda data: mixed(data, 8, PLAN | {2000: [1, 1]}).load_state_dict(saved(mixed(data, 8))),
            "follow=True",
        ),
        (lambda data: mixed(data, 8, PLAN[0]).load_state_dict(saved(mixed(data, 8))), "follow=True"),
        (lambda data: tarlake.mix([mixed(data, 8, alternate=True)]), "inside another"),
        (
            lambda data: mixed(data, 8, alternate=True).load_state_dict(saved(mixed(data, 8))),
            "alternate=True",
        ),
        (
            lambda data: mixed(data, 8).load_state_dict(saved(mixed(data, 8, alternate=True))),
            "alternate=True",
        ),
        (
            lambda data: mixed(data, 4, alternate=True).load_state_dict(
                started(mixed(data, 8, alternate=True))
            ),
            "same global batch. The state's was 8",
        ),
    ],
)
def test_a_bad_plan_or_state_is_explained(data, build, message):
    with pytest.raises(InputError, match=message):
        build(data)


def test_a_count_may_be_a_whole_float_or_the_text_that_json_makes_of_it(data):
    expected = numbers_in(mixed(data, 50, {0: [1, 0], 700: [0, 1]}))
    assert numbers_in(mixed(data, 50, {0: [1, 0], 7e2: [0, 1]})) == expected
    assert numbers_in(mixed(data, 50, {"0": [1, 0], "700": [0, 1]})) == expected
    with pytest.raises(InputError, match="the same count"):
        mixed(data, 50, {0: [1, 0], "0": [0, 1]})
