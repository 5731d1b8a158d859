"""The tokenizers of text datasets, and the asset that stores one whole, so that no reader needs a network."""

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tarlake.errors import InputError, listing
from tarlake.runs import Ints

ASSET = "tokenizer.json"
LIMIT_ASSET = "vocab_size.txt"  # where the first release kept a limit, beside a tokenizer without one
END_OF_TEXT = "<|endoftext|>"

Ids: TypeAlias = NDArray[np.uint32]

_UNKNOWN = 2**32 - 1


class _Stored(msgspec.Struct, tag_field="kind", kw_only=True, omit_defaults=True):
    vocab_size: int | None = None  # ids from this one up are dropped


class _Characters(_Stored, tag="char"):
    characters: str


class _BytePairs(_Stored, tag="tiktoken"):
    pattern: str
    tokens: list[bytes | None]  # by id, with None where an id is not a merged token
    end_of_text: int | None


class _HuggingFace(_Stored, tag="huggingface"):
    definition: msgspec.Raw  # the content of a `tokenizer.json`
    end_of_text: int | None


class Tokenizer(ABC):
    """Text to ids and back. It can be pickled.

    Attributes:
        vocab_size: One more than the largest id.
        end_of_text: The id that follows each row of a table, if there is one.
    """

    vocab_size: int
    end_of_text: int | None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The smallest that holds every id."""
        return np.min_scalar_type(max(self.vocab_size, 1) - 1)

    def encode(self, text: str) -> list[int]:
        """The ids of the text, with none added before or after."""
        if not isinstance(text, str):
            raise InputError(f"Cannot encode {type(text).__name__}. Pass a str.")
        ids: list[int] = self.encode_many([without_half_pairs(text)])[0].tolist()
        return ids

    def decode(self, ids: ArrayLike) -> str:
        """The text of one id or one row of ids: a list, an array, or a tensor on any device."""
        array = np.asarray(ids.tolist() if hasattr(ids, "tolist") else ids)
        if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
            raise InputError(
                f"Cannot decode {array.dtype} values of the shape {list(array.shape)}. Pass one row of ids."
            )
        if len(outside := array[(array < 0) | (array >= self.vocab_size)]):
            raise InputError(f"Cannot decode {outside[0]}: the ids run from 0 to {self.vocab_size - 1}.")
        return self._decode(array.reshape(-1).astype(np.uint32))

    @abstractmethod
    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of each text as an array. Several threads may call it at once."""

    def encode_ended(self, texts: Sequence[str]) -> tuple[Ids, Ints]:
        """The ids of all the texts, each followed by the end-of-text id, and where each text's ids stop."""
        assert self.end_of_text is not None
        ids = self.encode_many(texts)
        stops = np.cumsum(np.fromiter(map(len, ids), np.int64, len(ids)))
        ended = np.insert(np.concatenate([np.empty(0, np.uint32), *ids]), stops, self.end_of_text)
        return ended, stops + np.arange(1, len(ids) + 1)

    @abstractmethod
    def dump(self) -> bytes:
        """The asset that `load` reads. It holds no name or path, so equal tokenizers give equal bytes."""

    @abstractmethod
    def _decode(self, ids: Ids) -> str: ...

    def __reduce__(self) -> tuple[Callable[[bytes], "Tokenizer"], tuple[bytes]]:
        return load, (self.dump(),)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(vocab_size={self.vocab_size})"


class CharTokenizer(Tokenizer):
    """A character's id is its place in `characters`. An unknown character raises `InputError`."""

    def __init__(self, characters: str) -> None:
        self.characters = characters
        self.vocab_size = len(characters)
        self.end_of_text = characters.index("\n") if "\n" in characters else None
        self._points = code_points(characters)
        self._ids = np.full(sys.maxunicode + 1, _UNKNOWN, np.uint32)
        self._ids[self._points] = np.arange(len(characters))

    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        points = code_points("".join(texts))
        ids = self._ids.take(points)
        if ids.max(initial=0) == _UNKNOWN:
            unknown = map(chr, np.unique(points[ids == _UNKNOWN]))
            raise InputError(f"The vocabulary of {self.vocab_size:,} characters lacks {listing(unknown)}.")
        ends = np.cumsum([len(text) for text in texts]).tolist()
        return [ids[end - len(text) : end] for text, end in zip(texts, ends)]

    def dump(self) -> bytes:
        return msgspec.json.encode(_Characters(self.characters))

    def _decode(self, ids: Ids) -> str:
        return self._points[ids].tobytes().decode("utf-32-le")


