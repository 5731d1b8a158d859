import shutil

import numpy as np
import pytest

import tarlake
from tests.cli.commands import info, run
from tests.lake.records import key, numbers, write
from tests.support import format1, format_reader, stored
from tests.support.writing import problems, write_keys


def test_small_shards_are_joined_and_full_ones_stay(url):
    write(url, range(20))
    for number in range(20, 26):
        write(url, [number])
    full = info(url)["shards"][0]
    assert tarlake.compact(url, "64KB") == 8
    assert [shard == full for shard in info(url)["shards"]] == [True, False]
    assert stored.keys(url) == [key(number) for number in range(26)]
    assert tarlake.compact(url, "64KB") == 8


def test_every_codec_comes_through_unchanged(tmp_path):
    shutil.copytree(format1.FOLDER, tmp_path, dirs_exist_ok=True)
    stats = stored.manifest(tmp_path)["stats"]
    members = stored.records(tmp_path)
    tarlake.compact(tmp_path)
    np.testing.assert_equal(list(format_reader.read_records(tmp_path)), format1.RECORDS)
    assert (stored.records(tmp_path), stored.manifest(tmp_path)["stats"]) == (members, stats)
    assert len(info(tmp_path)["shards"]) == 1


def test_each_layout_is_kept_and_no_shard_gets_a_key_twice(tmp_path):
    for at, grouped in enumerate([False, False, True, True]):
        write(tmp_path / "mixed", [at], grouped=grouped)
    tarlake.compact(tmp_path / "mixed")
    assert [name[:6] for name in stored.keys(tmp_path / "mixed")] == [key(0), key(1), "group-"]
    assert numbers(tmp_path / "mixed") == [0, 1, 2, 3]
    for keys in ("ab", "bc"):
        write_keys(tmp_path / "twice", keys, "append")
    assert tarlake.compact(tmp_path / "twice") == 2
    assert stored.orphans(tmp_path / "twice") == []


@pytest.mark.parametrize(
    ("shape", "timed", "label"),
    [((), False, "x.npy"), ((4,), False, "x.npy.gz"), ((2, 4), False, "x.npy"), ((3,), True, "x.npy")],
)
def test_statistics_become_those_of_the_records_that_are_left(tmp_path, shape, timed, label):
    arrays = np.random.default_rng(0).normal(size=(50, *shape))
    with tarlake.Writer(tmp_path, timed=["x"] * timed, stats=["x"], shard_size="32KB") as writer:
        for number, array in enumerate(arrays):
            writer.write(key(number), {label: array}, {"number": number})
    tarlake.delete(tmp_path, "number < 10")
    tarlake.compact(tmp_path, "32KB")
    left = arrays[10:].reshape(-1, *shape[timed:][-1:])
    stats = tarlake.open(tmp_path).stats["x"]
    for name, value in {"mean": left.mean(0), "std": left.std(0), "min": left.min(0)}.items():
        np.testing.assert_allclose(stats[name], value, strict=True)
    assert (stats["q99"] >= np.quantile(left, 0.98, axis=0, method="lower")).all()


def test_damage_is_never_given_a_new_checksum_and_can_be_deleted(tmp_path):
    write(tmp_path, [0, 1])
    write(tmp_path, [2])
    path = stored.manifest(tmp_path)["shards"][0]["path"]
    stored.replace(tmp_path, path, stored.read(tmp_path, path).replace(b"of <1>", b"of <7>"))
    with pytest.raises(tarlake.DamageError, match=key(1)):
        tarlake.compact(tmp_path)
    assert stored.orphans(tmp_path) == []
    tarlake.delete(tmp_path, keys=problems(tmp_path)[0].keys)
    tarlake.compact(tmp_path)
    assert (numbers(tmp_path), problems(tmp_path)) == ([0, 2], [])


