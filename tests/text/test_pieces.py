import itertools
import random
from functools import cache

import pytest
import tiktoken
import tokenizers
from tiktoken_ext import openai_public

from tarlake import InputError
from tarlake.text import pieces
from tarlake.text.tokenizers import BytePairTokenizer, HuggingFaceTokenizer
from tests.text.oracles import BERT, GPT2, T5, find, whole

FRAGMENTS = [
    *[
        "the",
        " quick",
        "Brown",
        "it",
        "'s",
        "'LL",
        "'",
        "naïve",
        "e\u0301",
        "世界",
        "。",
        "，",
        "🙂",
        "ﬁ",
        "x" * 120,
    ],
    *[" ", " ", "  ", "\n", "\n\n", " \n ", "\t", "\r", "\u00a0", "\u3000", "\x1c", "\x00", "\u200d"],
    *["1", "2024", "3.14", "0xdeadbeef", ".", "...", "?!", "/", "--", "_", '"', "=" * 70],
    *["<|endoftext|>", "<|endof", "[SEP]", "</s>", "<extra_id_10>"],
]


def texts(count):
    generator = random.Random(0)
    for _ in range(count):
        fragments = generator.sample(FRAGMENTS, generator.choice([3, 8, len(FRAGMENTS)]))
        yield "".join(generator.choices(fragments, k=generator.randint(0, 150))), generator.randint(1, 300)


def assert_same_as_whole(tokenizer, oracle):
    cuts = 0
    for text, size in texts(60):
        parts = list(pieces.cut(tokenizer, [text[:7], text[7:]], size))
        cuts += len(parts[1:])
        assert (pieces.encode(tokenizer, parts).tolist() if parts else []) == oracle(text), (text, size)
    assert cuts > 100


@pytest.mark.parametrize(("name", "repository"), [("gpt2", GPT2), (f"hf:{BERT}", BERT), (f"hf:{T5}", T5)])
def test_pieces_give_the_ids_of_the_whole_text(name, repository):
    assert_same_as_whole(find(name), lambda text: whole(repository, text))


@cache
def trained_across_words():
    """Merges that span spaces and punctuation, so that many word boundaries are wrong places to cut."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.normalizer = tokenizers.normalizers.Prepend("▁")
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=300, max_token_length=6, show_progress=False)
    backend.train_from_iterator([text for text, _ in texts(60)], trainer)
    return backend


def test_a_tokenizer_that_marks_the_start_and_never_splits_words_gives_the_same_ids():
    backend = trained_across_words()
    assert_same_as_whole(HuggingFaceTokenizer(backend.to_str(), None), lambda text: backend.encode(text).ids)


@pytest.mark.parametrize("name", ["cl100k_base", "o200k_base"])
def test_the_other_tiktoken_patterns_give_the_same_ids(monkeypatch, name):
    # In place of the real table, every pair of bytes merges, so any wrong cut is likely to show.
    tokens = [bytes(token) for n in (1, 2) for token in itertools.product(range(256), repeat=n)]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *arguments, **options: ranks)
    settings = openai_public.ENCODING_CONSTRUCTORS[name]()
    encoding = tiktoken.Encoding(**settings)
    tokenizer = BytePairTokenizer(settings["pat_str"], ranks, encoding.eot_token)
    assert_same_as_whole(tokenizer, lambda text: encoding.encode(text, allowed_special="all"))


def test_a_long_text_is_cut_as_it_arrives_wherever_its_blocks_end():
    text = "".join(text for text, _ in texts(700)) * 3
    assert len(text) > pieces.MAX_RUN + 2 * pieces.PIECE
    blocks = (text[at : at + 9973] for at in range(0, len(text), 9973))
    parts = pieces.cut(find("gpt2"), blocks)
    first = next(parts)
    assert blocks.gi_frame is not None
    assert [first, *parts] == list(pieces.cut(find("gpt2"), [text]))


@pytest.mark.parametrize("character", ["a", " ", "\n"])
def test_a_run_without_a_boundary_is_encoded_up_to_the_limit_and_refused_beyond_it(character):
    tokenizer = find("gpt2")
    text = "word " * 20_000 + "end" + character * (pieces.MAX_RUN - 10) + "x y"
    assert pieces.encode(tokenizer, list(pieces.cut(tokenizer, [text]))).tolist() == tokenizer.encode(text)
    with pytest.raises(InputError, match="500,000 characters have no word boundary"):
        list(pieces.cut(tokenizer, itertools.repeat(character * 100_000)))
