"""Printing: results on stdout, and messages and progress on stderr."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

DAMAGE, BAD_INPUT = 1, 2  # exit statuses

# Control codes, and the characters that break a line or reverse its direction.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def say(line: str = "") -> None:
    """Print one line as it is, but for what the terminal would obey or could not show."""
    encoding = sys.stdout.encoding or "utf-8"
    print(inert(line).encode(encoding, "backslashreplace").decode(encoding))


def complain(message: str) -> None:
    print("tarlake:", *map(inert, message.split("\n")), file=sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """Indented, aligned columns that are never wrapped or shortened."""
    rows = [list(map(inert, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def reasons(skipped: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """A function of the bytes done and the bytes in all, which draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn(title, markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def inert(text: str) -> str:
    """The text with an escape, such as `\\x1b`, for each character that a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
