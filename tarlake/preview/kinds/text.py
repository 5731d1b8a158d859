"""Text: values that hold text, an integer or plain values."""

import json
from encodings.utf_8 import IncrementalDecoder
from typing import Any

import msgspec

from tarlake.markup import tag
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.shards import codecs

_CHARACTERS = 2000
_PARSED_BYTES = 1 << 20
_BRACKETS = 200  # so that no value is nested too deeply to print


def draw(subject: Subject) -> Figure | None:
    if (payload := subject.payload) is None:
        return None
    codec = payload.codec
    if codec is codecs.BYTES and _is_text(payload.start(_CHARACTERS)[0]):
        codec = codecs.TEXT
    if not codec.is_text and not codec.is_nested:
        return None
    content, is_whole = payload.start(_PARSED_BYTES)
    if codec is codecs.MSGPACK and not is_whole:
        return None
    if codec is codecs.TEXT or not is_whole:
        text = IncrementalDecoder("replace").decode(content, final=is_whole)
        shown = text[:_CHARACTERS]
        cut = first_of(len(shown), len(text), "characters") if is_whole else ["Only its start."]
        return passage("text", shown, cut, shown)
    value = _plain(codec.decode(content))
    text = json.dumps(value, ensure_ascii=False)
    is_small = len(text) <= _CHARACTERS and text.count("[") + text.count("{") <= _BRACKETS
    return passage("value", text, [], value if is_small else None)


def passage(kind: str, text: str, notes: list[str], value: Any) -> Figure:
    shown = text[:_CHARACTERS]
    notes = notes + first_of(len(shown), len(text), "characters")
    # A browser drops a line feed that follows <pre> at once.
    return Figure(kind, shown.split("\n"), tag("pre", tag("span", shown)), notes, value)


def _is_text(start: bytes) -> bool:
    text = IncrementalDecoder("replace").decode(start)
    return "\ufffd" not in text and "".join(text.split()).isprintable() and bool(text)


def _plain(value: Any) -> Any:
    """As JSON can hold it: what it has no type for becomes text."""
    if isinstance(value, dict):
        return {key if isinstance(key, str) else repr(key): _plain(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, msgspec.msgpack.Ext):
        return f"extension {value.code}"
    return value if value is None or isinstance(value, str | int | float) else str(value)
