"""Real documents in packs: each token once, and a model's loss as if it had them one at a time."""

import copy
import json
from collections import defaultdict

import numpy as np
import pytest
import torch
import transformers

import tarlake
from tarlake import InputError
from tarlake import transforms as T
from tarlake.integrations.packs import model_inputs
from tarlake.integrations.transformers import StreamTrainer
from tarlake.writers.documents import write_documents
from tests.integrations import jobs
from tests.support.docs import run_page
from tests.text.oracles import GPT2, whole

TINY = {"vocab_size": 48, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def plays(shared, tmp_path_factory):
    """The dataset of Shakespeare's first speeches, and their texts by key."""
    folder = tmp_path_factory.mktemp("plays")
    speeches = (shared / "text/tinyshakespeare_input.txt").read_text().split("\n\n")[:3000]
    rows = [{"id": f"s{at}", "text": text, "act": at % 5} for at, text in enumerate(speeches)]
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write_documents(folder / "a.jsonl", folder / "data", key="id", meta=["act"])
    return tarlake.open(folder / "data"), {row["id"]: row["text"] for row in rows}


@pytest.fixture
def numbers(tmp_path):
    """Records of 2 to 11 small ids, with a mask, as a dataset and as lists."""
    rng = np.random.default_rng(0)
    records = [(rng.integers(48, size=2 + at), rng.random(2 + at) < 0.6) for at in range(10)]
    with tarlake.Writer(tmp_path / "numbers", timed=["tokens", "loss_mask"]) as writer:
        for at, (ids, mask) in enumerate(records):
            writer.write(str(at), {"tokens.npy": ids, "loss_mask.npy": mask})
    return tarlake.open(tmp_path / "numbers"), records


def alone(model, records):
    """The mean loss of a token, with each record in a forward pass of its own."""
    losses = []
    for ids, mask in records:
        ids = torch.as_tensor(ids)
        logits = model(input_ids=ids[None]).logits[0, :-1]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[mask[1:]])
    return torch.cat(losses).mean()


@pytest.mark.parametrize("strategy", ["fit", "cut"])
def test_three_ranks_get_each_token_of_filtered_documents_once_in_full_packs(plays, strategy):
    data, texts = plays
    packs = data.where("act > 0").pack(257, strategy)
    pieces = defaultdict(list)
    for rank in range(3):
        for batch in packs.stream(8, rank=rank, world_size=3, format="numpy"):
            for row in np.flatnonzero(batch["__valid__"]):
                for number, key in enumerate(batch["__keys__"][row], 1):
                    pieces[key].append(batch["tokens"][row][batch["segment_ids"][row] == number].tolist())
    expected = {key: [*whole(GPT2, text), 50256] for key, text in texts.items() if int(key[1:]) % 5}
    assert pieces.keys() == expected.keys()
    for key, ids in expected.items():
        assert sorted(one for piece in pieces[key] for one in piece) == sorted(ids)
        if strategy == "fit" and len(ids) <= 257:
            assert pieces[key] == [ids]
    assert sum(map(len, expected.values())) / (257 * len(packs)) > 0.985


@torch.no_grad()
def test_distilgpt2s_loss_on_packs_is_that_on_the_documents_one_at_a_time(plays, tmp_path):
    data, texts = plays
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    documents = [[*whole(GPT2, texts[f"s{at}"]), 50256] for at in range(6)]
    expected = alone(model, [(ids, np.ones(len(ids), bool)) for ids in documents]).item()
    packs = data[:6].pack(40)
    (batch,) = packs.stream(len(packs)).map(T.CausalLM())
    assert model(**model_inputs(model, batch)).loss.item() == pytest.approx(expected, abs=1e-3)
    attending = model(
        input_ids=batch["input_ids"], position_ids=batch["position_ids"], labels=batch["labels"]
    )
    assert abs(attending.loss.item() - expected) > 0.05
    trainer = StreamTrainer(model, transformers.TrainingArguments(str(tmp_path)))
    assert trainer.evaluate(packs.stream(2).map(T.CausalLM()))["eval_loss"] == pytest.approx(
        expected, abs=1e-3
    )


