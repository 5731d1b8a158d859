import json

import h5py
import numpy as np

from tarlake.well.waves import simulate
from tests.support import well
from tests.support.docs import run_page
from tests.support.examples import losses_of


def test_the_validation_loss_falls_below_that_of_repeating_the_last_step(url, tmp_path):
    simulate(tmp_path / "waves")
    train, valid = (well.oracle(tmp_path / "waves", split, n_in=2) for split in ("train", "valid"))
    spread = np.std([train[at]["input_fields"] for at in range(0, len(train), 7)], (0, 1, 2, 3))
    windows = [valid[at] for at in range(len(valid))]
    changes = np.array([one["output_fields"][0] - one["input_fields"][-1] for one in windows])

    losses = losses_of("train_well.py", url, "--simulate", "--epochs", 2, label="validation loss")
    assert losses[-1] < losses[0] / 5
    assert losses[-1] < np.mean((changes / spread) ** 2) / 2
    assert losses_of("train_well.py", url, "--epochs", 1, label="over") == [len(valid)] * 2


def test_the_simulated_waves_follow_the_exact_solution(tmp_path):
    simulate(tmp_path)
    with h5py.File(tmp_path / "data/valid/waves_speed_0.9.hdf5") as file:
        pressure, time = file["t0_fields/pressure"][0], file["dimensions/time"][5]
    waves = 2 * np.pi * np.fft.fftfreq(32, 1 / 32)
    exact = np.fft.ifft2(np.fft.fft2(pressure[0]) * np.cos(0.9 * np.hypot(waves[:, None], waves) * time)).real
    assert np.abs(pressure[5] - exact).max() < 0.05 * np.abs(pressure[5] - pressure[0]).max()


def test_the_page_runs(tmp_path):
    well.write_source(tmp_path / "radiative", fields=well.RADIATIVE)
    variables = run_page("docs/physics.md", tmp_path)
    expected = well.oracle(tmp_path / "radiative", n_in=4)[0]["output_fields"]
    np.testing.assert_allclose(variables["physical"], expected, atol=1e-5)
    drift = json.loads(variables["data"].asset("well.json"))["fields"]["mean_delta"]
    truth = variables["truth"]
    np.testing.assert_allclose(
        variables["rolled"][-1], truth[3] + (len(truth) - 4) * np.array(drift), atol=1e-4
    )
