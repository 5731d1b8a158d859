import gzip
import io
import pickle
import tracemalloc

import fsspec
import numpy as np
import pytest
import torch

import tarlake
from tarlake import InputError
from tarlake.storage.store import Store
from tarlake.writers.array import slices, slicing, write_array
from tests.cli.commands import files, info, modules_after, read, records, run

VALUES = np.arange(7 * 3 * 5 * 2, dtype=np.int32).reshape(7, 3, 5, 2)


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


FORMS = {
    "c.npy": saved(np.save, VALUES),
    "fortran.npy": saved(np.save, np.asfortranarray(VALUES)),
    "big-endian.npy": saved(np.save, VALUES.astype(">i4")),
    "stored.npz": saved(np.savez, VALUES),
    "compressed.npz": saved(np.savez_compressed, x=np.asfortranarray(VALUES)),
    "c.npy.gz": gzip.compress(saved(np.save, VALUES)),
}


def assert_holds(url, expected, field="array"):
    stored = [record[f"{field}.npy"] for record in records(url).values()]
    np.testing.assert_array_equal(np.stack(stored), expected, strict=True)


@pytest.mark.parametrize("chunk_bytes", [1, 300, 1 << 20])
@pytest.mark.parametrize("name", FORMS)
def test_records_are_the_slices_along_any_axis_of_any_layout(tmp_path, monkeypatch, name, chunk_bytes):
    monkeypatch.setattr(slices, "CHUNK_BYTES", chunk_bytes)
    (tmp_path / name).write_bytes(FORMS[name])
    for axis in (0, 1, -2, -1):
        write_array(tmp_path / name, tmp_path / "data", sample_axis=axis, mode="overwrite")
        assert_holds(tmp_path / "data", np.moveaxis(VALUES, axis, 0))


