"""`write documents`: one record of token ids for each row of a table, or for each text file."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.shards.checksums import file_hash
from tarlake.text import pieces, published, tokenizers
from tarlake.text.tokenizers import CharTokenizer, Tokenizer
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Location, Locations
from tarlake.writers.rows import labels
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.converter import Records
from tarlake.writers.rows.job import RowJob
from tarlake.writers.rows.reader import FILE, Reader, Span
from tarlake.writers.text.corpus import row_pieces, text_files
from tarlake.writers.text.inherited import whole_inherited
from tarlake.writers.text.texts import texts_of


def write_documents(
    sources: Locations,
    url: Location,
    *,
    tokenizer: str | None = None,
    column: str | None = None,
    key: str | None = None,
    meta: Iterable[str] = (),
    encoding: str | None = None,
    format: str | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Store each document as a record whose `tokens` end in the end-of-text id, and return the new version.

    Args:
        sources: JSON, CSV, TSV, Parquet or text files, or folders or globs of them, at any fsspec URL. A text
            file is one document, with its name in the metadata `file`.
        url: The dataset.
        tokenizer: As for `write_text`.
        column: The column of a table that holds the text, by default `text`.
        key: The column that names each record. By default its key is its number among the rows.
        meta: `[NAME=]COLUMN[.KEY]` for each value to keep as metadata.
        encoding: That of the files without a BOM, by default UTF-8.
        format: `text`, `jsonl`, `json`, `csv`, `tsv` or `parquet`. By default a file's start and name tell.
    """
    job = Conversion(url, **settings)
    reader = Reader.of(("text" if column is None else column,), encoding, format)
    files = text_files(job, reader, sources, column)
    paths = labels.requested(meta)
    options = {
        "tokenizer": tokenizer,
        "column": column,
        "key": key,
        "meta": paths or None,
        "encoding": encoding,
        "format": format,
    }
    if any(file.form is Form.text for file in files) and FILE not in paths.values():
        paths.setdefault(FILE, FILE)
    chosen = None
    if job.base is not None:
        chosen, asset = whole_inherited(job, tokenizer)
    elif tokenizer != "char":
        options["tokenizer"] = name = "gpt2" if tokenizer is None else tokenizer
        chosen = published.find(name)
        asset = chosen.dump()
    if chosen is not None and chosen.end_of_text is None:
        raise InputError("A document ends with an end-of-text id, and this tokenizer has none. Use another.")
    with RowJob(job, reader, files, key) as rows:
        if chosen is None:
            rows.survey(list(paths.values()), [reader.column], partial(_characters, reader.column))
            chosen = CharTokenizer("".join(sorted({"\n", *rows.found.facts.get("characters", ())})))
            asset = chosen.dump()
        else:
            rows.survey(list(paths.values()), [], partial(_check, reader.column))
        rows.label(rows.requested(paths))
        rows.tell_unused([reader.column])
        has_mask = job.base is not None and "loss_mask" in job.base.schema
        encoder = _Encoder(chosen, reader.column, has_mask)
        assets = {tokenizers.ASSET: asset}
        timed = ["tokens"]
        return rows.run("documents", options, [reader.column], encoder, timed, assets, file_hash(asset))


@dataclass(frozen=True)
class _Encoder:
    """Beside chats, a document `has_mask` too, which is true throughout."""

    tokenizer: Tokenizer
    column: str
    has_mask: bool

    def __call__(self, span: Span, rows: Rows) -> Records:
        texts = texts_of(rows, self.column)
        kept = [text is not None for text in texts]
        lines = list(compress(rows.lines, kept))
        present = [text for text in texts if text is not None]
        try:
            tokens = self._tokens(lines, present)
        except InputError:
            for line, text in zip(lines, present):
                self._check(line, text)
            raise
        fields = {"tokens.npy": tokens}
        if self.has_mask:
            fields["loss_mask.npy"] = [np.ones(len(own), bool) for own in tokens]
        return Records(fields, kept, {"null_row": len(texts) - len(present)})

    def _tokens(self, lines: list[int], texts: list[str]) -> list[NDArray[Any]]:
        short = [text if len(text) <= pieces.PIECE else "" for text in texts]
        ids, stops = self.tokenizer.encode_ended(short)
        narrow = ids.astype(self.tokenizer.dtype)
        tokens = [narrow[start:stop] for start, stop in pairwise([0, *stops.tolist()])]
        for row, text in enumerate(texts):
            if len(text) > pieces.PIECE:
                cut = row_pieces(self.tokenizer, lines[row], text)
                parts = [pieces.encode(self.tokenizer, [piece]) for piece in cut]
                tokens[row] = np.concatenate(parts).astype(narrow.dtype)
        return tokens

    def _check(self, line: int, text: str) -> None:
        try:
            self._tokens([line], [text])
        except InputError as error:
            remedy = "Use another tokenizer."
            if isinstance(self.tokenizer, CharTokenizer):
                remedy = "An append cannot add characters: write all again with --mode overwrite."
            raise BadRow(line, f"cannot be encoded. {error} {remedy}") from None


def _check(column: str, span: Span, rows: Rows) -> dict[str, set[str]]:
    """Refuse a row without text. Parquet's column was not read, so only its name is checked."""
    texts_of(rows, column)
    return {}


def _characters(column: str, span: Span, rows: Rows) -> dict[str, set[str]]:
    return {"characters": set("".join(filter(None, texts_of(rows, column))))}
