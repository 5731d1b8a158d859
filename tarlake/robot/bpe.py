"""The byte-level BPE of a FAST tokenizer: its `tokenizer.json`, and rows of code points to and from ids."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import ByteLevelBPETokenizer, Tokenizer, pre_tokenizers, trainers

from tarlake.errors import InputError
from tarlake.robot import bpe_kernel
from tarlake.robot.bpe_kernel import LETTER, NONE, NUMBER, OTHER, SPACE, Tables, Work

BYTES = 256
MOST_TOKENS = 1 << 20

_LONGEST_TOKEN = 10_000  # bytes, as in the published tokenizer
_SLOTS_A_MERGE = 8
_MODEL_OPTIONS = (
    "dropout",
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "byte_fallback",
    "ignore_merges",
)
_UNKNOWN_CLASS = 0
_ASCII, _COMMON_CODES = 128, 2048
_classes = np.zeros(sys.maxunicode + 1, np.uint8)


class Encoded(NamedTuple):
    tokens: NDArray[np.int64]  # [rows, width], cut at the width or padded with 0
    lengths: NDArray[np.int64]  # before any cut
    lost: NDArray[np.int64]  # each row's values that the tokens do not stand for


class BytePairs:
    """Gives the ids that `tokenizers` gives with the same file. Raises `ValueError` for another kind."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            vocab, pairs = _parse(json.loads(text))
            merges = [[vocab[left], vocab[right], vocab[left + right]] for left, right in pairs]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not a whole BPE tokenizer ({error!r:.80})") from None
        if sorted(vocab.values()) != list(range(len(vocab))) or len(vocab) > MOST_TOKENS:
            raise ValueError(f"its ids are not 0, 1, 2 and so on, up to {MOST_TOKENS:,}")
        letters = _byte_letters()
        byte_ids = [vocab.get(letter, NONE) for letter in letters]
        self._spellings = {token: bytes([byte]) for byte, token in enumerate(byte_ids) if token != NONE}
        for left, right, token in merges:
            if token in self._spellings or not {left, right} <= self._spellings.keys():
                raise ValueError("its merges do not each make a new token out of earlier ones")
            self._spellings[token] = self._spellings[left] + self._spellings[right]
        self.size = len(vocab)
        slots = np.empty((1 << (_SLOTS_A_MERGE * len(merges)).bit_length(), 2), np.int64)
        self._tables = Tables(np.array(byte_ids, np.int32), np.array(merges, np.int32).reshape(-1, 3), slots)
        bpe_kernel.fill_slots(self._tables)
        self.encode(np.zeros((1, 1), np.int32), 1)  # so that workers inherit the kernel, or find it cached

    @classmethod
    def fit(cls, rows: Iterable[NDArray[np.int32]], size: int) -> "BytePairs":
        """With all 256 bytes, and as many merges of pairs seen twice as make up to `size` tokens."""
        tokenizer = Tokenizer.from_str(ByteLevelBPETokenizer().to_str())
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            min_frequency=2,
            show_progress=False,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            max_token_length=_LONGEST_TOKEN,
        )
        tokenizer.train_from_iterator(
            (row.astype("<i4").tobytes().decode("utf-32-le") for row in rows), trainer
        )
        content = json.loads(tokenizer.to_str())
        content["model"]["merges"] = [" ".join(pair) for pair in _parse(content)[1]]  # as it was published
        return cls(json.dumps(content, ensure_ascii=False, indent=2))

    def encode(self, rows: NDArray[np.int32], width: int) -> Encoded:
        """`rows` is `[count, length]` of code points that are not surrogates."""
        rows = np.ascontiguousarray(rows, np.int32)
        _classify(rows)
        encoded = Encoded(np.zeros((len(rows), width), np.int64), *np.zeros((2, len(rows)), np.int64))
        work = Work.of(rows.shape[1], len(self._tables.merges))
        bpe_kernel.encode_rows(rows, _classes, self._tables, work, *encoded)
        return encoded

    def decode(self, tokens: Sequence[int]) -> NDArray[np.int32]:
        """The code points. Its `InputError` completes "The tokens ..."."""
        try:
            text = b"".join([self._spellings[token] for token in tokens]).decode()
        except KeyError as error:
            raise InputError(f"include {error}, which is not one of the {self.size:,} ids") from None
        except UnicodeDecodeError:
            raise InputError("begin, break off or go wrong in the middle of a coefficient") from None
        return np.frombuffer(text.encode("utf-32-le"), "<i4")


def _parse(content: dict[str, Any]) -> tuple[dict[str, int], list[tuple[str, str]]]:
    model, splitter = content["model"], content["pre_tokenizer"] or {}
    extras = [name for name in ("added_tokens", "normalizer") if content.get(name)]
    extras += [name for name in _MODEL_OPTIONS if model.get(name)]
    if (
        splitter.get("type") != "ByteLevel"
        or splitter["add_prefix_space"]
        or not splitter.get("use_regex", 1)
    ):
        extras.append("another pre_tokenizer")
    if (content.get("post_processor") or splitter).get("type") != "ByteLevel":
        extras.append("another post_processor")
    if extras:
        raise ValueError(f"it has {', '.join(extras)}, unlike FAST's plain byte-level BPE")
    pairs = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    return model["vocab"], [(left, right) for left, right in pairs]


def _byte_letters() -> list[str]:
    """How the file spells each byte: a visible one as in Latin-1, and the others from U+0100 upwards."""
    spare = iter(map(chr, range(BYTES, 2 * BYTES)))
    return [one if one.isprintable() and one != " " else next(spare) for one in map(chr, range(BYTES))]


def _classify(rows: NDArray[np.int32]) -> None:
    """Ask `tokenizers` about code points not seen before: Python may know another edition of Unicode."""
    top = int(rows.max())
    codes = np.arange(top + 1) if top < _COMMON_CODES else np.unique(rows)
    if not len(unknown := codes[_classes[codes] == _UNKNOWN_CLASS]):
        return
    split = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str
    probes = {"a": LETTER, "0": NUMBER, "!": OTHER}
    # Beyond ASCII, each word of a text is of one class, so it takes one probe.
    text = "".join(map(chr, unknown.tolist()))
    plain = int(unknown.searchsorted(_ASCII))
    words = [(at, at + 1) for at in range(plain)]
    words += [(plain + start, plain + stop) for _, (start, stop) in split(text[plain:])]
    for start, stop in words:
        kinds = (kind for probe, kind in probes.items() if len(split(probe + text[start])) == 1)
        _classes[unknown[start:stop]] = next(kinds, SPACE)
