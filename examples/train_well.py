"""Train a small next-step model on physics fields, from a folder or from S3.

python examples/train_well.py                                # solves a wave equation, and trains on that
python examples/train_well.py s3://bucket/waves --simulate   # the same, with the dataset kept there
python examples/train_well.py data/radiative                 # any dataset that `tarlake write well` wrote
"""

import argparse
import tempfile
from pathlib import Path

import torch
from torch import nn

import tarlake
from tarlake import transforms as T
from tarlake.well.waves import simulate
from tarlake.writers.well import write_well


class NextStep(nn.Module):
    """Convolutions that predict the change from the last step of the input."""

    def __init__(self, info: dict[str, int], width: int = 24) -> None:
        super().__init__()
        convolution = nn.Conv3d if "depth" in info else nn.Conv2d if "width" in info else nn.Conv1d
        self.channels = info["raw_channels"]
        self.layers = nn.Sequential(
            convolution(info["input_channels"], width, 3, padding=1, padding_mode="circular"),
            nn.GELU(),
            convolution(width, info["output_channels"], 3, padding=1, padding_mode="circular"),
        )

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return steps[:, -self.channels :] + self.layers(steps)


def errors(model: nn.Module, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """The mean squared error of each example, without the fillers that keep ranks in step."""
    squares = (model(batch["input_fields"]) - batch["output_fields"]).square()
    return squares.flatten(1).mean(1)[batch["__valid__"]]


def train(url: str, options: argparse.Namespace) -> None:
    data = tarlake.open(url)
    training, validation = (
        data.where(f"split = '{split}'")
        .windows(options.n_in + 1)
        .stream(options.batch_size, shuffle=split == "train")
        .map(T.WellSteps(options.n_in, 1, normalize="zscore"))
        .map(T.ChannelsFirst())
        for split in ("train", "valid")
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = NextStep(T.channel_info(training)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    train_loader, valid_loader = training.loader(device=device), validation.loader(device=device)

    @torch.no_grad()
    def validate(epoch: int) -> None:
        found = torch.cat([errors(model, batch) for batch in valid_loader])
        print(f"epoch {epoch} validation loss {found.mean():.5f} over {len(found)} windows")

    validate(0)
    for epoch in range(1, options.epochs + 1):
        for batch in train_loader:
            optimizer.zero_grad()
            errors(model, batch).mean().backward()
            optimizer.step()
        validate(epoch)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small next-step model on physics fields.")
    parser.add_argument("dataset", nargs="?", help="a folder or URL with the splits train and valid")
    parser.add_argument("--simulate", action="store_true", help="first write a wave simulation there")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--n-in", type=int, default=2, help="the steps that the model sees")
    parser.add_argument("--batch-size", type=int, default=16)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        url = options.dataset or f"{scratch}/dataset"
        if options.simulate or not options.dataset:
            simulate(Path(scratch, "waves"))
            write_well(Path(scratch, "waves"), url)
        train(url, options)


if __name__ == "__main__":
    main()
