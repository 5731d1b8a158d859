import base64
import shutil
import zlib
from functools import reduce

import msgspec
import numpy as np
import pytest

import tarlake
from tarlake import Writer
from tarlake.manifests.model import Statistics
from tarlake.manifests.statistics import Moments
from tests.support import format1, stored


def assert_within_a_thousandth_of_rank(values, rows):
    for name, share in (("q01", 0.01), ("q99", 0.99)):
        low, high = np.quantile(rows.astype(np.float64), [share - 0.001, share + 0.001], axis=0)
        assert ((low <= values[name]) & (values[name] <= high)).all(), name


def drifting(random, number, rows):
    """Steady, rising, falling, widening, narrowing, jumping, and two-valued dimensions."""
    noise = random.normal(size=rows)
    columns = [noise, noise + number, noise - number, noise * (1 + number), noise / (1 + number)]
    columns += [noise / 100 + random.normal(), noise > 2.3]
    return np.stack(columns, 1).astype(np.float32)


def through_json(moments):
    return Moments.from_stored(msgspec.json.decode(msgspec.json.encode(moments.stored()), type=Statistics))


def test_quantiles_hold_and_stay_small_after_thousands_of_merges():
    random = np.random.default_rng(0)
    parts = [drifting(random, number, random.integers(1, 400))[:, [0, 2, 4]] for number in range(2000)]
    merged = reduce(Moments.merged, (through_json(Moments.of(part, True)) for part in parts)).stored()
    assert_within_a_thousandth_of_rank(merged.values, np.concatenate(parts))
    assert len(merged.sketch) < 3 * 5000


def test_quantiles_hold_at_every_level_of_a_tree_of_merges():
    random = np.random.default_rng(1)
    level = [(rows := drifting(random, number, 3000), Moments.of(rows, True)) for number in range(32)]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2])
        level = [(np.concatenate([a, b]), through_json(x.merged(y))) for (a, x), (b, y) in pairs]
        assert_within_a_thousandth_of_rank(level[-1][1].stored().values, level[-1][0])


@pytest.mark.parametrize("first", [1500, 3000, 60_000])
def test_after_an_append_of_another_range_the_quantiles_are_those_of_all_rows(tmp_path, first):
    """With few rows first, the new 1% lies in the middle of the old ones."""
    random = np.random.default_rng(2)
    parts = [random.normal([-50, 50], 1, (first, 2)), random.normal(0, 5, (100_000, 2))]
    for count, part in enumerate(parts, 1):
        with Writer(tmp_path, "append", timed=["x"], stats=["x"]) as writer:
            for number, rows in enumerate(np.array_split(part, 20)):
                writer.write(f"{count}-{number}", {"x.npy": rows})
        assert_within_a_thousandth_of_rank(tarlake.open(tmp_path).stats["x"], np.concatenate(parts[:count]))


def test_the_sketch_is_stored_as_the_format_page_says_and_always_alike():
    rows = drifting(np.random.default_rng(3), 1, 50_000)
    text = Moments.of(rows, True).stored().sketch
    assert text == Moments.of(rows.copy(), True).stored().sketch
    data = zlib.decompress(base64.b64decode(text))
    count = len(data) // 8
    words = np.frombuffer(b"".join(data[word::count] for word in range(count)), "<i8")
    runs = (np.split(run, np.cumsum(words[:7])[:-1]) for run in np.split(words[7:], 3))
    for column, values, steps, ties in zip(np.sort(rows, 0).T, *runs, strict=True):
        values, through, n = values.view("<f8"), np.cumsum(steps), len(column)
        below = through - ties
        assert (values[0], values[-1]) == (column[0], column[-1])
        assert (through <= column.searchsorted(values, "right")).all()
        assert (below >= column.searchsorted(values)).all()
        assert (below[1:] - through[:-1] <= 0.0004 * n + 0.15 * np.minimum(through[:-1], n - below[1:])).all()


def test_a_reused_buffer_does_not_change_the_quantiles(tmp_path):
    buffer = np.zeros(1)
    with Writer(tmp_path, stats=["x"]) as writer:
        for number in range(101):
            buffer[0] = number
            writer.write(str(number), {"x.npy": buffer})
    assert [tarlake.open(tmp_path).stats["x"][name][0] for name in ("q01", "q99")] == [1, 99]


def test_statistics_without_a_sketch_gain_no_quantiles_of_the_appended_rows_alone(tmp_path):
    shutil.copytree(format1.FOLDER, tmp_path, dirs_exist_ok=True)
    with Writer(tmp_path, "append") as writer:
        writer.write("more", {"action.npy": np.full((3, 2), -7, np.float32)})
    stats = tarlake.open(tmp_path).stats["action"]
    assert stats["min"].tolist() == [-7, -7]
    assert "q01" not in stats


@pytest.mark.parametrize("shape", [(3, 1025), (5, 150, 150, 2)])
def test_wide_fields_and_grids_have_moments_and_no_sketch(tmp_path, shape):
    array = np.random.default_rng(4).normal(size=shape)
    array.flat[-1] = np.nan
    with Writer(tmp_path, timed=["x"], stats=["x"]) as writer:
        writer.write("a", {"x.npy": array})
    entry = stored.manifest(tmp_path)["stats"]["x"]
    assert entry.keys() == {"shape", "values"}
    np.testing.assert_allclose(entry["values"]["std"], np.nanstd(array.reshape(-1, shape[-1]), 0))
    assert sum(entry["values"]["nan"]) == 1
