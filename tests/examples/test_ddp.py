import re

from tests.cli.commands import run
from tests.support.examples import FOLDER
from tests.support.ranks import torchrun


def test_training_goes_on_from_its_checkpoint_on_other_ranks_after_an_append(tmp_path):
    (source := tmp_path / "lake.txt").write_text("the heron crosses the lake at dawn. " * 200)
    printed = ""
    for ranks, steps in [(2, 10), (1, 40)]:
        run("write", "text", source, tmp_path / "data", "--tokenizer", "char", "--mode", "append", "--repeat")
        arguments = [tmp_path / "data", tmp_path / "saved.pt", "--steps", steps, "--save-every", 10]
        ended = torchrun(ranks, FOLDER / "train_ddp.py", *arguments)
        assert ended.returncode == 0, ended.stderr
        printed += ended.stdout
    steps, losses = zip(*re.findall(r"step (\d+) loss (\S+)", printed))
    assert steps == ("10", "20", "30", "40")
    assert float(losses[0]) > float(losses[1]) > float(losses[-1])
