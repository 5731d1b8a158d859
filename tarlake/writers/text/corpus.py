"""The text of many sources, in order, as pieces to encode."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from tarlake.errors import InputError
from tarlake.text import pieces
from tarlake.text.pieces import Piece
from tarlake.text.tokenizers import CharTokenizer, Tokenizer, code_points
from tarlake.writers.conversion import Conversion
from tarlake.writers.inputs import parquet_files, tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import BY_SUFFIX, Form
from tarlake.writers.inputs.sources import Locations, Source
from tarlake.writers.rows.reader import OnRead, Reader, Span, skip_empty
from tarlake.writers.text.texts import texts_of

_UNICODE = 0x110000
_PIECE_COST = 64  # in characters, so that a group of empty rows is bounded too


@dataclass(frozen=True)
class Continued(Span):
    """A span that starts in the middle of a text, with the `context` that its first piece needs."""

    context: Piece = pieces.NO_CONTEXT


def text_files(job: Conversion, reader: Reader, sources: Locations, column: str | None) -> list[Span]:
    """The files to read. `column` is None unless the user named one."""
    files = reader.files(job.find(sources, BY_SUFFIX), job.skipped)
    if column is not None and all(file.form is Form.text for file in files):
        raise InputError(
            f"--column is for tables, and {files[0].source} would be read as plain text: it begins with "
            f"no JSON, and no header that has {column!r}. Give --format, or leave --column out."
        )
    return files


@dataclass(frozen=True)
class Corpus:
    """`columns` gathers those of the rows that this process has read."""

    reader: Reader
    columns: dict[str, None] = field(default_factory=dict)

    def characters(self, files: list[Span], on_read: OnRead) -> str:
        """The distinct characters, sorted. They include the newline that follows a row."""
        seen, known = np.zeros(_UNICODE, bool), b""
        for _, group in self.groups(files, CharTokenizer(""), Counter(), on_read):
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
            read = self._text if span.form is Form.text else self._rows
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

    def _text(
        self, span: Span, tokenizer: Tokenizer, skipped: Counter[str], on_read: OnRead
    ) -> Iterator[Piece]:
        text = self.reader.text(span, on_read)
        if not (first := next(text, "")):
            skip_empty(span.source, skipped)
        context = span.context if isinstance(span, Continued) else pieces.NO_CONTEXT
        try:
            yield from pieces.cut(tokenizer, chain([first], text), after=context)
        except pieces.UncuttableError as error:
            place = f", past byte {span.start:,}" if span.start else ""
            raise InputError(f"Cannot encode {span.source}{place}. {error}") from None

    def _rows(
        self, span: Span, tokenizer: Tokenizer, skipped: Counter[str], on_read: OnRead
    ) -> Iterator[Piece]:
        column = self.reader.column
        if span.form is Form.parquet:
            with parquet_files.opened(span.source) as file:
                tables.check_column(span.source, file.schema_arrow, column)
        is_empty = span.stop is None
        with self.reader.naming_rows(span, "If it is no table, give --format text."):
            for rows in self.reader.batches(span, [column], on_read):
                is_empty = False
                self.columns.update(dict.fromkeys(rows.names()))
                for line, text in zip(rows.lines, texts_of(rows, column)):
                    if text is None:
                        skipped["null_row"] += 1
                    elif len(text) <= pieces.PIECE:
                        yield Piece(text, ends_row=True)
                    else:
                        yield from row_pieces(tokenizer, line, text)
        if is_empty:
            skip_empty(span.source, skipped)


def row_pieces(tokenizer: Tokenizer, line: int, text: str) -> list[Piece]:
    """Those of a long row. Raises `BadRow`."""
    try:
        return [*pieces.cut(tokenizer, [text]), Piece("", ends_row=True)]
    except pieces.UncuttableError as error:
        raise BadRow(line, f"cannot be encoded. {error}") from None
