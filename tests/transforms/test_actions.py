import json
import pickle

import numpy as np
import pytest
import torch

import tarlake
from tarlake import InputError, Writer
from tarlake import transforms as T

RANDOM = np.random.default_rng(0)
ARM = np.c_[RANDOM.normal(5, 2, (60, 2)), np.full(60, 0.1), np.zeros(60)].astype(np.float32)
FIELDS = {"arm": ARM, "grip": RANDOM.integers(0, 100, 60), "lift": RANDOM.normal(size=60)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with Writer(url := tmp_path_factory.mktemp("arm"), timed=FIELDS, stats=FIELDS) as writer:
        for key, rows in (("long", slice(40)), ("short", slice(40, 60))):
            writer.write(key, {f"{name}.npy": values[rows] for name, values in FIELDS.items()})
        writer.add_asset("theirs.json", json.dumps({"lift": {"q01": [0], "q99": [4]}}).encode())
    return tarlake.open(url)


def normalised(values, method):
    values = values.astype(np.float64)
    low, high = np.quantile(values, [0.01, 0.99] if method == "quantile" else [0, 1], axis=0)
    with np.errstate(all="ignore"):
        if method == "rms":
            return np.nan_to_num(values / np.sqrt(np.square(values).mean(0)))
        scaled = (
            (values - values.mean(0)) / values.std(0)
            if method == "zscore"
            else 2 * (values - low) / (high - low) - 1
        )
    return np.where(low == high, 0, scaled)


def whole(view, *steps):
    stream = view.stream(100, shuffle=False)
    for step in steps:
        stream = stream.map(step)
    (batch,) = stream
    return batch


@pytest.mark.parametrize("method", ["quantile", "minmax", "zscore", "rms"])
def test_normalising_follows_its_formula_and_has_an_inverse(data, method):
    batch = whole(data.windows(1), T.Normalize(list(FIELDS), method))
    assert [batch[name].dtype for name in FIELDS] == [torch.float32, torch.float32, torch.float64]
    alone = pickle.loads(pickle.dumps(T.Normalize(list(FIELDS), method, stats=data.stats)))
    example = alone(data[0])
    for name, values in FIELDS.items():
        np.testing.assert_allclose(batch[name][:, 0], normalised(values, method), atol=1e-6)
        np.testing.assert_array_equal(example[name], batch[name][:40, 0])
        np.testing.assert_allclose(alone.inverse(batch)[name][:, 0].numpy(), values, atol=1e-5)
        np.testing.assert_allclose(alone.inverse({name: example[name][0]})[name], values[0], atol=1e-5)


def test_clipping_is_counted_and_hides_no_nan_or_infinity(data):
    stream = data.windows(1).stream(100, shuffle=False).map(T.Normalize("arm", clip=True))
    expected = normalised(ARM, "quantile")
    np.testing.assert_allclose(next(iter(stream))["arm"][:, 0], expected.clip(-1, 1), atol=1e-6)
    assert stream.metrics()["normalize_clipped"] == (np.abs(expected) > 1).sum() == 4
    odd = T.Normalize("arm", clip=True, stats=data.stats)({"arm": np.array([np.inf, np.nan, np.inf, np.nan])})
    assert not np.isfinite(odd["arm"]).any()


def test_the_zeros_after_a_short_record_stay_zeros(data):
    batch = whole(data, T.Normalize(["arm", "lift"], "zscore"))
    assert not batch["arm"][1, 20:].any()
    assert not batch["lift"][1, 20:].any()
    np.testing.assert_allclose(batch["lift"][1, :20], normalised(FIELDS["lift"], "zscore")[40:])


@pytest.mark.parametrize("stats", ["theirs.json", {"lift": {"q01": [0], "q99": [4]}}])
def test_other_statistics_come_from_a_dict_or_an_asset(data, stats):
    batch = whole(data.windows(1), T.from_config({"name": "Normalize", "fields": ["lift"], "stats": stats}))
    np.testing.assert_allclose(batch["lift"][:, 0], FIELDS["lift"] / 2 - 1)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda data: T.Normalize(["arm"], "robust"), "unknown"),
        (lambda data: T.Normalize(["arm"])(data[0]), "stats=data.stats"),
        (lambda data: T.Normalize(["arm"], stats={"arm": {"min": [0]}}), "lack 'q01', 'q99'"),
        (lambda data: T.Normalize(["arm"], stats={"arm": {"q01": [np.nan], "q99": [1]}}), "finite"),
        (lambda data: T.Normalize(["arm"], stats=data.stats).inverse({"arm": np.zeros(32)}), "4 dimensions"),
        (lambda data: data.stream().map(T.Normalize(["leg"])), "needs 'leg'"),
        (lambda data: data.stream().map(T.Normalize(["arm"], stats="none.json")), "no asset"),
        (lambda data: tarlake.mix([data.stream()]).map(T.Normalize(["arm"])), "each source"),
        (lambda data: data.stream().map(T.ComposeFields({"action": ["arm", "leg"]})), "needs 'leg'"),
        (
            lambda data: data.windows({"arm": 4}).stream().map(T.ComposeFields({"a": ["arm", "grip"]})),
            "Cannot join",
        ),
        (lambda data: data.windows(2).stream().map(T.PadStateAndAction(3, ["arm"])), "width 3"),
        (lambda data: T.PadStateAndAction(3)({"action": ARM}), "width 3"),
        (lambda data: T.PadStateAndAction(8)({"action": "text"}), "real numbers"),
    ],
)
def test_what_cannot_work_is_refused(data, attempt, message):
    with pytest.raises(InputError, match=message):
        attempt(data)


