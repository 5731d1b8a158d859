"""The rows of JSON text: one a line, the elements of an array, or values that follow each other."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from tarlake.writers.inputs import decoding
from tarlake.writers.inputs.decoding import BadRow

# Files joined by `cat` keep their BOMs, and those joined by `copy` end in the end mark of DOS.
_BLANKS = " \t\n\ufeff\x1a"
_AFTER_BLANKS = re.compile(f"[^{_BLANKS}]")
_DECODER = json.JSONDecoder(strict=False)
_strictly = msgspec.json.Decoder().decode  # several times as fast
_REMEDY = "Mend it, or copy the file again if it was cut."
_LONGEST_WORD = 12  # a fault this near the end of the text may be a word or an escape that goes on


def of_lines(text: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Each row's line number, and its value. Blank lines are not rows."""
    for number, line in enumerate(decoding.lines(text), 1):
        try:
            row = _strictly(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            content = line.strip(_BLANKS)
            if not content or content.isspace():
                continue
            row = _leniently(number, content)
        yield number, row


def _leniently(number: int, content: str) -> Any:
    """Also NaN, a control character in a string and half of a surrogate pair, as Python writes them."""
    try:
        return _DECODER.decode(content)
    except (ValueError, RecursionError) as error:
        fault = f"{error.msg}: column {error.colno:,}" if isinstance(error, json.JSONDecodeError) else error
        raise BadRow(
            number, f"is not JSON ({fault}). JSON Lines has one whole object a line. {_REMEDY}"
        ) from None


def of_values(text: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """As `of_lines`, however the rows are laid out. An outermost array gives its elements, one at a time."""
    cursor = _Cursor(text)
    while sign := cursor.peek():
        if sign != "[":
            yield cursor.line, cursor.value()
            continue
        cursor.advance(1)
        while cursor.peek() != "]":
            yield cursor.line, cursor.value()
            if cursor.peek() == ",":
                cursor.advance(1)
            elif cursor.peek() != "]":
                raise BadRow(cursor.line, f"is not JSON (its array lacks a ',' or its ']'). {_REMEDY}")
        cursor.advance(1)


class _Cursor:
    """A place in a text of which only the current value is held whole."""

    def __init__(self, blocks: Iterable[str]) -> None:
        self.line = 1
        self._blocks = iter(blocks)
        self._text = ""
        self._at = 0

    def advance(self, count: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + count)
        self._at += count

    def peek(self) -> str:
        """Go to the next character that is not blank, and give it. At the end there is none."""
        while not (match := _AFTER_BLANKS.search(self._text, self._at)):
            self.advance(len(self._text) - self._at)
            if not self._extend():
                return ""
        self.advance(match.start() - self._at)
        return match[0]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_at_end = error.pos > len(self._text) - _LONGEST_WORD or "Unterminated" in error.msg
                if is_at_end and self._extend():
                    continue
                self.advance(error.pos - self._at)
                raise BadRow(self.line, f"is not JSON ({error.msg.removesuffix(' at')}). {_REMEDY}") from None
            except (ValueError, RecursionError) as error:
                raise BadRow(self.line, f"is not JSON ({error}). {_REMEDY}") from None
            self.advance(end - self._at)
            return value

    def _extend(self) -> bool:
        """Double the text that lies ahead, so that a long value is parsed only a few times."""
        rest = self._text[self._at :]
        if len(rest) > decoding.MAX_ROW:
            raise decoding.too_long(self.line)
        added = []
        length = 0
        for block in self._blocks:
            added.append(block)
            length += len(block)
            if length >= len(rest):
                break
        if added:
            self._text = "".join([rest, *added])
            self._at = 0
        return bool(added)