class BytePairTokenizer(Tokenizer):
    """A tiktoken encoding, whose only special token is `<|endoftext|>`."""

    def __init__(self, pattern: str, ranks: dict[bytes, int], end_of_text: int | None) -> None:
        import tiktoken

        special = {} if end_of_text is None else {END_OF_TEXT: end_of_text}
        self._pattern, self._ranks = pattern, ranks
        self._encoding = tiktoken.Encoding(
            "tarlake", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special
        )
        self.vocab_size = self._encoding.n_vocab
        self.end_of_text = end_of_text

    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        encode = self._encoding.encode_to_numpy
        return [encode(text, allowed_special="all", disallowed_special=()) for text in texts]

    def encode_ended(self, texts: Sequence[str]) -> tuple[Ids, Ints]:
        """In one call, which saves a fifth on short texts: nothing merges across the special token."""
        (ids,) = self.encode_many([END_OF_TEXT.join([*texts, ""])])
        stops = np.flatnonzero(ids == self.end_of_text) + 1
        if len(stops) > len(texts):  # some have that token inside
            stops = stops[np.cumsum([text.count(END_OF_TEXT) + 1 for text in texts]) - 1]
        return ids, stops

    def dump(self) -> bytes:
        by_id = {rank: token for token, rank in self._ranks.items()}
        tokens = [by_id.get(rank) for rank in range(max(by_id) + 1)]
        return msgspec.json.encode(_BytePairs(self._pattern, tokens, self.end_of_text))

    def _decode(self, ids: Ids) -> str:
        try:
            return self._encoding.decode(ids.tolist())
        except KeyError as error:
            raise InputError(f"Cannot decode an id that the encoding does not use: {error}.") from None


class HuggingFaceTokenizer(Tokenizer):
    """The content of a `tokenizer.json`, set never to truncate, pad, drop merges or add special tokens."""

    def __init__(self, definition: str, end_of_text: int | None) -> None:
        import tokenizers

        self._backend: Any = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_truncation()
        self._backend.no_padding()
        if getattr(self._backend.model, "dropout", None):
            self._backend.model.dropout = None
        self.vocab_size = max(self._backend.get_vocab().values(), default=-1) + 1
        self.end_of_text = end_of_text

    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        try:
            encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        except Exception as error:  # the library has no class of its own for its errors
            raise InputError(f"The tokenizer cannot encode the text: {error}.") from None
        return [np.array(encoding.ids, np.uint32) for encoding in encodings]

    def encode_ranges(self, texts: Sequence[str]) -> list[tuple[Ids, NDArray[np.int64]]]:
        """The ids of each text, and for each id where its characters start and stop."""
        return [
            (np.array(one.ids, np.uint32), np.fromiter(chain(*one.offsets), np.int64).reshape(-1, 2))
            for one in self._untrimmed.encode_batch(list(texts), add_special_tokens=False)
        ]

    @property
    def added_tokens(self) -> list[str]:
        """Those that are one id wherever they stand, as the marks of a chat's turns are."""
        return [token.content for token in self._backend.get_added_tokens_decoder().values()]

    @cached_property
    def _untrimmed(self) -> Any:
        """A copy whose ranges keep their spaces."""
        backend = copy.deepcopy(self._backend)
        backend.post_processor = None
        return backend

    def dump(self) -> bytes:
        return msgspec.json.encode(_HuggingFace(msgspec.Raw(self._backend.to_str()), self.end_of_text))

    def _decode(self, ids: Ids) -> str:
        return str(self._backend.decode(ids.tolist(), skip_special_tokens=False))


class LimitedTokenizer(Tokenizer):
    """The tokenizer `whole` without its ids from `limit` up. `encode` drops those, as the write did."""

    def __init__(self, whole: Tokenizer, limit: int) -> None:
        self.whole = whole
        self.limit = limit
        self.vocab_size = min(whole.vocab_size, limit)
        is_kept = whole.end_of_text is not None and whole.end_of_text < limit
        self.end_of_text = whole.end_of_text if is_kept else None

    def encode_many(self, texts: Sequence[str]) -> list[Ids]:
        return [ids[ids < self.vocab_size] for ids in self.whole.encode_many(texts)]

    def dump(self) -> bytes:
        stored = _parsed(self.whole.dump())
        return msgspec.json.encode(msgspec.structs.replace(stored, vocab_size=self.limit))

    def _decode(self, ids: Ids) -> str:
        return self.whole.decode(ids)


def load(data: bytes, limit: bytes | None = None) -> Tokenizer:
    """The tokenizer that the asset `ASSET` holds. `limit` is the asset `LIMIT_ASSET`, if there is one."""
    stored = _parsed(data)
    whole: Tokenizer
    if isinstance(stored, _Characters):
        whole = CharTokenizer(stored.characters)
    elif isinstance(stored, _BytePairs):
        ranks = {token: rank for rank, token in enumerate(stored.tokens) if token is not None}
        whole = BytePairTokenizer(stored.pattern, ranks, stored.end_of_text)
    else:
        whole = HuggingFaceTokenizer(bytes(stored.definition).decode(), stored.end_of_text)
    size = stored.vocab_size if limit is None else int(limit)
    return whole if size is None else LimitedTokenizer(whole, size)


def _parsed(data: bytes) -> _Characters | _BytePairs | _HuggingFace:
    stored: _Characters | _BytePairs | _HuggingFace
    try:
        stored = msgspec.json.decode(data, type=_Characters | _BytePairs | _HuggingFace)
    except msgspec.DecodeError as error:
        raise InputError(
            f"The asset {ASSET!r} is not a tokenizer that this release of tarlake knows ({error}). "
            "If `tarlake write text` stored it, upgrade tarlake."
        ) from None
    return stored


def without_half_pairs(text: str) -> str:
    """With U+FFFD for each half of a surrogate pair, as in a post that was cut inside an emoji."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def code_points(text: str) -> Ids:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
