"""Splits, sequences, offsets and renames, against plain loops."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.shards import pictures
from tests.support import http_folder
from tests.support.reading import check_resumes_at_every_step, plain, write_numbers, write_sequences

SEQUENCES = st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=4), min_size=1, max_size=5)
OFFSETS = st.lists(st.integers(-5, 5), min_size=1, max_size=4) | st.just(range(2, -3, -2))


def rows_of(data):
    """The value of each row: 1000 times its sequence's number, plus its own."""
    return [int(-example["b"][0]) for example in data.windows(1)]


def keys_of(data):
    return set(data.index().collect()["key"])


@settings(max_examples=35)
@given(SEQUENCES, OFFSETS, OFFSETS, st.integers(1, 3), st.booleans(), st.sampled_from([2, 3000]))
def test_offsets_equal_a_brute_force_list(tmp_path_factory, sequences, a, b, stride, pad, width):
    data = write_sequences(tmp_path_factory.mktemp("w") / "data", sequences, width, shard_size=50_000)
    expected = []
    for number, records in enumerate(sequences):
        size = sum(records)
        own = [row for row in range(size) if pad or all(0 <= row + one < size for one in (*a, *b))]
        for row in own[::stride]:
            values = [[1000 * number + min(max(row + one, 0), size - 1) for one in each] for each in (a, b)]
            expected.append((*values, [not 0 <= row + one < size for one in a]))
    if not expected:
        with pytest.raises(InputError, match="A window covers"):
            data.windows({"a": a, "b": b}, stride, pad=pad)
        return
    windows = data.windows({"a": a, "b": b}, stride, pad=pad)
    assert len(windows) == len(expected)
    for batch in windows.stream(7, format="numpy"):
        for at, index in enumerate(batch["__index__"]):
            assert batch["a"][at, :, -1].tolist() == expected[index][0]
            assert (-batch["b"][at]).tolist() == expected[index][1]
            assert not pad or batch["a_is_pad"][at].tolist() == expected[index][2]


def test_only_the_frames_asked_for_are_decoded(tmp_path, monkeypatch):
    frames = np.arange(30, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)
    with tarlake.Writer(tmp_path, timed=["camera"]) as writer:
        writer.write("clip", {"camera.png": frames})
    decoded = []
    decode = pictures.decode
    monkeypatch.setattr(pictures, "decode", lambda file: decoded.append(file) or decode(file))
    assert tarlake.open(tmp_path).windows([-10, 0])[5]["camera"][:, 0, 0, 0].tolist() == [5, 15]
    assert len(decoded) == 2


@pytest.mark.parametrize("offsets", [[], [0.5], [-0.1, 0], ["a"], [0, 2**40, 1], range(2**40)])
def test_bad_offsets_are_refused(tmp_path, offsets):
    with pytest.raises(InputError, match="offset"):
        write_sequences(tmp_path, [[5]]).windows({"a": offsets})


def test_a_sequence_comes_whole_from_all_of_its_records(tmp_path):
    data = write_sequences(tmp_path, [[3, 0, 4], [0], [2], [0, 5, 1]], shard_size=1).sequences()
    assert [(-one["b"]).tolist() for one in data] == [
        list(range(7)),
        [],
        [2000, 2001],
        list(range(3000, 3006)),
    ]
    (batch,) = data.stream(4, shuffle=False)
    assert batch["a_length"].tolist() == [7, 0, 2, 6]
    assert batch["txt"] == ["s0", "s1", "s2", "s3"]
    assert data[1]["a"].shape == (0, 2)
    assert rows_of(data[2:3]) == [2000, 2001]
    assert [one["txt"] for one in data.where("episode > 0").partition(1, 2)] == ["s2", "s3"]
    assert len(data[:0]) == 0


