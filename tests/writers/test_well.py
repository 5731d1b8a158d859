import json
import shutil
from collections import Counter

import h5py
import numpy as np
import pytest

import tarlake
from tarlake import transforms as T
from tarlake.errors import InputError
from tarlake.storage import failures
from tarlake.writers.well import records as well_records
from tests.cli.commands import info, modules_after, run
from tests.support import http_folder, well
from tests.support.well import EVERY_KIND, PLAIN, Field, assert_as_oracle


@pytest.fixture
def source(tmp_path):
    return well.write_source(tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data"


def write(*arguments, status=0):
    return run("write", "well", *arguments, "--workers", 1, status=status)


def described(url):
    return json.loads(tarlake.open(url).asset("well.json"))


def contents(url):
    summary = info(url)
    return (
        [shard["hash"] for shard in summary["shards"]],
        tarlake.open(url).index().collect().rows(),
        described(url),
    )


def test_a_trajectory_is_a_sequence_with_its_split_and_parameters(source, out):
    (source / "README.md").write_text("About")
    write(source, out)
    assert tarlake.open(out).index().select("split", "file", "trajectory", "tcool").collect().rows() == [
        *(("train", "run_10.h5", number, 0.1) for number in range(3)),
        *(("train", "run_9.hdf5", number, 0.0) for number in range(2)),
        ("valid", "run_0.hdf5", 0, 0.2),
    ]
    summary = info(out)
    assert (summary["sequences"], summary["rows"]) == (6, 3 * 11 + 2 * 7 + 9)
    assert summary["skipped"] == {"other_file": 1}


def test_parameters_of_any_form_become_columns_of_one_type(source, out, caplog):
    forms = {"train/run_9.hdf5": 1, "train/run_10.h5": np.float32(0.1), "valid/run_0.hdf5": [2.5]}
    for name, value in forms.items():
        with h5py.File(source / "data" / name, "a") as file:
            file.attrs.update(simulation_parameters=np.array([b"Re", b"split", b"seed", b"tcool", b"Pr"]))
            file.attrs.update(Re=value, split=np.bytes_("strang"), seed=range(file.attrs["n_trajectories"]))
            del file.attrs["tcool"]
            file["scalars/tcool"][()] = 0.3
    write(source, out)
    data = tarlake.open(out)
    index = data.index().collect()
    assert index["Re"].to_list() == [0.1, 0.1, 0.1, 1, 1, 2.5]
    assert index["Pr"].null_count() == 6
    assert "no value for the parameters 'Pr'" in caplog.text
    assert index["seed"].to_list() == [0, 1, 2, 0, 1, 0]
    assert len(data.where("parameter_split = 'strang' AND tcool = 0.3")) == 6


@pytest.mark.parametrize(
    ("space", "flat"), [((7,), (0,)), ((6, 5), (1,)), ((4, 4), (0,)), ((4, 3, 5), (0, 2))]
)
def test_an_absent_axis_reads_as_one_of_length_1(space, flat, tmp_path):
    kinds = [Field("a", flat=flat), Field("b", 1, flat=flat), Field("c", 2, by_time=False, flat=flat)]
    well.write_file(tmp_path / "kept/data/train/a.h5", space, kinds)
    well.write_file(tmp_path / "absent/data/train/a.h5", space, [one._replace(absent=True) for one in kinds])
    write(tmp_path / "absent", tmp_path / "data")
    assert_as_oracle(tmp_path / "data", tmp_path / "kept")


def _replace(file, path, change):
    values, attributes = file[path][()], dict(file[path].attrs)
    del file[path]
    file.create_dataset(path, data=change(values)).attrs.update(attributes)


def test_other_ways_to_save_the_same_values_give_the_same_dataset(tmp_path):
    fields = (*PLAIN, Field("pressure"), Field("stress", 2))
    plain = well.write_source(tmp_path / "plain", fields=fields)
    other = well.write_source(tmp_path / "other", fields=fields, compression="gzip", shuffle=True)
    with h5py.File(other / "data/train/run_9.hdf5", "a") as file:
        file["t0_fields"].attrs["field_names"] = np.array([b"pressure", b"density"])
        _replace(file, "t0_fields/density", lambda values: values.astype(">f4"))
        _replace(file, "t2_fields/stress", lambda values: values.reshape(*values.shape[:-2], 4))
        _replace(file, "scalars/tcool", lambda values: [values])
    for source in (plain, other):
        write(source, source / "dataset")
    assert contents(plain / "dataset") == contents(other / "dataset")


def test_reading_a_step_in_parts_changes_nothing(tmp_path, out, monkeypatch):
    monkeypatch.setattr(well_records, "_READ_BYTES", 50)
    monkeypatch.setattr(well_records, "_MOST_READ_BYTES", 100)
    source = well.write_source(tmp_path / "source", (7, 5), EVERY_KIND, rich=True)
    write(source, out, "--shard-size", "6KB")
    assert_as_oracle(out, source, "valid", 2, 1)


def test_a_mask_that_varies_gives_each_trajectory_its_own_codes(tmp_path, out):
    with h5py.File(well.write_file(tmp_path / "source/data/train/a.h5", (4,)), "a") as file:
        file["boundary_conditions"].clear()
        well.add_boundary(file, "wall", "WALL", ["x"], [[1, 0, 0, 0], [0, 0, 0, 1]], sample_varying=True)
    write(tmp_path / "source", out)
    assert [one["boundary_conditions"].tolist() for one in tarlake.open(out)] == [[[0, 1]], [[1, 0]]]


def test_without_stats_yaml_the_finite_values_of_the_train_split_are_measured(tmp_path, out):
    source = well.write_source(tmp_path / "source", fields=(*PLAIN, Field("medium", by_time=False)))
    with h5py.File(source / "data/train/run_9.hdf5", "a") as file:
        file["t0_fields/density"][0, 2, 0, :3] = np.nan
        file["t1_fields/velocity"][1, 6, 0, 0] = [np.inf, -np.inf]
    write(source, out, "--shard-size", "4KB")
    assert "3 NaN, 2 infinite" in run("info", out).stdout
    assert info(out)["stats"]["fields"]["nan"] == [3, 0, 0]

    expected = {"fields": [], "constant_fields": []}
    for path in (source / "data/train").iterdir():
        with h5py.File(path) as file:
            both = [file["t0_fields/density"][()][..., None], file["t1_fields/velocity"]]
            expected["fields"].append(np.concatenate(both, -1).reshape(-1, 3))
            expected["constant_fields"].append(file["t0_fields/medium"][()].reshape(-1, 1))
    for name, parts in expected.items():
        values, found = np.ma.masked_invalid(np.concatenate(parts, dtype=np.float64)), described(out)[name]
        np.testing.assert_allclose(found["mean"], values.mean(0), rtol=1e-9)
        np.testing.assert_allclose(found["std"], values.std(0), rtol=1e-9)
        np.testing.assert_allclose(found["rms"], np.sqrt((values**2).mean(0)), rtol=1e-9)
    assert_as_oracle(out, source)

    (source / "stats.yaml").write_text("mean: {}")
    write(source, tmp_path / "again", "--shard-size", "4KB", "--compute-stats")
    assert described(tmp_path / "again") == described(out)


def test_a_stats_yaml_without_rms_and_with_plain_exponents_works(source, out):
    (source / "stats.yaml").write_text(
        "mean: {density: 3e-2, velocity: 0}\nstd: {density: 4e-2, velocity: [1, 2]}"
    )
    write(source, out)
    assert described(out)["fields"]["rms"] == pytest.approx([0.05, 1, 2])


def test_with_nothing_to_measure_it_warns_and_normalising_is_refused(source, out, caplog):
    write(source / "data/valid", out)
    assert "cannot be normalised" in caplog.text
    with pytest.raises(InputError, match="no statistics for 'zscore'"):
        tarlake.open(out).windows(2).stream(2).map(T.WellSteps(normalize="zscore"))


def test_an_append_keeps_the_channels_and_the_statistics(tmp_path, out):
    source = well.write_source(tmp_path / "source", fields=well.RADIATIVE)
    well.write_stats(source, well.RADIATIVE, 2)
    turned = shutil.copytree(source, tmp_path / "turned")
    with h5py.File(turned / "data/valid/run_0.hdf5", "a") as file:
        file["t0_fields"].attrs["field_names"] = ["pressure", "density"]
    write(source / "data/train", out)
    write(turned / "data/valid/run_0.hdf5", out, "--mode", "append")
    assert_as_oracle(out, source, "valid", normalize="zscore")
    other = well.write_source(tmp_path / "other", fields=(Field("heat"), *PLAIN))
    assert "separate dataset" in write(other, out, "--mode", "append", status=2).stderr


def test_writing_does_without_torch(source, out):
    assert "torch" not in modules_after("write", "well", source, out)


@pytest.fixture
def large(tmp_path):
    """A source with reads both over and under a block, a name that a URL must quote, and its contents."""
    source = well.write_source(tmp_path / "source", (64, 64))
    well.write_file(source / "data/test/Ma 0.5 é.hdf5", (64, 64), trajectories=1, steps=150)
    well.write_stats(source, PLAIN, 2)
    write(source, tmp_path / "local")
    return source, contents(tmp_path / "local")


def test_a_source_on_s3_gives_the_same_dataset(large, bucket, s3_server):
    s3_server.filesystem.put(str(large[0]), f"{bucket}/source", recursive=True)
    write(f"{bucket}/source", f"{bucket}/data")
    assert contents(f"{bucket}/data") == large[1]


@pytest.mark.parametrize("fault", ["cut", "silent"])
def test_a_server_that_drops_connections_gives_the_same_dataset(large, out, fault, monkeypatch):
    monkeypatch.setattr(failures, "pause", lambda attempt: 0)
    asked = Counter()

    def drop(method, path):
        asked[path] += 1
        return fault if asked[path] <= 4 or asked[path] % 3 == 0 else None

    with http_folder.serve(large[0].parent, drop) as url:
        write(f"{url}/source", out)
    assert contents(out) == large[1]


def test_a_server_that_stays_broken_is_not_taken_for_a_damaged_file(source, out, monkeypatch):
    monkeypatch.setattr(failures, "pause", lambda attempt: 0)
    with http_folder.serve(source, lambda method, path: "cut" if path.endswith(".h5") else None) as url:
        assert f"Cannot read {url}/data/train/run_10.h5" in write(url, out, status=2).stderr
        assert "no index pages" in write(f"{url}/nothing", out, status=2).stderr
        write(f"{url}/data/valid", f"{url}/data/train/run_9.hdf5", out)
    assert info(out)["sequences"] == 3


def refusal(source, out):
    message = write(source, out, status=2).stderr
    assert not list(out.rglob("*.*"))
    return " ".join(message.split())


@pytest.mark.parametrize(
    "missing",
    [
        *["dimensions", "scalars", "boundary_conditions", "t0_fields", "t2_fields", "dimensions/time"],
        *["dimensions/y", "t1_fields/velocity", "scalars/tcool", "boundary_conditions/x_WALL/mask"],
        *["/@n_trajectories", "/@n_spatial_dims", "/@dataset_name", "dimensions@spatial_dims"],
        *["t1_fields@field_names", "t0_fields/density@dim_varying", "scalars/tcool@time_varying"],
        *["dimensions/x@sample_varying", "boundary_conditions/x_WALL@bc_type"],
    ],
)
def test_what_a_file_lacks_is_named(source, out, missing):
    path, _, attribute = missing.partition("@")
    with h5py.File(source / "data/valid/run_0.hdf5", "a") as file:
        del (file[path].attrs if attribute else file)[attribute or path]
    message = refusal(source, out)
    assert "run_0.hdf5 has no" in message
    assert repr(attribute or f"/{path}") in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.attrs.update(n_trajectories=2), "call for [2, 9, 6, 5]"),
        (lambda file: file.attrs.update(n_trajectories="many"), "'many' as n_trajectories"),
        (lambda file: file.attrs.update(n_spatial_dims=3), "must agree"),
        (lambda file: file.attrs.update(dataset_name="other"), "disagree on their dataset_name"),
        (lambda file: file["t0_fields"].attrs.update(field_names=[]), "disagree on their fields"),
        (lambda file: _replace(file, "t0_fields/density", np.float64), "disagree on their dtypes"),
        (lambda file: _replace(file, "t0_fields/density", np.complex64), "real numbers"),
        (
            lambda file: _replace(file, "t0_fields/density", lambda values: values[:, 1:]),
            "shape [1, 8, 6, 5]",
        ),
        (lambda file: file["t0_fields/density"].attrs.update(dim_varying=[True]), "each of 2 dimensions"),
        (lambda file: well.add_boundary(file, "odd", "SLIP", ["x"], [True] * 6), "'SLIP' as the bc_type"),
        (lambda file: well.add_boundary(file, "odd", "WALL", ["x", "y"], [True] * 6), "an axis for each"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(source, out, change, message):
    with h5py.File(source / "data/valid/run_0.hdf5", "a") as file:
        change(file)
    found = refusal(source, out)
    assert message in found
    assert "run_0.hdf5" in found


def test_files_of_two_resolutions_are_refused(source, out):
    well.write_file(source / "data/test/a.h5", (6, 4))
    assert "disagree on their resolution" in refusal(source, out)


@pytest.mark.parametrize(
    ("kept", "message"), [(-1, "cut short"), (900, "cut short"), (5, "not an HDF5"), (0, "empty")]
)
def test_a_cut_file_is_refused_from_a_folder_and_from_a_url(source, out, kept, message):
    path = source / "data/valid/run_0.hdf5"
    path.write_bytes(path.read_bytes()[:kept])
    with http_folder.serve(source) as url:
        for location in (source, url):
            found = refusal(location, out)
            assert message in found
            assert path.name in found


def test_a_damaged_chunk_is_refused(tmp_path, out):
    path = well.write_file(tmp_path / "source/data/train/a.h5", compression="gzip")
    with h5py.File(path) as file:
        offset = file["t0_fields/density"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(40))
    assert "a.h5 is not an HDF5 file, or is damaged" in refusal(tmp_path / "source", out)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mean: {density: 1}\nstd: {density: 1}", "no mean for the field 'velocity'"),
        ("rms: {density: 1, velocity: [1, 2, 3]}", "each of its 2 components"),
        ("rms: {density: .nan, velocity: [1, 2]}", "finite number"),
        ("", "neither `mean` and `std`, nor `rms`"),
        ("rms: [", "is not YAML"),
    ],
)
def test_a_faulty_stats_yaml_is_refused(source, out, text, message):
    (source / "stats.yaml").write_text(text)
    assert message in refusal(source, out)


def test_a_source_must_be_one_dataset_in_the_wells_layout(source, tmp_path, out):
    shutil.copytree(source / "data/train", tmp_path / "loose")
    assert "no HDF5 file in a folder data/<split>" in refusal(tmp_path / "loose", out)
    shutil.copytree(source, tmp_path / "second")
    assert "several datasets" in refusal(tmp_path, out)
