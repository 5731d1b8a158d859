"""Python strings from a column of text. They are made as late as can be, as each one takes fresh memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tarlake import native
from tarlake.runs import Ints


def strings_in_python(kind: type[list[str]], text: Any, starts: Any, slots: Any) -> list[str]:
    """The strings of these slots. That of slot `n` is the UTF-8 from `starts[n]` to the next start."""
    return kind(str(text[starts[slot] : starts[slot + 1]], "utf-8") for slot in slots.tolist())


def maker(text: Any, starts: Ints, kind: type[list[str]] = list) -> Callable[[Any], list[str]]:
    """A function from slots, which are contiguous int64, to a list of this kind with their strings."""
    return partial(
        native.kernel.strings if native.kernel else strings_in_python, kind, text.data, starts.data
    )
