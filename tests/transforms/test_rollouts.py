"""Delta targets, whole trajectories and the way back to physical units, against The Well's own classes."""

import json

import numpy as np
import pytest
import torch

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.writers.well import write_well
from tests.support import well


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("well")
    source = well.write_source(folder / "source")
    well.write_stats(source, well.PLAIN, 2)
    write_well(source, folder / "data")
    return source, tarlake.open(folder / "data").where("split = 'train'")


@pytest.mark.parametrize("normalize", [None, "zscore", "rms"])
def test_delta_targets_are_the_wells_and_come_back_as_fields(written, tmp_path, normalize):
    source, data = written
    stream = data.windows(5).stream(99, shuffle=False).map(T.WellSteps(2, 3, normalize, delta=True))
    (ours,) = stream
    (theirs,) = torch.utils.data.DataLoader(well.oracle(source, "train", 2, 3, 1, normalize, delta=True), 99)
    for name in ("input_fields", "output_fields"):
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-6, atol=0)
    T.save(stream.map(T.ChannelsFirst()), tmp_path)
    physical = T.load(tmp_path).inverse(next(iter(stream.map(T.ChannelsFirst()))))
    (raw,) = torch.utils.data.DataLoader(well.oracle(source, "train", 2, 3), 99)
    for name in ("input_fields", "output_fields"):
        torch.testing.assert_close(physical[name], raw[name], rtol=1e-5, atol=1e-5)


def test_statistics_of_differences_are_measured_across_records_and_not_across_trajectories(written, tmp_path):
    source, data = written
    write_well(source, tmp_path, compute_stats=True, shard_size=2000)
    measured = tarlake.open(tmp_path)
    assert len(measured) > len(measured.sequences())
    steps = np.concatenate([np.diff(one["fields"].astype(float), axis=0) for one in data.sequences()])
    steps = steps.reshape(-1, steps.shape[-1])
    found = json.loads(measured.asset("well.json"))["fields"]
    np.testing.assert_allclose(found["mean_delta"], steps.mean(0))
    np.testing.assert_allclose(found["std_delta"], steps.std(0))
    np.testing.assert_allclose(found["rms_delta"], np.sqrt((steps**2).mean(0)))


def test_whole_trajectories_of_different_lengths_are_padded(written):
    _, data = written
    part = data.split([1, 1], rows=4)[0]
    lengths = [len(one["time"]) for one in part]
    assert len(set(lengths)) > 1
    (batch,) = part.stream(99, shuffle=False).map(T.WellSteps(2, None, "zscore", delta=True))
    assert batch["output_fields_length"].tolist() == [length - 2 for length in lengths]
    for row, (example, length) in enumerate(zip(part, lengths)):
        alone = T.WellSteps(2, length - 2, "zscore", data.asset("well.json"), delta=True)(example)
        for name in ("output_fields", "output_time_grid"):
            np.testing.assert_array_equal(batch[name][row, : length - 2], alone[name])
            assert not batch[name][row, length - 2 :].any()
    with pytest.raises(InputError, match="needs over 3 steps"):
        list(part.stream(99).map(T.WellSteps(3, None)))


def test_statistics_that_do_not_describe_the_values_are_refused(written):
    _, data = written
    with pytest.raises(InputError, match="adjacent steps"):
        data.windows(2, step=2).stream().map(T.WellSteps(1, 1, "rms", delta=True))
    stream = data.windows(2).stream()
    with pytest.raises(InputError, match="changes the values of 'fields'"):
        stream.map(lambda one: one | {"fields": np.exp(one["fields"])}).map(T.WellSteps(1, 1, "rms"))
    older = json.loads(data.asset("well.json"))
    del older["fields"]["rms_delta"]
    with pytest.raises(InputError, match="no statistics of differences"):
        stream.map(T.WellSteps(1, 1, "rms", older, delta=True))
