"""A chess game: the board after its last move, and the moves."""

from collections.abc import Sequence

from tarlake.chess import vocabulary
from tarlake.chess.diagrams import board_after
from tarlake.markup import Html, tag
from tarlake.preview.figure import Figure, Subject, first_of

_PLIES = 1000
_GLYPHS = dict(zip("kqrbnp", "♚♛♜♝♞♟"))
_AS_TEXT = "\ufe0e"  # or the pawn becomes an emoji


def draw(subject: Subject) -> Figure | None:
    array = subject.numbers(1)
    if array is None or subject.name != "tokens" or array.dtype != "uint16":
        return None
    outcome, *tokens = array.head(1 + _PLIES).tolist()
    own = vocabulary.of_outcome(outcome)
    are_moves = all(token in own.moves for token in tokens)
    if outcome not in own.results or not are_moves or subject.assets.tokenizer is not None:
        return None
    ranks = board_after(own.full[tokens])
    moves = list(map(own.uci, tokens))
    result = own.results[outcome]
    turns = [(f"{at // 2 + 1}.", " ".join(moves[at : at + 2])) for at in range(0, len(moves), 2)]
    lines = [f"{8 - at}  {' '.join(rank)}" for at, rank in enumerate(ranks)] + ["   a b c d e f g h"]
    words = [*map(" ".join, turns), result]
    lines += ["  ".join(words[at : at + 6]) for at in range(0, len(words), 6)]
    listed = (tag("span", tag("i", number), " ", pair, " ") for number, pair in turns)
    markup = tag(
        "div",
        board(ranks, moves[-1] if moves else ""),
        tag("div", *listed, tag("b", result), class_="moves"),
        class_="game",
    )
    value = {"result": result, "moves": moves, "board": ranks}
    return Figure("chess", lines, markup, first_of(len(moves), array.size - 1, "plies"), value)


def board(ranks: list[str], marked: str, arrows: Sequence[str] = ()) -> Html:
    """With the two squares of one move marked, and a line for each of some moves."""
    parts = []
    for y, rank in enumerate(ranks):
        for x, piece in enumerate(rank):
            square = f"{'abcdefgh'[x]}{8 - y}"
            look = ("light", "dark")[(x + y) % 2] + " moved" * (square in (marked[:2], marked[2:4]))
            parts.append(tag("rect", x=10 * x, y=10 * y, width=10, height=10, class_=look))
            if glyph := _GLYPHS.get(piece.lower()):
                side = "white" if piece.isupper() else "black"
                parts.append(tag("text", glyph + _AS_TEXT, x=10 * x + 5, y=10 * y + 8.3, class_=side))
    for move in arrows:
        x1, y1 = _middle(move[:2])
        x2, y2 = _middle(move[2:4])
        parts += [tag("line", x1=x1, y1=y1, x2=x2, y2=y2), tag("circle", cx=x2, cy=y2, r=1.3)]
    return tag("svg", *parts, viewBox="0 0 80 80", class_="board", role="img", aria_label="/".join(ranks))


def _middle(square: str) -> tuple[int, int]:
    return 10 * "abcdefgh".index(square[0]) + 5, 10 * (8 - int(square[1])) + 5
