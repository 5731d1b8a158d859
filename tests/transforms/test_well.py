import json
import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
import webdataset
from einops import rearrange
from the_well.utils.dummy_data import write_dummy_data

import tarlake
from tarlake import transforms as T
from tarlake.errors import InputError
from tarlake.writers.well import write_well
from tests.cli.commands import info
from tests.support import well
from tests.support.well import EVERY_KIND, Field, assert_as_oracle

SPACES = [(9,), (6, 5), (4, 3, 5)]


@pytest.fixture(scope="module", params=SPACES, ids=["1d", "2d", "3d"])
def written(request, tmp_path_factory):
    """A source, its dataset and its space. Small shards cut each trajectory into several records."""
    folder, space = tmp_path_factory.mktemp("well"), request.param
    source = well.write_source(folder / "source", space, EVERY_KIND, rich=True)
    well.write_stats(source, EVERY_KIND, len(space))
    step_bytes = 4 * int(np.prod(space)) * (4 + len(space) + len(space) ** 2)
    write_well(source, folder / "data", shard_size=6 * step_bytes, workers=1)
    assert info(folder / "data")["records"] >= 12
    return source, folder / "data", space


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("well")
    write_well(well.write_source(folder / "source"), folder / "data")
    return tarlake.open(folder / "data")


@pytest.mark.parametrize(
    ("split", "n_in", "n_out", "step", "normalize"),
    [
        ("train", 1, 1, 1, None),
        ("train", 4, 2, 1, "zscore"),
        ("train", 2, 2, 2, "rms"),
        ("valid", 1, 2, 3, None),
    ],
)
def test_every_key_of_every_window_is_that_of_well_dataset(written, split, n_in, n_out, step, normalize):
    source, url, _ = written
    assert_as_oracle(url, source, split, n_in, n_out, step, normalize)


@pytest.mark.parametrize(
    ("name", "space", "fields", "steps"),
    [
        ("turbulent_radiative_layer_2D", (128, 384), well.RADIATIVE, 101),
        ("MHD_64", (4, 5, 6), (Field("density"), Field("magnetic_field", 1), Field("velocity", 1)), 5),
        (
            "active_matter",
            (8, 8),
            (Field("concentration"), Field("velocity", 1), Field("D", 2), Field("E", 2)),
            5,
        ),
    ],
)
def test_the_published_statistics_normalise_as_in_well_dataset(name, space, fields, steps, shared, tmp_path):
    well.write_file(tmp_path / "source/data/train/a.hdf5", space, fields, 1, steps)
    shutil.copy(shared / "well" / name / "stats.yaml", tmp_path / "source")
    write_well(tmp_path / "source", tmp_path / "data", workers=1)
    for normalize in ("zscore", "rms"):
        assert_as_oracle(tmp_path / "data", tmp_path / "source", normalize=normalize)
    published = well.yaml.safe_load((shared / "well" / name / f"{name}.yaml").read_text())["field_names"]
    names = json.loads(tarlake.open(tmp_path / "data").asset("well.json"))["fields"]["names"]
    assert names == published[0] + published[1] + published[2]


def test_the_wells_own_sample_file_reads_alike(tmp_path):
    (tmp_path / "source/data/train").mkdir(parents=True)
    write_dummy_data(tmp_path / "source/data/train/dummy.hdf5")
    write_well(tmp_path / "source", tmp_path / "data")
    assert_as_oracle(tmp_path / "data", tmp_path / "source", n_in=2)


@pytest.mark.parametrize("dtypes", [("float64", "float32"), ("int64", "float32"), ("bool", "float32")])
def test_fields_of_several_dtypes_join_as_in_torch(dtypes, tmp_path):
    fields = [Field(name, dtype=dtype) for name, dtype in zip("ab", dtypes)]
    write_well(well.write_source(tmp_path / "source", fields=fields), tmp_path / "data")
    assert_as_oracle(tmp_path / "data", tmp_path / "source")


@pytest.mark.filterwarnings("ignore:Only axis-aligned")
def test_a_wall_must_cover_an_end_and_other_boundaries_need_only_touch_it(tmp_path):
    path = well.write_file(tmp_path / "source/data/train/a.hdf5", (6, 5), trajectories=1)
    with h5py.File(path, "a") as file:
        file["boundary_conditions"].clear()
        maze, outlet = np.zeros((2, 5, 6), bool)
        maze[0], maze[:3, 0], maze[2, 3], outlet[4, 2] = True, True, True, True
        well.add_boundary(file, "maze", "WALL", ["y", "x"], maze)["values"] = np.ones(maze.sum())
        well.add_boundary(file, "outlet", "PERIODIC", ["y", "x"], outlet)
    write_well(tmp_path / "source", tmp_path / "data")
    assert_as_oracle(tmp_path / "data", tmp_path / "source")
    assert tarlake.open(tmp_path / "data")[0]["boundary_conditions"].tolist() == [[1, 1], [0, 2]]
    assert info(tmp_path / "data")["skipped"] == {"inner_boundary": 1, "boundary_values": 1}


