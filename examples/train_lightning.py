"""Train a next-token model with Lightning. Kill it and run it again, on as many devices as you like.

tarlake write text input.txt data/shakespeare --tokenizer char
python examples/train_lightning.py data/shakespeare checkpoints --devices 2
"""

import argparse
import os
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import tarlake
from tarlake import transforms as T
from tarlake.integrations.lightning import StreamDataModule

CONTEXT = 8


class Model(lightning.LightningModule):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        layers = [nn.Embedding(vocab_size, 16), nn.Flatten(), nn.Linear(16 * CONTEXT, 128), nn.GELU()]
        self.network = nn.Sequential(*layers, nn.Linear(128, vocab_size))
        self.totals = torch.zeros(2)

    def summed_loss(self, batch: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss of the examples that are no fillers, and how many those are."""
        logits = self.network(batch["input_ids"])
        losses = nn.functional.cross_entropy(logits, batch["targets"][:, -1], reduction="none")
        return (losses * batch["__valid__"]).sum(), batch["__valid__"].sum()

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        loss, count = self.summed_loss(batch)
        return loss / self.trainer.strategy.reduce(count.float(), reduce_op="mean")

    def on_validation_epoch_start(self) -> None:
        self.totals = torch.zeros(2, device=self.device)

    def validation_step(self, batch: dict[str, Any]) -> None:
        self.totals += torch.stack(self.summed_loss(batch))

    def on_validation_epoch_end(self) -> None:
        loss, count = self.trainer.strategy.reduce(self.totals, reduce_op="sum")
        self.print(f"step {self.global_step} held-out loss {loss / count:.3f}")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a next-token model with StreamDataModule.")
    parser.add_argument("dataset", help="a folder or URL that `tarlake write text` wrote")
    parser.add_argument("output", help="the folder of checkpoints; training goes on from the last")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--global-batch", type=int, default=192, help="a multiple of the number of devices")
    options = parser.parse_args()

    size = options.global_batch // options.devices
    data = tarlake.open(options.dataset)
    train = data.partition(0, 2).windows(CONTEXT + 1).stream(size)
    held_out = data.partition(1, 2).windows(CONTEXT + 1)[:4096].stream(size, shuffle=False)
    module = StreamDataModule(train.map(T.NextToken()), held_out.map(T.NextToken()))

    saving = ModelCheckpoint(options.output, "latest", every_n_train_steps=10, enable_version_counter=False)
    trainer = lightning.Trainer(
        max_epochs=options.epochs,
        devices=options.devices,
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
    )
    last = os.path.join(options.output, "latest.ckpt")
    model = Model(data.tokenizer.vocab_size)
    trainer.fit(model, datamodule=module, ckpt_path=last if os.path.exists(last) else None)


if __name__ == "__main__":
    main()
