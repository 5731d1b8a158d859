import os
import subprocess
import sys
from functools import partial

import pytest
from torch.utils.data import DataLoader

from tarlake import InputError
from tests.integrations import jobs
from tests.support.ranks import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
VALIDATION = [list(range(25, 33)), [33]]
# Each with the steps that it was saved after. The fourth and the eighth end an epoch.
CHECKPOINTS = {"step=2": 2, "step=4": 4, "step=6": 6, "epoch=0": 4, "epoch=1": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """After three epochs on two processes: with the data module, and forked with bare streams."""
    jobs.write(folder := tmp_path_factory.mktemp("lightning"))
    environment = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, jobs.__file__, "lightning", folder]
    ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=240)
    assert ended.returncode == 0, ended.stderr
    return folder


@pytest.mark.parametrize("name", ["two", "forked"])
def test_two_processes_take_the_streams_own_steps_and_validate_each_example_once(folder, name):
    assert len(list(folder.glob(f"{name}.?.log"))) == 2
    assert jobs.noted(folder, name) == jobs.own_steps(folder)
    assert jobs.noted(folder, f"{name}-validation") == VALIDATION * jobs.EPOCHS


@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
@pytest.mark.parametrize(("saved", "wrap"), [("two", None), ("forked", lambda stream: stream.loader())])
def test_a_checkpoint_of_two_processes_resumes_on_one(folder, saved, wrap, checkpoint):
    name = f"{saved}-{checkpoint}"
    jobs.run_lightning(folder, name, jobs.GLOBAL_BATCH, folder / saved / f"{checkpoint}.ckpt", wrap)
    assert jobs.noted(folder, name) == jobs.own_steps(folder)[CHECKPOINTS[checkpoint] :]


@pytest.mark.parametrize("size", [3, 16])
def test_a_resume_with_another_global_batch_gives_the_rest_of_three_epochs(folder, size):
    jobs.run_lightning(folder, f"by{size}", size, folder / "two/step=6.ckpt")
    rest = jobs.own_steps(folder)[6:]
    assert sorted(sum(jobs.noted(folder, f"by{size}"), [])) == sorted(sum(rest, []))  # noqa: RUF017


def test_epochs_that_lightning_cuts_short_go_on_through_the_stream(folder):
    jobs.run_lightning(folder, "short", jobs.GLOBAL_BATCH, limit_train_batches=3, limit_val_batches=1)
    assert jobs.noted(folder, "short") == jobs.own_steps(folder)[:9]
    assert jobs.noted(folder, "short-validation") == VALIDATION[:1] * 3


def test_a_stream_in_a_dataloader_trains_but_is_refused_on_a_resume(folder):
    wrap = partial(DataLoader, batch_size=None)
    jobs.run_lightning(folder, "wrapped", jobs.GLOBAL_BATCH, wrap=wrap)
    assert jobs.noted(folder, "wrapped") == jobs.own_steps(folder)
    with pytest.raises(InputError, match="StreamDataModule"):
        jobs.run_lightning(folder, "again", jobs.GLOBAL_BATCH, folder / "wrapped/epoch=0.ckpt", wrap)
