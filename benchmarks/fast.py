"""Encoding chunks of actions as FAST tokens on one thread, beside scipy and transformers chunk by chunk."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.fft import dct
from transformers import PreTrainedTokenizerFast

from benchmarks.measure import interleaved, rate, shared_data, table
from tarlake import transforms as T

BATCH_SIZE, REPEATS = 64, 8


def one_by_one(bpe: Any, scale: float, min_token: int, chunks: np.ndarray) -> list[list[int]]:
    """The steps of the published processor, as a dataset's `__getitem__` calls it."""
    ids = []
    for chunk in chunks:
        rounded = np.around(dct(chunk[None], axis=1, norm="ortho") * scale)
        ids.append(
            bpe("".join(map(chr, np.maximum(rounded.ravel() - min_token, 0).astype(int))))["input_ids"]
        )
    return ids


def in_batches(encode: Any, chunks: np.ndarray) -> list[dict[str, Any]]:
    return [
        encode.batch({"action": chunks[at : at + BATCH_SIZE]}) for at in range(0, len(chunks), BATCH_SIZE)
    ]


def counting(work: Any, chunks: np.ndarray) -> int:
    work(chunks)
    return len(chunks)


def run(folder: Path) -> None:
    if (shared := shared_data()) is None:
        print("\nfast: left out, as it needs the published tokenizer and real chunks (set TARLAKE_SHARED).")
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    encode = T.FastActionEncode(shared / "fast")
    bpe = PreTrainedTokenizerFast(tokenizer_file=str(shared / "fast/tokenizer.json"))
    ours = partial(in_batches, encode)
    theirs = partial(one_by_one, bpe, encode.tokenizer.scale, encode.tokenizer.min_token)
    rows = []
    for name, real in np.load(shared / "fast/expected.npz").items():
        if name.endswith("_chunks"):
            (batch,) = ours(real)
            pairs = zip(batch["fast_action_tokens"], batch["fast_action_mask"])
            if [tokens[mask].tolist() for tokens, mask in pairs] != theirs(real):
                raise SystemExit(f"fast: the ids of {name} differ from those of transformers.")
            chunks = np.tile(real, (REPEATS, 1, 1))
            works = {"ours": ours, "theirs": theirs}
            rates = interleaved({who: rate(partial(counting, work, chunks)) for who, work in works.items()})
            label = f"{name.removesuffix('_chunks')} {list(real.shape[1:])}"
            ratio = rates["ours"] / rates["theirs"]
            rows.append([label, *(f"{value:,.0f}" for value in rates.values()), f"{ratio:.1f}×"])
    table("fast: chunks a second", ["Chunks", "tarlake", "scipy and transformers", "Ratio"], rows)
