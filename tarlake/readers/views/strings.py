"""Python strings from a column of text. They are made as late as can be, as each one takes fresh memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tarlake import native
from tarlake.runs import Ints


def append_in_python(found: list[str], text: Any, starts: Any, slots: Any) -> None:
    """Append the strings of these slots. That of slot `n` is the UTF-8 from `starts[n]` to the next start."""
    found.extend(str(text[starts[slot] : starts[slot + 1]], "utf-8") for slot in slots.tolist())


def maker(text: Any, starts: Ints, kind: type[list[str]] = list) -> Callable[[Any], list[str]]:
    """A function from slots, which are contiguous int64, to a list of this kind with their strings."""
    return partial(_made, kind, text.data, starts.data)


def _made(kind: type[list[str]], text: memoryview, starts: memoryview, slots: Any) -> list[str]:
    found = kind()
    _append(found, text, starts, slots)
    return found


_append = native.kernel.append_strings if native.kernel else append_in_python
