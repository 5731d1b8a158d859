"""Training jobs that note what their models get. As a script, it is one process of such a job."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

import tarlake

EXAMPLES, HELD_OUT, GLOBAL_BATCH, EPOCHS = 25, 9, 8, 3  # so that a last step leaves one of two ranks a filler


def write(folder):
    with tarlake.Writer(folder / "data") as writer:
        for number in range(EXAMPLES + HELD_OUT):
            tokens = np.arange(number, number + 6)
            writer.write(f"r{number}", {"input_ids.npy": tokens, "labels.npy": tokens, "txt": "unused"})


def streams(folder, size):
    data = tarlake.open(folder / "data")
    return data[:EXAMPLES].stream(size, seed=1), data[EXAMPLES:].stream(size, shuffle=False)


def own_steps(folder, size=GLOBAL_BATCH):
    stream, _ = streams(folder, size)
    return [sorted(batch["input_ids"][:, 0].tolist()) for _ in range(EPOCHS) for batch in stream]


def note(folder, name, numbers):
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    with open(folder / f"{name}.{rank}.log", "a") as file:
        print(json.dumps(numbers), file=file)


def noted(folder, name):
    """Each step's numbers, of all ranks together."""
    ranks = [list(map(json.loads, path.read_text().splitlines())) for path in folder.glob(f"{name}.?.log")]
    return [sorted(number for own in step for number in own) for step in zip(*ranks, strict=True)]


class Regression(torch.nn.Module):
    """Its loss is a plain mean over the examples."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, input_ids, labels):
        logits = input_ids * self.weight
        return {"loss": ((logits - labels)[:, 0] ** 2).mean() / 100, "logits": logits}


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=48, **sizes))


def arguments(folder, **options):
    from transformers import TrainingArguments

    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "ddp_find_unused_parameters": False}
    plain = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "num_train_epochs": EPOCHS}
    return TrainingArguments(str(folder), **quiet, **plain, save_steps=2, **options)


def run_trainer(folder, name, model, size, checkpoint=None, **options):
    """Gives the last weights and the evaluation, and saves them as `name`."""
    from tarlake.integrations.transformers import StreamTrainer

    class Noting(StreamTrainer):
        def training_step(self, model, inputs, *rest):
            note(folder, name, inputs["input_ids"][: inputs.rows, 0].tolist())
            return super().training_step(model, inputs, *rest)

    train, held_out = streams(folder, size)
    trainer = Noting(
        model,
        arguments(folder / name, **options),
        train_dataset=train,
        eval_dataset=held_out,
        compute_metrics=lambda found: {"numbers": json.dumps(found.label_ids[:, 0].tolist())},
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    result = trainer.evaluate() | {
        "weights": torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    }
    if trainer.is_world_process_zero():
        (folder / f"{name}.json").write_text(json.dumps(result))
    return result


def refusals(folder):
    """What plain Trainer and Accelerate say, and then what Accelerate gives of a loader."""
    from accelerate import Accelerator
    from transformers import Trainer

    accelerator, stream, said = Accelerator(cpu=True), streams(folder, GLOBAL_BATCH // 2)[0], []
    attempts = [
        lambda: list(accelerator.prepare(torch.utils.data.DataLoader(stream, batch_size=None))),
        lambda: Trainer(Regression(), arguments(folder / "plain"), train_dataset=stream).train(),
    ]
    for batch in accelerator.prepare(stream.loader()):
        note(folder, "accelerate", batch["input_ids"][batch["__valid__"], 0].tolist())
    for attempt in attempts:
        try:
            attempt()
        except tarlake.InputError as error:
            said.append(str(error))
    (folder / "refusals.json").write_text(json.dumps(said))


def run_lightning(folder, name, size, checkpoint=None, wrap=None, **options):
    """With `wrap`, Lightning gets what that makes of each stream, and no data module."""
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    from tarlake.integrations.lightning import StreamDataModule

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Regression()

        def training_step(self, batch):
            note(folder, name, batch["input_ids"][batch["__valid__"], 0].tolist())
            return self.model(batch["input_ids"], batch["labels"])["loss"]

        def validation_step(self, batch):
            if not self.trainer.sanity_checking:
                note(folder, f"{name}-validation", batch["input_ids"][batch["__valid__"], 0].tolist())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = {"dirpath": folder / name, "save_top_k": -1}
    callbacks = [ModelCheckpoint(filename="{step}", every_n_train_steps=2, **saving)]
    callbacks.append(ModelCheckpoint(filename="{epoch}", **saving))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    train, held_out = streams(folder, size)
    trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", callbacks=callbacks, **quiet, **options)
    if wrap:
        trainer.fit(Module(), wrap(train), wrap(held_out), ckpt_path=checkpoint)
    else:
        trainer.fit(Module(), datamodule=StreamDataModule(train, held_out), ckpt_path=checkpoint)


if __name__ == "__main__":
    job, place = sys.argv[1], Path(sys.argv[2])
    if job == "trainer":
        run_trainer(place, "regression", Regression(), GLOBAL_BATCH // 2)
        run_trainer(place, "language", language_model(), GLOBAL_BATCH // 2, dataloader_num_workers=1)
        refusals(place)
    else:
        if "LOCAL_RANK" not in os.environ:
            run_lightning(
                place, "forked", GLOBAL_BATCH // 2, wrap=lambda one: one, devices=2, strategy="ddp_fork"
            )
        run_lightning(place, "two", GLOBAL_BATCH // 2, devices=2, strategy="ddp")
