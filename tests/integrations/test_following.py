"""A checkpoint of each framework resumes after an append and a delete."""

import shutil

import numpy as np
import pytest

import tarlake
from tarlake import InputError
from tarlake.integrations.lightning import StreamDataModule
from tarlake.integrations.transformers import StreamTrainer
from tests.integrations import jobs

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
FIRST = list(range(20))
GONE = list(range(0, 20, 2))
LATER = sorted({*range(29)} - {*GONE})


def write(url, numbers, **options):
    with tarlake.Writer(url, **options) as writer:
        for number in numbers:
            writer.write(
                f"r{number}", {"input_ids.npy": np.array([number]), "labels.npy": np.array([number])}
            )


def change(url):
    write(url, range(20, 29), mode="append")
    tarlake.delete(url, keys=[f"r{number}" for number in GONE])


def with_trainer(folder, checkpoint=None, **options):
    """The numbers that each step trains on, in two epochs."""
    steps = []

    class Noting(StreamTrainer):
        def training_step(self, model, inputs, *rest):
            steps.append(inputs["input_ids"][: inputs.rows, 0].tolist())
            return super().training_step(model, inputs, *rest)

    arguments = jobs.arguments(folder / "saved")
    arguments.num_train_epochs = 2
    arguments.save_steps = 1
    stream = tarlake.open(folder / "data").stream(4)
    path = checkpoint and str(folder / f"saved/checkpoint-{checkpoint}")
    Noting(jobs.Regression(), arguments, train_dataset=stream, **options).train(path)
    return steps


def with_lightning(folder, checkpoint=None, **options):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    steps = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = jobs.Regression()

        def training_step(self, batch):
            steps.append(batch["input_ids"][batch["__valid__"], 0].tolist())
            return self.model(batch["input_ids"], batch["labels"])["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    path = checkpoint and shutil.copy(folder / f"saved/step={checkpoint}.ckpt", folder / "loaded.ckpt")
    saving = ModelCheckpoint(
        folder / "saved", "{step}", every_n_train_steps=1, save_top_k=-1, enable_version_counter=False
    )
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", callbacks=[saving], **quiet)
    module = StreamDataModule(tarlake.open(folder / "data").stream(4), **options)
    trainer.fit(Module(), datamodule=module, ckpt_path=path)
    return steps


def numbers_of(steps):
    return sorted(number for step in steps for number in step)


@pytest.mark.parametrize("train", [with_trainer, with_lightning])
def test_the_interrupted_epoch_and_the_next_are_whole_and_later_checkpoints_need_no_follow(tmp_path, train):
    write(tmp_path / "data", FIRST)
    before = numbers_of(train(tmp_path)[:1])
    change(tmp_path / "data")
    with pytest.raises(InputError, match="follow=True"):
        train(tmp_path, 1)
    steps = train(tmp_path, 1, follow=True)
    assert numbers_of(steps[:7]) == [number for number in LATER if number not in before]
    assert numbers_of(steps[7:]) == LATER
    assert train(tmp_path, 2) == steps[1:]


def test_lightning_takes_appended_examples_in_the_next_epoch_if_one_has_just_ended(tmp_path):
    write(tmp_path / "data", FIRST)
    with_lightning(tmp_path)
    write(tmp_path / "data", range(20, 29), mode="append")
    assert numbers_of(with_lightning(tmp_path, 5, follow=True)) == list(range(29))
