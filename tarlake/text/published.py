"""Finds a published tokenizer by its name, on the Hugging Face Hub, in tiktoken or in a folder."""

import json
import os
from pathlib import Path
from typing import Any

from tarlake.errors import InputError, listing
from tarlake.storage.failures import without_secrets
from tarlake.text.chats import Template
from tarlake.text.tokenizers import END_OF_TEXT, BytePairTokenizer, HuggingFaceTokenizer, Tokenizer

_GPT2_REPOSITORY = "openai-community/gpt2"
_GPT2_FILES = ("vocab.json", "merges.txt")
_GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
_TRANSFORMERS_FILES = ("tokenizer.json", "tokenizer_config.json", "config.json")


def find(name: str) -> Tokenizer:
    """`gpt2`, another tiktoken name, or `hf:NAME-OR-FOLDER`. It is downloaded unless it is cached."""
    if name == "gpt2":
        return _gpt2()
    if not name.startswith("hf:"):
        return _tiktoken(name)
    place = _place(name)
    if os.path.isdir(place):
        present = set(os.listdir(place))
        if present.issuperset(_GPT2_FILES) and present.isdisjoint(_TRANSFORMERS_FILES):
            return _from_gpt2_files(*(Path(place, file) for file in _GPT2_FILES))
    return _of_transformers(_transformers(place))


def find_for_chats(name: str) -> tuple[HuggingFaceTokenizer, Template]:
    """The tokenizer `hf:NAME-OR-FOLDER`, and its chat template."""
    if "/" in name and not name.startswith("hf:"):
        raise InputError(f"The tokenizer {name!r} is unknown. For a model or a folder, write hf:{name}.")
    loaded = _transformers(_place(name)) if name.startswith("hf:") else None
    if loaded is None or not loaded.chat_template:
        raise InputError(
            f"The tokenizer {name!r} has no chat template. Use hf:NAME of a model that was tuned to chat, or "
            "hf:FOLDER, after you have set the tokenizer's `chat_template` and saved it there."
        )
    return _of_transformers(loaded), Template(loaded.chat_template, dict(loaded.special_tokens_map))


def _place(name: str) -> str:
    """The folder, or the name on the Hub."""
    place = os.path.expanduser(name.removeprefix("hf:"))
    is_path = not place or place.startswith(("/", ".")) or os.path.exists(place)
    if is_path and not os.path.isdir(place):
        raise InputError(f"The tokenizer {name!r} is not a folder. Use hf:FOLDER, or hf:NAME for the Hub.")
    return place


def _gpt2() -> Tokenizer:
    # Not through tiktoken, whose download host many clusters cannot reach.
    import huggingface_hub

    def fetch(file: str) -> Path:
        cached = huggingface_hub.try_to_load_from_cache(_GPT2_REPOSITORY, file)
        if isinstance(cached, str):
            return Path(cached)
        try:
            return Path(huggingface_hub.hf_hub_download(_GPT2_REPOSITORY, file))
        except Exception as error:
            raise InputError(
                f"Cannot download GPT-2's {file} from {_GPT2_REPOSITORY} on the Hugging Face Hub "
                f"({_reason(error)}). Copy vocab.json and merges.txt to a folder and use --tokenizer "
                "hf:FOLDER, or use --tokenizer char, which needs no download."
            ) from error

    return _from_gpt2_files(*map(fetch, _GPT2_FILES))


def _from_gpt2_files(vocab_file: Path, merges_file: Path) -> Tokenizer:
    try:
        vocab = dict(json.loads(vocab_file.read_bytes()))
        lines = merges_file.read_text("utf-8-sig").split("\n")
        merged = [line.replace(" ", "") for line in lines if line and not line.startswith("#version")]
        alphabet = _byte_alphabet()
        ranks = {bytes(map(alphabet.__getitem__, token)): int(vocab[token]) for token in [*alphabet, *merged]}
    except (OSError, ValueError, TypeError, KeyError) as error:
        fault = f"they disagree about {error}" if isinstance(error, KeyError) else _reason(error)
        raise InputError(f"Cannot use {vocab_file} and merges.txt: {fault}. Copy them again.") from None
    order = [vocab[token] for token in merged]
    # tiktoken merges in the order of the ids, and has no place for a token that no merge makes.
    if order != sorted(order) or vocab.keys() - {*alphabet, *merged, END_OF_TEXT}:
        raise InputError(
            f"{vocab_file} does not list just the tokens of merges.txt in their order, as GPT-2's does. "
            "Copy both again, or add the model's tokenizer.json and tokenizer_config.json to the folder."
        )
    return BytePairTokenizer(_GPT2_PATTERN, ranks, vocab.get(END_OF_TEXT))


def _byte_alphabet() -> dict[str, int]:
    """GPT-2's files spell a visible byte as its Latin-1 character, and the others from U+0100 upwards."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + at): byte for at, byte in enumerate(others)}


def _tiktoken(name: str) -> Tokenizer:
    import tiktoken

    if name not in (known := tiktoken.list_encoding_names()):
        raise InputError(
            f"The tokenizer {name!r} is unknown. Use hf:NAME-OR-FOLDER or one of {listing(['char', *known])}."
        )
    try:
        encoding = tiktoken.get_encoding(name)
    except Exception as error:
        raise InputError(
            f"tiktoken cannot download the tables of {name!r} ({_reason(error)}). Set TIKTOKEN_CACHE_DIR to "
            "a copy of its cache from a machine that can, or use --tokenizer gpt2 or hf:NAME-OR-FOLDER."
        ) from error
    ranks = {token: encoding.encode_single_token(token) for token in encoding.token_byte_values()}
    end_of_text = encoding.eot_token if END_OF_TEXT in encoding.special_tokens_set else None
    # The pattern has no public name. tiktoken's manual gives this one for deriving an encoding from another.
    return BytePairTokenizer(encoding._pat_str, ranks, end_of_text)


def _transformers(place: str) -> Any:
    import transformers

    try:
        loaded = transformers.AutoTokenizer.from_pretrained(place, use_fast=True, trust_remote_code=False)
    except Exception as error:
        raise InputError(
            f"Cannot load the tokenizer hf:{place} ({_reason(error)}). Check the name and the network, or "
            "name a folder that holds its tokenizer.json. One that needs code of its own is never run."
        ) from error
    # From a model's configuration alone, transformers builds a tokenizer of nothing but special tokens.
    if not hasattr(loaded, "backend_tokenizer") or len(loaded) <= len(loaded.all_special_ids) + 1:
        raise InputError(f"hf:{place} has no fast tokenizer. Name a model or folder with a tokenizer.json.")
    return loaded


def _of_transformers(loaded: Any) -> HuggingFaceTokenizer:
    end_of_text = loaded.sep_token_id if loaded.eos_token_id is None else loaded.eos_token_id
    return HuggingFaceTokenizer(loaded.backend_tokenizer.to_str(), end_of_text)


def _reason(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0].rstrip(". ")
    return without_secrets(first_line[:200]) or type(error).__name__
