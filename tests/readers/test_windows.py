import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tarlake
from tarlake import InputError
from tarlake.manifests import index_builder
from tests.support.reading import plain, write_sequences

SEQUENCES = st.lists(st.lists(st.integers(0, 7), min_size=1, max_size=4), min_size=1, max_size=6)


def brute_force(sequences, n, stride, step, pad, episodes=None):
    """Each window's values of the field `a`, and which of them are padding."""
    windows = []
    for number, records in enumerate(sequences):
        rows = [1000 * number + row for row in range(sum(records))]
        for start in range(0, len(rows), stride):
            places = [start + k * step for k in range(n)]
            if (pad or places[-1] < len(rows)) and (episodes is None or number in episodes):
                windows.append(
                    ([rows[min(p, len(rows) - 1)] for p in places], [p >= len(rows) for p in places])
                )
    return windows


def check(data, expected, pad, whole=True):
    batches = list(data.stream(5, seed=1))
    found = {i: (batch, at) for batch in batches for at, i in enumerate(batch["__index__"].tolist())}
    assert sorted(found) == list(range(len(expected))) == list(range(len(data)))
    for i, ((rows, is_pad), example) in enumerate(zip(expected, data)):
        batch, at = found[i]
        assert (rows == batch["a"][at].numpy().T).all()
        assert batch["b"][at].tolist() == ([-row for row in rows] if whole else -rows[0])
        assert batch["txt"][at] == example["txt"] == f"s{rows[0] // 1000}"
        assert example["a"].tolist() == batch["a"][at].tolist()
        assert ("a_is_pad" in batch, "b_is_pad" in batch) == (pad, pad and whole)
        assert not pad or batch["a_is_pad"][at].tolist() == example["a_is_pad"].tolist() == is_pad


@settings(max_examples=80)
@given(
    sequences=SEQUENCES,
    shape=st.tuples(st.integers(1, 6), st.integers(1, 4), st.integers(1, 3), st.booleans()),
    width=st.sampled_from([2, 3000]),
    shard_size=st.sampled_from([1, 10_000, 1 << 20]),
    whole=st.booleans(),
    episodes=st.none() | st.sets(st.integers(0, 5), min_size=1),
)
def test_windows_equal_a_brute_force_list(
    tmp_path_factory, sequences, shape, width, shard_size, whole, episodes
):
    n, stride, step, pad = shape
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_builder, "GROUP_RECORDS", 3)
        data = write_sequences(tmp_path_factory.mktemp("w") / "data", sequences, width, shard_size=shard_size)
    if episodes is not None:
        data = data.where(f"episode IN ({', '.join(map(str, episodes))})")
    expected = brute_force(sequences, n, stride, step, pad, episodes)
    if len(data) and not expected:
        with pytest.raises(InputError, match="A window covers"):
            data.windows(n, stride, step, pad)
    else:
        check(data.windows(n if whole else {"a": n}, stride, step, pad), expected, pad, whole)


@pytest.mark.parametrize(("width", "stride", "step"), [(2, 1, 1), (9000, 2, 2), (150_000, 3, 1)])
def test_windows_stream_from_an_object_store(bucket, monkeypatch, width, stride, step):
    monkeypatch.setattr("tarlake.readers.streams.backend._TINY_DATASET_BYTES", 0)
    sequences = [[3, 0, 4], [2], [5, 5]]
    data = write_sequences(f"{bucket}/data", sequences, width, shard_size=10_000)
    check(data.windows(3, stride, step, pad=True), brute_force(sequences, 3, stride, step, True), True)


def test_slices_and_filters_of_windows_keep_their_numbering(tmp_path):
    sequences = [[4, 4], [3], [6, 1]]
    windows = write_sequences(tmp_path / "data", sequences).windows(2)
    expected = brute_force(sequences, 2, 1, 1, False)
    check(windows[3:14:2][1:], expected[3:14:2][1:], False)
    check(windows.where("episode != 1"), brute_force(sequences, 2, 1, 1, False, {0, 2}), False)
    check(windows[2:].partition(1, 2), expected[2:][6:], False)
    with pytest.raises(InputError, match="Call `where` first"):
        windows[3:].where("episode = 0")


