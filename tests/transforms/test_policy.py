"""Delta actions, their statistics, and a pipeline from training to inference."""

import json
import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.readers.streams import statistics
from tarlake.writers.robot import write_robot
from tests.support import lerobot
from tests.support.fast import small_tokenizer, smooth_chunks
from tests.support.reading import plain

STATE = "observation.state"
MASK = [True, False, True]
WINDOW = {STATE: [-2, 0, 1], "action": range(6)}
TOKENS = ("fast_action_tokens", "fast_action_mask")


def write_arm(url, dim=4, dtype=np.float32, camera=False):
    actions = (smooth_chunks(3, 25, dim) * 3 + 10).astype(dtype)
    timed = [STATE, "action", "grip"]
    with tarlake.Writer(url, timed=timed, stats=timed) as writer:
        for number, action in enumerate(actions):
            fields = {f"{STATE}.npy": action * 0.9, "action.npy": action, "grip.npy": action[:, 0] ** 2}
            writer.write(f"e{number}", fields | ({"top.npy": np.ones(2, np.uint8)} if camera else {}))
    return tarlake.open(url), actions


def deltas_of(actions, mask, horizon):
    """From each episode's (state, action): every row's chunk of deltas, and which of its frames are real."""
    chunks = []
    real = []
    for state, action in actions:
        rows = np.arange(len(action))[:, None] + np.arange(horizon)
        chunk = action[np.minimum(rows, len(action) - 1)]
        chunk[..., : len(mask)] -= np.where(mask, state[:, None, : len(mask)], 0)
        chunks.append(chunk)
        real.append(rows < len(action))
    return np.concatenate(chunks), np.concatenate(real)


def check_statistics(found, values):
    values = values.astype(np.float64)
    expected = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0), "max": values.max(0)}
    expected |= dict(zip(["q01", "q99"], np.quantile(values, [0.01, 0.99], 0)))
    for name, value in expected.items():
        assert found[name].shape == value.shape
        np.testing.assert_allclose(found[name], value, rtol=1e-9, atol=1e-12, err_msg=name)
    assert (found["count"] == len(values)).all()


def policy(data, *more):
    deltas = data.windows(WINDOW).stream(8, shuffle=False).map(T.DeltaActions(MASK))
    stream = deltas.map(T.Normalize([STATE, "action"], "minmax", stats=deltas.statistics([STATE, "action"])))
    for transform in (*more, T.FastActionEncode(small_tokenizer()), T.PadStateAndAction(8, masks=True)):
        stream = stream.map(transform)
    return stream


class Scale(T.Transform):
    needs = ("action",)

    def __init__(self, factor):
        self.factor = factor

    def apply(self, batch, context):
        return batch | {"action": batch["action"] * self.factor}


class Undoable(Scale):
    def inverse(self, batch):
        return batch | {"action": batch["action"] / self.factor}


def test_deltas_and_their_statistics_equal_numpys(tmp_path, monkeypatch):
    data, actions = write_arm(tmp_path)
    chunks, real = deltas_of([(one * 0.9, one) for one in actions], MASK, 6)
    windows = data.windows({**WINDOW, "grip": 6}, pad=True)
    stream = windows.stream(75, shuffle=False, format="numpy").map(T.DeltaActions(MASK))
    np.testing.assert_array_equal(next(iter(stream))["action"], chunks)
    ranked = windows.stream(4, rank=1, world_size=3, drop_last=True).map(T.DeltaActions(MASK))
    next(iter(ranked))
    state = ranked.state_dict()
    found = ranked.statistics(["action", "grip"])
    check_statistics(found["action"], chunks[real])
    assert found["grip"]["count"].tolist() == real.sum()
    assert ranked.state_dict() == state
    assert json.loads(json.dumps(found))["action"]["mean"] == found["action"]["mean"].tolist()
    monkeypatch.setattr(statistics, "EXACT_BYTES", 0)
    np.testing.assert_allclose(stream.statistics("action")["action"]["q99"], found["action"]["q99"], 1e-2)


def test_statistics_leave_out_fillers_padding_and_what_a_mix_made_up(tmp_path):
    data, actions = write_arm(tmp_path)
    parts = data.split([1, 1], rows=4)
    rows = np.concatenate([one["action"] for one in parts[0]])
    check_statistics(parts[0].stream(3).statistics("action")["action"], rows)
    dropping = data.stream().map(lambda example: example | {"__valid__": example["__key__"] != "e1"})
    check_statistics(dropping.statistics("grip")["grip"], actions[[0, 2], :, 0].ravel() ** 2)
    mixed = tarlake.mix([data.select(name).stream() for name in ("action", "grip")], examples=60)
    assert mixed.statistics("action")["action"]["min"].tolist() == actions.min((0, 1)).tolist()
    with pytest.raises(InputError, match="no 'arm', only"):
        data.stream().statistics("arm")


