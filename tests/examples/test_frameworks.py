import contextlib
import io
import re
import runpy
from unittest.mock import patch

import pytest

from tests.cli.commands import run
from tests.support.examples import FOLDER


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize(
    ("script", "option", "runs"),
    [("train_trainer.py", "--steps", {10: 10, 30: 30}), ("train_lightning.py", "--epochs", {1: 19, 2: 38})],
)
def test_a_second_run_goes_on_from_the_checkpoint_of_the_first(tmp_path, script, option, runs):
    (source := tmp_path / "lake.txt").write_text("the heron crosses the lake at dawn. " * 200)
    run("write", "text", source, tmp_path / "data", "--tokenizer", "char")
    losses = []
    for length, steps in runs.items():
        arguments = [script, str(tmp_path / "data"), str(tmp_path / "saved"), option, str(length)]
        with patch("sys.argv", arguments), contextlib.redirect_stdout(io.StringIO()) as out:
            runpy.run_path(str(FOLDER / script), run_name="__main__")
        step, loss = re.findall(r"step (\d+) held-out loss (\S+)", out.getvalue())[-1]
        assert int(step) == steps
        assert not losses or "step 0 " not in out.getvalue()
        losses.append(float(loss))
    assert losses[1] < losses[0]
