"""Train on any number of ranks, with checkpoints. Kill it and run it again, on as many ranks as you like.

tarlake write text input.txt data/shakespeare --tokenizer char
torchrun --nproc-per-node 2 examples/train_ddp.py data/shakespeare checkpoint.pt
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn

import tarlake
from tarlake import transforms as T

CONTEXT = 8


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a next-token model under torchrun.")
    parser.add_argument("dataset", help="a folder or URL that `tarlake write text` wrote")
    parser.add_argument("checkpoint", help="a file that every rank can read; training goes on from it")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--global-batch", type=int, default=192, help="a multiple of the number of ranks")
    parser.add_argument("--save-every", type=int, default=50)
    parser.add_argument("--workers", type=int, default=0)
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("run this with torchrun")

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    ranks, is_first = dist.get_world_size(), dist.get_rank() == 0
    if options.global_batch % ranks:
        parser.error(f"--global-batch must be a multiple of {ranks}")

    saved = torch.load(options.checkpoint, "cpu") if os.path.exists(options.checkpoint) else None
    # The saved version, so that appends to the dataset do not disturb a run.
    data = tarlake.open(options.dataset, version=saved["loader"]["version"] if saved else None)
    stream = data.windows(CONTEXT + 1).stream(options.global_batch // ranks).map(T.NextToken())
    loader = stream.loader(options.workers, pin_memory=True, device=device)

    torch.manual_seed(0)
    size = data.tokenizer.vocab_size
    layers = [nn.Embedding(size, 16), nn.Flatten(), nn.Linear(16 * CONTEXT, 128), nn.GELU()]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(128, size)).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step = saved["step"] if saved else 0
    if saved:
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    while step < options.steps:
        for batch in loader:
            logits, valid = model(batch["input_ids"]), batch["__valid__"]
            losses = nn.functional.cross_entropy(logits, batch["targets"][:, -1], reduction="none") * valid
            totals = torch.stack([losses.detach().sum(), valid.sum()])
            dist.all_reduce(totals)
            optimizer.zero_grad()
            (losses.sum() * ranks / totals[1]).backward()  # the mean over all ranks' real examples
            optimizer.step()
            step += 1
            if is_first and (step % options.save_every == 0 or step == options.steps):
                state = {name: part.state_dict() for name, part in parts.items()}
                torch.save({"step": step, **state}, f"{options.checkpoint}.part")
                os.replace(f"{options.checkpoint}.part", options.checkpoint)
                print(f"step {step} loss {totals[0] / totals[1]:.3f}", flush=True)
            if step == options.steps:
                break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