def test_no_append_moves_a_sequence_between_parts(tmp_path):
    before = write_sequences(tmp_path, [[2, 1]] * 40).split([0.6, 0.3, 0.1], seed=3)
    with tarlake.Writer(tmp_path, mode="append", timed=["a", "b"]) as writer:
        for number in range(39, 100):
            fields = {"a.npy": np.zeros((2, 2), int), "b.npy": np.zeros(2, int), "txt": ""}
            writer.write(f"s{number}-more", fields, {"episode": number}, sequence=number)
    data = tarlake.open(tmp_path)
    after = data.split([6, 3, 1], seed=3)
    episodes = [set(part.index().collect()["episode"]) for part in after]
    assert sorted(number for own in episodes for number in own) == list(range(100))
    assert sum(map(len, after)) == len(data)
    for old, new in zip(before, after):
        assert keys_of(old) < keys_of(new)
        assert keys_of(tarlake.Dataset(old._view.on(data._view.snapshot))) == keys_of(new)


def test_records_are_split_near_their_shares_and_again_independently(tmp_path):
    data = write_numbers(tmp_path, 2000)
    train, held = data.split([0.8, 0.2])
    assert 340 < len(held) < 460
    assert keys_of(data.split([0.8, 0.2], seed=1)[1]) != keys_of(held)
    assert keys_of(data[500:].split([0.8, 0.2])[1]) == keys_of(held) & keys_of(data[500:])
    assert 0.4 < len(held.split([1, 1])[0]) / len(held) < 0.6
    labels = [set(part.index().collect()["label"]) for part in data.split([1, 1], by="label")]
    assert sorted([*labels[0], *labels[1]]) == list(range(10))
    assert keys_of(train) | keys_of(held) == keys_of(data)


