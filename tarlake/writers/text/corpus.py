"""The text of many sources, in order, as pieces to encode."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from tarlake.errors import InputError
from tarlake.text import pieces
from tarlake.text.pieces import Piece
from tarlake.text.tokenizers import CharTokenizer, Tokenizer, code_points, without_half_pairs
from tarlake.workers import each
from tarlake.writers.inputs import compression, decoding, forms, tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Source, empty

_ASIDE_SUFFIXES = (".json", ".csv", ".tsv")
_SMALL_TABLES = 1 << 20  # bytes
_FIRST_ROW_BLOCK = 64 << 10
_UNICODE = 0x110000
_PIECE_COST = 64  # in characters, so that a group of empty rows is bounded too


OnRead: TypeAlias = Callable[[int], None]  # is told the size of each read from a source


@dataclass(frozen=True)
class Span:
    """A whole file, or its bytes (of Parquet, its row groups) from `start` to `stop`.

    One that starts in the middle has the file's `encoding`, and the `context` that its first piece needs.
    """

    source: Source
    form: Form
    start: int = 0
    stop: int | None = None
    encoding: str | None = None
    context: Piece = pieces.NO_CONTEXT


@dataclass(frozen=True)
class Corpus:
    """How sources are read. `column` and `form` are None where the user named none."""

    column: str | None
    encoding: str | None
    form: Form | None

    @property
    def text_column(self) -> str:
        return "text" if self.column is None else self.column

    def files(self, sources: list[Source], skipped: Counter[str]) -> list[Span]:
        """The sources with their forms, less the tables that only describe the others of a folder."""
        decoding.check_encoding(self.encoding)
        threads = max(source.store.threads for source in sources)
        files = each(self._whole, _without_twins(sources), threads)
        are_asides = each(self._is_aside, files, threads)
        kept = [file for file, is_aside in zip(files, are_asides) if not is_aside]
        kept_size = sum(file.source.size for file in kept)
        if not kept or sum(file.source.size for file in files) - kept_size > max(kept_size, _SMALL_TABLES):
            kept = files  # those tables are the corpus, and reading them will say what they lack
        if len(kept) < len(sources):
            skipped["other_file"] += len(sources) - len(kept)
        if self.column is not None and all(file.form is Form.text for file in kept):
            raise InputError(
                f"--column is for tables, and {kept[0].source} would be read as plain text: it begins with "
                f"no JSON, and no header that has {self.column!r}. Give --format, or leave --column out."
            )
        return kept

    def _whole(self, source: Source) -> Span:
        return Span(source, self.form or forms.form_of(source, self.text_column, self.encoding))

    def _is_aside(self, file: Span) -> bool:
        """Whether it is a folder's JSON or CSV without the column, as a `dataset_info.json` is."""
        if not _may_be_aside(file.source) or file.form in (Form.text, Form.parquet):
            return False

        def read() -> Iterator[str]:
            blocks = compression.first_blocks(file.source, _FIRST_ROW_BLOCK)
            return decoding.decode(file.source, blocks, self.encoding)

        try:
            _, row = next(tables.rows(file.form, read, self.text_column), (0, None))
        except BadRow:  # reading it in earnest will report that
            return False
        return not isinstance(row, dict) or self.text_column not in row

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
        try:
            yield from self._row_pieces(span, tokenizer, skipped, on_read)
        except BadRow as error:
            place = f"row {error.line:,}"
            if span.form is not Form.parquet:
                earlier = self._decoded(Span(span.source, span.form, 0, span.start), on_read)
                lines = sum(text.count("\n") for text in earlier)
                place = f"line {lines + error.line:,}"
            raise InputError(
                f"{span.source}, {place}, {error} If it is no table, give --format text."
            ) from None

    def _row_pieces(
        self, span: Span, tokenizer: Tokenizer, skipped: Counter[str], on_read: OnRead
    ) -> Iterator[Piece]:
        source = span.source
        if span.form is Form.parquet:
            rows = tables.parquet(source, self.text_column, slice(span.start, span.stop), on_read)
        else:
            rows = tables.texts(span.form, partial(self._decoded, span, on_read), self.text_column)
        number = 0
        for number, value in rows:
            if value is None:
                skipped["null_row"] += 1
            elif len(value) <= pieces.PIECE:
                yield Piece(without_half_pairs(value), ends_row=True)
            else:
                try:
                    yield from pieces.cut(tokenizer, [without_half_pairs(value)])
                except pieces.UncuttableError as error:
                    raise BadRow(number, f"cannot be encoded. {error}") from None
                yield Piece("", ends_row=True)
        if not number and span.stop is None:
            _skip_empty(source, skipped)


def _may_be_aside(source: Source) -> bool:
    return source.in_folder and source.name.lower().endswith(_ASIDE_SUFFIXES)


def _without_twins(sources: list[Source]) -> list[Source]:
    """A folder's `talk.json` beside its `talk.txt` describes that, or is the same text again."""
    stems = {source.store.url.rpartition(".")[0] for source in sources if not _may_be_aside(source)}
    return [one for one in sources if not _may_be_aside(one) or one.store.url.rpartition(".")[0] not in stems]


def _range(span: Span, stop: int, on_read: OnRead) -> Iterator[bytes]:
    with span.source.open() as file:
        file.seek(span.start)
        for start in range(span.start, stop, compression.BLOCK):
            on_read(len(block := file.read(min(compression.BLOCK, stop - start))))
            yield block


def _skip_empty(source: Source, skipped: Counter[str]) -> None:
    if source.named:
        raise empty(source)
    skipped["empty_file"] += 1
