"""The files of a FAST tokenizer, in a folder, under a URL or on the Hugging Face Hub. No code is run."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec

from tarlake.errors import InputError, MissingFileError
from tarlake.storage.failures import without_secrets
from tarlake.storage.outputs import write_file
from tarlake.storage.store import Store

Place: TypeAlias = str | os.PathLike[str]

CONFIG = "processor_config.json"

_TOKENIZERS = ("tokenizer.json", "bpe_tokenizer/tokenizer.json")  # transformers has saved it in both places
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_CODE = "processing_action_tokenizer.py"  # the file that `auto_map` names
_PROCESSOR = {
    "auto_map": {"AutoProcessor": "processing_action_tokenizer.UniversalActionProcessor"},
    "processor_class": "UniversalActionProcessor",
}
_TOKENIZER_CONFIG = {
    "added_tokens_decoder": {},
    "clean_up_tokenization_spaces": False,  # which would remove coefficients that happen to be blanks
    "model_max_length": int(1e30),
    "tokenizer_class": "PreTrainedTokenizerFast",
}


class Config(msgspec.Struct, frozen=True):
    scale: Annotated[int, msgspec.Meta(gt=0)] | Annotated[float, msgspec.Meta(gt=0)]
    min_token: int
    vocab_size: int | None = None
    time_horizon: int | None = None
    action_dim: int | None = None


def name_of(place: Place) -> str:
    return without_secrets(os.fspath(place))


def read(place: Place) -> tuple[str, Config]:
    """The text of `tokenizer.json`, and the settings around it."""
    store = Store.at(place)
    is_hub = isinstance(place, str) and _HUB_NAME.fullmatch(place) and not os.path.exists(place)
    if store.is_local and os.path.isfile(store.url):
        raise InputError(f"{store} is a file. Name the folder that holds tokenizer.json and {CONFIG}.")
    fetch = partial(_download, place) if is_hub else store.read
    try:
        config = msgspec.json.decode(_first(place, fetch, CONFIG), type=Config)
    except msgspec.DecodeError as error:
        raise InputError(f"Cannot use the {CONFIG} of {name_of(place)}: {error}. Copy it again.") from None
    return _first(place, fetch, *_TOKENIZERS), config


def write(place: Place, tokenizer: str, config: Config) -> None:
    store = Store.at(place)
    others = {
        "tokenizer_config.json": _TOKENIZER_CONFIG | _PROCESSOR,
        "special_tokens_map.json": {},
        CONFIG: msgspec.structs.asdict(config) | _PROCESSOR,
    }
    files = {name: json.dumps(content, indent=2, sort_keys=True) for name, content in others.items()}
    code = resources.files("tarlake.robot").joinpath(_CODE).read_text("utf-8")
    # The settings go first and come back last, so that a save which is cut off leaves nothing that loads.
    with suppress(MissingFileError):
        store.remove(CONFIG)
    for name, text in {_TOKENIZERS[0]: tokenizer, _CODE: code, **files}.items():
        write_file(store, name, f"{text.rstrip()}\n".encode())


def _first(place: Place, fetch: Callable[[str], bytes], *names: str) -> str:
    for name in names:
        with suppress(MissingFileError):
            return fetch(name).decode("utf-8-sig", "replace")
    raise InputError(
        f"There is no FAST tokenizer at {name_of(place)}: it has no {names[0]}. Check the path, or fit one "
        "with `tarlake fit-fast`."
    )


def _download(repository: Place, name: str) -> bytes:
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    cached = huggingface_hub.try_to_load_from_cache(str(repository), name)
    try:
        path = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(str(repository), name)
        return Path(path).read_bytes()
    except Exception as error:
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise MissingFileError(name) from error
        raise InputError(
            f"There is no folder {repository}, and the Hugging Face Hub did not give a {name} under that "
            f"name ({type(error).__name__}). Pass a folder that holds tokenizer.json and {CONFIG} as `path`, "
            "or fit a tokenizer with `tarlake fit-fast`."
        ) from error
