"""FAST (Pertsch et al., 2025): chunks of actions as BPE tokens of their rounded DCT coefficients."""

import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.extras import require
from tarlake.robot import fast_files
from tarlake.robot.bpe import BYTES, MOST_TOKENS, BytePairs, Encoded
from tarlake.robot.bpe_kernel import MOST_BYTES
from tarlake.tensors import is_tensor

_fft = require("scipy.fft", "robot", "FAST")

PUBLISHED = "physical-intelligence/fast"
UNREPRESENTABLE = (
    "FAST met coefficients that its tokenizer cannot represent, so those chunks will not decode to their "
    "actions. Normalise the actions to [-1, 1], or fit a tokenizer to them with `tarlake fit-fast`."
)

_FIRST_SURROGATE, _LAST_SURROGATE = 0xD800, 0xDFFF
# With 0 at U+0162, as published, common coefficients are all letters, which BPE may merge with each other.
_HIGHEST_MIN_TOKEN = -0x162
_BATCH_VALUES = 1 << 16


@dataclass(frozen=True, repr=False, eq=False)
class FastTokenizer:
    """Made by `load` or `fit`. It gives the ids of the published processor, and can be pickled."""

    _bpe: BytePairs
    scale: float
    min_token: int
    horizon: int | None = None  # the shape of the chunks that it was fitted to, if they had one
    dim: int | None = None

    def __repr__(self) -> str:
        return (
            f"<FastTokenizer of {self.vocab_size:,} tokens, scale {self.scale}, min_token {self.min_token}>"
        )

    @property
    def vocab_size(self) -> int:
        return self._bpe.size

    @classmethod
    def load(cls, path: str | os.PathLike[str] = PUBLISHED) -> "FastTokenizer":
        """From a folder, a URL or a Hub name with `tokenizer.json` and `processor_config.json`."""
        text, config = fast_files.read(path)
        try:
            bpe = BytePairs(text)
        except ValueError as error:
            raise InputError(
                f"Cannot use the tokenizer.json of {fast_files.name_of(path)}: {error}. Copy it again, or "
                "fit one with `tarlake fit-fast`."
            ) from None
        return cls(bpe, config.scale, config.min_token, config.time_horizon, config.action_dim)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder, perhaps under a URL, that `load` and transformers' `AutoProcessor` both read."""
        config = fast_files.Config(self.scale, self.min_token, self.vocab_size, self.horizon, self.dim)
        fast_files.write(path, self._bpe.text, config)

    @classmethod
    def fit(cls, chunks: Iterable[Any], scale: float = 10, vocab_size: int = 1024) -> "FastTokenizer":
        """Fit to normalised chunks `[T, D]`, which may differ in shape.

        It represents any chunk within [-1, 1] that is no longer than these, seen or not. It has fewer than
        `vocab_size` tokens if too few pairs come twice.
        """
        vocab_size = whole_number("vocab_size", vocab_size, BYTES, MOST_TOKENS)
        if isinstance(scale, bool) or not isinstance(scale, Real) or not 0 < float(scale) < math.inf:
            raise InputError(f"scale must be a number above 0, not {scale!r}.")
        scale = int(scale) if scale == int(scale) else float(scale)
        rounded = [_rounded(batch, scale, name) for batch, name in _batches(chunks)]
        if not rounded:
            raise InputError("There are no chunks to fit a tokenizer to. Pass at least one.")
        horizons, dims = ({batch.shape[axis] for batch in rounded} for axis in (1, 2))
        reach = max(scale * math.sqrt(max(horizons)), *(float(np.abs(batch).max()) for batch in rounded))
        if not reach < _FIRST_SURROGATE // 2 - 1:
            raise InputError(
                f"With the scale {scale} the coefficients reach {reach:,.0f}, but the most is "
                f"{_FIRST_SURROGATE // 2 - 2:,}. Normalise the actions, or lower the scale."
            )
        min_token = min(-math.ceil(reach), _HIGHEST_MIN_TOKEN)
        rows = (chunk.ravel() - min_token for batch in rounded for chunk in batch)
        horizon, dim = (sizes.pop() if len(sizes) == 1 else None for sizes in (horizons, dims))
        return cls(BytePairs.fit(rows, vocab_size), scale, min_token, horizon, dim)

    def encode(self, chunks: Any) -> list[list[int]]:
        """The ids of each chunk `[T, D]`. Nothing is clipped. One array `[T, D]` is a batch of one."""
        lists, lost = [], 0
        for batch, name in _batches(chunks):
            encoded = self.encode_batch(batch, MOST_BYTES * batch[0].size, name)
            lists += [row[:length].tolist() for row, length in zip(encoded.tokens, encoded.lengths.tolist())]
            lost += int(encoded.lost.sum())
        if lost:
            warnings.warn(UNREPRESENTABLE, stacklevel=2)
        return lists

    def encode_batch(self, batch: NDArray[Any], width: int, name: Callable[[int], str]) -> Encoded:
        """The first `width` ids of each of `[B, T, D]`. `name` gives a chunk's name for an error."""
        codes = _rounded(batch, self.scale, name).reshape(len(batch), -1)
        codes -= self.min_token
        if not codes.max() < _FIRST_SURROGATE:
            wrong = ~(codes <= sys.maxunicode) | ((codes >= _FIRST_SURROGATE) & (codes <= _LAST_SURROGATE))
            if wrong.any():
                place = int(wrong.any(1).argmax())
                raise InputError(
                    f"The actions of {name(place)} reach {np.abs(batch[place]).max():.6g}, which gives a "
                    "coefficient too large for FAST. Normalise them to [-1, 1]."
                )
        clamped = (codes < 0).sum(1) if codes.min() < 0 else 0
        encoded = self._bpe.encode(np.maximum(codes, 0, out=codes).astype(np.int32), width)
        return encoded._replace(lost=encoded.lost + clamped)

    def decode(self, tokens: Any, horizon: int | None = None, dim: int | None = None) -> NDArray[np.float64]:
        """`[B, horizon, dim]` from each chunk's ids, without padding. One flat list is a batch of one.

        The shape defaults to the one it was fitted to. Raises `InputError` for ids of no such chunk.
        """
        horizon = whole_number("horizon", self.horizon if horizon is None else horizon, 1)
        dim = whole_number("dim", self.dim if dim is None else dim, 1)
        chunks = []
        for place, ids in enumerate(_id_lists(tokens)):
            try:
                chunks.append(codes := self._bpe.decode(ids))
                if len(codes) != horizon * dim:
                    raise InputError(f"hold {len(codes):,} coefficients, not {horizon} × {dim}")
            except InputError as error:
                raise InputError(
                    f"The {len(ids):,} tokens of chunk {place} {error}. Pass all of a chunk's tokens and no "
                    "padding, with the horizon and dim that it was encoded with."
                ) from None
        coefficients = (np.array(chunks, np.float64).reshape(-1, horizon, dim) + self.min_token) / self.scale
        return np.asarray(_fft.idct(coefficients, axis=1, norm="ortho"))


