import gc
import json
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch

import tarlake
from tarlake import InputError
from tests.support import stored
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
    return write_numbers(tmp_path_factory.mktemp("stream") / "data", 103, shard_size="16KB")


def test_unshuffled_ranks_take_contiguous_slices(data):
    ranks = [
        [batch["__index__"].tolist() for batch in data[:11].stream(4, 0, False, False, r, 2)] for r in (0, 1)
    ]
    assert ranks == [[[0, 1, 2, 3], [8, 9]], [[4, 5, 6, 7], [10]]]


def test_each_loop_is_the_rest_of_an_epoch_and_then_the_next(data):
    stream = data.stream(10)
    epochs = [numbers_in(stream), numbers_in(stream)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(103))
    assert (epochs[0] != epochs[1], len(stream), stream.epoch) == (True, 11, 2)
    stream.set_epoch(0)
    assert numbers_in(take(stream, 3)) + numbers_in(take(stream, 8)) == epochs[0]
    assert numbers_in(stream) == epochs[1]


def test_drop_last_drops_only_a_short_last_step(data):
    assert numbers_in(data.stream(10, drop_last=True)) == numbers_in(data.stream(10))[:100]


def test_a_rank_left_with_nothing_gets_a_flagged_filler(data):
    def with_masks(example):
        return example | {"loss_mask": np.ones(2, bool), "text_loss_mask": np.ones(2)}

    batches = [list(data[:3].stream(2, rank=rank, world_size=4).map(with_masks)) for rank in range(4)]
    assert sorted(number for own in batches for number in numbers_in(own)) == [0, 1, 2]
    flags = [
        [batch[name].any().item() for name in ("__valid__", "loss_mask", "text_loss_mask")]
        for (batch,) in batches
    ]
    assert flags == [[True] * 3] * 3 + [[False] * 3]


def test_rank_and_world_size_come_from_the_environment(data, monkeypatch):
    expected = numbers_in(data.stream(5, rank=1, world_size=3))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert numbers_in(data.stream(5)) == expected
    assert len(numbers_in(data.stream(5, world_size=1))) == 103


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"seed": -1}, {"rank": 2, "world_size": 2}, {"lanes": 0}, {"on_error": "ignore"}],
)
def test_a_bad_setting_is_named(data, options):
    with pytest.raises(InputError, match=next(iter(options))):
        data.stream(**options)


@pytest.mark.parametrize(
    "options", [{}, {"drop_last": True}, {"rank": 1, "world_size": 2}, {"shuffle": False}]
)
def test_a_state_saved_at_any_step_gives_the_same_suffix(data, options):
    check_resumes_at_every_step(lambda: data[:41].stream(5, seed=3, **options).map(with_noise))


@pytest.mark.parametrize(("ranks", "size"), [(1, 7), (3, 2), (4, 5)])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_state_resumes_on_other_ranks_and_batch_sizes(data, ranks, size, shuffle):
    before = [data.stream(5, 9, shuffle, rank=rank, world_size=2) for rank in range(2)]
    seen = [number for stream in before for number in numbers_in(take(stream, 4))]
    state = saved(before[0])
    assert state == saved(before[1])
    assert len(json.dumps(state)) < 1024
    for rank in range(ranks):
        stream = data.stream(size, 9, shuffle, rank=rank, world_size=ranks)
        stream.load_state_dict(state)
        seen += numbers_in(stream)
    assert sorted(seen) == list(range(103))


def test_set_epoch_after_a_load_keeps_the_place_in_that_epoch(data):
    stream, resumed = data.stream(10), data.stream(10)
    stream.set_epoch(4)
    take(stream, 3)
    resumed.load_state_dict(saved(stream))
    resumed.set_epoch(4)
    assert numbers_in(resumed) == numbers_in(stream)


def test_a_state_brings_its_own_shuffle_settings(data, caplog):
    stream, resumed = data.stream(10, seed=5, lanes=8), data.stream(10)
    take(stream, 3)
    resumed.load_state_dict(saved(stream))
    assert numbers_in(resumed) == numbers_in(stream)
    assert "'seed': 5" in caplog.text


def test_a_state_of_order_version_1_resumes_for_ever():
    from tests.support import format1, order_oracle

    state = {
        "order_version": 1,
        "version": 2,
        "fingerprint": "592cd758b85e546cf934333eff9e2a00",
        "seed": 7,
        "shuffle": True,
    }
    state |= {"lanes": 2, "block": 2, "epoch": 3, "position": 5}
    stream = tarlake.open(format1.FOLDER).windows(2, pad=True).stream(99, seed=7, lanes=2)
    stream.load_state_dict(state)
    assert (
        next(iter(stream))["__index__"].tolist()
        == order_oracle.epoch_order(19, 2, 2, order_oracle.hashed(7, 3))[5:]
    )


def test_a_state_is_refused_after_an_append_and_names_the_version_to_open(url):
    stream = write_numbers(url, 20).stream(4)
    take(stream, 2)
    state, rest = saved(stream), numbers_in(stream)
    grown = write_numbers(url, 5, first=20, mode="append").stream(4)
    with pytest.raises(InputError, match=r"tarlake\.open\(.*version=1\)"):
        grown.load_state_dict(state)
    assert len(numbers_in(grown)) == 25
    resumed = tarlake.open(url, version=1).stream(4)
    resumed.load_state_dict(state)
    assert numbers_in(resumed) == rest