@pytest.mark.parametrize("name", ["c.npy", "compressed.npz"])
def test_a_source_and_its_dataset_may_be_on_any_store(url, name):
    filesystem, path = fsspec.core.url_to_fs(f"{url}-{name}")
    filesystem.pipe_file(path, FORMS[name])
    run("write", "array", f"{url}-{name}", url, "--field", "frames", "--sample-axis", "-3", "--timed")
    assert_holds(url, np.moveaxis(VALUES, 1, 0), "frames")
    summary = info(url)
    assert (summary["rows"], summary["sequences"], summary["fields"]["frames"]["timed"]) == (21, 3, True)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize(
    "values",
    [
        np.array([1.5, np.nan], np.float16),
        np.array([[True], [False]]),
        np.array(["a", "longer", ""]),
        np.array(["2020-01-01", "NaT"], "datetime64[D]"),
        np.array([(1, [2.0, 3.0]), (4, [5.0, 6.0])], [("数", "<i2"), ("b", "<f4", 2)]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_any_dtype_without_objects_is_kept(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    write_array(tmp_path / "a.npy", tmp_path / "data")
    assert_holds(tmp_path / "data", values)


def test_the_arrays_of_an_npz_are_fields_and_field_picks_among_them(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "CHUNK_BYTES", 300)
    source, labels = tmp_path / "a.npz", np.arange(7)
    np.savez_compressed(source, x=VALUES, y=labels)
    write_array(source, tmp_path / "all", timed=True)
    np.savez(source, x=VALUES, y=labels, x_test=VALUES[:2], note=np.array({"a": 1}))
    run("write", "array", source, tmp_path / "some", "--field", "x", "--field", "y")
    for url in (tmp_path / "all", tmp_path / "some"):
        assert_holds(url, VALUES, "x")
        assert_holds(url, labels, "y")
    assert [field["timed"] for field in info(tmp_path / "all")["fields"].values()] == [True, False]
    assert info(tmp_path / "some")["skipped"] == {"other_array": 2}


def test_sources_and_appends_are_numbered_on(tmp_path):
    np.save(tmp_path / "b.npy", VALUES[2:5])
    np.save(tmp_path / "a.npy", VALUES[:2])
    assert write_array(tmp_path, tmp_path / "data") == 1
    assert write_array(tmp_path / "a.npy", tmp_path / "data", mode="append", repeat=True) == 2
    assert_holds(tmp_path / "data", VALUES[[0, 1, 2, 3, 4, 0, 1]])
    assert [key[:9] for key in records(tmp_path / "data")] == [f"{number:09d}" for number in range(7)]


def test_the_same_values_give_the_same_bytes_from_any_layout(tmp_path):
    shards = set()
    for workers, (name, data) in enumerate(FORMS.items(), 1):
        (tmp_path / name).write_bytes(data)
        write_array(tmp_path / name, tmp_path / "data", mode="overwrite", workers=workers)
        shards.add(read(info(tmp_path / "data")["shards"][0]["url"]))
    assert len(shards) == 1


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"", {}, "is empty"),
        (FORMS["c.npy"][:-1], {}, "is cut: it has 967 of 968 bytes"),
        (FORMS["c.npy"][:40], {}, "cut or damaged header"),
        (FORMS["c.npy"] * 2, {}, "968 bytes after its array"),
        (FORMS["compressed.npz"][:-30], {}, "cut or damaged"),
        (flipped(FORMS["stored.npz"], 500), {}, "cut or damaged.*CRC"),
        (flipped(saved(np.savez, np.zeros((4, 9999))), 99_999), {}, "cut or damaged.*CRC"),
        (FORMS["c.npy.gz"][:-9], {}, "ends in the middle"),
        (b"1,2,3\n", {}, "not a NumPy array"),
        (pickle.dumps(VALUES), {}, "is a pickle"),
        (saved(np.save, np.array([{}, []], object)), {}, "pickled Python objects"),
        (saved(np.save, np.zeros((0, 3))), {}, r"is empty: its shape is \[0, 3\]"),
        (saved(np.save, 3), {}, "single value"),
        (saved(np.savez), {}, "holds no array"),
        (saved(np.savez, x=VALUES, y=VALUES[:2]), {}, "'x' has 7, 'y' has 2.*--field"),
        (saved(np.savez, x=VALUES, y=VALUES), {"field": "z"}, "has no 'z'.*'x', 'y'"),
        (saved(np.save, VALUES.astype("f4")), {}, "does not fit.*float32, but int32"),
        (FORMS["c.npy"], {"sample_axis": 4}, "no axis 4"),
        (saved(np.save, [1, 2]), {"timed": True}, "no axis for time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_is_refused_and_the_dataset_stays_as_it_was(tmp_path, data, options, message):
    np.save(tmp_path / "good.npy", VALUES)
    write_array(tmp_path / "good.npy", tmp_path / "data")
    before = files(tmp_path / "data")
    (tmp_path / "bad.npy").write_bytes(data)
    with pytest.raises(InputError, match=rf"bad\.npy.*{message}"):
        write_array(tmp_path / "bad.npy", tmp_path / "data", mode="append", **options)
    assert files(tmp_path / "data") == before


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez_compressed)])
def test_an_array_is_never_loaded_whole(tmp_path, monkeypatch, name, save, axis):
    monkeypatch.setattr(slices, "CHUNK_BYTES", 1 << 20)
    save(tmp_path / name, np.zeros((256, 256, 1024), np.uint8))
    tracemalloc.start()
    try:
        write_array(tmp_path / name, tmp_path / "data", sample_axis=axis, workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert info(tmp_path / "data")["records"] == 256
    assert peak < 40 << 20


def test_writing_an_array_does_not_import_torch(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    assert "torch" not in modules_after("write", "array", tmp_path / "a.npy", tmp_path / "data")


@pytest.mark.parametrize(("name", "axis"), [("a.npy", 0), ("a.npy", 1), ("a.npz", 0), ("a.npy.gz", 1)])
def test_many_small_units_read_a_remote_source_about_once(bucket, tmp_path, monkeypatch, name, axis):
    values = np.random.default_rng(0).integers(256, size=(64, 64, 256), dtype=np.uint8)
    data = saved(np.savez_compressed if name == "a.npz" else np.save, values)
    filesystem, path = fsspec.core.url_to_fs(f"{bucket}/{name}")
    filesystem.pipe_file(path, gzip.compress(data, 1) if name.endswith(".gz") else data)
    sizes = []

    def read_range(store, path, start, stop, read=Store.read_range):
        sizes.append(stop - start)
        return read(store, path, start, stop)

    monkeypatch.setattr(Store, "read_range", read_range)
    write_array(f"{bucket}/{name}", tmp_path, sample_axis=axis, shard_size="256KB", workers=1)
    assert_holds(tmp_path, np.moveaxis(values, axis, 0))
    assert values.nbytes <= sum(sizes) < 6 * values.nbytes


def test_workers_give_the_same_shards_whether_they_read_their_slices_or_are_handed_them(tmp_path):
    values = np.random.default_rng(0).integers(256, size=(3, 40, 4096), dtype=np.uint8)
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", values)
    hashes = set()
    for name, workers in (("a.npy", 1), ("a.npy", 2), ("a.npz", 2)):
        url = tmp_path / f"{name}-{workers}"
        write_array(tmp_path / name, url, sample_axis=1, shard_size="256KB", workers=workers)
        assert_holds(url, values.swapaxes(0, 1))
        hashes.add(tuple(shard["hash"] for shard in info(url)["shards"]))
    assert len(hashes) == 1


def test_what_looks_like_video_with_time_first_needs_its_axis(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 9, 4, 4), np.uint8))
    np.save(tmp_path / "pictures.npy", np.zeros((2, 9, 9, 3), np.uint8))
    write_array(tmp_path / "a.npy", tmp_path / "meant", sample_axis=0)
    write_array(tmp_path / "pictures.npy", tmp_path / "pictures")
    assert "--sample-axis 1" in run("write", "array", tmp_path / "a.npy", tmp_path / "no", status=2).stderr


def test_long_features_are_in_doubt_only_where_they_are_timed(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 600, 3), np.uint8))
    write_array(tmp_path / "a.npy", tmp_path / "untimed")
    with pytest.raises(InputError, match="--sample-axis 1 gives 600 samples"):
        write_array(tmp_path / "a.npy", tmp_path / "timed", timed=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_bfloat16_as_jax_saves_it_becomes_float32(tmp_path, axis):
    values = torch.linspace(-3e30, 3e30, 12).reshape(4, 3).bfloat16()
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<V2", "fortran_order": False, "shape": (4, 3)})
        file.write(values.view(torch.int16).numpy().tobytes())
    write_array(tmp_path / "a.npy", tmp_path / "data", sample_axis=axis)
    assert_holds(tmp_path / "data", values.float().numpy().swapaxes(0, axis))


def test_units_fetch_their_own_ranges_of_a_plain_remote_file(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(slicing, "_REMOTE_RANGE", 1)
    monkeypatch.setattr(slicing, "_carrying", lambda *_: pytest.fail("The parent read the values."))
    filesystem, path = fsspec.core.url_to_fs(f"{bucket}/a.npy")
    filesystem.pipe_file(path, FORMS["c.npy"])
    write_array(f"{bucket}/a.npy", tmp_path, workers=1)
    assert_holds(tmp_path, VALUES)


def test_an_array_may_be_named_for_the_length_of_another(tmp_path):
    for length in (3, 5):
        np.savez(tmp_path / f"{length}.npz", x=np.zeros((1, length)), x_length=[10 * length])
    write_array(tmp_path, tmp_path / "data")
    (batch,) = tarlake.open(tmp_path / "data").stream(2, shuffle=False)
    assert (batch["x_length"].tolist(), batch["x_length.npy"].tolist()) == ([3, 5], [30, 50])
