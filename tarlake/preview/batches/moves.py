"""The legal moves that a batch's `legal_indices` gives a game, on its board at a few plies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.chess import vocabulary
from tarlake.chess.diagrams import board_after
from tarlake.markup import tag
from tarlake.preview.figure import Figure
from tarlake.preview.kinds.chess import board
from tarlake.preview.sample import spread

_BOARDS = 3


def legal_moves(example: dict[str, Any], row: int, indices: NDArray[Any], vocab_size: int) -> Figure:
    """Of the batch's example number `row`. `vocab_size` is that of its `LegalMask`."""
    played = example["move_ids"]
    own = vocabulary.of_first_moves(played)
    places, tokens = np.divmod(indices, vocab_size)
    boards = []
    lines = []
    for ply in spread(int(example["game_length"]), _BOARDS):
        allowed = tokens[places == row * (len(played) + 1) + ply].tolist()
        moves = [own.uci(token) for token in allowed if token in own.moves]
        target = own.uci(played[ply])
        lines.append(f"Ply {ply}: {len(moves)} legal, {target} played")
        drawn = board(board_after(own.full[played[:ply]]), target, moves)
        boards.append(tag("div", drawn, tag("small", lines[-1]), title=" ".join(moves)))
    return Figure("chess", lines, tag("div", *boards, class_="game legal"))
