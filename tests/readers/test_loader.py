import multiprocessing
import os
import signal
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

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

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("loader") / "data", 43, shard_size="16KB")


def stream_of(data):
    return data.stream(5, seed=2).map(with_noise)


def epochs_of(data, count=2):
    stream = stream_of(data)
    return [plain(stream) for _ in range(count)]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_give_the_same_batches_after_the_parent_has_read_and_queried(bucket, method):
    multiprocessing.set_forkserver_preload(["tarlake.readers.streams.stream"])
    data = write_numbers(f"{bucket}/data", 60, shard_size="16KB").where("label < 8")
    assert data["r11"]["x"][0] == 11_000
    expected = epochs_of(data)
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    loader = stream_of(data).loader(**options)
    assert [plain(loader), plain(loader)] == expected

    torchs = DataLoader(stream := stream_of(data), batch_size=None, **options)
    for epoch in (1, 0):
        stream.set_epoch(epoch)
        assert plain(torchs) == expected[epoch]


@pytest.mark.parametrize("options", [{}, {"num_workers": 3}, {"num_workers": 12, "prefetch_factor": 1}])
def test_any_number_of_workers_gives_the_same_epochs(data, options):
    loader = stream_of(data).loader(**options)
    assert [plain(loader), plain(loader)] == epochs_of(data)
    assert (len(loader), loader.epoch) == (9, 2)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_state_counts_what_the_loop_received_and_not_what_was_prefetched(data, persistent):
    check_resumes_at_every_step(lambda: stream_of(data[:13]).loader(2, persistent_workers=persistent))
    loader = stream_of(data).loader(2, persistent_workers=persistent)
    assert plain(take(loader, 1) + take(loader, 3) + list(loader)) == epochs_of(data)[0]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seeds_torch", [False, True])
def test_in_a_plain_dataloader_epochs_follow_by_themselves(data, persistent, seeds_torch):
    stream, expected = stream_of(data), epochs_of(data, 4)
    loader = DataLoader(stream, batch_size=None, num_workers=2, persistent_workers=persistent)

    def loop(count=None):
        if seeds_torch:
            torch.manual_seed(0)
        return plain(take(loader, count))

    assert [loop(), loop(1), loop()] == [expected[0], expected[1][:1], expected[2]]
    with pytest.raises(InputError, match=r"stream\.loader\(\)"):
        stream.state_dict()
    stream.set_epoch(1)
    assert [loop(), loop(), plain(stream)] == expected[1:]


def slow_second_worker(number):
    time.sleep(number / 2)


def test_a_worker_that_is_late_for_a_loop_changes_no_later_one(data):
    stream, expected = stream_of(data), epochs_of(data)
    options = {"num_workers": 2, "persistent_workers": True, "worker_init_fn": slow_second_worker}
    loader = DataLoader(stream, batch_size=None, **options)
    take(loader, 1)
    stream.set_epoch(0)
    assert [plain(loader), plain(loader)] == expected


def test_dataloaders_with_other_workers_take_the_epochs_in_turn(data):
    stream = stream_of(data)
    loops = [plain(DataLoader(stream, batch_size=None, num_workers=workers)) for workers in (1, 3, 2)]
    assert loops == epochs_of(data, 3)


def test_a_loader_goes_on_after_a_persistent_worker_is_killed(data):
    def with_pid(batch):
        return batch, os.getpid()

    loader, seen = stream_of(data).map_batch(with_pid).loader(2, persistent_workers=True), []
    with pytest.raises((RuntimeError, OSError, EOFError)):  # noqa: PT012
        for batch, pid in loader:
            seen.append(batch)
            if len(seen) == 1:
                os.kill(pid, signal.SIGKILL)
    assert plain(seen + [batch for batch, _ in loader]) == epochs_of(data)[0]


def test_a_plain_dataloader_goes_on_from_a_loaded_state(data):
    stream, resumed = stream_of(data), stream_of(data)
    take(stream, 4)
    resumed.load_state_dict(saved(stream))
    assert plain(DataLoader(resumed, batch_size=None, num_workers=2)) == epochs_of(data)[0][4:]


def test_a_dataloader_that_batches_again_is_refused(data):
    with pytest.raises(InputError, match="batch_size=None"):
        next(iter(DataLoader(data.stream(5), batch_size=2)))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("step", [0, 3, 4, 9])
def test_a_stateful_dataloader_resumes(data, workers, step):
    def make():
        stream = stream_of(data)
        return stream, StatefulDataLoader(stream, batch_size=None, num_workers=workers)

    expected, (stream, loader) = epochs_of(data, 3), make()
    stream.set_epoch(1)
    assert plain(take(loader, step)) == expected[1][:step]
    stream, resumed = make()
    resumed.load_state_dict(loader.state_dict())
    assert plain(resumed) == expected[1][step:]
    assert plain(resumed) == expected[2]
    stream.set_epoch(0)
    assert plain(resumed) == expected[0]


def test_a_stateful_dataloader_refuses_another_global_batch(data):
    loader = StatefulDataLoader(data.stream(5), batch_size=None, num_workers=1)
    take(loader, 3)
    resumed = StatefulDataLoader(data.stream(4), batch_size=None, num_workers=1)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(InputError, match="global batch"):
        list(resumed)


@pytest.mark.parametrize("workers", [0, 1])
def test_every_tensor_is_moved_to_the_device(data, workers):
    loader = tarlake.zip(data.stream(5), data.stream(5)).loader(workers, pin_memory=True, device="meta")
    steps = take(loader, 3)
    assert {batch[name].device.type for step in steps for batch in step for name in ("x", "__valid__")} == {
        "meta"
    }
    assert saved(loader)["step"] == 3


def test_workers_are_forked_from_the_loops_own_thread(data, monkeypatch):
    """Forked from another, they hang once the program has scaled a frame with PyAV."""
    forking = []
    fork = os.fork
    monkeypatch.setattr(os, "fork", lambda: forking.append(threading.current_thread()) or fork())
    take(data.stream(5).loader(1, device="meta", multiprocessing_context="fork"), 1)
    assert forking == [threading.current_thread()]


def test_pinned_batches_on_the_best_device_are_the_same(data, monkeypatch):
    pinned, device = [], "cuda" if torch.cuda.is_available() else "cpu"
    pin = torch.Tensor.pin_memory if device == "cuda" else torch.Tensor.clone
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor) or pin(tensor))
    if device == "cpu":  # so that the pinning thread runs all the same
        monkeypatch.setattr("tarlake.readers.streams.devices.torch.cuda.is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)
    batches = list(stream_of(data).loader(pin_memory=True, device=device))
    assert (plain(batches), batches[0]["x"].device.type) == (epochs_of(data)[0], device)
    assert len(pinned) == 9 * len(["x", "noise", "__index__", "__valid__"])


def test_an_error_in_a_workers_function_reaches_the_loop_at_its_step(data):
    def fail(example):
        return {"y": 1 / (example["__key__"] != "r17")} | example

    loader, seen = data.stream(5, shuffle=False).map(fail).loader(2), []
    with pytest.raises(ZeroDivisionError):  # noqa: PT012
        for batch in loader:
            seen += numbers_in([batch])
    assert (seen, saved(loader)["position"]) == (list(range(15)), 15)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_workers": -1}, "num_workers"), ({"shuffle": True}, "no option"), ({"device": "gpu"}, "device")],
)
def test_a_bad_option_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        data.stream().loader(**options)
