import os
import threading

import numpy as np
import pytest

import tarlake
from tarlake import DamageError
from tests.support import stored
from tests.support.reading import numbers_in, take, values_of, write_numbers


def flip(url, number, width=4):
    """Change the last byte of a record's values, and give the path of its shard."""
    for shard in stored.manifest(url)["shards"]:
        content = bytearray(stored.read(url, shard["path"]))
        if (
            at := content.find(values := values_of(number, width).tobytes(), content.find(b"r%d." % number))
        ) > 0:
            content[at + len(values) - 1] ^= 1
            stored.replace(url, shard["path"], bytes(content))
            return shard["path"]
    raise AssertionError(number)


def until_error(batches):
    seen = []
    with pytest.raises(DamageError) as caught:  # noqa: PT012
        for batch in batches:
            seen += numbers_in([batch])
    return seen, str(caught.value)


@pytest.mark.parametrize("prefetch", [True, False])
@pytest.mark.parametrize("width", [4, 2000, 40_000])
def test_a_flipped_byte_stops_the_loop_at_its_step_and_names_shard_and_key(url, width, prefetch):
    order = numbers_in(write_numbers(url, 40, width, shard_size="200KB").stream(4))
    path = flip(url, order[21], width)
    stream = tarlake.open(url, cache_dir=f"{os.environ['TARLAKE_CACHE_DIR']}/other").stream(
        4, prefetch=prefetch
    )
    seen, message = until_error(stream)
    assert (seen, stream.state_dict()["position"]) == (order[:20], 20)
    assert path in message
    assert f"'r{order[21]}' fails its checksum" in message
    with pytest.raises(DamageError, match=f"r{order[21]}"):
        tarlake.open(url)[order[21]]


@pytest.mark.parametrize("width", [4, 40_000])
@pytest.mark.parametrize("harm", ["cut", "empty", "delete"])
def test_a_cut_or_missing_shard_is_an_error_that_names_shard_and_key(url, harm, width):
    record = 512 + -(-(128 + 4 * width) // 512) * 512
    data = write_numbers(url, 12, width, shard_size=4 * record + 1024)
    path = stored.manifest(url)["shards"][1]["path"]
    if harm == "delete":
        stored.remove(url, path)
    else:
        stored.replace(url, path, stored.read(url, path)[: 2 * record * (harm == "cut")])
    seen, message = until_error(data.stream(2, shuffle=False))
    assert seen == list(range(6 if harm == "cut" else 4))
    assert path in message
    assert f"'r{len(seen)}'" in message
    assert ("is missing" if harm == "delete" else "past the end") in message


@pytest.mark.parametrize("prefetch", [True, False])
def test_a_shard_that_is_cut_during_the_loop_does_not_kill_the_process(tmp_path, prefetch):
    data = write_numbers(tmp_path / "data", 3000)
    loop = iter(data.stream(1, shuffle=False, prefetch=prefetch))
    take(loop, 3)
    threads = [thread for thread in threading.enumerate() if thread.name == "tarlake-prefetch"]
    assert len(threads) == prefetch
    for thread in threads:
        thread.join(0.5)  # until it has filled its queue
    os.truncate(tmp_path / "data" / stored.manifest(tmp_path / "data")["shards"][0]["path"], 4096)
    assert "past the end" in until_error(loop)[1]


def test_a_window_is_checked_with_the_whole_piece_around_it(tmp_path):
    with tarlake.Writer(tmp_path / "data", timed=["tokens"]) as writer:
        writer.write("text", {"tokens.npy": np.zeros(300_000, np.uint8)})
    with open(tmp_path / "data" / stored.manifest(tmp_path / "data")["shards"][0]["path"], "r+b") as file:
        file.seek(512 + 3 * 65536 + 5)
        file.write(b"\1")
    for size in (10, 20_000):
        windows = tarlake.open(tmp_path / "data").windows(size)
        assert not windows[3 * 65536 - 128 - size]["tokens"].any()
        with pytest.raises(DamageError, match="'text' fails its checksum"):
            windows[3 * 65536 - 127 - size]


def test_a_damaged_index_stops_the_loop_at_its_step(url):
    data = write_numbers(url, 12, shard_size=5 * 1024)
    path = stored.manifest(url)["shards"][2]["index"]["path"]
    stored.replace(url, path, stored.read(url, path)[::-1])
    seen, message = until_error(data.stream(2, shuffle=False))
    assert (seen, path in message) == (list(range(8)), True)


@pytest.mark.parametrize("workers", [0, 2])
def test_skipping_gives_fillers_and_keeps_ranks_in_step(url, workers, caplog):
    data = write_numbers(url, 24, shard_size=5 * 1024)
    flip(url, 1)
    stored.remove(url, stored.manifest(url)["shards"][2]["path"])
    seen, skipped = [], 0
    for rank in range(2):
        stream = data.stream(2, shuffle=False, rank=rank, world_size=2, on_error="skip")
        batches = list(stream.map(lambda e: e | {"loss_mask": True}).loader(workers))
        assert [len(batch["x"]) for batch in batches] == [2] * 6
        assert all(batch["loss_mask"].tolist() == batch["__valid__"].tolist() for batch in batches)
        loader = stream.loader(workers)
        seen, skipped = seen + numbers_in(loader), skipped + loader.metrics()["skipped"]
    assert (sorted(seen), skipped) == ([0, *range(2, 8), *range(12, 24)], 5)
    assert all(f"'r{number}'" in caplog.text for number in (1, 8, 11))


@pytest.mark.parametrize("workers", [0, 2])
def test_skipping_stops_at_its_limit_of_distinct_examples(tmp_path, workers):
    data = write_numbers(url := tmp_path / "data", 20)
    for number in (3, 9, 15):
        flip(url, number)
    within = data.stream(2, on_error="skip", max_skipped=3).loader(workers)
    assert len(numbers_in(within) + numbers_in(within)) == 34
    seen, message = until_error(data.stream(2, shuffle=False, on_error="skip", max_skipped=2).loader(workers))
    assert (seen[-1], "max_skipped=2" in message, "'r15'" in message) == (13, True, True)


def test_damage_in_a_worker_reaches_the_loop_as_it_is(tmp_path):
    data = write_numbers(tmp_path / "data", 20)
    flip(tmp_path / "data", 9)
    seen, message = until_error(data.stream(2, shuffle=False).loader(2))
    assert (seen, message.startswith("The shard"), "'r9'" in message) == (list(range(8)), True, True)