@pytest.mark.parametrize("pad", [True, False])
@pytest.mark.parametrize("parts", [["arm", "grip"], ["grip", "lift"], ["lift"]])
def test_parts_are_joined_along_the_last_axis_with_their_pad_mask(data, parts, pad):
    windows, compose = data.windows(4, pad=pad), T.ComposeFields({"action": parts})
    batch = whole(windows, compose)
    joined = np.column_stack([FIELDS[part] for part in parts])
    np.testing.assert_array_equal(batch["action"][:37], [joined[at : at + 4] for at in range(37)])
    assert batch["action"].dtype == (torch.float64 if "lift" in parts else torch.float32)
    assert windows.stream(2).map(compose).spec()["action"].shape == (2, 4, joined.shape[1])
    if pad:
        assert batch["action_is_pad"][38].tolist() == [False, False, True, True]
        np.testing.assert_array_equal(compose(windows[38])["action"], batch["action"][38])


def test_normalising_before_or_after_composing_is_the_same(data):
    windows, compose = data.windows(4, pad=True), T.ComposeFields({"arm": ["grip", "arm"]}, keep_parts=False)
    after = whole(windows, compose, T.Normalize(["arm"]))
    before = whole(windows, T.Normalize(["arm", "grip"]), compose)
    assert torch.equal(after["arm"], before["arm"])
    assert not {"grip", "grip_is_pad"} & after.keys()


def test_padding_adds_zeros_to_the_state_and_action_that_are_there():
    example = {"observation.state": ARM[0], "action": ARM[:5].astype(np.float64), "other": ARM[0]}
    padded = T.PadStateAndAction(6)(example)
    np.testing.assert_array_equal(padded["observation.state"], np.pad(ARM[0], (0, 2)), strict=True)
    np.testing.assert_array_equal(padded["action"], np.pad(example["action"], [(0, 0), (0, 2)]), strict=True)
    assert (padded["other"].shape, example["action"].shape) == ((4,), (5, 4))
    assert T.PadStateAndAction(6)({"task": "look"}) == {"task": "look"}
    assert T.PadStateAndAction().batch({"action": torch.ones(2, 5, 4)})["action"].shape == (2, 5, 32)
