"""Runs the code of a page of the manual."""

import contextlib
import re
import shlex
from pathlib import Path

from tests.cli.commands import run

ROOT = Path(__file__).parents[2]

_BLOCK = re.compile(r"(<!-- not run: .*-->\n)?```(python|sh)\n((?:.*\n)*?)```")


def run_page(page, folder, replacing=None):
    """Run its Python blocks, and the `tarlake` lines of its shell blocks, in order and inside `folder`.

    A block right after `<!-- not run: reason -->` is left out. `replacing` swaps text, such as
    `s3://bucket` for a real one. Gives the variables that the Python blocks leave.
    """
    text = (ROOT / page).read_text()
    for old, new in (replacing or {}).items():
        assert old in text
        text = text.replace(old, str(new))
    blocks = [(language, code) for skipped, language, code in _BLOCK.findall(text) if not skipped]
    assert blocks
    variables = {"__name__": "__main__"}
    with contextlib.chdir(folder):
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page, "exec"), variables)
            else:
                for line in code.replace("\\\n", " ").splitlines():
                    if line.startswith("tarlake "):
                        run(*shlex.split(line, comments=True)[1:])
    return variables
