import json

import numpy as np
import pytest
import torch
from transformers import Trainer

from tarlake import InputError
from tarlake.integrations.transformers import StreamTrainer
from tests.integrations import jobs
from tests.support.ranks import torchrun

HELD_OUT = list(range(jobs.EXAMPLES, jobs.EXAMPLES + jobs.HELD_OUT))
MODELS = {"regression": jobs.Regression, "language": jobs.language_model}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """After three epochs on two processes."""
    jobs.write(folder := tmp_path_factory.mktemp("trainer"))
    ended = torchrun(2, jobs.__file__, "trainer", folder)
    assert ended.returncode == 0, ended.stderr
    return folder


def by_hand(folder, model, keep=lambda batch: batch["__valid__"]):
    """The weights after a plain loop on one process, with Trainer's falling rate, and the held-out loss."""
    train, held_out = jobs.streams(folder, jobs.GLOBAL_BATCH)
    steps = [batch for _ in range(jobs.EPOCHS) for batch in train]

    def loss_of(batch):
        return model(input_ids=batch["input_ids"][keep(batch)], labels=batch["labels"][keep(batch)])["loss"]

    for number, batch in enumerate(steps):
        model.zero_grad()
        if keep(batch).any():
            loss_of(batch).backward()
            torch.optim.SGD(model.parameters(), 0.1 * (1 - number / len(steps))).step()
    losses = [(loss_of(batch).item(), int(keep(batch).sum())) for batch in held_out if keep(batch).any()]
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
    return weights, sum(loss * rows for loss, rows in losses) / sum(rows for _, rows in losses)


@pytest.mark.parametrize("name", MODELS)
def test_two_processes_take_the_streams_own_steps_and_fillers_change_nothing(folder, name):
    assert jobs.noted(folder, name) == jobs.own_steps(folder)
    result = json.loads((folder / f"{name}.json").read_text())
    weights, loss = by_hand(folder, MODELS[name]())
    np.testing.assert_allclose(result["weights"], weights, atol=1e-5)
    assert result["eval_loss"] == pytest.approx(loss, rel=1e-3)
    assert json.loads(result["eval_numbers"]) == HELD_OUT


@pytest.mark.parametrize("step", [2, 4, 6, 8])
def test_a_checkpoint_of_two_processes_resumes_on_one(folder, step):
    checkpoint = str(folder / f"regression/checkpoint-{step}")
    result = jobs.run_trainer(folder, f"from{step}", jobs.Regression(), jobs.GLOBAL_BATCH, checkpoint)
    assert jobs.noted(folder, f"from{step}") == jobs.own_steps(folder)[step:]
    assert result["weights"] == pytest.approx(json.loads((folder / "regression.json").read_text())["weights"])


def test_accumulation_stands_in_for_the_second_process(folder):
    checkpoint = str(folder / "regression/checkpoint-6")
    options = {"gradient_accumulation_steps": 2}
    result = jobs.run_trainer(
        folder, "halves", jobs.Regression(), jobs.GLOBAL_BATCH // 2, checkpoint, **options
    )
    assert result["weights"] == pytest.approx(by_hand(folder, jobs.Regression())[0])


def test_accelerate_serves_a_loader_whole_and_refuses_to_shard_a_stream_again(folder):
    assert jobs.noted(folder, "accelerate") == jobs.own_steps(folder)[:4]
    accelerate, trainer = json.loads((folder / "refusals.json").read_text())
    assert "stream.loader()" in accelerate
    assert "StreamTrainer" in trainer


@pytest.mark.parametrize("workers", [0, 1])
def test_a_plain_trainer_is_refused_on_one_process_too(folder, tmp_path, workers):
    arguments = jobs.arguments(tmp_path, dataloader_num_workers=workers)
    with pytest.raises(InputError, match="StreamTrainer"):
        Trainer(jobs.Regression(), arguments, train_dataset=jobs.streams(folder, 4)[0]).train()


def test_rows_that_were_dropped_reach_no_loss_also_in_a_subclass_with_its_own(folder, tmp_path):
    class Own(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            assert inputs.keys() == {"input_ids", "labels"}
            outputs = model(**inputs)
            return (outputs["loss"], outputs) if return_outputs else outputs["loss"]

    class Mixed(StreamTrainer, Own):
        pass

    train, held_out = (
        stream.map(lambda example: example | {"__valid__": example["labels"][0] % 3 > 0})
        for stream in jobs.streams(folder, jobs.GLOBAL_BATCH)
    )
    trainer = Mixed(model := jobs.Regression(), jobs.arguments(tmp_path), train_dataset=train)
    trainer.train()
    weights, loss = by_hand(folder, jobs.Regression(), lambda batch: batch["labels"][:, 0] % 3 > 0)
    predicted = trainer.predict(held_out)
    assert (model.weight.tolist(), predicted.metrics["test_loss"]) == (
        pytest.approx(weights),
        pytest.approx(loss, rel=1e-3),
    )
    assert predicted.label_ids[:, 0].tolist() == [number for number in HELD_OUT if number % 3]


def test_what_cannot_be_right_is_refused(folder, tmp_path):
    train, _ = jobs.streams(folder, 4)

    def trainer(stream, **options):
        return StreamTrainer(jobs.Regression(), jobs.arguments(tmp_path), train_dataset=stream, **options)

    with pytest.raises(InputError, match="data_collator"):
        trainer(train, data_collator=dict)
    with pytest.raises(InputError, match="`__valid__`"):
        trainer(train.map_batch(lambda batch: {"labels": batch["labels"]})).train()
    with pytest.raises(InputError, match="other examples"):
        trainer(jobs.streams(folder, 8)[1]).train(str(folder / "regression/checkpoint-2"))
    with pytest.raises(InputError, match="world size of 2"):
        trainer(jobs.tarlake.open(folder / "data").stream(rank=0, world_size=2)).train()