VIEWS = {
    "records": lambda data: data.where("part != 1"),
    "windows": lambda data: data.windows(3),
    "sequences and stretches": lambda data: data.split([3, 1], rows=5)[0].sequences(),
    "rows of one sequence": lambda data: data.where("part = 2").partition(1, 2).windows(2),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_state_resumes_to_the_same_batches_after_compact_annotate_tag_and_copy(tmp_path, view):
    url = tmp_path / "data"
    with tarlake.Writer(url, timed=["x"], shard_size="8KB") as writer:
        for number in range(30):
            writer.write(
                key(number), {"x.npy": np.arange(4) + 4 * number}, {"part": number // 10}, number // 10
            )
    tarlake.delete(url, keys=[key(0), key(6), key(7), key(13)])

    def stream(url):
        return view(tarlake.open(url)).stream(2, seed=3, format="numpy")

    first = stream(url)
    next(iter(first))
    state = first.state_dict()
    expected = list(first)
    assert len(expected) >= 3
    tarlake.compact(url)
    tarlake.annotate(url, {"key": [key(1)], "score": [1]})
    tarlake.tag(url, "run")
    tarlake.copy(tarlake.open(url), tmp_path / "copy")
    run("gc", url, "--keep", 1, "--yes")
    for place in (url, tmp_path / "copy"):
        resumed = stream(place)
        resumed.load_state_dict(state)
        np.testing.assert_equal(list(resumed), expected)
    tarlake.delete(url, keys=key(29))
    with pytest.raises(tarlake.InputError, match="examples differ"):
        stream(url).load_state_dict(state)


def test_a_state_is_refused_where_a_compaction_changed_what_normalize_scales_by(tmp_path):
    with tarlake.Writer(tmp_path, stats=["x"]) as writer:
        for number in range(12):
            writer.write(key(number), {"x.npy": np.full(2, float(number))})
    tarlake.delete(tmp_path, keys=key(11))
    before = tarlake.open(tmp_path)

    def stream(**options):
        normalize = tarlake.transforms.Normalize(["x"], "minmax", **options)
        return tarlake.open(tmp_path).stream(2, format="numpy").map(normalize)

    first = stream()
    next(iter(first))
    state = first.state_dict()
    expected = list(first)
    tarlake.compact(tmp_path)
    with pytest.raises(tarlake.InputError, match="other statistics"):
        stream().load_state_dict(state)
    resumed = stream(stats=before.stats)
    resumed.load_state_dict(state)
    np.testing.assert_equal(list(resumed), expected)
    del state["scales"]
    stream().load_state_dict(state)


def test_no_delete_or_compaction_moves_a_row_to_another_part_of_a_split(tmp_path):
    with tarlake.Writer(tmp_path, timed=["x"], shard_size="8KB") as writer:
        for number in range(40):
            writer.write(key(number), {"x.npy": np.arange(3) + 3 * number}, sequence="corpus")

    def held_out():
        return {
            int(example["x"][0]) for example in tarlake.open(tmp_path).split([1, 1], rows=7)[1].windows(1)
        }

    expected = held_out()
    for number in (0, 13, 14, 30, 39):
        tarlake.delete(tmp_path, keys=key(number))
        tarlake.compact(tmp_path, "8KB")
        expected -= set(range(3 * number, 3 * number + 3))
        assert held_out() == expected
    writer = tarlake.Writer(tmp_path, "append", continue_sequence=True)
    with pytest.raises(tarlake.InputError, match="that a delete or a copy has ended"), writer:
        writer.write("more", {"x.npy": np.arange(3)}, sequence="corpus")


def test_the_names_of_sequences_outlast_the_last_that_has_two_records(tmp_path):
    with tarlake.Writer(tmp_path) as writer:
        for name, sequence in {"a": "s", "b": "s", "c": None}.items():
            writer.write(name, {"txt": name}, sequence=sequence)
    tarlake.delete(tmp_path, keys="a")
    tarlake.compact(tmp_path)
    assert tarlake.open(tmp_path).index().collect().rows() == [("b", "s"), ("c", None)]


def test_grouped_arrays_keep_their_values_and_metadata_and_their_damage_is_found(tmp_path):
    values = np.arange(3000 * 2, dtype=np.int32).reshape(3000, 2)
    for own in (np.arange(2000), np.arange(2999, 1999, -1), np.array([5])):
        with tarlake.Writer(tmp_path, "append", timed=["x"], grouped=True) as writer:
            fields = {"x.npy": values[own], "half.npy": own / 2}
            writer.write_batch(list(map(key, own)), fields, {"number": own})
    tarlake.delete(tmp_path, "number % 7 = 0")
    tarlake.compact(tmp_path, "1MB")
    left = [number for number in [*range(2000), *range(2999, 1999, -1), 5] if number % 7]
    expected = [{"__key__": key(one), "x": values[one], "half": one / 2, "number": one} for one in left]
    np.testing.assert_equal(list(tarlake.open(tmp_path).select("x", "half", "number")), expected)
    assert [shard["records"] for shard in info(tmp_path)["shards"]] == [len(left) - 1, 1]
    assert info(tmp_path)["rows"] == 2 * len(left)
    tarlake.delete(tmp_path, keys=key(1))
    tarlake.compact(tmp_path, "16KB")
    np.testing.assert_equal(list(tarlake.open(tmp_path).select("x", "half", "number")), expected[1:])
    tarlake.delete(tmp_path, keys=key(2))
    path = stored.manifest(tmp_path)["shards"][0]["path"]
    stored.replace(tmp_path, path, stored.read(tmp_path, path).replace(values[9].tobytes(), bytes(8)))
    with pytest.raises(tarlake.DamageError, match=key(9)):
        tarlake.compact(tmp_path)
