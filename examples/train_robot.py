"""Train a tiny policy on FAST tokens, from a mix of robots and of text that has no actions.

tarlake write robot lerobot/one-arm data/one-arm --no-video
tarlake write robot lerobot/humanoid data/humanoid --no-video
python examples/train_robot.py data/one-arm data/humanoid

With no datasets it makes up two robots. Without --tokenizer it fits one to the robots that it is given.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from torch import nn

import tarlake
from tarlake import transforms as T

STATE, PROMPT_BYTES, BYTES = "observation.state", 24, 256


class TinyPolicy(nn.Module):
    """From the state, it predicts the bytes of the task and then the action's tokens."""

    def __init__(self, vocab_size: int, state_width: int, width: int = 64) -> None:
        super().__init__()
        self.state, self.tokens = nn.Linear(state_width, width), nn.Embedding(BYTES + vocab_size, width)
        self.layer, self.head = nn.GRU(width, width, batch_first=True), nn.Linear(width, BYTES + vocab_size)

    def forward(self, state: torch.Tensor, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """The loss at each place of `ids`, and 0 where `mask` is false."""
        hidden, _ = self.layer(torch.cat([self.state(state)[:, None], self.tokens(ids[:, :-1])], 1))
        losses = nn.functional.cross_entropy(self.head(hidden[mask]), ids[mask], reduction="none")
        return hidden.new_zeros(ids.shape).masked_scatter(mask, losses)


def made_up_robots(folder: Path) -> list[str]:
    from tarlake.cli.demo.robot import record
    from tarlake.writers.robot import write_robot

    urls = {joints: str(folder / f"robot-{joints}") for joints in (7, 14)}
    for joints, url in urls.items():
        write_robot(record(folder / f"lerobot-{joints}", joints), url, video=False)
    return list(urls.values())


def captions(url: Path) -> tarlake.Dataset:
    """A source with no state and no action, as a mix's web data would be."""
    with tarlake.Writer(url) as writer:
        for number in range(100):
            writer.write(f"caption-{number}", {"task.txt": f"a photo of {number + 2} cups on a table"})
    return tarlake.open(url)


def fitted(robots: list[tarlake.Dataset], horizon: int) -> T.FastTokenizer:
    chunks = []
    for data in robots:
        normalize = T.Normalize(["action"], clip=True, stats=data.stats)
        windows = data.select("action").windows(horizon, pad=True)
        chunks += [normalize(example)["action"] for example in windows[:: len(windows) // 300 + 1]]
    return T.FastTokenizer.fit(chunks)


def train(options: argparse.Namespace, scratch: Path) -> None:
    robots = [tarlake.open(url) for url in options.robots or made_up_robots(scratch)]
    width = max(data.schema[name].shape[-1] for data in robots for name in (STATE, "action"))
    encode = T.FastActionEncode(options.tokenizer or fitted(robots, options.horizon), trim_to_mask=True)
    sources = [
        data.select(STATE, "action", "task")
        .windows({"action": options.horizon}, pad=True)
        .stream(options.batch_size)
        .map(T.Normalize([STATE, "action"]))
        .map(encode)
        .map(T.PadStateAndAction(width))
        for data in robots
    ]
    # The mix gives this source's rows a state of zeros, and a mask that is all false.
    sources.append(captions(scratch / "captions").stream(options.batch_size))
    weights = [0.8 / len(robots)] * len(robots) + [0.2]
    stream = tarlake.mix(sources, weights, examples=options.steps * options.batch_size)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    torch.manual_seed(0)
    model = TinyPolicy(encode.tokenizer.vocab_size, width).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step, batch in enumerate(stream.loader(device=device), 1):
        texts = [list(task.encode()[:PROMPT_BYTES].ljust(PROMPT_BYTES)) for task in batch["task"]]
        prompt, is_action = torch.tensor(texts, device=device), batch["fast_action_mask"]
        ids = torch.cat([prompt, BYTES + batch["fast_action_tokens"]], 1)
        mask = torch.cat([batch["__valid__"][:, None].expand_as(prompt), is_action], 1)
        losses = model(batch[STATE].float(), ids, mask)
        text_loss = losses[:, :PROMPT_BYTES].mean()
        action_loss = losses[:, PROMPT_BYTES:].sum() / is_action.sum().clamp(min=1)
        optimizer.zero_grad()
        (action_loss + text_loss).backward()
        optimizer.step()
        if step % 20 == 0 or step in (1, options.steps):
            print(f"step {step} loss {action_loss.item():.3f} on actions, {text_loss.item():.3f} on text")
    print({name: count for name, count in stream.metrics().items() if name.startswith("fast_")})


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny policy on FAST tokens.")
    parser.add_argument("robots", nargs="*", help="folders or URLs that `tarlake write robot` wrote")
    parser.add_argument("--tokenizer", help="a FAST tokenizer's folder, or physical-intelligence/fast")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--horizon", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=32)
    with tempfile.TemporaryDirectory() as scratch:
        train(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
