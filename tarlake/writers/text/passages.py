"""A corpus cut into units of about equal size, at places where the tokenizer cannot merge across."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

import msgspec

from tarlake.text import pieces
from tarlake.text.pieces import Piece
from tarlake.text.tokenizers import CharTokenizer, Tokenizer
from tarlake.writers.inputs import decoding, tables
from tarlake.writers.inputs.forms import Form
from tarlake.writers.inputs.sources import Source
from tarlake.writers.rows.reader import OnRead, Span
from tarlake.writers.text.corpus import Continued, Corpus

RECORD_OVERHEAD = 1152  # at most, in headers and padding

_FEWEST_BYTES, _MOST_CARRIED = 16 << 10, 4 << 20  # of text in a unit
_LEAD, _SEARCH = 2 << 10, 64 << 10  # the bytes read before a place that may be cut, and in all
_TRIES = 50
_WORD_END, _LINE_END = re.compile(rb"(?<=\S)[ \r\n]"), re.compile(rb"(?<=\n)")
_LARGE_SHARE = 1 / 8


@dataclass(frozen=True)
class Passage:
    """Some spans, or the pieces in `data` of its only span, which the parent had to read."""

    spans: tuple[Span, ...]
    size: int
    work: int
    data: bytes = field(default=b"", repr=False)
    number: int = 0

    def groups(
        self, corpus: Corpus, tokenizer: Tokenizer, skipped: Counter[str], on_read: OnRead
    ) -> Iterator[tuple[Source, list[Piece]]]:
        if not self.data:
            return corpus.groups(self.spans, tokenizer, skipped, on_read)
        return (
            (self.spans[0].source, group)
            for group in msgspec.msgpack.decode(self.data, type=list[list[Piece]])
        )


@dataclass(frozen=True)
class Cutter:
    """`density` is about how many bytes of shards a byte of text gives."""

    corpus: Corpus
    tokenizer: Tokenizer
    density: float
    shard_size: int

    def passages(self, files: list[Span], skipped: Counter[str]) -> Iterator[Passage]:
        total = sum(file.source.size for file in files)
        alone = chain.from_iterable(self._of(file, total, skipped) for file in files)
        for number, passage in enumerate(self._joined(alone)):
            yield replace(passage, number=number, size=passage.size + RECORD_OVERHEAD)  # its last is short

    @property
    def _target(self) -> int:
        """The bytes of text in a unit."""
        return max(int(self.shard_size / 8 / self.density), _FEWEST_BYTES)

    def _joined(self, passages: Iterator[Passage]) -> Iterator[Passage]:
        """Small files share a unit, and so its records."""
        spans: list[Span] = []
        size = work = 0
        for passage in chain(passages, [None]):
            if spans and (
                passage is None or passage.data or size + passage.size > self._target * self.density
            ):
                yield Passage(tuple(spans), size, work)
                spans, size, work = [], 0, 0
            if passage is not None and passage.data:
                yield passage
            elif passage is not None:
                spans += passage.spans
                size, work = size + passage.size, work + passage.work

    def _of(self, file: Span, total: int, skipped: Counter[str]) -> Iterator[Passage]:
        source = file.source
        whole = Passage((file,), int(file.volume * self.density), source.size)
        if file.volume <= self._target:
            yield whole
        elif file.form is Form.parquet:
            groups = tables.row_groups(source, self.corpus.reader.column)
            text = sum(groups) or 1
            for number, size in enumerate(groups):
                span = replace(file, start=number, stop=number + 1)
                yield Passage((span,), int(size * self.density), source.size * size // text)
        elif file.form in (Form.text, Form.jsonl) and (encoding := self.corpus.reader.enterable(source)):
            yield from self._ranges(file, encoding)
        elif source.size > _LARGE_SHARE * total and whole.size > self.shard_size:
            yield from self._carried(file, skipped)  # or one worker would have most of the work
        else:
            yield whole

    def _ranges(self, file: Span, encoding: str) -> Iterator[Passage]:
        source = file.source
        places = range(self._target, source.size - self._target // 4, self._target)
        cuts = filter(None, (self._cut(file, encoding, place) for place in places))
        for span, later in pairwise(chain([file], cuts, [replace(file, start=source.size)])):
            length = later.start - span.start
            yield Passage((replace(span, stop=later.start),), int(length * self.density), length)

    def _cut(self, file: Span, encoding: str, place: int) -> Span | None:
        """The span that begins at the first safe place from `place` on, if one is near."""
        first = place - _LEAD
        is_table = file.form is not Form.text
        window = file.source.read(first, first + min(_SEARCH, self._target))
        matches = (_LINE_END if is_table else _WORD_END).finditer(window, _LEAD, len(window) - _LEAD)
        for _, match in zip(range(_TRIES), matches):
            span = replace(file, start=first + (at := match.start()), encoding=encoding)
            if is_table or isinstance(self.tokenizer, CharTokenizer):
                return span
            before, after = (
                decoding.excerpt(side, encoding) for side in (window[:at], window[at : at + _LEAD])
            )
            if not before[-1:].isspace() and (context := pieces.context(self.tokenizer, before, after)):
                return Continued(span.source, span.form, span.start, None, encoding, context)
        return None

    def _carried(self, file: Span, skipped: Counter[str]) -> Iterator[Passage]:
        reads: list[int] = []
        groups: list[list[Piece]] = []
        length = 0
        read = self.corpus.groups([file], self.tokenizer, skipped, reads.append)
        for _, group in chain(read, [(file.source, [])]):
            groups += [group] if group else []
            length += sum(len(piece.text) + 1 for piece in group)
            if groups and (not group or length >= min(self._target, _MOST_CARRIED)):
                yield Passage((file,), int(length * self.density), sum(reads), msgspec.msgpack.encode(groups))
                groups, length, reads[:] = [], 0, []