def check_finite(batch: NDArray[Any], name: Callable[[int], str]) -> None:
    if not (finite := np.isfinite(batch)).all():
        place, frame, dimension = np.argwhere(~finite)[0].tolist()
        raise InputError(
            f"The action of {name(place)} is {batch[place, frame, dimension]} at frame {frame}, dimension "
            f"{dimension}, which FAST cannot encode. Repair the data, or leave it out with `where`."
        )


@np.errstate(over="ignore")
def _rounded(batch: NDArray[Any], scale: float, name: Callable[[int], str]) -> NDArray[Any]:
    check_finite(batch, name)
    coefficients: NDArray[Any] = _fft.dct(batch, axis=1, norm="ortho")
    coefficients *= scale
    np.rint(coefficients, out=coefficients)
    return coefficients


def _batches(chunks: Any) -> Iterable[tuple[NDArray[Any], Callable[[int], str]]]:
    """Runs of chunks of one shape and dtype, stacked, each with a function that names its chunks."""

    def stacked(run: list[NDArray[Any]], first: int) -> tuple[NDArray[Any], Callable[[int], str]]:
        return np.stack(run), lambda place: f"chunk {first + place}"

    chunks = _plain(chunks)
    is_one = getattr(chunks, "ndim", None) == 2 or not np.iterable(chunks)
    run: list[NDArray[Any]] = []
    first = 0
    for place, given in enumerate([chunks] if is_one else chunks):
        chunk = np.asarray(_plain(given))
        if chunk.ndim != 2 or not chunk.size or chunk.dtype.kind not in "biuf":
            raise InputError(
                f"Chunk {place} is {chunk.dtype} {list(chunk.shape)}, but a chunk is numbers [T, D]. Pass an "
                "array [B, T, D], or a list of chunks."
            )
        is_alike = bool(run) and (chunk.shape, chunk.dtype) == (run[0].shape, run[0].dtype)
        if run and (not is_alike or len(run) * chunk.size >= _BATCH_VALUES):
            yield stacked(run, first)
            run, first = [], place
        run.append(chunk)
    if run:
        yield stacked(run, first)


def _id_lists(tokens: Any) -> list[list[int]]:
    rows = [np.asarray(_plain(row)) for row in (tokens if np.iterable(tokens) else [tokens])]
    if not any(row.ndim for row in rows):
        rows = [np.array(rows)]
    if any(row.ndim != 1 or (row.size and row.dtype.kind not in "iu") for row in rows):
        raise InputError(f"Cannot decode {tokens!r:.80}. Pass a list of whole numbers for each chunk.")
    return [row.tolist() for row in rows]


def _plain(value: Any) -> Any:
    if not is_tensor(value):
        return value
    if str(value.dtype) == "torch.bfloat16":  # which NumPy lacks
        value = value.float()
    return value.detach().cpu().numpy()
