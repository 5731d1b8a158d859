"""The text of many sources, in order, as pieces to encode."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tarlake.errors import InputError
from tarlake.text import pieces
from tarlake.text.pieces import Piece
from tarlake.text.tokenizers import CharTokenizer, Tokenizer, code_points
from tarlake.writers import compression, decoding, tables
from tarlake.writers.sources import Source, empty

SUFFIXES = (".txt", ".text", ".jsonl", ".ndjson", ".parquet")  # what a folder gives

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNICODE = 0x110000
_PIECE_COST = 64  # in characters, so that a group of empty rows is bounded too


@dataclass(frozen=True)
class Corpus:
    """`column` is None where the user named none. `on_read` is told the size of each read from a source."""

    sources: list[Source]
    column: str | None
    encoding: str | None
    on_read: Callable[[int], None]

    def __post_init__(self) -> None:
        decoding.check_encoding(self.encoding)
        if self.column is not None and not any(map(is_table, self.sources)):
            raise InputError(
                f"--column is for .jsonl and .parquet files, and {self.sources[0]} would be read as plain "
                "text. Rename or convert it, or leave --column out."
            )

    def characters(self) -> str:
        """The distinct characters, sorted. They include the newline that follows a row."""
        seen = np.zeros(_UNICODE, bool)
        for _, group in self.groups(CharTokenizer(""), Counter()):
            seen[code_points("".join(piece.text + "\n" * piece.ends_row for piece in group))] = True
        return "".join(map(chr, np.flatnonzero(seen)))

    def groups(self, tokenizer: Tokenizer, skipped: Counter[str]) -> Iterator[tuple[Source, list[Piece]]]:
        """Runs of one source's pieces, each worth a thread's turn. What is left out is added to `skipped`."""
        for source in self.sources:
            read = self._rows if is_table(source) else self._text
            group: list[Piece] = []
            size = 0
            for piece in read(source, tokenizer, skipped):
                if size >= pieces.PIECE:
                    yield source, group
                    group, size = [], 0
                group.append(piece)
                size += len(piece.text) + _PIECE_COST
            if group:
                yield source, group

    def _decoded(self, source: Source) -> Iterator[str]:
        return decoding.decode(source, compression.blocks(source, self.on_read), self.encoding)

    def _text(self, source: Source, tokenizer: Tokenizer, skipped: Counter[str]) -> Iterator[Piece]:
        text = self._decoded(source)
        if not (first := next(text, "")):
            _skip_empty(source, skipped)
        try:
            yield from pieces.cut(tokenizer, chain([first], text))
        except pieces.UncuttableError as error:
            raise InputError(f"Cannot encode {source}. {error}") from None

    def _rows(self, source: Source, tokenizer: Tokenizer, skipped: Counter[str]) -> Iterator[Piece]:
        column = "text" if self.column is None else self.column
        if source.suffix in _PARQUET_SUFFIXES:
            unit, rows = "row", tables.parquet(source, column, self.on_read)
        else:
            unit, rows = "line", tables.json_lines(source, self._decoded(source), column)
        number = 0
        for number, value in rows:
            if value is None:
                skipped["null_row"] += 1
            elif len(value) <= pieces.PIECE:
                yield Piece(value, ends_row=True)
            else:
                try:
                    yield from pieces.cut(tokenizer, [value])
                except pieces.UncuttableError as error:
                    raise InputError(f"Cannot encode {source}, {unit} {number:,}. {error}") from None
                yield Piece("", ends_row=True)
        if not number:
            _skip_empty(source, skipped)


def is_table(source: Source) -> bool:
    return source.suffix in _JSON_SUFFIXES + _PARQUET_SUFFIXES


def _skip_empty(source: Source, skipped: Counter[str]) -> None:
    if source.named:
        raise empty(source)
    skipped["empty_file"] += 1
