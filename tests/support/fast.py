"""FAST by scipy and transformers, one chunk at a time, and chunks to try it on."""

from functools import cache

import numpy as np
from scipy.fft import dct

from tarlake import transforms as T


def smooth_chunks(count, horizon=10, dim=4, seed=0):
    random = np.random.default_rng(seed)
    speed, phase = random.uniform(0, 3, (2, count, 1, dim))
    return np.sin(speed * np.linspace(0, 1, horizon)[:, None] + 2 * phase).astype(np.float32)


@cache
def small_tokenizer():
    return T.FastTokenizer.fit(smooth_chunks(300), vocab_size=400)


def transformers_bpe(folder):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


def published_ids(bpe, chunk, scale=10, min_token=-354):
    rounded = np.around(dct(chunk, axis=0, norm="ortho") * scale)
    return bpe("".join(chr(max(int(value) - min_token, 0)) for value in rounded.flat))["input_ids"]
