"""Real ranks under `torchrun`, on loopback. As a script, this is a job that logs what its ranks receive."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.s3 import free_port

ROOT = Path(__file__).parents[2]


def torchrun(ranks, script, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    command += ["--master-addr", "127.0.0.1", "--master-port", free_port(), script, *arguments]
    interface = "lo0" if sys.platform == "darwin" else "lo"
    environment = {"GLOO_SOCKET_IFNAME": interface, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        list(map(str, command)), env=os.environ | environment, capture_output=True, text=True, timeout=240
    )


def run_job(ranks, folder, urls, global_batch, epochs=1, kill_at=None):
    """For each URL, the steps that have been logged in `folder`: each is every rank's `[number, noise]`s."""
    folder.mkdir(exist_ok=True)
    ended = torchrun(ranks, __file__, json.dumps([str(folder), urls, global_batch, epochs, kill_at]))
    assert (ended.returncode != 0) == (kill_at is not None), ended.stderr
    return [json.loads((folder / f"{number}.json").read_text())["steps"] for number in range(len(urls))]


def _job(folder, urls, global_batch, epochs, kill_at):
    import torch
    import torch.distributed as dist

    import tarlake
    from tests.support.reading import numbers_in, with_noise

    dist.init_process_group("gloo")
    for number, url in enumerate(urls):
        stream = tarlake.open(url).stream(global_batch // dist.get_world_size()).map(with_noise)
        loader, path, steps = stream.loader(num_workers=2), Path(folder, f"{number}.json"), []
        if path.exists():
            saved = json.loads(path.read_text())
            loader.load_state_dict(saved["state"])
            steps = saved["steps"]
        for _ in range(loader.epoch, epochs):
            for batch in loader:
                if len(steps) == kill_at and dist.get_rank() == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
                total, gathered = batch["__valid__"].sum(), [None] * dist.get_world_size()
                dist.all_reduce(total)
                own = list(zip(numbers_in([batch]), batch["noise"].tolist()))
                dist.all_gather_object(gathered, (own, loader.state_dict()))
                examples, states = zip(*gathered)
                assert torch.equal(total, torch.tensor(sum(map(len, examples))))
                assert all(state == states[0] for state in states)
                steps.append(examples)
                if dist.get_rank() == 0:
                    path.with_suffix(".part").write_text(json.dumps({"state": states[0], "steps": steps}))
                    path.with_suffix(".part").replace(path)
                dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    _job(*json.loads(sys.argv[1]))
