import numpy as np
import pytest

from tarlake import InputError, Writer
from tests.support import stored


def write(url, arrays, mode="append", **options):
    with Writer(url, mode, **options) as writer:
        for number, array in enumerate(arrays):
            writer.write(str(number), {"x.npy": array})


def assert_describes(url, rows):
    entry = stored.manifest(url)["stats"]["x"]
    finite = np.where(np.isfinite(rows), rows.astype(np.float64), np.nan)
    expected = {
        "count": np.isfinite(rows).sum(0),
        "nan": np.isnan(rows).sum(0),
        "inf": np.isinf(rows).sum(0),
        **{name: getattr(np, f"nan{name}")(finite, axis=0) for name in ("mean", "std", "min", "max")},
        "q01": np.nanquantile(finite, 0.01, axis=0),
        "q99": np.nanquantile(finite, 0.99, axis=0),
    }
    assert (entry["shape"], entry["values"].keys()) == (list(rows.shape[1:]), expected.keys())
    for name, values in expected.items():
        np.testing.assert_allclose(entry["values"][name], np.ravel(values), rtol=1e-7, err_msg=name)


def test_statistics_are_those_of_all_rows_also_after_appends_of_another_range(url):
    random = np.random.default_rng(0)
    rows = np.empty((0, 3))
    for centre, spread in ((1e8, 1.0), (1e8 + 3, 0.1), (-5.0, 100.0)):
        arrays = [random.normal(centre, spread, (length, 3)) for length in (7, 0, 1, 40)]
        arrays[0][0] = [np.nan, np.inf, -np.inf]
        write(url, arrays, timed=["x"], stats=[] if len(rows) else ["x"])
        rows = np.concatenate([rows, *arrays])
        assert_describes(url, rows)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
@pytest.mark.parametrize(
    ("shape", "timed", "dimensions"),
    [((), [], ()), ((4,), [], (4,)), ((4,), ["x"], ()), ((2, 5, 3), [], (3,))],
)
def test_the_dimensions_are_the_last_axis_unless_that_is_time(tmp_path, dtype, shape, timed, dimensions):
    arrays = (np.random.default_rng(1).integers(0, 3, (6, *shape)) * 120).astype(dtype)
    write(tmp_path, arrays[:4], timed=timed, stats=["x"])
    write(tmp_path, arrays[4:])
    assert_describes(tmp_path, arrays.reshape(-1, *dimensions))


def test_a_dimension_has_no_mean_until_it_has_a_finite_value(tmp_path):
    write(tmp_path, [[np.nan, 1.0]], stats=["x"])
    values = stored.manifest(tmp_path)["stats"]["x"]["values"]
    assert [values[name] for name in ("count", "mean", "min")] == [[0, 1], [None, 1], [None, 1]]
    write(tmp_path, [[5.0, 3.0]])
    assert_describes(tmp_path, np.array([[np.nan, 1], [5, 3]]))


@pytest.mark.filterwarnings("error")
def test_a_spread_too_large_for_float64_stays_undefined_after_an_append(tmp_path):
    write(tmp_path, [1e200, -1e200], stats=["x"])
    write(tmp_path, [1.0, 2.0])
    values = stored.manifest(tmp_path)["stats"]["x"]["values"]
    assert (values["std"], values["max"], values["mean"]) == ([None], [1e200], [0.75])


def test_statistics_cannot_begin_part_way_through_a_field(tmp_path):
    write(tmp_path, [1.0])
    with pytest.raises(InputError, match="only part of it"):
        Writer(tmp_path, "append", stats=["x"])


def test_an_append_without_the_field_keeps_its_statistics(tmp_path):
    write(tmp_path, [1.0, 3.0], stats=["x"])
    with Writer(tmp_path, "append", stats=["y"]) as writer:
        writer.write("y", {"y.npy": 9.0})
    assert_describes(tmp_path, np.array([1.0, 3.0]))
    assert stored.manifest(tmp_path)["stats"]["y"]["values"]["mean"] == [9]
