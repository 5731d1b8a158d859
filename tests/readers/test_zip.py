import pytest

import tarlake
from tarlake import InputError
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
    return write_numbers(tmp_path_factory.mktemp("zip") / "data", 100)


def streams(data, size=4, **options):
    """Of 3 and of 22 steps, at the size 4."""
    return [part.stream(size, **options).map(with_noise) for part in (data[:11], data[12:])]


def endless(stream):
    while True:
        yield from stream


@pytest.mark.parametrize(("until", "steps"), [("shortest", 3), ("longest", 22), (30, 30)])
@pytest.mark.parametrize("workers", [0, 2])
def test_each_stream_goes_on_into_its_own_next_epoch(data, until, steps, workers):
    loader = tarlake.zip(*streams(data), until=until).loader(workers)
    epochs = [list(loader) for _ in range(3)]
    assert [len(loader), *map(len, epochs)] == [steps] * 4
    assert type(epochs[0][0]) is tuple
    expected = take(zip(*map(endless, streams(data))), 3 * steps)
    assert plain([step for epoch in epochs for step in epoch]) == plain(expected)


@pytest.mark.parametrize("workers", [0, 2])
def test_breaking_out_of_three_loops_replays_nothing(data, workers):
    loader = tarlake.zip(*streams(data), until="longest").loader(workers)
    steps = [step for _ in range(3) for step in take(loader, 5)]
    assert plain(steps) == plain(take(zip(*map(endless, streams(data))), 15))


@pytest.mark.parametrize("until", ["shortest", 7])
def test_a_zip_resumes_at_every_step(data, until):
    check_resumes_at_every_step(lambda: tarlake.zip(*streams(data, drop_last=True), until=until), epochs=3)


def test_set_epoch_goes_where_whole_loops_would(data):
    looped, jumped = (tarlake.zip(*streams(data), until=5) for _ in range(2))
    epochs = [plain(looped) for _ in range(4)]
    for epoch in (3, 1, 1, 0):
        jumped.set_epoch(epoch)
        assert plain(jumped) == epochs[epoch]


def test_a_zip_resumes_on_other_ranks_and_batch_sizes(data):
    before = tarlake.zip(*streams(data), until="longest")
    seen = numbers_in(long for _, long in take(before, 5))
    for rank in range(3):
        resumed = tarlake.zip(*streams(data, 3, rank=rank, world_size=3), until="longest")
        resumed.load_state_dict(saved(before))
        seen += numbers_in(long for _, long in resumed)
    assert sorted(seen) == list(range(12, 100))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: tarlake.zip(*streams(data), until="never"), "until is 'never'"),
        (lambda data: tarlake.zip(*streams(data), until=0), "until"),
        (lambda data: tarlake.zip(*streams(data, 50, drop_last=True)), "Stream 0 .* no batch"),
        (lambda data: tarlake.zip(data), r"\.stream\("),
        (
            lambda data: tarlake.zip(data.stream()).load_state_dict(saved(tarlake.zip(*streams(data)))),
            "zip of 2 streams",
        ),
    ],
)
def test_a_bad_zip_is_explained(data, build, message):
    with pytest.raises(InputError, match=message):
        build(data)