def test_deltas_need_the_examples_own_row_and_a_mask_that_fits(tmp_path):
    data, _ = write_arm(tmp_path)
    with pytest.raises(InputError, match="the offset 0"):
        data.windows({STATE: [-2, -1], "action": 3}).stream().map(T.DeltaActions(MASK))
    streams = [data.windows({STATE: own, "action": 3}).stream() for own in ([-1, 0], [0, 1])]
    with pytest.raises(InputError, match="the offset 0"):
        tarlake.mix(streams).map(T.DeltaActions(MASK))
    with pytest.raises(InputError, match="mask of 5 dimensions"):
        streams[0].map(T.DeltaActions([True] * 5))
    with pytest.raises(InputError, match="true or false"):
        T.DeltaActions([0, 1, 2])
    stateless = data.select("action").windows(3).stream()
    with pytest.raises(InputError, match=r"no 'observation.state' to subtract"):
        list(tarlake.mix([data.windows({"action": 3}).stream(), stateless]).map(T.DeltaActions(MASK)))


def subtract_state(example):
    example["action"] -= example[STATE]
    return example


@pytest.mark.parametrize("change", [T.DeltaActions(MASK), Scale(2), subtract_state])
def test_stored_statistics_of_a_changed_field_are_refused(tmp_path, change):
    data, _ = write_arm(tmp_path)
    stream = data.windows({"action": 6, "grip": 6}).stream().map(change)
    joined = stream.map(T.ComposeFields({"all": ["grip", "action"]}))
    for changed, name in [(stream, "action"), (joined, "all")]:
        with pytest.raises(
            InputError, match=rf"changes the values of '{name}'.*stream.statistics\(\['{name}"
        ):
            changed.map(T.Normalize(name))
    stream.map(T.Normalize([STATE, "grip"]))
    normalized = stream.map(T.Normalize("action", "zscore", stats=stream.statistics("action")))
    np.testing.assert_allclose(normalized.statistics("action")["action"]["std"], 1, 1e-5)
    if isinstance(change, T.DeltaActions):
        with pytest.raises(InputError, match="changes the values"):
            stream.map(T.Normalize("action", stats=data.stats))


def test_a_cast_or_a_crop_keeps_the_stored_statistics(tmp_path):
    data, _ = write_arm(tmp_path, dtype=np.float64)
    stream = data.windows(6).stream().map(lambda one: one | {"action": one["action"][::-2].astype("f4")})
    assert next(iter(stream.map(T.Normalize("action", "minmax"))))["action"].abs().max() < 1.0001


def test_a_loaded_pipeline_gives_the_streams_values_and_decodes_all_but_a_bad_row(tmp_path, url):
    data, _ = write_arm(tmp_path / "robot")
    stream = policy(data.select(STATE, "action"), Undoable(np.float32(0.5)))
    batch = next(iter(stream))
    examples = [data.select(STATE, "action").windows(WINDOW)[at] for at in range(8)]
    T.save(stream, url)
    shutil.rmtree(tmp_path / "robot")
    pipeline = T.load(url)

    for name, value in pipeline(examples[3]).items():
        assert plain(value) == plain(np.asarray(batch[name][3]) if name[0] != "_" else batch[name][3])
    observed = pipeline({STATE: examples[3][STATE]})
    assert observed.keys() == {STATE, f"{STATE}_dim_mask"}
    np.testing.assert_array_equal(observed[STATE], batch[STATE][3])

    truth = np.stack([one["action"] for one in examples])
    spread = np.ptp(truth - np.stack([one[STATE][1:2] for one in examples]) * [1, 0, 1, 0])
    predicted = {name: batch[name].clone() for name in (STATE, *TOKENS)}
    predicted["fast_action_tokens"][1, 0] = 10**6
    predicted["fast_action_mask"][2, 1:] = False
    predicted["fast_action_mask"][5] = False
    result = pipeline.inverse(predicted)
    valid = result["__valid__"].numpy()
    assert valid.tolist() == [row not in (1, 2, 5) for row in range(8)]
    assert (result["action"].dtype, result["action"].shape) == (torch.float32, (8, 6, 4))
    assert 0 < np.abs(result["action"].numpy() - truth)[valid].max() < 0.125 * spread
    exact = pipeline.inverse({name: batch[name] for name in (STATE, "action")})
    np.testing.assert_allclose(exact["action"], truth, 1e-5)
    ids = batch["fast_action_tokens"][3][batch["fast_action_mask"][3]].tolist()
    alone = pipeline.inverse(observed | {"fast_action_tokens": ids})
    np.testing.assert_array_equal(alone["action"], result["action"][3])

    with pytest.raises(InputError, match=r"without '?observation.state"):
        pipeline({"action": truth[0]})
    with pytest.raises(InputError, match=r"pass the 'observation.state'"):
        pipeline.inverse({"action": batch["action"]})
    with pytest.raises(InputError, match="takes a dict with some of"):
        pipeline({"joints": truth[0]})


