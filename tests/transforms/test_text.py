import pickle

import numpy as np
import pytest
import torch
import webdataset

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tests.support import stored
from tests.support.reading import plain, write_numbers


@pytest.fixture
def data(tmp_path):
    with tarlake.Writer(tmp_path / "data", timed=["tokens"]) as writer:
        writer.write("a", {"tokens.npy": np.array([10, 11, 12], np.uint16)}, sequence="text")
        writer.write("b", {"tokens.npy": np.array([13, 65535], np.uint16)}, sequence="text")
    return tarlake.open(tmp_path / "data")


def test_n_plus_one_tokens_give_inputs_and_targets_up_to_the_last(data):
    (batch,) = data.windows(4).stream(shuffle=False).map(T.NextToken())
    assert plain(batch["input_ids"]) == ("torch.int64", [[10, 11, 12], [11, 12, 13]])
    assert plain(batch["targets"]) == ("torch.int64", [[11, 12, 13], [12, 13, 65535]])
    assert batch["targets"].is_contiguous()
    assert "loss_mask" not in batch


def test_padding_is_never_a_target(data):
    (windows,) = data.windows(3, stride=3, pad=True).stream(shuffle=False).map(T.NextToken())
    (records,) = data.stream(shuffle=False).map(T.NextToken())
    assert windows["loss_mask"].tolist() == records["loss_mask"].tolist() == [[True, True], [True, False]]


def test_it_takes_an_example_or_a_batch_and_changes_neither(data):
    transform, example = pickle.loads(pickle.dumps(T.from_config({"name": "NextToken"}))), data[0]
    assert plain(transform(example)["targets"]) == ("int64", [11, 12])
    assert set(example) == {"__key__", "tokens"}
    assert plain(transform.batch({"tokens": torch.tensor([[1, 2, 3]])})["targets"]) == (
        "torch.int64",
        [[2, 3]],
    )
    with pytest.raises(InputError, match=r"call `\.batch\(\)`"):
        transform({"tokens": np.zeros((2, 3), int)})


def test_it_drops_into_a_webdataset_pipeline(data):
    shards = [f"{data.url}/{shard['path']}" for shard in stored.manifest(data.url)["shards"]]
    pipeline = webdataset.WebDataset(shards, shardshuffle=False).decode().map(T.NextToken())
    assert [sample["targets"].tolist() for sample in pipeline] == [[11, 12], [65535]]


def test_a_pipeline_that_cannot_work_fails_when_it_is_built(data, tmp_path):
    other = write_numbers(tmp_path / "other", 2).stream()
    with pytest.raises(InputError, match=r"needs 'tokens'.*only 'x'"):
        other.map(T.NextToken())
    with pytest.raises(InputError, match=r"windows\(n \+ 1\)"):
        data.windows(1).stream().map(T.NextToken())
    with pytest.raises(InputError, match=r"write NextToken\(\)"):
        data.stream().map(T.NextToken)
    renamed = other.map(lambda example: {"tokens": example["x"]}).map(T.NextToken())
    assert sorted(next(iter(renamed))["targets"].tolist()) == [[1, 2, 3], [1001, 1002, 1003]]


@pytest.mark.parametrize(
    ("config", "message"),
    [({"name": "Next"}, "'NextToken'"), ({"name": "NextToken", "key": 1}, "takes 'field'")],
)
def test_a_bad_config_lists_the_choices(config, message):
    with pytest.raises(InputError, match=message):
        T.from_config(config)
