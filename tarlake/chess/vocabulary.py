"""The 4,278 tokens. Squares are numbered a1 = 0, b1 = 1, … h8 = 63."""

import numpy as np

from tarlake.errors import whole_number

PAD = 0
FIRST_MOVE = 1  # plus 64 × source + target
FIRST_PROMOTION = 4097  # plus 4 × pair + piece
FIRST_OUTCOME = 4273
SIZE = 4278

PROMOTION_PIECES = "qrbn"
OUTCOMES = {"1-0": 4273, "0-1": 4274, "1/2-1/2": 4276, "*": 4277}  # 4275, stalemate, is never written

# Each side's pushes, its captures towards the a-file, and those towards the h-file.
_PAIRS = [
    (8 * source_rank + file, 8 * target_rank + file + sideways)
    for source_rank, target_rank in ((6, 7), (1, 0))
    for sideways in (0, -1, 1)
    for file in range(8)
    if 0 <= file + sideways < 8
]

# The source, the target and the place in PROMOTION_PIECES (else -1) of each token below FIRST_OUTCOME.
MOVES = np.array(
    [(0, 0, -1)]
    + [(source, target, -1) for source in range(64) for target in range(64)]
    + [(source, target, piece) for source, target in _PAIRS for piece in range(len(PROMOTION_PIECES))],
    np.int8,
)

# The token that promotes to a queen, by the source square and the target's file.
PROMOTIONS = np.zeros((64, 8), np.int16)
for _pair, (_source, _target) in enumerate(_PAIRS):
    PROMOTIONS[_source, _target % 8] = FIRST_PROMOTION + len(PROMOTION_PIECES) * _pair


def uci(token: int) -> str:
    """A move's text, such as `e2e4`, `e1g1` or `a7a8q`."""
    source, target, piece = MOVES[whole_number("A move's token", token, FIRST_MOVE, FIRST_OUTCOME - 1)]
    squares = "".join("abcdefgh"[square % 8] + "12345678"[square // 8] for square in (source, target))
    return squares + (PROMOTION_PIECES[piece] if piece >= 0 else "")
