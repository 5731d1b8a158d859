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


PACK = {
    "tokens": np.array([[5, 6, 7, 0, 8, 9, 3, 0]], np.uint16),
    "segment_ids": np.array([[1, 1, 1, 0, 2, 2, 2, 0]], np.int32),
    "position_ids": np.array([[0, 1, 2, 0, 0, 1, 2, 0]]),
}
SAID = {"loss_mask": np.array([[1, 0, 1, 0, 1, 1, 1, 0]], bool)}


def test_on_packs_no_target_is_padding_or_of_another_record():
    batch = T.NextToken().batch(PACK)
    assert plain(batch["loss_mask"]) == ("torch.bool", [[1, 1, 0, 0, 1, 1, 0]])
    assert plain(batch["segment_ids"]) == ("torch.int32", [[1, 1, 1, 0, 2, 2, 2]])
    assert plain(batch["position_ids"]) == ("torch.int64", [[0, 1, 2, 0, 0, 1, 2]])
    assert T.NextToken().batch(PACK | SAID)["loss_mask"].tolist() == [[0, 1, 0, 0, 1, 1, 0]]


def test_labels_are_unshifted_and_ignored_wherever_there_is_no_loss():
    no = -100
    batch = T.CausalLM().batch(PACK)
    assert plain(batch["input_ids"]) == ("torch.int64", PACK["tokens"].tolist())
    assert plain(batch["labels"]) == ("torch.int64", [[no, 6, 7, no, no, 9, 3, no]])
    assert T.CausalLM().batch(PACK | SAID)["labels"].tolist() == [[no, no, 7, no, no, 9, 3, no]]
    assert T.CausalLM().batch(PACK | {"__valid__": np.array([False])})["labels"].tolist() == [[no] * 8]
    padded = T.CausalLM().batch({"tokens": np.array([[5, 6, 0]]), "tokens_length": np.array([2])})
    assert (padded["labels"].tolist(), padded["position_ids"].tolist()) == ([[no, 6, no]], [[0, 1, 2]])
    with pytest.raises(InputError, match="cannot hold the weights"):
        T.CausalLM().batch(PACK | {"loss_mask": SAID["loss_mask"] / 2})


def one_of_each(mixed):
    """A batch with one example of each source, in their order."""
    batch = next(iter(mixed))
    _, rows = np.unique(batch["__source__"], return_index=True)
    return {name: value[rows].tolist() for name, value in batch.items() if torch.is_tensor(value)}


@pytest.mark.parametrize("maps_first", [False, True])
def test_in_a_mix_with_packed_chats_documents_and_windows_are_learned_whole(tmp_path, data, maps_first):
    with tarlake.Writer(tmp_path / "chats", timed=["tokens", "loss_mask"]) as writer:
        writer.write("a", {"tokens.npy": np.array([1, 2, 3], np.uint16), "loss_mask.npy": np.arange(3) > 1})
    views = [tarlake.open(tmp_path / "chats").pack(5), data.pack(5), data.windows(5)]
    streams = [view.stream(3) for view in views]
    if maps_first:
        mixed = tarlake.mix([stream.map(T.CausalLM()) for stream in streams], [1, 1, 1])
    else:
        mixed = tarlake.mix(streams, [1, 1, 1]).map(T.CausalLM())
    batch = next(iter(mixed))
    order = batch["__source__"].argsort()
    whole = [-100, 11, 12, 13, 65535]
    assert batch["labels"][order].tolist() == [[-100, -100, 3, -100, -100], whole, whole]
    assert batch["position_ids"][order].tolist() == [[0, 1, 2, 0, 0], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]]


def test_beside_packs_a_window_is_one_piece_and_a_packs_padding_has_no_loss(tmp_path, data):
    with tarlake.Writer(tmp_path / "chats", timed=["tokens", "loss_mask"]) as writer:
        writer.write("a", {"tokens.npy": np.arange(4, dtype=np.uint16), "loss_mask.npy": np.arange(4) > 1})
    streams = [data[:1].pack(4).stream(16), tarlake.open(tmp_path / "chats").windows(4).stream(16)]
    batch = one_of_each(tarlake.mix(streams, examples=16))
    assert batch["segment_ids"] == [[1, 1, 1, 0], [1, 1, 1, 1]]
    assert batch["position_ids"] == [[0, 1, 2, 0], [0, 1, 2, 3]]
    assert batch["loss_mask"] == [[1, 1, 1, 0], [0, 0, 1, 1]]
    batch = one_of_each(tarlake.mix([stream.map(T.NextToken()) for stream in streams], examples=16))
    assert batch["segment_ids"] == [[1, 1, 1]] * 2
    assert batch["position_ids"] == [[0, 1, 2]] * 2


@pytest.mark.parametrize("after", [T.CausalLM(), lambda example: example])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_mix_pads_labels_with_no_loss(data, after, is_inside):
    streams = [view.stream(16).map(T.CausalLM()) for view in (data[:1], data[1:])]
    if is_inside:
        mixed = tarlake.mix([stream.map(after) for stream in streams], examples=16)
    else:
        mixed = tarlake.mix(streams, examples=16).map(after)
    assert one_of_each(mixed)["labels"] == [[-100, 11, 12], [-100, 65535, -100]]


def test_stored_labels_keep_their_prompts_out_of_the_loss_and_shifted_ones_are_refused():
    no = -100
    stored = np.array([[no, no, 7, 0, 8, no, 3, 0]])
    assert T.CausalLM().batch(PACK | {"labels": stored})["labels"].tolist() == [
        [no, no, 7, no, no, no, 3, no]
    ]
    with pytest.raises(InputError, match="would replace `labels`"):
        T.CausalLM().batch(PACK | {"labels": np.roll(PACK["tokens"], -1)})
