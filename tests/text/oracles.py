"""Whole-text encoding by Hugging Face `tokenizers`, which shares no code with tiktoken."""

from functools import cache

import tokenizers
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from tarlake.text import published

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

find = cache(published.find)


def hub_file(repository, name):
    return try_to_load_from_cache(repository, name) or hf_hub_download(repository, name)


@cache
def _published(repository):
    return tokenizers.Tokenizer.from_file(hub_file(repository, "tokenizer.json"))


def whole(repository, text):
    return _published(repository).encode(text, add_special_tokens=False).ids
