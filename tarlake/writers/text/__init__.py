"""`write text`: a corpus as one sequence of token ids."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Unpack

import numpy as np

from tarlake.errors import InputError, listing, whole_number
from tarlake.shards.checksums import file_hash
from tarlake.text import pieces, published, tokenizers
from tarlake.text.tokenizers import CharTokenizer, Ids, LimitedTokenizer, Tokenizer
from tarlake.writers.conversion import Conversion, Settings
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.regrouping import regrouped
from tarlake.writers.inputs.sources import Location, Locations, Source
from tarlake.writers.rows.reader import Reader, Span
from tarlake.writers.text.corpus import Corpus, text_files
from tarlake.writers.text.inherited import inherited
from tarlake.writers.text.passages import RECORD_OVERHEAD, Cutter, Passage
from tarlake.writers.units import Output, in_order

log = logging.getLogger("tarlake")

FIELD = "tokens"
SEQUENCE = "corpus"

_MOST_RECORD_TOKENS, _FEWEST_RECORD_TOKENS = 1 << 18, 256
_FEWEST_RECORDS_IN_SHARD = 4
_MARGIN = 1.05  # a part that turns out too large ends in a sliver of a shard


def write_text(
    sources: Locations,
    url: Location,
    *,
    tokenizer: str | None = None,
    column: str | None = None,
    encoding: str | None = None,
    vocab_size: int | None = None,
    format: str | None = None,
    **settings: Unpack[Settings],
) -> int:
    """Encode text into the timed field `tokens`, store the tokenizer with it, and return the new version.

    Args:
        sources: Text, JSON, CSV, TSV or Parquet files, or folders or globs of them, at any fsspec URL.
        url: The dataset.
        tokenizer: `gpt2`, `char`, another tiktoken name or `hf:NAME-OR-FOLDER`. By default an append uses
            the dataset's own, and any other write `gpt2`.
        column: The column of a table that holds the text, by default `text`.
        encoding: That of the files without a BOM, by default UTF-8.
        vocab_size: Ids from this one up are dropped and counted, and the stored tokenizer lacks them too. An
            append inherits it.
        format: `text`, `jsonl`, `json`, `csv`, `tsv` or `parquet`. By default a file's start and name tell.
    """
    limit = None if vocab_size is None else whole_number("vocab_size", vocab_size, 1)
    job = Conversion(url, **settings)
    corpus = Corpus(Reader.of(("text" if column is None else column,), encoding, format))
    files = text_files(job, corpus.reader, sources, column)
    if job.base is None:
        tokenizer = "gpt2" if tokenizer is None else tokenizer
        chosen = _new_tokenizer(job, corpus, files, tokenizer)
        asset = (chosen if limit is None else LimitedTokenizer(chosen, limit)).dump()
    else:
        chosen, limit, asset = inherited(job, tokenizer, limit)
    table = next((file.source for file in files if file.form is not Form.text), None)
    if table and chosen.vocab_size and chosen.end_of_text is None:
        raise InputError(
            f"Each row of {table} is to be followed by an end-of-text id, or a newline for char, and this "
            "tokenizer has none. Use another, or convert the table to plain text."
        )
    dtype = np.min_scalar_type(max(1, min(chosen.vocab_size, limit or chosen.vocab_size)) - 1)
    fitting = job.shard_size // (_FEWEST_RECORDS_IN_SHARD * dtype.itemsize)
    length = max(_FEWEST_RECORD_TOKENS, min(fitting, _MOST_RECORD_TOKENS))
    options = {
        "tokenizer": tokenizer,
        "column": column,
        "encoding": encoding,
        "vocab_size": limit,
        "format": format,
    }
    encoder = _Encoder(corpus, chosen, limit, dtype, length)
    cutter = Cutter(corpus, chosen, encoder.density(files[0]), job.shard_size)
    digest = file_hash(asset)  # what a name stands for may change between runs

    def finish(results: list[list[str]]) -> dict[str, bytes]:
        others = dict.fromkeys(chain(corpus.columns, *results))
        others.pop(corpus.reader.column, None)
        if others:
            log.warning(
                "One run of tokens has no place for the rows' other columns, so it lacks %s. To keep them, "
                "use `tarlake write documents` with --meta.",
                listing(others),
            )
        return {tokenizers.ASSET: asset}

    return job.run(
        "text",
        options,
        cutter.passages(files, job.skipped),
        encoder,
        timed=[FIELD],
        assets=finish,
        continue_sequence=True,
        depends_on=lambda number: digest,
    )


@dataclass(frozen=True)
class _Encoder:
    """Turns a passage into records of `length` ids below `limit`, and gives the columns that it has met."""

    corpus: Corpus
    tokenizer: Tokenizer
    limit: int | None
    dtype: np.dtype[Any]
    length: int

    def __call__(self, passage: Passage, output: Output) -> list[str]:
        skipped: Counter[str] = Counter()
        groups = passage.groups(self.corpus, self.tokenizer, skipped, output.advance)
        with closing(_encode(self.tokenizer, groups, output.threads)) as ids:
            kept = ids if self.limit is None else _below(self.limit, ids, skipped)
            narrow = (block.astype(self.dtype) for block in kept)
            for number, tokens in enumerate(regrouped(narrow, self.length)):
                key = f"{passage.number:06d}-{number:04d}"
                output.write(key, {f"{FIELD}.npy": tokens}, sequence=SEQUENCE)
        for reason, count in skipped.items():
            output.skip(reason, count)
        return list(self.corpus.columns)

    def density(self, file: Span) -> float:
        """About the bytes of shards that a byte of text gives, to judge by the start of a source."""
        first = list(islice(self.corpus.groups([file], self.tokenizer, Counter()), 1))
        text = sum(len(piece.text.encode()) + piece.ends_row for _, group in first for piece in group)
        ids = sum(map(len, _encode(self.tokenizer, first, 1)))
        return _MARGIN * (self.dtype.itemsize + RECORD_OVERHEAD / self.length) * (ids + 1) / (text + 1)


def _new_tokenizer(job: Conversion, corpus: Corpus, files: list[Span], name: str) -> Tokenizer:
    if name != "char":
        return published.find(name)
    job.total *= 2  # the vocabulary takes a pass of its own
    return CharTokenizer(corpus.characters(files, job.advance))


def _encode(
    tokenizer: Tokenizer, groups: Iterable[tuple[Source, list[pieces.Piece]]], workers: int
) -> Generator[Ids, None, None]:
    """The ids of each group, in order. Only a few groups for each thread are held at once."""

    def encode(source: Source, group: list[pieces.Piece]) -> Ids:
        try:
            return pieces.encode(tokenizer, group)
        except InputError as error:
            remedy = "Use another tokenizer."
            if isinstance(tokenizer, CharTokenizer):
                remedy = "An append cannot add characters: write all of the text again with --mode overwrite."
            raise InputError(f"Cannot encode {source}. {error} {remedy}") from None

    if isinstance(tokenizer, CharTokenizer):  # a look-up costs less than a hand-over
        workers = 1
    return in_order(lambda group: encode(*group), groups, workers)


def _below(limit: int, blocks: Iterable[Ids], skipped: Counter[str]) -> Iterator[Ids]:
    for ids in blocks:
        kept = ids[ids < limit]
        skipped["token_beyond_vocab_size"] += len(ids) - len(kept)
        yield kept
