"""Train a small GPT-2 with transformers' Trainer. Kill it and run it again, on as many ranks as you like.

tarlake write text input.txt data/shakespeare --tokenizer char
torchrun --nproc-per-node 2 examples/train_trainer.py data/shakespeare checkpoints
"""

import argparse
import os
from typing import Any

from transformers import GPT2Config, GPT2LMHeadModel, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import tarlake
from tarlake.integrations.transformers import StreamTrainer

CONTEXT = 32


def with_labels(batch: dict[str, Any]) -> dict[str, Any]:
    """The model shifts the labels itself."""
    ids = batch["tokens"].long()
    return {**batch, "input_ids": ids, "labels": ids}


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a language model with StreamTrainer.")
    parser.add_argument("dataset", help="a folder or URL that `tarlake write text` wrote")
    parser.add_argument("output", help="the folder of checkpoints; training goes on from the last")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--global-batch", type=int, default=48, help="a multiple of the number of ranks")
    options = parser.parse_args()

    arguments = TrainingArguments(
        options.output,
        max_steps=options.steps,
        learning_rate=3e-3,
        logging_steps=10,
        save_steps=10,
        save_total_limit=2,
        eval_strategy="steps",
        eval_steps=50,
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    size = options.global_batch // arguments.world_size
    data = tarlake.open(options.dataset)
    train = data.partition(0, 2).windows(CONTEXT).stream(size)
    held_out = data.partition(1, 2).windows(CONTEXT, stride=CONTEXT)[:256].stream(size, shuffle=False)

    shape = {"n_positions": CONTEXT, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = GPT2Config(vocab_size=data.tokenizer.vocab_size, bos_token_id=0, eos_token_id=0, **shape)
    trainer = StreamTrainer(
        GPT2LMHeadModel(config),
        arguments,
        train_dataset=train.map_batch(with_labels),
        eval_dataset=held_out.map_batch(with_labels),
    )
    last = get_last_checkpoint(options.output) if os.path.isdir(options.output) else None
    trainer.train(resume_from_checkpoint=last)
    loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"step {trainer.state.global_step} held-out loss {loss:.3f}")


if __name__ == "__main__":
    main()
