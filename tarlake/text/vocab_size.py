"""The size of a stored tokenizer's vocabulary. Building the tokenizer to ask it can take over a second."""

from typing import Any

import msgspec

from tarlake.errors import InputError
from tarlake.text.tokenizers import ASSET


class _Added(msgspec.Struct):
    id: int


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[Any] = []  # a unigram model lists its tokens by id


class _Definition(msgspec.Struct):
    model: _Model = msgspec.field(default_factory=_Model)
    added_tokens: list[_Added] = []


class _Ids(msgspec.Struct):
    """What tells the ids, in the asset of any kind of tokenizer."""

    kind: str
    vocab_size: int | None = None
    characters: str = ""
    tokens: list[msgspec.Raw] = []
    end_of_text: int | None = None
    definition: _Definition = msgspec.field(default_factory=_Definition)


def vocab_size(data: bytes, limit: bytes | None = None) -> int:
    """`tokenizers.load(data, limit).vocab_size`."""
    try:
        stored = msgspec.json.decode(data, type=_Ids)
    except msgspec.DecodeError as error:
        raise InputError(f"The asset {ASSET!r} is not a tokenizer that tarlake stored ({error}).") from None
    vocab = stored.definition.model.vocab
    ids = [added.id for added in stored.definition.added_tokens]
    ids.append(stored.end_of_text or 0)
    if isinstance(vocab, dict):
        ids += vocab.values()
    size = max(len(stored.characters), len(stored.tokens), max(ids) + 1)
    if isinstance(vocab, list):
        size = max(size, len(vocab))
    most = stored.vocab_size if limit is None else int(limit)
    return size if most is None else min(size, most)