def test_a_state_is_refused_on_other_examples_of_the_same_count(data, tmp_path):
    state = saved(data.where("label = 4").stream())
    for other in (data.where("label = 5"), write_numbers(tmp_path / "other", 10)):
        with pytest.raises(InputError, match="other examples"):
            other.stream().load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"order_version": 2}, "Upgrade"),
        ({"position": 104}, "'position' is 104"),
        ({"seed": "1"}, "'seed' is '1'"),
    ],
)
def test_a_spoiled_state_is_refused(data, change, message):
    with pytest.raises(InputError, match=message):
        data.stream().load_state_dict(saved(data.stream()) | change)


def test_a_filter_that_keeps_one_percent_in_one_shard_balances_and_resumes(tmp_path):
    kept = write_numbers(tmp_path / "data", 2000, shard_size="100KB").where("n >= 1210 AND n < 1230")
    ranks = [[numbers_in([batch]) for batch in kept.stream(3, rank=r, world_size=2)] for r in range(2)]
    assert (len(kept), [list(map(len, own)) for own in ranks]) == (20, [[3, 3, 3, 1]] * 2)
    assert sorted(n for own in ranks for batch in own for n in batch) == list(range(1210, 1230))
    check_resumes_at_every_step(lambda: kept.stream(3, rank=1, world_size=2))


def test_a_loop_whose_stream_was_moved_stops(data):
    stream = data.stream(10)
    loop = iter(stream)
    next(loop)
    next(iter(stream))
    with pytest.raises(InputError, match="moved while this loop ran"):
        next(loop)


def test_streaming_leaves_the_global_generators_alone(data):
    before = plain([torch.get_rng_state(), np.random.get_state()[1]])
    assert len(list(data.stream().map(with_noise).loader(num_workers=1))) == 4
    assert plain([torch.get_rng_state(), np.random.get_state()[1]]) == before


def test_breaking_out_leaves_no_thread_descriptor_or_noise(url, capfd):
    data = write_numbers(url, 400, width=2000, shard_size="500KB")

    def in_use():
        gc.collect()
        links = [os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd")]
        return threading.active_count(), sorted(
            link for link in links if "socket:" not in link and "/proc/" not in link
        )

    numbers_in(data.stream())
    before, stream = in_use(), data.stream(1, prefetch=True)
    seen = [number for loop in range(100) for number in numbers_in(take(stream, 1 + loop % 2 * 3))]
    assert seen == numbers_in(data.stream(1))[:250]
    assert in_use() == before
    assert capfd.readouterr().err == ""


# A running thread keeps the script's names until the modules' own are gone.
THREAD = "import threading, time, tarlake\ndef idle(): time.sleep(99)\n"
THREAD += "threading.Thread(target=idle, daemon=True).start()"


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("opening", ["import tarlake", "import torch, tarlake\ndef unused(): pass", THREAD])
def test_a_program_may_end_in_the_middle_of_a_loop(url, opening, steps):
    write_numbers(url, 400, width=2000, shard_size="500KB")
    code = f"{opening}\nloop = iter(tarlake.open({url!r}).stream(2, prefetch=True))"
    code += f"\nimport time\nfor _ in range({steps}): next(loop); time.sleep(0.01)"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_more_shards_than_descriptors_can_be_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("tarlake.readers.fetch.files._MOST_DESCRIPTORS", 3)
    monkeypatch.setattr("tarlake.readers.fetch.files._MOST_MAPPINGS", 3)
    monkeypatch.setattr("tarlake.readers.fetch.reader._TABLE_BYTES", 1)
    data = write_numbers(tmp_path / "data", 1200, shard_size="20KB")
    assert sorted(numbers_in(data.stream(50))) == list(range(1200))


def repeat_shards(url, times):
    """Make the only shard stand for that many, as if they had been appended."""
    manifest = stored.manifest(url)
    (shard,) = manifest["shards"]
    manifest["shards"] += [shard | {"continues": bool(shard["rows"])}] * (times - 1)
    stored.replace(url, "_manifests/00000001.json", stored.sealed(manifest))


def test_a_billion_windows_need_no_list_of_them(tmp_path):
    tokens = np.random.default_rng(0).integers(0, 256, 10**6, np.uint8)
    with tarlake.Writer(tmp_path / "data", timed=["tokens"]) as writer:
        writer.write("text", {"tokens.npy": tokens}, sequence="text")
    repeat_shards(tmp_path / "data", 1001)
    tracemalloc.start()
    windows = tarlake.open(tmp_path / "data").windows(129)
    batch = next(iter(windows.stream()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(windows) == 1001 * 10**6 - 128
    assert peak < 50 << 20
    np.testing.assert_array_equal(
        batch["tokens"], tokens[(batch["__index__"].numpy()[:, None] + np.arange(129)) % 10**6]
    )


def test_a_resume_among_a_billion_records_loads_only_the_indexes_it_needs(tmp_path, monkeypatch):
    write_numbers(tmp_path / "data", 10_000)
    repeat_shards(tmp_path / "data", 100_000)
    opened, open_index = [], tarlake.manifests.index.Index.open
    monkeypatch.setattr(
        tarlake.manifests.index.Index, "open", lambda *of: opened.append(of) or open_index(*of)
    )
    stream = tarlake.open(tmp_path / "data").stream()
    stream.load_state_dict(saved(stream) | {"position": 9 * 10**8})
    (batch,) = take(stream, 1)
    assert numbers_in([batch]) == (batch["__index__"] % 10_000).tolist()
    assert 32 <= len(opened) < 1000
