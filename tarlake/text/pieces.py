"""Encodes a text of any length in pieces, with the same ids as encoding it whole.

A cut lies where a word ends, so no tiktoken pattern matches across it. Each is also tested with the tokenizer
itself, and a piece is encoded with the text before it as context, for tokenizers that mark a text's start.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from tarlake.errors import InputError
from tarlake.text.tokenizers import CharTokenizer, Ids, Tokenizer

PIECE = 1 << 16  # characters
MAX_RUN = 500_000  # characters with no cut; tiktoken's matcher overflows its stack at a million

_CONTEXT = 256  # longer than any token, and than the words that WordPiece gives up on
_NEAR = 4096  # how far to look for a space before another boundary will do
_MAX_TRIES = 500
_BEFORE_SPACE = re.compile(r"(?<=\S) ")
_ANY_BOUNDARY = re.compile(
    r"(?<=\S)[ \t\n]"
    # Not an apostrophe, which joins "it's".
    r"""|(?<=[^\W_])[!-&(-/:-@\[-`{-~\r\u00a0\u3000-\u3002\uff01\uff0c\uff1f]"""
    r"|(?<=[A-Za-z])[0-9]|(?<=[0-9])[A-Za-z]"
)


class UncuttableError(InputError):
    """A text has too long a run without a word boundary. The caller knows which text it is."""


class Piece(NamedTuple):
    """Text to encode. Its first `context_ids` ids belong to the piece before."""

    text: str
    context_ids: int = 0
    ends_row: bool = False


NO_CONTEXT = Piece("")


def cut(
    tokenizer: Tokenizer, blocks: Iterable[str], size: int = PIECE, after: Piece = NO_CONTEXT
) -> Iterator[Piece]:
    """Pieces of about `size` characters of the one text that the blocks make up. `after` is its `context`."""
    if isinstance(tokenizer, CharTokenizer):
        yield from (Piece(block[at : at + size]) for block in blocks for at in range(0, len(block), size))
        return
    text, context_ids, dropped = after.text, after.context_ids, 0
    first, start = 0, len(text)  # where the next piece's context and its own text begin
    for block in chain(blocks, [None]):
        text = text[first:] + (block or "")
        dropped, start, first = dropped + first, start - first, 0
        # Waiting for the whole range makes the cuts independent of where the blocks end.
        while len(text) > start + size + (0 if block is None else MAX_RUN + _CONTEXT):
            found = _find_cut(tokenizer, text, start + size)
            if found is None:
                if len(text) <= start + size + MAX_RUN:
                    break
                raise UncuttableError(
                    f"From character {dropped + start + size:,} on, {MAX_RUN:,} characters have no word "
                    "boundary at which to cut them. Break that run with spaces, or use --tokenizer char."
                )
            end, count = found
            yield Piece(text[first:end], context_ids)
            first, start, context_ids = max(0, end - _CONTEXT), end, count
    if text:
        yield Piece(text[first:], context_ids)


def encode(tokenizer: Tokenizer, pieces: list[Piece]) -> Ids:
    """The ids of the pieces in turn, with the end-of-text id after each row."""
    end = np.array([] if tokenizer.end_of_text is None else [tokenizer.end_of_text], np.uint32)
    parts = []
    for piece, ids in zip(pieces, tokenizer.encode_many([piece.text for piece in pieces])):
        parts.append(ids[piece.context_ids :])
        if piece.ends_row:
            parts.append(end)
    return np.concatenate(parts)


def context(tokenizer: Tokenizer, before: str, after: str) -> Piece | None:
    """What a piece that begins with `after` needs of the text before it. None if that text's ids change."""
    before = before[-_CONTEXT:]
    alone, across = tokenizer.encode_many([before, before + after[:_CONTEXT]])
    return Piece(before, len(alone)) if np.array_equal(alone, across[: len(alone)]) else None


def _find_cut(tokenizer: Tokenizer, text: str, start: int) -> tuple[int, int] | None:
    """A place from `start` on where what follows changes no earlier id, and its context's count of ids."""
    candidates = chain(
        _BEFORE_SPACE.finditer(text, start, start + _NEAR),
        _ANY_BOUNDARY.finditer(text, start, start + MAX_RUN),
    )
    for match in islice(candidates, _MAX_TRIES):
        at = match.start()
        if found := context(tokenizer, text[max(0, at - _CONTEXT) : at], text[at : at + _CONTEXT]):
            return at, found.context_ids
    return None
