"""The keys that a user names, in a list or a file, and what to tell of those that match badly."""

import csv
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tarlake.errors import InputError, listing
from tarlake.lake import table_files
from tarlake.shards.names import plain_text
from tarlake.storage.store import Store
from tarlake.writers.inputs import decoding

_BLANKS = " \t\n\ufeff\x1a"


class KeyFile(NamedTuple):
    """A file of keys at a path or a URL, and some `more` beside it."""

    location: str | os.PathLike[str]
    encoding: str | None = None
    more: Iterable[str] = ()


def keys_of(keys: Any, dataset: Store) -> list[str]:
    """Each once, in their order. Text alone is one key."""
    if isinstance(keys, os.PathLike):
        keys = KeyFile(keys)
    if isinstance(keys, KeyFile):
        keys = [*_read(keys, dataset), *keys.more]
    if hasattr(keys, "columns"):
        raise InputError("`keys` is a table. Pass its column, as in table['key'].")
    if hasattr(keys, "to_pylist"):
        keys = keys.to_pylist()
    given = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    for key in given:
        if not isinstance(key, str):
            raise InputError(f"A key is text, not {key!r:.80}. `index()` and `tarlake query` list the keys.")
    return list(dict.fromkeys(map(plain_text, given)))


def advice(missing: list[Any]) -> str:
    """What to do about keys that no record has."""
    if all(str(key).isdecimal() for key in missing):
        return "If keys have leading zeros, a spreadsheet may have dropped them: keep that column as text."
    if len(missing) == 1 and os.path.isfile(str(missing[0])):
        return "For the keys that this file lists, pass it as a `Path`, or on the command line with --keys."
    return (
        "Leave out deleted records, and in a table name the column of keys `key`. `tarlake query` lists them."
    )


def repeats(counts: Mapping[str, int], deed: str) -> tuple[str, ...]:
    """A note, if keys name more than one record each."""
    repeated = {key: count for key, count in counts.items() if count > 1}
    if not repeated:
        return ()
    return (f"The key {listing(repeated)} is repeated: all {sum(repeated.values()):,} records were {deed}.",)


def _read(file: KeyFile, dataset: Store) -> list[Any]:
    """A table's column `key`, or else one key a line."""
    source = table_files.find(file.location, dataset)
    if not source.size:
        return []
    if table_files.is_delimited(source, "key", file.encoding):
        names = table_files.header(source, "key", file.encoding).names
        if table_files.spelling(names, "key") is None:
            lines = decoding.lines(table_files.text_of(source, file.encoding))
            return list(filter(None, map(_line, lines)))
    columns = table_files.read(source, "key", file.encoding)
    keys = columns.values["key"]
    if columns.delimiter is not None:
        return [key for cell in keys if (key := cell.strip())]
    return keys if isinstance(keys, list) else list(keys.to_pylist())


def _line(line: str) -> str:
    text = line.strip(_BLANKS).rstrip(",;")  # a spreadsheet saves columns that were once used
    if len(text) > 1 and text[0] == text[-1] == '"':
        text = ",".join(next(csv.reader([text])))
    return table_files.cell(text)
