"""Legal moves for a torch `DataLoader`, and as a dense mask on the training device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from tarlake.chess.replay import legal_indices
from tarlake.chess.vocabulary import COMPACT, SIZE
from tarlake.errors import InputError, whole_number
from tarlake.tensors import copy_to_array
from tarlake.transforms.context import example_name


@dataclass(frozen=True)
class LegalMaskCollate:
    """A `collate_fn` that stacks what `ChessSequence` gave, and adds `legal_indices` as `LegalMask` does.

    The stored `tokens` stay a list if their lengths differ.
    """

    seq_len: int
    vocab_size: int = SIZE

    def __post_init__(self) -> None:
        whole_number("seq_len", self.seq_len, 1)
        whole_number("vocab_size", self.vocab_size, COMPACT.size)

    def __call__(self, items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        batch = {name: _collated([item[name] for item in items]) for name in items[0]}
        return batch | {"legal_indices": _indices(batch, self.seq_len, self.vocab_size)}


class LegalMaskBuilder:
    """Makes the bool mask `[B, max_ply + 1, vocab_size]` in one buffer, which each call uses again."""

    def __init__(
        self, batch_size: int, max_ply: int, vocab_size: int = SIZE, device: str | torch.device = "cpu"
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.max_ply = whole_number("max_ply", max_ply, 1)
        self.vocab_size = whole_number("vocab_size", vocab_size, COMPACT.size)
        self.T, self.device = self.max_ply + 1, device
        with torch.inference_mode(False):  # or it would not count its changes
            self._mask = torch.zeros(
                self.batch_size, self.T, self.vocab_size, dtype=torch.bool, device=device
            )
        self._set = torch.zeros(0, dtype=torch.int64, device=device)
        self._version = self._mask._version

    def scatter(self, legal_indices: Any, B: int) -> torch.Tensor:
        """The mask of `B` games, true at these flat indices. It holds until the next call."""
        if whole_number("B", B, 0) > self.batch_size:
            raise InputError(
                f"B is {B}, but this builder has room for batch_size={self.batch_size}. Raise that."
            )
        indices = torch.as_tensor(legal_indices)
        # On a GPU, looking at them would wait for all the work before. There `index_fill_` checks its bounds.
        if indices.is_cpu and indices.numel():
            least, most = map(int, indices.aminmax())
            if least < 0 or most >= B * self.T * self.vocab_size:
                raise InputError(
                    f"The legal indices run from {least:,} to {most:,}, which is outside a mask of "
                    f"{[B, self.T, self.vocab_size]}. Use the batch's own B, max_ply and vocab_size."
                )
        flat = self._mask.view(-1)
        if self._mask._version == self._version:
            flat.index_fill_(0, self._set, False)  # far fewer writes than zeroing it all
        else:  # the caller changed the last mask in place
            flat.zero_()
        self._set = indices.to(flat.device, torch.int64, copy=True)
        flat.index_fill_(0, self._set, True)
        self._version = self._mask._version
        return self._mask[:B]

    def __call__(self, batch: Mapping[str, Any]) -> torch.Tensor:
        """The mask of a batch with `move_ids` and `game_length`, whose games are replayed here."""
        return self.scatter(_indices(batch, self.T, self.vocab_size), len(batch["move_ids"]))


def _collated(values: list[Any]) -> Any:
    shapes = {getattr(value, "shape", None) for value in values}
    return values if len(shapes) > 1 or any(value is None for value in values) else default_collate(values)


def _indices(batch: Mapping[str, Any], seq_len: int, vocab_size: int) -> torch.Tensor:
    if "move_ids" not in batch or "game_length" not in batch:
        raise InputError("Legal moves need 'move_ids' and 'game_length'. Apply `ChessSequence` first.")
    moves = np.asarray(copy_to_array(batch["move_ids"]))
    lengths = np.asarray(copy_to_array(batch["game_length"]))
    name = partial(example_name, batch, lengths.size)
    return torch.from_numpy(legal_indices(moves, lengths, seq_len, vocab_size, name))
