"""Transforms from a game's tokens to what a model of chess trains on."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tarlake.chess.vocabulary import COMPACT, SIZE, of_outcome
from tarlake.errors import InputError, whole_number
from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.transform import Rng, Transform, Values

_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class ChessSequence(Transform):
    """From a game's `tokens`, gives what is needed to predict each move, and then the game's end.

    `input_ids` is the outcome, the moves, then PAD, and `targets` is the same shifted left: int64
    `[max_ply + 1]`. `loss_mask` is true from 0 to `game_length`. `move_ids` is the moves, int16 `[max_ply]`.
    Longer games are cut, and counted as `chess_truncated` in `stream.metrics()`. The outcomes tell which
    vocabulary the games have, and so what PAD is.
    """

    max_ply: int = 255
    field: str = "tokens"

    needs_arrays = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_ply", whole_number("max_ply", self.max_ply, 1))

    @property
    def needs(self) -> tuple[str, ...]:
        return (self.field,)

    def describe(self, forms: Forms) -> Forms:
        tokens = forms[self.field]
        if tokens.dtype is not None and tokens.shape is not None:
            self._check(tokens.dtype, tokens.shape)
        if "loss_mask" in forms:
            raise InputError(
                "ChessSequence would replace the `loss_mask` that is there. Rename or drop that one."
            )
        shape = (self.max_ply + 1,)
        return {
            **forms,
            "input_ids": Form(_INT64, shape),
            "targets": Form(_INT64, shape),
            "loss_mask": Form(np.dtype(bool), shape, masks="targets"),
            "move_ids": Form(np.dtype(np.int16), (self.max_ply,)),
            "game_length": Form(_INT64, (), number=True),
        }

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        tokens = arrays[self.field]
        self._check(tokens.dtype, tokens.shape[1:])
        vocabulary = of_outcome(int(tokens[0, 0]) if len(tokens) else 0)
        lengths = arrays.get(self.field + LENGTH)
        if lengths is None:
            lengths = np.count_nonzero(tokens != vocabulary.pad, axis=1)
        elif vocabulary.pad:  # a batch is padded with zeros
            tokens = np.where(np.arange(tokens.shape[1]) < lengths[:, None], tokens, vocabulary.pad)
        plies = lengths.astype(np.int64) - 1
        moves = tokens[:, 1:]
        is_played = np.arange(tokens.shape[1] - 1) < plies[:, None]
        is_move = (moves >= vocabulary.moves.start) & (moves < vocabulary.moves.stop)
        has_outcome = (tokens[:, 0] >= min(vocabulary.results)) & (tokens[:, 0] < vocabulary.size)
        is_game = has_outcome & (is_move == is_played).all(axis=1)
        # Among the 1,980 tokens 0 is a move, but none can be played twice running: that is a batch's padding.
        if vocabulary.pad:
            is_game &= ~((moves[:, 1:] == 0) & (moves[:, :-1] == 0)).any(axis=1)
        if not is_game.all():
            raise InputError(
                f"ChessSequence needs an outcome and then moves in {self.field!r}, which "
                f"{context.name(int(is_game.argmin()))} lacks. Read whole games of `tarlake write chess`, "
                f"all of one vocabulary, and keep {self.field + LENGTH!r} with a padded batch."
            )
        context.count("chess_truncated", plies > self.max_ply)
        plies = np.minimum(plies, self.max_ply)
        width = min(tokens.shape[1], self.max_ply + 1)
        inputs = np.full((len(tokens), self.max_ply + 1), vocabulary.pad, np.int64)
        targets = inputs.copy()
        inputs[:, :width] = tokens[:, :width]
        targets[:, : width - 1] = tokens[:, 1:width]
        return {
            **batch,
            "input_ids": inputs,
            "targets": targets,
            "loss_mask": np.arange(self.max_ply + 1) <= plies[:, None],
            "move_ids": targets[:, :-1].astype(np.int16),
            "game_length": plies,
        }

    def counted(self, counts: Mapping[str, int]) -> None:
        if counts["chess_truncated"]:
            warnings.warn(
                f"ChessSequence cut games to max_ply={self.max_ply}. Raise it, or leave them out with "
                f"`where('ply <= {self.max_ply}')`. `chess_truncated` in `stream.metrics()` counts them.",
                stacklevel=1,
            )

    def _check(self, dtype: np.dtype[Any], shape: tuple[int | None, ...]) -> None:
        if dtype.kind not in "iu" or len(shape) != 1 or shape[0] == 0:
            raise InputError(
                f"ChessSequence needs a row of whole numbers for each game, but {self.field!r} is "
                f"{dtype} {format_shape(shape)}. For a batch, call `.batch()`."
            )


@dataclass(frozen=True)
class LegalMask(Transform):
    """After `ChessSequence`, gives `legal_indices`: int64 and flat, for the whole batch.

    It has `(b × seq_len + t) × vocab_size + token` for each legal move before ply `t`, and for PAD alone at
    `t = game_length`. Map it after any mix or plain function, which would move examples about.

    Args:
        vocab_size: The width of the model's logits: the size of the games' vocabulary, or more.
        after_last: Whether `t = game_length` has the moves that could follow instead, if there are any.
    """

    vocab_size: int = SIZE
    after_last: bool = False

    def __post_init__(self) -> None:
        whole_number("vocab_size", self.vocab_size, COMPACT.size)

    @property
    def needs(self) -> tuple[str, ...]:
        return "move_ids", "game_length"

    def describe(self, forms: Forms) -> Forms:
        return {**forms, "legal_indices": Form(_INT64)}

    def bind(self, origin: Origin) -> Self:
        # Compiled now, the kernel is there for all workers, and a missing extra shows at once.
        self._indices(np.zeros((0, 0), int), np.zeros(0, int), str)
        return self

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        return {
            **batch,
            "legal_indices": self._indices(arrays["move_ids"], arrays["game_length"], context.name),
        }

    def __call__(self, example: Mapping[str, Any], rng: Rng = None) -> dict[str, Any]:
        """One game, with the indices that it would have as a batch's first."""
        batch = {name: [value] for name, value in example.items()}
        return {**example, "legal_indices": self.batch(batch)["legal_indices"].numpy()}

    def missing(self, name: str, present: Iterable[str]) -> InputError:
        return InputError(f"LegalMask needs {name!r}. Map `ChessSequence` before it.")

    def _indices(self, moves: Any, lengths: Any, name: Callable[[int], str]) -> Any:
        from tarlake.chess.replay import legal_indices

        return legal_indices(moves, lengths, moves.shape[-1] + 1, self.vocab_size, name, self.after_last)
