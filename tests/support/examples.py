"""Runs a script of `examples/` in this process, which saves importing torch again."""

import contextlib
import io
import math
import re
import runpy
from pathlib import Path
from unittest.mock import patch

FOLDER = Path(__file__).parents[2] / "examples"


def losses_of(script, *arguments, label="loss"):
    """Every number that it prints after `label`. All are finite."""
    with patch("sys.argv", [script, *map(str, arguments)]), contextlib.redirect_stdout(io.StringIO()) as out:
        runpy.run_path(str(FOLDER / script), run_name="__main__")
    losses = [float(number) for number in re.findall(rf"\b{label} (-?[\d.]+|nan|inf)", out.getvalue())]
    assert len(losses) >= 2, out.getvalue()
    assert all(map(math.isfinite, losses))
    return losses
