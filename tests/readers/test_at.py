"""`stream.at`: any step's batch, by itself."""

import pytest

import tarlake
from tarlake import InputError
from tests.support.reading import plain, saved, take, with_noise, write_numbers


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("at") / "data", 50)


def mixed(data, **options):
    streams = [part.stream(4, rank=1, world_size=2).map(with_noise) for part in (data[:43], data[43:])]
    return tarlake.mix(streams, {0: [3, 1], 60: [1, 2]}, 45, **options)


STREAMS = {
    "a rank with a filler": lambda data: data.stream(8, rank=2, world_size=3).map(with_noise),
    "drop_last": lambda data: data.stream(8, shuffle=False, drop_last=True).map(with_noise),
    "restart": lambda data: data.stream(16, restart=True).map(with_noise),
    "buckets": lambda data: data.stream(16, bucket_by="x").map(with_noise),
    "mix": mixed,
    "alternate": lambda data: mixed(data, alternate=True),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_step_is_the_batch_that_the_loop_gave_counted_from_any_epoch(data, name):
    stream = STREAMS[name](data)
    epochs = [plain(stream) for _ in range(3)]
    for epoch in (0, 2):
        batches = [batch for own in epochs[epoch:] for batch in own]
        assert [plain(stream.at(step, epoch)) for step in range(len(batches))] == batches


def test_it_moves_and_counts_nothing_even_inside_a_loop(data):
    stream = data.stream(8)
    loop = iter(stream)
    take(loop, 2)
    before = saved(stream), stream.metrics()
    stream.at(5)
    assert (saved(stream), stream.metrics()) == before
    assert plain(loop) == plain(data.stream(8))[2:]


def test_a_far_step_is_that_of_a_stream_which_resumes_there(data):
    stream = mixed(data)
    epoch, step = divmod(10_000_000, len(stream))
    resumed = mixed(data)
    resumed.set_epoch(epoch)
    assert plain(stream.at(10_000_000)) == plain(resumed)[step]


def test_a_remote_step_fetches_its_own_records_alone(bucket, proxy):
    write_numbers(f"{bucket}/data", 200, width=10_000)
    stream = tarlake.open(f"{bucket}/data", storage_options=proxy.options).stream(2)
    assert len(stream.at(70)["__key__"]) == 2
    assert 2 * 40_000 <= proxy.shard_bytes < 5 * 40_000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.stream().at(-1), "step must be a whole number"),
        (lambda data: data.stream().at(0, 0.5), "epoch must be a whole number"),
        (lambda data: data.stream(64, drop_last=True).at(0), "no batch"),
    ],
)
def test_a_step_that_does_not_exist_is_refused(data, call, message):
    with pytest.raises(InputError, match=message):
        call(data)


@pytest.mark.parametrize("options", [{}, {"restart": True}, {"shuffle": False}, {"drop_last": True}])
def test_a_zip_gives_the_batches_of_any_step(tmp_path, options):
    numbers = write_numbers(tmp_path / "numbers", 22)
    zipped = tarlake.zip(numbers[:9].stream(3, **options), numbers.stream(4, **options), until=4)
    steps = [[batch["__key__"] for batch in batches] for _ in range(3) for batches in zipped]
    assert [[batch["__key__"] for batch in zipped.at(step)] for step in range(12)] == steps
    assert [batch["__key__"] for batch in zipped.at(1, epoch=2)] == steps[9]


def test_a_zip_that_was_resumed_with_another_batch_refuses(tmp_path):
    numbers = write_numbers(tmp_path / "numbers", 22)
    zipped = tarlake.zip(numbers.stream(3), numbers.stream(4))
    next(iter(zipped))
    other = tarlake.zip(numbers.stream(5), numbers.stream(4))
    other.load_state_dict(zipped.state_dict())
    with pytest.raises(InputError, match="another global batch"):
        other.at(0)