def test_the_draw_of_a_split_is_the_one_that_the_manual_gives(tmp_path):
    def mixed(word):
        word = (word + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    data = write_numbers(tmp_path, 50)
    first = {key for key in keys_of(data) if mixed(mixed(mixed(7)) ^ xxh3_64_intdigest(key.encode())) < 2**62}
    assert keys_of(data.split([0.25, 0.75], seed=7)[0]) == first


def test_stretches_are_whole_and_no_window_leaves_its_part(tmp_path):
    data = write_sequences(tmp_path, [[33, 0, 150, 17, 203], [55]], shard_size=4000)
    parts = data.split([0.7, 0.3], rows=10)
    rows = [rows_of(part) for part in parts]
    assert sorted(rows[0] + rows[1]) == rows_of(data)
    assert not {row // 10 for row in rows[0]} & {row // 10 for row in rows[1]}
    for part, windows, own in zip(parts, data.windows([-2, 0, 1]).split([0.7, 0.3], rows=10), rows):
        expected = [[row - 2, row, row + 1] for row in own if {row - 2, row + 1} <= set(own)]
        assert [(-one["b"]).tolist() for one in windows] == expected
        assert [row for one in part for row in (-one["b"]).tolist()] == own
        assert rows_of(part.where("episode = 1")) == [row for row in own if row >= 1000]
        assert rows_of(part.partition(0, 2)) + rows_of(part.partition(1, 2)) == own
        padded = [one["b_is_pad"][0] for one in part.windows([-1], pad=True)]
        assert padded == [row - 1 not in own for row in own]
    assert rows_of(data[2:].split([0.7, 0.3], rows=10)[1]) == [row for row in rows[1] if row >= 33]
    with tarlake.Writer(tmp_path, mode="append", timed=["a", "b"]) as writer:
        more = np.arange(1055, 1200)
        fields = {"a.npy": np.stack([more, more], 1), "b.npy": -more, "txt": ""}
        writer.write("more", fields, {"episode": 1}, sequence=1)
    held = rows_of(tarlake.open(tmp_path).split([0.7, 0.3], rows=10)[1])
    assert [row for row in held if row < 1055] == rows[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shares": [0.9, 0.1]}, "would be empty.*`rows=`"),
        ({"shares": [1, 1], "rows": 100}, "would be empty.*fewer `rows`"),
        ({"shares": 0.9}, "two or more shares"),
        ({"shares": [1, 0]}, "above 0"),
        ({"shares": [1, 1], "by": "robot"}, "no such metadata.*episode"),
        ({"shares": [1, 1], "rows": 0}, "rows"),
    ],
)
def test_a_bad_split_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        write_sequences(tmp_path, [[5, 5]]).split(**arguments)


VIEWS = {
    "sequences": lambda data: data.sequences(),
    "offsets": lambda data: data.split([1, 1])[0].windows({"a": [-9, 0, 1], "b": [4]}, 3, pad=True),
    "stretches": lambda data: data.split([1, 1], rows=7)[1].rename({"a": "c"}).windows([-3, 0]),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_the_same_from_stores_on_ranks_in_a_mix_and_resumed(tmp_path, bucket, view):
    sequences = [[9, 8], [4], [11, 0, 6], [13], [7], [5, 5]]
    local = view(write_sequences(tmp_path / "data", sequences, 3000, shard_size=400_000))
    expected = plain(local.stream(4).map(narrow))
    remote = view(write_sequences(f"{bucket}/data", sequences, 3000, shard_size=400_000))
    assert plain(remote.stream(4).map(narrow)) == expected
    with http_folder.serve(tmp_path) as address:
        assert plain(view(tarlake.open(f"{address}/data")).stream(4).map(narrow)) == expected
    streams = [pickle.loads(pickle.dumps(remote)).stream(2, rank=rank, world_size=3) for rank in range(3)]
    seen = [
        int(index) for one in streams for batch in one for index in batch["__index__"][batch["__valid__"]]
    ]
    assert sorted(seen) == list(range(len(local)))
    small = view(write_sequences(tmp_path / "small", sequences))
    check_resumes_at_every_step(lambda: tarlake.mix([small.stream(16), small.stream(16, seed=1)]))


def narrow(example):
    return {name: value[..., :2] if name in "ac" else value for name, value in example.items()}


def test_a_state_is_refused_on_another_part_kind_or_offset(tmp_path):
    data = write_sequences(tmp_path, [[40]])
    views = [data, data.sequences(), *data.split([1, 1], rows=5), data.windows([-1, 0]), data.windows(2)]
    for view, other in pairwise(views):
        with pytest.raises(InputError, match="other examples"):
            other.stream().load_state_dict(view.stream().state_dict())


def test_a_renamed_field_has_its_masks_and_statistics_under_the_new_name(tmp_path):
    data = write_sequences(tmp_path, [[3, 4]], stats=["a", "b"])
    swapped = data.rename({"a": "b", "b": "a"})
    assert swapped[1]["a"].tolist() == [-3, -4, -5, -6]
    assert (swapped.schema["b"].shape, swapped.stats["a"]["min"]) == ((None, 2), -6)
    assert next(iter(swapped.stream(2, shuffle=False)))["a_length"].tolist() == [3, 4]
    renamed = swapped.select("a", "episode").rename({"a": "state", "episode": "b"})
    stream = renamed.windows({"state": [-1, 0]}, pad=True).stream(7, shuffle=False)
    (batch,) = stream.map(T.Normalize("state", "minmax"))
    assert [name for name in batch if name[0] != "_"] == ["state", "state_is_pad", "b"]
    np.testing.assert_allclose(batch["state"][:, 1], np.linspace(1, -1, 7), atol=1e-6)
    for names, message in [({"a": "b"}, "Two fields"), ({"c": "d"}, "has"), ({"a": "b_length"}, "would add")]:
        with pytest.raises(InputError, match=message):
            data.rename(names)
    with pytest.raises(InputError, match="renamed: select 'c'"):
        data.rename({"a": "c"}).select("a")


def test_statistics_are_json_and_arrays(tmp_path):
    stats = write_sequences(tmp_path, [[3, 4]], stats=["a", "b"]).stats
    for options in ({}, {"indent": 1, "sort_keys": True}):
        loaded = json.loads(json.dumps(pickle.loads(pickle.dumps(stats)), **options))
        assert (loaded["a"]["mean"], loaded["b"]["count"], loaded["b"]["std"]) == ([3, 3], 7, 2)
    assert torch.from_numpy(stats["a"]["std"]).tolist() == [2, 2]
    listed = {name: {key: value.tolist() for key, value in own.items()} for name, own in stats.items()}
    assert listed == loaded
    mean = dict(stats["a"].items())["mean"]
    assert (mean * 2 + mean).tolist() == [9, 9]
    assert mean[None].shape == (1, 2)
    assert torch.tensor(mean).tolist() == [3, 3]
