"""The text of many sources, in order, as pieces to encode."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import numpy as np

from tarlake.errors import InputError
from tarlake.text import pieces
from tarlake.text.pieces import Piece
from tarlake.text.tokenizers import CharTokenizer, Tokenizer, code_points
from tarlake.writers.inputs import compression, decoding, tables
from tarlake.writers.inputs.sources import Source, empty

SUFFIXES = (".txt", ".text", ".jsonl", ".ndjson", ".parquet")  # what a folder gives

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNICODE = 0x110000
_PIECE_COST = 64  # in characters, so that a group of empty rows is bounded too


OnRead: TypeAlias = Callable[[int], None]  # is told the size of each read from a source


@dataclass(frozen=True)
class Span:
    """A whole file, or its bytes (of Parquet, its row groups) from `start` to `stop`.

    One that starts in the middle has the file's `encoding`, and the `context` that its first piece needs.
    """

    source: Source
    start: int = 0
    stop: int | None = None
    encoding: str | None = None
    context: Piece = pieces.NO_CONTEXT


@dataclass(frozen=True)
class Corpus:
    """How sources are read. `column` is None where the user named none."""

    column: str | None
    encoding: str | None

    @property
    def text_column(self) -> str:
        return "text" if self.column is None else self.column

    def check(self, sources: list[Source]) -> None:
        decoding.check_encoding(self.encoding)
        if self.column is not None and not any(map(is_table, sources)):
            raise InputError(
                f"--column is for .jsonl and .parquet files, and {sources[0]} would be read as plain "
                "text. Rename or convert it, or leave --column out."
            )

    def characters(self, sources: list[Source], on_read: OnRead) -> str:
        """The distinct characters, sorted. They include the newline that follows a row."""
        seen, known = np.zeros(_UNICODE, bool), b""
        for _, group in self.groups(map(Span, sources), CharTokenizer(""), Counter(), on_read):
            text = "".join(piece.text + "\n" * piece.ends_row for piece in group)
            if rest := text.encode().translate(None, known):  # ASCII that is known goes much faster this way
                seen[code_points(rest.decode())] = True
                known = bytes(np.flatnonzero(seen[:128]).tolist())
        return "".join(map(chr, np.flatnonzero(seen)))

    def groups(
        self,
        spans: Iterable[Span],
        tokenizer: Tokenizer,
        skipped: Counter[str],
        on_read: OnRead = lambda size: None,
    ) -> Iterator[tuple[Source, list[Piece]]]:
        """Runs of one source's pieces, each worth a thread's turn. What is left out is added to `skipped`."""
        for span in spans:
            read = self._rows if is_table(span.source) else self._text
            group: list[Piece] = []
            size = 0
            for piece in read(span, tokenizer, skipped, on_read):
                if size >= pieces.PIECE:
                    yield span.source, group
                    group, size = [], 0
                group.append(piece)
                size += len(piece.text) + _PIECE_COST
            if group:
                yield span.source, group

    def _decoded(self, span: Span, on_read: OnRead) -> Iterator[str]:
        source = span.source
        blocks = (
            compression.blocks(source, on_read) if span.stop is None else _range(span, span.stop, on_read)
        )
        return decoding.decode(source, blocks, span.encoding or self.encoding, span.start)

    def _text(
        self, span: Span, tokenizer: Tokenizer, skipped: Counter[str], on_read: OnRead
    ) -> Iterator[Piece]:
        text = self._decoded(span, on_read)
        if not (first := next(text, "")):
            _skip_empty(span.source, skipped)
        try:
            yield from pieces.cut(tokenizer, chain([first], text), after=span.context)
        except pieces.UncuttableError as error:
            place = f", past byte {span.start:,}" if span.start else ""
            raise InputError(f"Cannot encode {span.source}{place}. {error}") from None

    def _rows(
        self, span: Span, tokenizer: Tokenizer, skipped: Counter[str], on_read: OnRead
    ) -> Iterator[Piece]:
        source = span.source

        def lines_before() -> int:
            """Counted only for a message."""
            earlier = self._decoded(Span(source, 0, 0 if is_parquet(source) else span.start), on_read)
            return sum(text.count("\n") for text in earlier)

        if is_parquet(source):
            unit = "row"
            rows = tables.parquet(source, self.text_column, slice(span.start, span.stop), on_read)
        else:
            unit = "line"
            rows = tables.json_lines(source, self._decoded(span, on_read), self.text_column, lines_before)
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
                    place = f"{unit} {lines_before() + number:,}"
                    raise InputError(f"Cannot encode {source}, {place}. {error}") from None
                yield Piece("", ends_row=True)
        if not number and span.stop is None:
            _skip_empty(source, skipped)


def _range(span: Span, stop: int, on_read: OnRead) -> Iterator[bytes]:
    with span.source.open() as file:
        file.seek(span.start)
        for start in range(span.start, stop, compression.BLOCK):
            on_read(len(block := file.read(min(compression.BLOCK, stop - start))))
            yield block


def is_parquet(source: Source) -> bool:
    return source.suffix in _PARQUET_SUFFIXES


def is_table(source: Source) -> bool:
    return source.suffix in _JSON_SUFFIXES + _PARQUET_SUFFIXES


def _skip_empty(source: Source, skipped: Counter[str]) -> None:
    if source.named:
        raise empty(source)
    skipped["empty_file"] += 1
