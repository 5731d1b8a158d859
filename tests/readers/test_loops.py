"""Where a loop starts, whose state is saved, and which rank reads it."""

import json
import random

import numpy as np
import polars as pl
import pytest
import torch.multiprocessing

import tarlake
from tarlake import InputError
from tests.support.reading import numbers_in, plain, saved, take, with_noise, write_numbers


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("loops") / "data", 24)


def test_an_unshuffled_loop_that_was_left_starts_again_and_a_shuffled_one_goes_on(data):
    ordered, shuffled = data.stream(4, shuffle=False), data.stream(4)
    for feed in (ordered, ordered.loader(), tarlake.mix([ordered])):
        assert numbers_in(take(feed, 2) + take(feed, 2)) == [*range(8)] * 2
    both = tarlake.zip(data.stream(4, shuffle=False), data.stream(3, shuffle=False))
    assert plain(take(both, 2)) == plain(take(both, 2))
    assert numbers_in(take(shuffled, 2) + take(shuffled, 4)) == numbers_in(data.stream(4))


def test_a_loaded_state_and_the_place_of_an_error_hold_without_a_shuffle(data):
    stream, resumed = data.stream(4, shuffle=False), data.stream(4, shuffle=False)
    take(stream, 2)
    resumed.load_state_dict(saved(stream))
    assert numbers_in(take(resumed, 1) + take(resumed, 1)) == [8, 9, 10, 11, 0, 1, 2, 3]

    faults = ["r9"]

    def fail_once(example):
        if example["__key__"] in faults:
            raise OSError(faults.pop())
        return example

    failing = stream.map(fail_once)
    with pytest.raises(OSError, match="r9"):
        list(failing)
    assert numbers_in(failing) == [*range(8, 24)]


@pytest.mark.parametrize("shuffle", [True, False])
def test_with_restart_every_loop_gives_the_same_batches_and_randomness(data, shuffle):
    def stream(**options):
        return data.stream(5, shuffle=shuffle, **options).map(with_noise)

    for make in (lambda one: one, lambda one: tarlake.mix([one, one]), lambda one: tarlake.zip(one, one)):
        expected, feed = plain(make(stream())), make(stream(restart=True))
        assert [plain(feed), plain(take(feed, 2)), plain(feed)] == [expected, expected[:2], expected]
        feed.set_epoch(3)
        assert plain(take(feed, len(feed))) == expected
        feed.load_state_dict(saved(feed))
        assert plain(feed.loader(1)) == expected
    loader = torch.utils.data.DataLoader(stream(restart=True), batch_size=None, num_workers=1)
    assert plain(loader) == plain(loader) == plain(stream())
    with pytest.raises(InputError, match="restart=True"):
        tarlake.mix([stream(), stream(restart=True)])


def test_the_numpy_format_gives_arrays_also_to_batch_functions_and_in_a_mix(data):
    stream = data.stream(4, format="numpy")
    assert stream.spec()["x"] == ((4, 4), np.int32)
    kinds = tarlake.mix([stream]).map_batch(lambda batch: {type(batch[name]) for name in ("x", "__valid__")})
    assert next(iter(kinds.loader(1))) == {np.ndarray}
    assert numbers_in(stream) == numbers_in(data.stream(4))
    with pytest.raises(InputError, match="`format`"):
        tarlake.mix([stream, data.stream(4)])


def test_keys_can_be_rebuilt_from_a_list_and_saved_as_json(data):
    keys = next(iter(data.stream(2, shuffle=False)))["__key__"]
    assert (json.dumps(keys), type(keys)(["a"])) == ('["r0", "r1"]', ["a"])


def test_a_stream_saves_and_loads_the_place_of_the_one_that_was_mapped_from_it(data):
    stream = data.stream(2)
    mapped = stream.map(with_noise).map_batch(dict)
    take(mapped, 5)
    state, rest = saved(stream), plain(mapped)
    assert state["position"] == 10
    stream.load_state_dict(state)
    assert plain(mapped) == rest
    stream.set_epoch(7)
    assert mapped.epoch == 7


def test_a_stream_that_is_read_itself_moves_no_other(data):
    stream = data.stream(2)
    mapped = stream.map(with_noise)
    take(mapped, 5)
    stream.set_epoch(0)
    take(stream, 1)
    assert (saved(stream)["position"], saved(mapped)["position"]) == (2, 10)


def test_a_state_is_refused_where_it_is_in_doubt_whose_is_meant(data):
    stream = data.stream(2)
    take(stream, 1)
    take(stream.map(dict), 3)
    with pytest.raises(InputError, match="that you loop over"):
        stream.state_dict()


