"""Reads sources of text and tables: which files count, what each is, and the rows of any span of one."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeAlias

from tarlake.errors import InputError, listing
from tarlake.workers import each
from tarlake.writers.inputs import compression, decoding, delimited, forms, parquet_files, tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Source, empty
from tarlake.writers.rows.batches import ArrowRows, ParsedRows, Rows, column_of

FILE = "file"  # the column that has a text file's name, when the file is a row

_ASIDE_SUFFIXES = (".json", ".csv", ".tsv")
_SMALL_TABLES = 1 << 20  # bytes
_FIRST_ROW_BLOCK = 64 << 10
_BATCH = 256 << 10  # characters of text. So few rows stay in the processor's cache
_HEAD = 2 << 10
_ASCII_IS_ASCII = re.compile(r"utf-8|ascii|iso8859-\d+|cp125\d")  # encodings that can be entered anywhere
_MOST_PARQUET_ROWS = 2048  # in a batch: a value that repeats takes far more memory than file
_PACKED = 3.5  # about how much text a compressed byte holds
_PARQUET = 2

OnRead: TypeAlias = Callable[[int], None]  # is told the size of each read from a source


@dataclass(frozen=True)
class Span:
    """A whole file, or its bytes (of Parquet, its row groups) from `start` to `stop`.

    One that starts in the middle has the file's `encoding`.
    """

    source: Source
    form: Form
    start: int = 0
    stop: int | None = None
    encoding: str | None = None

    @property
    def volume(self) -> int:
        """About how many bytes its whole file has without compression."""
        if self.form is Form.parquet:
            return self.source.size * _PARQUET
        if self.source.is_named_compressed:
            return int(self.source.size * _PACKED)
        return self.source.size


@dataclass(frozen=True)
class Reader:
    """How sources are read. `encoding` and `form` are None where the user named none.

    Attributes:
        columns: A table that is worth reading has one of these. A row that is only text has the first.
        root: What is cut from a text file's URL to give its `FILE`.
    """

    columns: tuple[str, ...]
    encoding: str | None
    form: Form | None
    root: str = ""

    @classmethod
    def of(cls, columns: tuple[str, ...], encoding: str | None, format: str | None) -> "Reader":
        """From a user's arguments."""
        if format not in (None, *Form):
            raise InputError(f"The format {format!r} is unknown. Use one of {listing(map(str, Form))}.")
        decoding.check_encoding(encoding)
        return cls(columns, encoding, None if format is None else Form(format))

    @property
    def column(self) -> str:
        return self.columns[0] if self.columns else ""

    def files(self, sources: list[Source], skipped: Counter[str]) -> list[Span]:
        """The sources with their forms, less the tables that only describe the others of a folder."""
        threads = max(source.store.threads for source in sources)
        files = each(self._whole, _without_twins(sources), threads)
        are_asides = each(self._is_aside, files, threads)
        kept = [file for file, is_aside in zip(files, are_asides) if not is_aside]
        kept_size = sum(file.source.size for file in kept)
        if not kept or sum(file.source.size for file in files) - kept_size > max(kept_size, _SMALL_TABLES):
            kept = files  # those tables are the corpus, and reading them will say what they lack
        if len(kept) < len(sources):
            skipped["other_file"] += len(sources) - len(kept)
        return kept

    def enterable(self, source: Source) -> str | None:
        """The encoding of a file that can be read from any line on."""
        head = source.read(0, _HEAD)
        encoding = codecs.lookup(decoding.encoding_of(head, self.encoding)).name
        if _ASCII_IS_ASCII.fullmatch(encoding) and not compression.compression_of(head):
            return encoding
        return None

    def text(self, span: Span, on_read: OnRead = lambda size: None) -> Iterator[str]:
        if span.stop is None:
            blocks: Iterator[bytes] = compression.blocks(span.source, on_read)
        else:
            blocks = _range(span, span.stop, on_read)
        return decoding.decode(span.source, blocks, span.encoding or self.encoding, span.start)

    def batches(
        self, span: Span, paths: Collection[str] | None, on_read: OnRead = lambda size: None
    ) -> Iterator[Rows]:
        """Its rows, up to about a megabyte at a time. They have at least these values, or with None all.

        Raises `BadRow`.
        """
        if span.form is Form.parquet:
            return _parquet_batches(span, paths, on_read)
        if span.form is Form.text:
            return iter([self._file_as_row(span, paths, on_read)])
        return self._parsed_batches(span, paths, on_read)

    def place(self, span: Span, line: int) -> str:
        """Where a row is, for a message."""
        if span.form is Form.text:
            return str(span.source)
        if span.form is Form.parquet:
            return f"{span.source}, row {line:,}"
        earlier = self.text(Span(span.source, span.form, 0, span.start))
        line += sum(text.count("\n") for text in earlier)
        return f"{span.source}, line {line:,}"

    @contextmanager
    def naming_rows(self, span: Span, advice: str = "") -> Iterator[None]:
        """Turns a `BadRow` of this span into an error that gives its file and line."""
        try:
            yield
        except BadRow as error:
            raise InputError(f"{self.place(span, error.line)}, {error} {advice}".rstrip()) from None

    def _whole(self, source: Source) -> Span:
        return Span(source, self.form or forms.form_of(source, self.column, self.encoding))

    def _is_aside(self, file: Span) -> bool:
        """Whether it is a folder's JSON or CSV without the column, as a `dataset_info.json` is.

        Where any columns will do, it is one if it holds a single object.
        """
        if not _may_be_aside(file.source) or file.form in (Form.text, Form.parquet):
            return False

        def read() -> Iterator[str]:
            blocks = compression.first_blocks(file.source, _FIRST_ROW_BLOCK)
            return decoding.decode(file.source, blocks, self.encoding)

        try:
            first = [
                row for _, row in islice(tables.rows(file.form, read, self.column), 1 if self.columns else 2)
            ]
        except BadRow:  # reading it in earnest will report that
            return False
        if not self.columns:
            return len(first) < 2 and file.form in (Form.json, Form.jsonl)
        return not first or not isinstance(first[0], dict) or first[0].keys().isdisjoint(self.columns)

    def _file_as_row(self, span: Span, paths: Collection[str] | None, on_read: OnRead) -> Rows:
        """A file that is only a BOM, or holds nothing once it is decompressed, is a null row."""
        blocks = []
        length = 0
        for block in self.text(span, on_read) if paths is None or self.column in paths else ():
            blocks.append(block)
            length += len(block)
            if length > decoding.MAX_ROW:
                raise BadRow(1, f"has over {decoding.MAX_ROW:,} characters. Split it, or use `write text`.")
        row = {FILE: str(span.source).removeprefix(self.root), self.column: "".join(blocks) or None}
        return ParsedRows([1], span.volume, [row])

    def _parsed_batches(self, span: Span, paths: Collection[str] | None, on_read: OnRead) -> Iterator[Rows]:
        volumes: list[int] = []  # how much each reading has taken. Later ones only look for quotes

        def read() -> Iterator[str]:
            own = len(volumes)
            volumes.append(0)
            for block in self.text(span, on_read):
                for start in range(0, len(block), _BATCH):
                    piece = block[start : start + _BATCH]
                    volumes[own] += len(piece)
                    yield piece

        delimiter = self._delimiter(span, paths)
        lines: list[int] = []
        objects: list[dict[str, Any]] = []
        start = 0
        stop = 0
        for line, row in tables.rows(span.form, read, self.column):
            if volumes[0] > stop:
                if lines:
                    yield ParsedRows(lines, stop - start, objects, delimiter)
                    lines = []
                    objects = []
                start = stop
                stop = volumes[0]
            lines.append(line)
            objects.append(row if type(row) is dict else self._as_object(line, row))
        if lines:
            yield ParsedRows(lines, stop - start, objects, delimiter)

    def _delimiter(self, span: Span, paths: Collection[str] | None) -> str | None:
        """That of CSV or TSV, whose header may name no wanted column twice."""
        if span.form not in (Form.csv, Form.tsv):
            return None
        usual = "\t" if span.form is Form.tsv else ","
        layout = delimited.layout(decoding.lines(self.text(span)), self.column, usual)
        if not self.columns and delimited.seems_a_row(layout.names):
            raise BadRow(
                layout.lines,
                "has numbers where the columns' names should be, so the file seems to have no header. Add a "
                "first line that names each column by a word.",
            )
        for name, count in Counter(layout.names).items():
            if count > 1 and (paths is None or name in paths):
                raise BadRow(layout.lines, f"has the column {name!r} more than once. Rename the others.")
        table = delimited.rows(lambda: self.text(span), self.column, usual)
        if not self.columns and (word := delimited.name_that_is_a_value(table)):
            raise BadRow(
                layout.lines,
                f"has {word!r:.80}, as later rows do in that column, so the file seems to have no header. "
                "Add a first line that names each column. If this is one, rename that column.",
            )
        return layout.delimiter

    def _as_object(self, line: int, row: Any) -> dict[str, Any]:
        if isinstance(row, str) and self.columns:
            return {self.column: row}
        raise BadRow(line, f"is {tables.kind_of(row)}, but a row is an object. Convert the file.")


def skip_empty(source: Source, skipped: Counter[str]) -> None:
    if source.named:
        raise empty(source)
    skipped["empty_file"] += 1


def _parquet_batches(span: Span, paths: Collection[str] | None, on_read: OnRead) -> Iterator[Rows]:
    with parquet_files.opened(span.source, on_read) as file:
        schema = file.schema_arrow
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{span.source} has two columns of one name. Rename one of them.")
        wanted = set(schema.names) if paths is None else {column_of(path, schema.names) for path in paths}
        columns = [name for name in schema.names if name in wanted]
        number = 1 + sum(file.metadata.row_group(group).num_rows for group in range(span.start))
        for group in range(file.num_row_groups)[span.start : span.stop]:
            described = file.metadata.row_group(group)
            row_bytes = described.total_byte_size // max(described.num_rows, 1) + 1
            size = min(compression.BLOCK // row_bytes + 1, _MOST_PARQUET_ROWS)
            for batch in file.iter_batches(size, [group], columns, use_threads=False):
                yield ArrowRows(range(number, number + len(batch)), row_bytes * len(batch), batch, schema)
                number += len(batch)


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
            block = file.read(min(compression.BLOCK, stop - start))
            on_read(len(block))
            yield block
