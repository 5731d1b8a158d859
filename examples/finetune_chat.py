"""Fine-tune a language model on packed chats. Kill it and run it again, on as many ranks as you like.

tarlake write chat chats.jsonl data/chats --tokenizer hf:HuggingFaceTB/SmolLM2-135M-Instruct
torchrun --nproc-per-node 2 examples/finetune_chat.py data/chats checkpoints
"""

import argparse
import os

from transformers import AutoModelForCausalLM, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import tarlake
from tarlake import transforms as T
from tarlake.integrations.transformers import StreamTrainer


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tune a model on packed chats with StreamTrainer.")
    parser.add_argument("dataset", help="a folder or URL that `tarlake write chat` wrote")
    parser.add_argument("output", help="the folder of checkpoints; training goes on from the last")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="of that tokenizer")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--context", type=int, default=512, help="the tokens in a pack")
    parser.add_argument("--global-batch", type=int, default=4, help="a multiple of the number of ranks")
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    options = parser.parse_args()

    arguments = TrainingArguments(
        options.output,
        max_steps=options.steps,
        learning_rate=options.learning_rate,
        logging_steps=10,
        save_steps=10,
        save_total_limit=2,
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    size = options.global_batch // arguments.world_size
    train, held_out = tarlake.open(options.dataset).split([0.9, 0.1])
    trainer = StreamTrainer(
        AutoModelForCausalLM.from_pretrained(options.model, dtype="float32"),
        arguments,
        train_dataset=train.pack(options.context).stream(size).map(T.CausalLM()),
        eval_dataset=held_out.pack(options.context).stream(size, shuffle=False).map(T.CausalLM()),
    )
    last = get_last_checkpoint(options.output) if os.path.isdir(options.output) else None
    trainer.train(resume_from_checkpoint=last)
    loss = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"step {trainer.state.global_step} held-out loss {loss:.3f}")


if __name__ == "__main__":
    main()