@pytest.mark.parametrize("make", [tarlake.zip, lambda one: tarlake.mix([one.map(dict)])])
def test_the_state_of_a_source_resumes_only_its_mix_or_zip(data, make):
    stream = data.stream(2)
    first, resumed = make(stream), make(data.stream(2))
    take(first, 3)
    with pytest.raises(InputError, match="inside a mix or a zip"):
        data.stream(2).load_state_dict(saved(stream))
    resumed.load_state_dict(saved(stream)["read_in"])
    assert plain(resumed) == plain(first)


def test_weights_in_another_unit_resume_a_mix(data):
    def mixed(weights):
        return tarlake.mix([data.stream(4), data.stream(4, seed=1)], weights)

    first, second = mixed([1, 3]), mixed([0.1, 0.3])
    assert saved(first) != saved(second)
    take(first, 3)
    second.load_state_dict(saved(first))
    assert plain(second) == plain(first)


@pytest.mark.parametrize("until", ["shortest", "longest", 4])
def test_set_epoch_finds_the_start_of_a_zips_epoch_after_a_resume_with_another_batch_size(data, until):
    def zipped(size):
        return tarlake.zip(data.stream(size), data[:10].stream(size), until=until)

    def places(feed):
        return [(own["epoch"], own["position"]) for own in saved(feed)["streams"]]

    first, resumed = zipped(4), zipped(5)
    first.set_epoch(2)
    start = places(first)
    take(first, 1)
    resumed.load_state_dict(saved(first))
    take(resumed, 1)
    resumed.set_epoch(2)
    assert places(resumed) == start
    with pytest.raises(InputError, match="another global batch"):
        resumed.set_epoch(1)


@pytest.mark.parametrize(
    "condition",
    [
        "random() < 0.999",
        pl.sql_expr("random() < 0.999"),
        pl.col("n").shuffle() < 99,
        pl.col("n").map_elements(lambda _: random.random() < 0.5, pl.Boolean),
    ],
    ids=["sql", "parsed", "shuffle", "function"],
)
def test_a_filter_that_differs_between_ranks_is_refused(data, condition):
    with pytest.raises(InputError, match="other records on each rank"):
        data.where(condition)


def test_a_filter_with_a_seed_or_with_such_words_in_its_text_is_taken(data):
    assert len(data.where(pl.col("n").shuffle(seed=1) < 5)) == 5
    assert len(data.where("key <> 'random()'").where(pl.col("key") != '"seed":null')) == 24


def test_ranks_are_found_anew_for_each_loop(data, monkeypatch):
    feeds = [stream := data.stream(3), tarlake.mix([stream]), tarlake.zip(stream), stream.map(dict).loader(1)]
    assert [len(feed) for feed in feeds] == [8] * 4
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [len(feed) for feed in feeds] == [4] * 4
    for feed in feeds:
        with pytest.raises(InputError, match="rank is not known"):
            iter(feed)
    monkeypatch.setenv("RANK", "1")
    own = data.stream(3, rank=1, world_size=2)
    expected = [plain(one) for one in (own.map(dict), tarlake.mix([own]), tarlake.zip(own), own)]
    assert [plain(feed) for feed in feeds] == expected


@pytest.mark.parametrize("options", [{"rank": 0}, {"rank": 1}, {"world_size": 2}])
def test_a_rank_or_a_world_size_alone_is_refused_in_a_larger_job(data, monkeypatch, options):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(InputError, match="Pass both"):
        data.stream(**options)
    assert len(numbers_in(data.stream(world_size=1))) == 24


def spawned_rank(rank, folder, data, loader, stream):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    alone = [torch.distributed.new_group([one]) for one in range(2)][rank]
    options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "spawn"}
    feeds = loader, torch.utils.data.DataLoader(stream, **options), data.stream(4, group=alone)
    (folder / str(rank)).write_text(json.dumps([numbers_in(feed) for feed in feeds]))
    torch.distributed.destroy_process_group()


def test_streams_and_loaders_that_are_handed_to_spawned_ranks_split_the_epoch(data, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    loader = data.stream(4).loader(1, multiprocessing_context="fork")
    torch.multiprocessing.spawn(spawned_rank, (tmp_path, data, loader, data.stream(4)), nprocs=2)
    for rank in range(2):
        own = numbers_in(data.stream(4, rank=rank, world_size=2))
        assert json.loads((tmp_path / str(rank)).read_text()) == [own, own, numbers_in(data.stream(4))]