def test_a_mix_is_float32_with_masks_and_each_source_is_undone_in_its_own_units(tmp_path):
    arm, _ = write_arm(tmp_path / "arm", 3, camera=True)
    tall, _ = write_arm(tmp_path / "tall", 5, np.float64)
    views = [arm.rename({"top": "camera", "action": "joints"}), tall.rename({"action": "joints"})]
    views = [view.windows({"joints": 4, "grip": 4}) for view in views]
    sources = [
        view.stream(16)
        .map(T.Normalize(["joints", "grip"]))
        .map(T.ComposeFields({"action": ["joints", "grip"]}, keep_parts=False))
        .map(T.PadStateAndAction(8, dtype="float32", masks=True))
        for view in views
    ]
    stream = tarlake.mix(sources).map(T.PresenceMask("camera"))
    batch = next(iter(stream))
    assert batch["action"].dtype == batch[STATE].dtype == torch.float32
    assert batch["camera_mask"].tolist() == (batch["__source__"] == 0).tolist()
    assert batch["action_dim_mask"].sum(1).tolist() == (4 + 2 * batch["__source__"]).tolist()
    T.save(stream, tmp_path / "saved")
    with pytest.raises(InputError, match="source="):
        T.load(tmp_path / "saved")
    for source, view in enumerate(views):
        pipeline = T.load(tmp_path / "saved", source)
        row = batch["__source__"].tolist().index(source)
        example = view[int(batch["__index__"][row])]
        action = pipeline.inverse({"action": batch["action"][row]})["action"]
        np.testing.assert_allclose(action, np.column_stack([example["joints"], example["grip"]]), 1e-5)
        assert pipeline(example)["camera_mask"] == (source == 0)


@dataclass(frozen=True)
class Offset(T.Transform):
    amount: object = None

    def bind(self, origin):
        return replace(self, amount=int(origin.assets["amount"]()))

    def apply(self, batch, context):
        return batch | {"y": batch["x"] + self.amount}


def test_a_users_transform_is_bound_again_to_the_assets_that_it_read(tmp_path):
    with tarlake.Writer(tmp_path / "data") as writer:
        writer.add_asset("amount", b"7")
        writer.add_asset("other", b"private")
        writer.write("a", {"x.npy": np.arange(2)})
    T.save(tarlake.open(tmp_path / "data").stream().map(Offset()), tmp_path / "saved")
    shutil.rmtree(tmp_path / "data")
    assert T.load(tmp_path / "saved")({"x": np.array([1, 2])})["y"].tolist() == [8, 9]
    assert '"other": null' in (tmp_path / "saved/pipeline.json").read_text()


class Doubling(Scale):
    def __init__(self, factor):
        self.factor = 2 * factor


def test_what_cannot_be_saved_or_undone_is_refused_and_spoils_no_earlier_save(tmp_path):
    data, _ = write_arm(tmp_path / "data")
    stream = data.windows(3).stream()
    folder = tmp_path / "saved"
    T.save(stream.map(Scale(2)), folder)
    for unsaved, message in [
        (stream, "no transforms"),
        (stream.map(subtract_state), "plain function"),
        (stream.map(Doubling(2)), "not the arguments"),
        (stream.map(Scale(1j)), "without pickle"),
    ]:
        with pytest.raises(InputError, match=message):
            T.save(unsaved, folder)
    with pytest.raises(InputError, match=r"Scale changes.*no `inverse`"):
        T.load(folder).inverse({"action": np.ones((3, 4))})
    text = (folder / "pipeline.json").read_text()
    for damaged, message in [(text[:-9], "Copy it again"), (text.replace("Scale", "Gone"), "not imported")]:
        (folder / "pipeline.json").write_text(damaged)
        with pytest.raises(InputError, match=message):
            T.load(folder)
    with pytest.raises(InputError, match=r"has no pipeline.json"):
        T.load(tmp_path / "data")


