"""Whether a source of text is prose or a table, and which kind of table. Its name alone may not tell."""

import json
import re
from contextlib import closing
from enum import StrEnum

from tarlake.writers.inputs import compression, decoding, delimited
from tarlake.writers.inputs.sources import Source


class Form(StrEnum):
    text = "text"
    jsonl = "jsonl"
    json = "json"
    csv = "csv"
    tsv = "tsv"
    parquet = "parquet"


BY_SUFFIX = {
    ".txt": Form.text,
    ".text": Form.text,
    ".jsonl": Form.jsonl,
    ".ndjson": Form.jsonl,
    ".json": Form.json,
    ".csv": Form.csv,
    ".tsv": Form.tsv,
    ".parquet": Form.parquet,
    ".pq": Form.parquet,
}

_HEAD = 64 << 10
_PARQUET = b"PAR1\x15"
_OBJECT = re.compile(r'(\[\s*)?\{\s*"[^"\n]*"\s*:')  # by itself, or first in an array


def form_of(source: Source, column: str, encoding: str | None) -> Form:
    """By its first bytes where they leave no doubt, and else by its suffix."""
    named = BY_SUFFIX.get(source.suffix, Form.text)
    if named is Form.parquet:
        return named
    with closing(compression.first_blocks(source, _HEAD)) as blocks:
        data = next(blocks, b"")
    if data.startswith(_PARQUET) and not source.is_named_compressed:
        return Form.parquet
    head = decoding.excerpt(data, decoding.encoding_of(data, encoding)).removeprefix("\ufeff").lstrip(" \n")
    if named in (Form.jsonl, Form.json) or _is_json(head):
        return Form.jsonl if _is_line_of_object(head, named) else Form.json
    if named is not Form.text:
        return named
    # Spreadsheets save tables as .txt too, but there only the column's name tells one from a list of words.
    is_unnamed = source.suffix not in BY_SUFFIX
    if delimited.is_table(head, column) or (is_unnamed and delimited.is_table(head, None)):
        return Form.tsv if "\t" in head.partition("\n")[0] else Form.csv
    return Form.text


def _is_json(head: str) -> bool:
    """Whether it begins with an object, and is no prose that merely quotes one."""
    if not _OBJECT.match(head):
        return False
    try:
        _, end = json.JSONDecoder(strict=False).raw_decode(head)
    except (ValueError, RecursionError):
        return True  # it is longer than the head, or else cut or damaged
    return head[end:].lstrip("\ufeff\x1a \t\n")[:1] in ("", "{", "[")


def _is_line_of_object(head: str, named: Form) -> bool:
    """Whether its first line is one whole object. Only such a file can be entered in the middle."""
    line, ended, _ = head.partition("\n")
    if not line.startswith("{"):
        return named is Form.jsonl and not line.startswith("[")
    if not ended:
        return named is Form.jsonl
    return line.rstrip().endswith("}")