def test_a_single_sequence_is_partitioned_by_rows_with_the_remainder_last(tmp_path):
    data = write_sequences(tmp_path / "data", [[7, 7, 7, 2]], shard_size=8000)
    for part, rows in enumerate([range(5), range(5, 10), range(10, 15), range(15, 23)]):
        own = data.partition(part, 4)
        assert [row for example in own for row in (-example["b"]).tolist()] == list(rows)
        assert [example["a"][:, 0].tolist() for example in own.windows(3)] == [
            [r, r + 1, r + 2] for r in rows[:-2]
        ]
        assert plain(data.windows(3).partition(part, 4)) == plain(own.windows(3))
    assert (-data.partition(3, 4).partition(1, 2)[0]["b"]).tolist() == [19, 20]
    with pytest.raises(InputError, match=r"this part has only 5.*fewer parts"):
        data.partition(0, 4).windows(6)


def test_several_sequences_are_partitioned_whole(tmp_path):
    data = write_sequences(tmp_path / "data", [[2, 2], [1], [3, 3, 3], [2], [1, 1]], shard_size=8000)
    parts = [[example["__key__"] for example in data.partition(part, 2)] for part in range(2)]
    assert parts == [["s0-0", "s0-1", "s1-0"], ["s2-0", "s2-1", "s2-2", "s3-0", "s4-0", "s4-1"]]
    with pytest.raises(InputError, match="Cannot cut 5 sequences into 6 parts"):
        data.partition(0, 6)


def test_sequences_too_short_for_a_window_are_reported(tmp_path, caplog):
    assert len(write_sequences(tmp_path / "data", [[5], [2], [1]]).windows(4)) == 2
    assert "2 of 3 sequences" in caplog.text


def test_encoded_frames_are_read_one_by_one(url):
    frames = np.random.default_rng(0).integers(0, 256, (9, 6, 8, 3), np.uint8)
    with tarlake.Writer(url, timed=["camera"]) as writer:
        writer.write("a", {"camera.png": frames[:4]}, sequence="run")
        writer.write("b", {"camera.png": frames[4:]}, sequence="run")
    data = tarlake.open(url)
    for step in (1, 3):
        (batch,) = data.windows(3, step=step, pad=True).stream(9, shuffle=False)
        np.testing.assert_array_equal(
            batch["camera"], frames[np.minimum(np.arange(9)[:, None] + np.arange(3) * step, 8)]
        )
    (batch,) = data.stream(2, shuffle=False)
    assert batch["camera_length"].tolist() == [4, 5]
    np.testing.assert_array_equal(batch["camera"], [[*frames[:4], 0 * frames[0]], frames[4:]])


@pytest.mark.parametrize(
    ("take", "message"),
    [
        (lambda data: data.windows(0), "length must be a whole number"),
        (lambda data: data.windows(2, stride=0), "stride must be"),
        (lambda data: data.windows({"txt": 2}), "The timed fields are 'a', 'b'"),
        (lambda data: data.windows(2).windows(2), "already"),
        (lambda data: data.windows(9), "longest sequence has only 4"),
        (lambda data: data.windows(2)["s0-0"], "no key"),
    ],
)
def test_impossible_windows_are_refused(tmp_path, take, message):
    with pytest.raises(InputError, match=message):
        take(write_sequences(tmp_path / "data", [[4]]))


def test_a_pad_mask_never_hides_a_field(tmp_path):
    with tarlake.Writer(tmp_path / "data", timed=["a", "a_is_pad"]) as writer:
        writer.write("k", {"a.npy": np.zeros(3), "a_is_pad.npy": np.ones(3, bool)})
    with pytest.raises(InputError, match=r"'a_is_pad'.*select"):
        tarlake.open(tmp_path / "data").windows(2, pad=True)
