"""From LeRobot folders to a falling loss: the manual's page, `fit-fast` and the example."""

import math

import numpy as np
import pytest
import torch

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo.robot import record
from tests.cli.commands import run
from tests.support import lerobot
from tests.support.docs import run_page
from tests.support.examples import losses_of


@pytest.fixture
def _one_thread():
    """On a busy machine, torch's threads spend their time waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_the_page_runs(tmp_path):
    for joints, name in ((7, "arm"), (14, "humanoid")):
        record(tmp_path / "lerobot" / name, joints)
    variables = run_page("docs/robots.md", tmp_path)
    batch = variables["batch"]
    assert batch["action"].shape == (32, 50, 32)
    assert set(batch["__source__"].tolist()) == {0, 1}
    assert np.abs(variables["actions"][0] - variables["example"]["action"]).max() < 0.2
    assert np.abs(variables["commands"] - variables["seen"]["action"]).max() < 0.2
    mixed = variables["mixed"]
    assert mixed["camera_mask"].tolist() == (mixed["__source__"] == 0).tolist()
    assert mixed["action_dim_mask"].sum(1).tolist() == (7 + 7 * mixed["__source__"]).tolist()


@pytest.mark.usefixtures("_one_thread")
def test_a_tiny_policy_learns_made_up_robots():
    losses = losses_of("train_robot.py", "--steps", 30, "--batch-size", 16)
    assert losses[-1] < losses[0] - 1


@pytest.mark.usefixtures("_one_thread")
def test_a_tiny_policy_learns_real_robots_with_the_published_tokenizer(shared, tmp_path):
    urls = [tmp_path / name for name in ("v20_gr1_sim", "v30_reachy2")]
    for url in urls:
        run("write", "robot", shared / "robot" / url.name, url, "--no-video")
    losses = losses_of(
        "train_robot.py", *urls, "--tokenizer", shared / "fast", "--steps", 20, "--batch-size", 16
    )
    assert losses[0] > math.log(2048)
    assert losses[-1] < losses[0] - 1.5


@pytest.fixture
def arm(tmp_path):
    run("write", "robot", record(tmp_path / "source", 3), url := tmp_path / "arm", "--no-video")
    return url


def test_fit_fast_reports_what_the_pipeline_then_gives(arm, tmp_path):
    said = run("fit-fast", arm, tmp_path / "fast", "--horizon", 8, "--vocab-size", 300, "--scale", 20).stdout
    encode = T.FastActionEncode(tmp_path / "fast")
    assert (encode.tokenizer.vocab_size, encode.tokenizer.scale, encode.tokenizer.horizon) == (300, 20, 8)
    stream = tarlake.open(arm).windows({"action": 8}, pad=True).stream(1000)
    (batch,) = stream.map(T.Normalize(["action"])).map(encode)
    lengths = batch["fast_action_mask"].sum(1).numpy()
    assert f"takes {lengths.mean():.1f} tokens, and at most {lengths.max()}." in said
    assert f"{encode.counts['fast_clipped'] / encode.counts['fast_values']:.1%} of the values" in said


def test_fit_fast_joins_parts_and_explains_what_it_cannot_use(arm, tmp_path):
    parts = ["--field", "action", "--field", "observation.state", "--field", "task_index"]
    assert "to 9 of 720 chunks" in run("fit-fast", arm, tmp_path / "fast", *parts, "--chunks", 9).stdout
    assert T.FastTokenizer.load(tmp_path / "fast").dim == 7
    assert "Use --field with" in run("fit-fast", arm, tmp_path / "x", "--field", "task", status=2).stderr
    assert "--horizon must" in run("fit-fast", arm, tmp_path / "x", "--horizon", 0, status=2).stderr
    spoiled = lerobot.episode(0, 2) | {"action": [[0.0], [np.nan]]}
    run("write", "robot", lerobot.v2(tmp_path / "spoiled", [spoiled]), tmp_path / "nan")
    assert "'000000-000000' has a NaN" in run("fit-fast", tmp_path / "nan", tmp_path / "x", status=2).stderr
    assert not (tmp_path / "x").exists()
