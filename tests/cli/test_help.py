import io
import os
import shlex
import subprocess
import sys

import pytest
import typer
from PIL import Image

from tarlake.cli.app import app
from tests.cli.commands import run
from tests.support.docs import ROOT, run_page
from tests.support.foreign import write_tar


def commands(group, path=()):
    for name, command in group.commands.items():
        yield from (
            commands(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]
        )


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_command_has_examples_that_parse_and_a_row_in_the_manual(path):
    examples = run(*path, "--help").stdout.partition("Examples:")[2].strip().splitlines()
    assert examples
    for words in map(shlex.split, examples):
        assert words[: len(path) + 1] == ["tarlake", *path]
        COMMANDS[path].make_context(path[-1], words[len(path) + 1 :])
    assert f"| `tarlake {' '.join(path)} " in (ROOT / "docs/cli.md").read_text()


@pytest.mark.parametrize(("line", "offered"), [("tarlake qu", "query"), ("tarlake gc x --k", "--keep")])
def test_the_shell_completes_commands_and_options(line, offered):
    asked = {"_TARLAKE_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = subprocess.run([sys.executable, "-m", "tarlake"], env=os.environ | asked, capture_output=True)
    assert done.stdout.decode().split() == [offered]


def test_the_page_on_adopting_runs(tmp_path):
    for folder in ("shards", "photos"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (40, 30)).save(picture := io.BytesIO(), "JPEG")
    (tmp_path / "photos/a.jpg").write_bytes(picture.getvalue())
    fields = {"jpg": picture.getvalue(), "cls": b"3", "json": b'{"width": 300}'}
    for number in range(10):
        write_tar(tmp_path / f"shards/{number:04d}.tar", {f"{number}.{n}": v for n, v in fields.items()})
    variables = run_page("docs/adopting.md", tmp_path)
    assert variables["images"].shape == (10, 3, 224, 224)
    assert variables["sample"]["jpg"].size == (40, 30)