def test_channels_first_orders_channels_by_step_and_spec_tells_so(written):
    source, url, space = written
    windows = tarlake.open(url).where("split = 'train'").windows(5)
    steps = windows.stream(3, seed=1).map(T.WellSteps(3, 2))
    stream, expected = steps.map(T.ChannelsFirst()), well.oracle(source, n_in=3, n_out=2)
    batch = next(iter(stream))
    for key in ("input_fields", "output_fields"):
        theirs = torch.stack([expected[number][key] for number in batch["__index__"].tolist()])
        assert torch.equal(batch[key], rearrange(theirs, "b t ... c -> b (t c) ..."))
        assert batch[key].is_contiguous()
    tensors = {key: (tuple(one.shape), one.dtype) for key, one in batch.items() if key != "__key__"}
    assert stream.spec() == tensors | {"__key__": ((3,), None)}
    channels = expected.metadata.n_fields
    sizes = {"input_channels": 3 * channels, "output_channels": 2 * channels, "raw_channels": channels}
    sizes |= dict(zip(["height", "width", "depth"], space)) | {"n_steps_input": 3, "n_steps_output": 2}
    assert T.channel_info(stream) == T.channel_info(steps) == sizes


def test_an_example_and_a_batch_give_what_a_stream_gives_and_are_left_unchanged(written):
    windows = tarlake.open(written[1]).windows(3)
    config = {"name": "WellSteps", "n_in": 2, "normalize": "zscore"}
    steps = T.from_config(config | {"stats": json.loads(windows.asset("well.json"))})
    steps, first = pickle.loads(pickle.dumps((steps, T.ChannelsFirst())))
    raw = next(iter(stream := windows.stream(2, shuffle=False)))
    expected = next(iter(stream.set_epoch(0) or stream.map(T.from_config(config)).map(first)))
    before, example = raw["fields"].clone(), windows[1]
    batch, single = first.batch(steps.batch(raw)), first(steps(example))
    assert batch.keys() == expected.keys()
    for key in (key for key in expected if not key.startswith("__")):
        assert torch.equal(batch[key], expected[key])
        np.testing.assert_array_equal(single[key], expected[key][1], strict=True)
    assert torch.equal(raw["fields"], before)
    np.testing.assert_array_equal(example["fields"], before[1])


def test_a_record_that_webdataset_decoded_is_an_example(data):
    sample = next(
        iter(webdataset.WebDataset(info(data.url)["shards"][0]["url"], shardshuffle=False).decode())
    )
    ours, theirs = (T.WellSteps(10, 1)(example) for example in (sample, data[0]))
    assert not [key for key in ours if key.endswith(".npy")]
    for key in ("input_fields", "space_grid", "output_time_grid", "boundary_conditions"):
        np.testing.assert_array_equal(ours[key], theirs[key])


def test_select_leaves_keys_out_and_adds_metadata(data):
    batch = next(iter(data.select("fields", "tcool").windows(2).stream(2).map(T.WellSteps())))
    assert [key for key in batch if key[:2] != "__"] == ["input_fields", "output_fields", "tcool"]


def test_workers_and_a_mix_give_the_same_batches(data):
    def stream():
        return data.windows(2).stream(8).map(T.WellSteps(normalize="rms"))

    for ours, theirs in zip(stream().loader(num_workers=1), stream(), strict=True):
        assert torch.equal(ours["input_fields"], theirs["input_fields"])
    mixed = tarlake.mix([stream(), stream()]).map(T.ChannelsFirst())
    assert next(iter(mixed))["input_fields"].shape == (8, 3, 6, 5)
    assert T.channel_info(mixed)["raw_channels"] == 3


def _stream(data, n=2):
    return data.windows(n).stream(2)


def _cropped(example):
    return example | {"fields": example["fields"][:, :3]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda data: data.windows(12), "longest sequence has only 11"),
        (lambda data: _stream(data, 3).map(T.WellSteps(1, 1)), r"Use `windows\(2\)`"),
        (lambda data: data.stream(2).map(T.WellSteps()), r"Use `windows\(2\)`"),
        (lambda data: data.windows({"fields": 2}).stream(2).map(T.WellSteps()), "2 steps of 'time'"),
        (lambda data: _stream(data).map(T.ChannelsFirst()), "needs 'input_fields'"),
        (lambda data: _stream(data).map(T.WellSteps()).map(T.WellSteps()), "needs 'fields'"),
        (lambda data: _stream(data).map(T.WellSteps()).map(T.ChannelsFirst()).map(T.ChannelsFirst()), "once"),
        (lambda data: _stream(data.select("fields", "axis_0")).map(T.WellSteps()), "all axes or none"),
        (lambda data: _stream(data).map(_cropped).map(T.WellSteps()).spec(), "crop after"),
        (lambda data: T.WellSteps()(next(iter(_stream(data)))), r"call `.batch\(\)`"),
        (lambda data: T.ChannelsFirst()(next(iter(_stream(data).map(T.WellSteps())))), r"call `.batch\(\)`"),
        (lambda data: T.WellSteps(normalize="rms")(data.windows(2)[0]), "pass stats="),
        (lambda data: T.WellSteps(normalize="rms", stats={"a": 1})(data.windows(2)[0]), "not the well.json"),
        (lambda data: T.WellSteps(normalize=True), "'zscore', 'rms' or None"),
        (lambda data: T.WellSteps(0, 1), "n_in must be"),
        (lambda data: T.channel_info(data), "takes a stream"),
        (lambda data: T.channel_info(_stream(data)), "Map WellSteps first"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(data, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(data)