class OwnMean(torch.nn.Module):
    """Trainer cannot tell it how many tokens an update has."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, input_ids, position_ids, labels, use_cache, attention_mask=None):
        return self.inner(input_ids, attention_mask, position_ids, labels=labels, use_cache=use_cache)


@pytest.mark.parametrize("wrap", [lambda model: model, OwnMean], ids=["transformers", "own_mean"])
def test_an_update_on_packs_is_that_on_the_records_one_at_a_time(numbers, tmp_path, wrap):
    data, records = numbers
    model = jobs.language_model()
    oracle = copy.deepcopy(model)
    loss = alone(oracle, records)
    loss.backward()
    torch.optim.SGD(oracle.parameters(), 0.1).step()

    def stream():
        packs = data.pack(16).stream(2).map(T.CausalLM())
        return packs.map_batch(lambda batch: batch | {"attention_mask": batch["segment_ids"] > 0})

    options = {"max_steps": 1, "gradient_accumulation_steps": 3, "save_strategy": "no", "use_cache": True}
    assert len(stream()) == 3
    trainer = StreamTrainer(wrap(model), jobs.arguments(tmp_path, **options), train_dataset=stream())
    assert trainer.evaluate(stream())["eval_loss"] == pytest.approx(loss.item(), abs=1e-5)
    trainer.train()
    for found, expected in zip(model.parameters(), oracle.parameters()):
        torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_a_model_that_would_attend_across_records_is_refused(numbers, tmp_path, kind, dtype):
    data, _ = numbers
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **TINY))
    model.to(dtype)
    stream = data.pack(16).stream(2).map(T.CausalLM())
    with pytest.raises(InputError, match="would attend across its records"):
        model_inputs(model, next(iter(stream)))
    with pytest.raises(InputError, match="would attend across its records"):
        StreamTrainer(model, jobs.arguments(tmp_path), train_dataset=stream).train()
    assert model.training
    assert model(**model_inputs(model, next(iter(data.stream(2).map(T.CausalLM()))))).loss.isfinite()


def test_the_page_on_documents_and_chats_runs(tmp_path):
    rows = [{"id": at, "text": f"heron {at}", "quality": at / 10, "source": "lake"} for at in range(10)]
    (tmp_path / "web.jsonl").write_text("\n".join(map(json.dumps, rows)))
    chat = [{"role": "user", "content": "The capital of France?"}, {"role": "assistant", "content": "Paris."}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    found = run_page("docs/language-models.md", tmp_path)
    assert (len(found["good"]), found["learned"]) == (4, "Paris.<|im_end|>")
    assert found["loss"].item() == pytest.approx(np.log(50257), abs=0.2)


@pytest.mark.parametrize("is_packed", [False, True])
def test_stored_labels_give_the_loss_of_the_records_one_at_a_time(tmp_path, is_packed):
    records = [([3, 4, 5, 9], [-100, -100, 5, 9]), ([6, 7], [6 if is_packed else -100, 7])]
    with tarlake.Writer(tmp_path / "data", timed=["input_ids", "labels"]) as writer:
        for number, (ids, labels) in enumerate(records):
            writer.write(f"r{number}", {"input_ids.npy": np.array(ids), "labels.npy": np.array(labels)})
    data = tarlake.open(tmp_path / "data")
    stream = (data.pack(8) if is_packed else data).stream(2)
    config = transformers.GPT2Config(vocab_size=10, n_embd=8, n_layer=1, n_head=1, initializer_range=0.5)
    model = transformers.GPT2LMHeadModel(config).eval()
    first, second = (model(torch.tensor([ids]), labels=torch.tensor([own])).loss for ids, own in records)
    expected = pytest.approx((2 * first + second).item() / 3, abs=1e-5)
    assert model(**model_inputs(model, stream.at(0))).loss.item() == expected
    args = transformers.TrainingArguments(tmp_path / "out", use_cpu=True, report_to=[])
    assert StreamTrainer(model, args, eval_dataset=stream).evaluate()["eval_loss"] == expected


def test_tokens_that_no_transform_made_into_inputs_are_refused_with_the_remedy(numbers, tmp_path):
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=10, n_embd=8, n_layer=1, n_head=1)
    )
    stream = numbers[0].pack(8).stream(2)
    args = transformers.TrainingArguments(tmp_path / "out", use_cpu=True, report_to=[])
    with pytest.raises(InputError, match=r"map\(T\.CausalLM"):
        model_inputs(model, stream.at(0))
    with pytest.raises(InputError, match=r"map\(T\.CausalLM"):
        StreamTrainer(model, args, train_dataset=stream).train()