def test_transformers_loads_a_saved_tokenizers_folder(tmp_path, monkeypatch):
    from transformers import AutoProcessor, dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    tokenizer = small_tokenizer()
    tokenizer.save(tmp_path / "fast")
    AutoProcessor.from_pretrained(tmp_path / "fast", trust_remote_code=True).save_pretrained(
        tmp_path / "copy"
    )
    processor = AutoProcessor.from_pretrained(tmp_path / "copy", trust_remote_code=True)
    chunks = smooth_chunks(20, seed=1)
    ids = processor(chunks)
    assert ids == tokenizer.encode(chunks)
    assert np.abs(processor.decode(ids) - chunks).max() < 0.5 * 10**0.5 / 10


def test_subtasks_and_the_statistics_of_episodes_are_stored(tmp_path):
    columns = lerobot.episode(0, 6) | {"subtask_index": [-1, 1, 1, 0, 0, 9]}
    source = lerobot.v2(tmp_path / "source", [columns])
    lerobot.put(
        source / "meta/subtasks.parquet", {"subtask_index": [0, 1], "__index_level_0__": ["lift", "reach"]}
    )
    lerobot.put(source / "meta/episodes_stats.jsonl", [{"episode_index": 0, "stats": {}}])
    write_robot(source, tmp_path / "data")
    data = tarlake.open(tmp_path / "data")
    assert [one["subtask"] for one in data.windows(1)] == ["", "reach", "reach", "lift", "lift", ""]
    assert data._view.snapshot.manifest.skipped == {"subtask_without_text": 1}
    assert data.asset("lerobot-episodes-stats.jsonl") == (source / "meta/episodes_stats.jsonl").read_bytes()


def test_real_g1_episodes_from_offsets_to_decoded_actions(shared, tmp_path):
    source = shared / "robot/v21_unitree_g1"
    write_robot(source, tmp_path / "g1", video=False)
    episodes = [(one[STATE], one["action"]) for one in lerobot.episodes_of(source)]
    mask = [True] * 14
    chunks, real = deltas_of(episodes, mask, 10)
    data = tarlake.open(tmp_path / "g1").select(STATE, "action")
    windows = data.windows({STATE: [-10, 0], "action": range(10)}, pad=True)
    deltas = windows.stream(len(windows), shuffle=False, format="numpy").map(T.DeltaActions(mask))
    (whole,) = deltas
    past = np.concatenate([state[np.maximum(np.arange(len(state)) - 10, 0)] for state, _ in episodes])
    early = np.concatenate([np.arange(len(state)) < 10 for state, _ in episodes])
    np.testing.assert_array_equal(whole[STATE][:, 0], past)
    np.testing.assert_array_equal(whole[f"{STATE}_is_pad"], np.column_stack([early, np.zeros_like(early)]))
    np.testing.assert_array_equal(whole["action"], chunks)
    np.testing.assert_array_equal(whole["action_is_pad"], ~real)
    stats = deltas.statistics([STATE, "action"])
    check_statistics(stats["action"], chunks[real])

    spread = data.windows({STATE: [-10, 0], "action": range(10)})[::500]
    truth = np.stack([one["action"] for one in spread])
    stream = spread.stream(len(spread), shuffle=False).map(T.DeltaActions(mask))
    stream = stream.map(T.Normalize([STATE, "action"], "minmax", stats=stats))
    stream = stream.map(T.FastActionEncode(shared / "fast")).map(T.PadStateAndAction(32))
    (batch,) = stream
    T.save(stream, tmp_path / "saved")
    shutil.rmtree(tmp_path / "g1")
    batch["fast_action_tokens"][4, 0] = -1
    result = T.load(tmp_path / "saved").inverse({name: batch[name] for name in (STATE, *TOKENS)})
    assert np.flatnonzero(~result["__valid__"]).tolist() == [4]
    errors = np.delete(result["action"].numpy() - truth, 4, 0)
    unit = (stats["action"]["max"] - stats["action"]["min"]) / 2
    assert (np.sqrt(np.mean(errors**2, 1)) <= 0.05 * unit + 1e-6).all()
