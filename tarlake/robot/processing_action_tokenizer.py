"""What `AutoProcessor.from_pretrained(folder, trust_remote_code=True)` runs for a FAST tokenizer's folder.

tarlake copies this file into each folder that it saves a tokenizer to. It needs no tarlake there.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.fft import dct, idct
from tokenizers import Tokenizer
from transformers.utils.hub import cached_file

_CONFIG = "processor_config.json"
_TOKENIZER = "tokenizer.json"
_FILES = (
    _CONFIG,
    _TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "processing_action_tokenizer.py",
)
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")


class UniversalActionProcessor:
    """Turns chunks of normalised actions into FAST ids when it is called, and back with `decode`."""

    def __init__(self, paths: dict[str, str]) -> None:
        config = json.loads(Path(paths[_CONFIG]).read_text("utf-8"))
        self.scale = config["scale"]
        self.min_token = config["min_token"]
        self.vocab_size = config["vocab_size"]
        self.time_horizon = config["time_horizon"]
        self.action_dim = config["action_dim"]
        self._bpe = Tokenizer.from_file(paths[_TOKENIZER])
        self._paths = paths

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = None) -> None:
        """transformers calls this for its own saving, which `save_pretrained` here does not use."""

    @classmethod
    def from_pretrained(cls, folder: str, **options: Any) -> "UniversalActionProcessor":
        hub = {name: options[name] for name in _HUB_OPTIONS if name in options}
        return cls({name: str(cached_file(folder, name, **hub)) for name in _FILES})

    def save_pretrained(self, folder: str) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, path in self._paths.items():
            if Path(folder, name).resolve() != Path(path).resolve():
                shutil.copyfile(path, Path(folder, name))

    def __call__(self, chunks: ArrayLike) -> list[list[int]]:
        """The ids of each of `[B, T, D]`. One chunk `[T, D]` is a batch of one."""
        batch = np.array(chunks, ndmin=3)
        self.time_horizon, self.action_dim = batch.shape[1:]  # `decode` takes the last shape by default
        rounded = np.rint(dct(batch, axis=1, norm="ortho") * self.scale).astype(np.int64)
        codes = np.maximum(rounded - self.min_token, 0).reshape(len(batch), -1)
        return [self._bpe.encode("".join(map(chr, row))).ids for row in codes.tolist()]

    def decode(
        self,
        tokens: Sequence[Sequence[int]],
        *,
        time_horizon: int | None = None,
        action_dim: int | None = None,
    ) -> NDArray[np.float64]:
        """`[B, T, D]`. Raises `ValueError` for ids that are not those of such a chunk."""
        shape = (time_horizon or self.time_horizon, action_dim or self.action_dim)
        if None in shape:
            raise ValueError("The shape of a chunk is unknown. Pass time_horizon and action_dim.")
        chunks = np.empty((len(tokens), *shape))
        for at, ids in enumerate(tokens):
            codes = [ord(letter) for letter in self._bpe.decode([int(one) for one in ids])]
            if len(codes) != chunks[at].size:
                raise ValueError(
                    f"The ids of chunk {at} hold {len(codes)} coefficients, not those of {shape}."
                )
            chunks[at] = np.reshape(codes, shape)
        return np.asarray(idct((chunks + self.min_token) / self.scale, axis=1, norm="ortho"))
