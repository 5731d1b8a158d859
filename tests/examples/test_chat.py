import json
import runpy
from unittest.mock import patch

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tarlake.integrations.transformers import StreamTrainer
from tests.cli.commands import run
from tests.support.examples import FOLDER
from tests.text.oracles import SMOL


def test_a_run_that_was_stopped_resumes_with_the_packs_that_it_would_have_had(tmp_path, monkeypatch, capsys):
    with (tmp_path / "chats.jsonl").open("w") as file:
        for number in range(40):
            said = {"system": "Count.", "user": str(number), "assistant": "one " * (number % 5)}
            print(json.dumps({"messages": [{"role": a, "content": b} for a, b in said.items()]}), file=file)
    run("write", "chat", tmp_path / "chats.jsonl", tmp_path / "data", "--tokenizer", f"hf:{SMOL}")
    torch.manual_seed(0)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(vocab_size=49152, **sizes)).save_pretrained(tmp_path / "model")
    steps = []
    step = StreamTrainer.training_step

    def noted(self, model, inputs, *rest):
        steps.append((self.state.global_step, inputs["labels"].tolist()))
        if len(steps) == 12:
            raise KeyboardInterrupt
        return step(self, model, inputs, *rest)

    monkeypatch.setattr(StreamTrainer, "training_step", noted)
    options = f"--model {tmp_path}/model --steps 12 --context 64 --global-batch 1 --learning-rate 0.05"
    with patch("sys.argv", ["script", str(tmp_path / "data"), str(tmp_path / "saved"), *options.split()]):
        with pytest.raises(KeyboardInterrupt):
            runpy.run_path(str(FOLDER / "finetune_chat.py"), run_name="__main__")
        runpy.run_path(str(FOLDER / "finetune_chat.py"), run_name="__main__")
    assert steps[12:] == steps[10:12]
    assert steps[10][1] != steps[0][1]
    assert float(capsys.readouterr().out.rpartition("step 12 held-out loss")[2]) < 10.5  # ln 49,152 is 10.8
