"""Reads the main lines of PGN games."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tarlake.chess.board import START, Board, pass_turn, play, reset
from tarlake.chess.headers import looks_like_tag, read_tag, repeats
from tarlake.chess.notation import ILLEGAL, NULL_MOVE, PROSE, read_move
from tarlake.chess.scanning import (
    CLASSES,
    CLOSE_COMMENT,
    CLOSE_VARIATION,
    CR,
    DASH,
    DIGIT,
    DOT,
    LETTER,
    LF,
    LINE_END,
    NO_RESULT,
    OPEN_COMMENT,
    OPEN_TAG,
    OPEN_VARIATION,
    PERCENT,
    SEMICOLON,
    SIGN,
    SPACE,
    Text,
    after_dash,
    find,
    is_first_number,
    is_in,
    is_tag,
    packed,
    peek,
    result_at,
    skip,
    word_at,
)
from tarlake.chess.tags import NAMES
from tarlake.kernels import borrowed, kernel, subroutine
from tarlake.runs import Ints

# What a stretch of text turned out to be.
SOUND, HAS_NULL_MOVE, HAS_ILLEGAL, OTHER_TEXT, _NOTHING = range(5)

# The columns of `Games.table`. OFFSET is where the game starts in its section, and RESULT is the place in
# `scanning.RESULTS` of what ends its moves.
SECTION, OFFSET, STATUS, PLIES, RESULT, FIRST_TOKEN, _SPANS = range(7)

_GAMES_AT_ONCE = 1024
_TOKENS_AT_ONCE = 1 << 17
_HEADER_BYTES = 2048  # how much of a header is searched for a repeated name
_UCI_NULL = packed("0000")
_NULL = packed("--")
_NO_MOVE = -4
_DOLLAR, _ZERO = b"$0"


@dataclass(frozen=True)
class Games:
    """A row of `table` for each game. From its FIRST_TOKEN on, `tokens` has a free place, then its moves."""

    data: bytes
    table: Ints
    tokens: NDArray[np.uint16]

    def values(self, tag: str) -> list[bytes]:
        """Each game's value of one of `tags.NAMES`, which is empty if it has none."""
        data, column = self.data, _SPANS + 2 * NAMES.index(tag)
        starts, stops = self.table[:, column], self.table[:, column + 1]
        if not stops.any():
            return [b""] * len(stops)
        return [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]


def read_games(data: bytes, boundaries: Ints, max_ply: int | None, are_rows: bool = False) -> Iterator[Games]:
    """The games of each section, some at a time. All moves are checked, and with `max_ply` the first kept.

    Sections that `are_rows` of a table have their tags elsewhere, so even an empty one is a game.
    """
    text, boundaries = np.frombuffer(data, np.uint8), np.array(boundaries, np.int64)
    if boundaries[0] < 0 or boundaries[-1] > len(data) or (np.diff(boundaries) < 0).any():
        raise ValueError("The sections are not inside the data.")
    longest = int(np.diff(boundaries).max(initial=0))  # no move is shorter than a byte
    max_ply = min(max_ply or longest, longest)
    section = at = 0
    while section < len(boundaries) - 1:
        table = np.empty((_GAMES_AT_ONCE, _SPANS + 2 * len(NAMES)), np.int64)
        tokens = np.empty(_TOKENS_AT_ONCE + max_ply + 1, np.uint16)
        count, section, at = _read(
            text, boundaries, section, at, max_ply, are_rows, START.copy(), table, tokens
        )
        yield Games(data, table[:count], tokens)


@kernel
def _read(
    data: Text,
    boundaries: Ints,
    section: int,
    at: int,
    max_ply: int,
    are_rows: bool,
    board: Board,
    table: Ints,
    tokens: NDArray[np.uint16],
) -> tuple[int, int, int]:
    """Read until `table` or `tokens` is full. Give the count of games, and the section and place to go on."""
    data = borrowed(data)
    board = borrowed(board)
    table = borrowed(table)
    tokens = borrowed(tokens)
    count = used = 0
    while section < len(boundaries) - 1 and count < len(table) and used + max_ply < len(tokens):
        row, text = table[count], data[boundaries[section] : boundaries[section + 1]]
        for column in range(len(row)):
            row[column] = 0
        row[SECTION], row[OFFSET], row[FIRST_TOKEN] = section, at, used
        at, has_tags = _read_header(text, at, row[_SPANS:])
        has_tags |= are_rows and row[OFFSET] == 0
        at = _read_moves(text, at, has_tags, board, row, tokens[used + 1 : used + 1 + max_ply])
        for column in range(_SPANS, len(row)):
            row[column] += boundaries[section] if row[column] else 0
        if row[STATUS] != _NOTHING:
            count, used = count + 1, used + 1 + min(row[PLIES], max_ply)
        if at >= len(text):
            section, at = section + 1, 0
    return count, section, at


@subroutine
def _read_header(text: Text, at: int, spans: Ints) -> tuple[int, bool]:
    """Give where the tags end, and whether there were any.

    Those of a game without moves end where the first name comes again, or any does after a blank line.
    """
    first, line_ends = -1, 0
    while at < len(text):
        byte = text[at]
        if CLASSES[byte] & (SPACE | LINE_END):
            line_ends += byte == LF or (byte == CR and peek(text, at + 1) != LF)
            at += 1
        elif (byte == PERCENT) | (byte == SEMICOLON):
            at, line_ends = find(text, at, LF, CR), line_ends - 1
        elif looks_like_tag(text, at):
            searched = min(at, first + (_HEADER_BYTES if line_ends > 1 else 1))
            if first >= 0 and repeats(text, first, searched, at):
                break
            first = at if first < 0 else first
            at, line_ends = read_tag(text, at, spans), 0
        else:
            break
    return at, first >= 0


@subroutine
def _read_moves(
    text: Text, at: int, has_tags: bool, board: Board, row: Ints, moves: NDArray[np.uint16]
) -> int:
    """Fill `moves` and the row's STATUS, PLIES and RESULT, and give where the game ends."""
    reset(board)
    status, plies, depth, line_ends = SOUND, 0, 0, 0
    has_prose = has_numbers = False
    while at < len(text):
        byte = text[np.uint64(at)]
        if CLASSES[byte] & SPACE or byte == DOT:
            at += 1
            continue
        if CLASSES[byte] & LINE_END:
            line_ends += byte == LF or peek(text, at + 1) != LF
            at += 1
            continue
        if _starts_game(text, at, line_ends, plies, depth, has_tags or has_numbers):
            break
        token = _NO_MOVE
        if byte == OPEN_COMMENT:
            at, is_closed = _skip_comment(text, at)
            if not is_closed:
                status = HAS_ILLEGAL
                break
        elif byte == SEMICOLON or (byte == PERCENT and line_ends):
            at = find(text, at, LF, CR)
        elif depth or byte == OPEN_VARIATION:
            at, depth = at + 1, depth + (byte == OPEN_VARIATION) - (byte == CLOSE_VARIATION)
        elif CLASSES[byte] & LETTER or _is_castling_in_zeros(text, at):
            token, at = read_move(board, text, at)
        elif result_at(text, at)[0] != NO_RESULT:
            row[RESULT], at = result_at(text, at)
            break
        else:
            token, at = _read_symbol(text, at)
            has_numbers = has_numbers or peek(text, at) == DOT
        line_ends = 0
        has_prose = has_prose or token == PROSE
        if token != _NO_MOVE and token != PROSE:
            status = max(status, _make(board, token, moves, plies))
            plies += 1
    status = HAS_ILLEGAL if depth else status
    if not has_tags and not plies and status == SOUND:
        status = OTHER_TEXT if has_prose else _NOTHING
    row[STATUS], row[PLIES] = status, plies
    return at


@subroutine
def _is_castling_in_zeros(text: Text, at: int) -> bool:
    if text[np.uint64(at)] != _ZERO:
        return False
    second = after_dash(text, at + 1)
    return second > at + 1 and peek(text, second) == _ZERO


@subroutine
def _starts_game(text: Text, at: int, line_ends: int, plies: int, depth: int, marked: bool) -> bool:
    """Whether another game starts here, though this one has had no result.

    Only bare moves, which are not `marked` with tags or numbers, end at a blank line.
    """
    if text[at] == OPEN_TAG:
        return is_tag(text, at)
    if plies < 2 or line_ends < (2 if depth else 1):
        return False
    return is_first_number(text, at) or (line_ends > 1 and not marked)


@subroutine
def _skip_comment(text: Text, at: int) -> tuple[int, bool]:
    """Give its end, and whether it was closed. Unless the next brace closes it, a game's start ends it."""
    while at < len(text):
        brace = find(text, at + 1, OPEN_COMMENT, CLOSE_COMMENT)
        if peek(text, brace) == CLOSE_COMMENT:
            return brace + 1, True
        while at < brace:
            if is_tag(text, at) or (is_first_number(text, at) and is_in(text, at - 1, LINE_END)):
                return at, False
            at += 1
    return at, False


@subroutine
def _read_symbol(text: Text, at: int) -> tuple[int, int]:
    """As `read_move`, for a move's number, a NAG, a sign such as `+-`, or a null move."""
    if text[at] == DASH and word_at(text, at, 2) == _NULL:
        stop = skip(text, at, SIGN)
        stands_alone = stop == at + 2 and (at == 0 or not is_in(text, at - 1, SIGN))
        return (NULL_MOVE if stands_alone else _NO_MOVE), stop
    stop = skip(text, at + 1, DIGIT) if CLASSES[text[at]] & DIGIT or text[at] == _DOLLAR else at + 1
    return (NULL_MOVE if stop == at + 4 and word_at(text, at, 4) == _UCI_NULL else _NO_MOVE), stop


@subroutine
def _make(board: Board, token: int, moves: NDArray[np.uint16], ply: int) -> int:
    """Play what `read_move` gave, and give the status that it calls for."""
    if token == ILLEGAL:
        return HAS_ILLEGAL
    if token == NULL_MOVE:
        pass_turn(board)
        return HAS_NULL_MOVE
    if ply < len(moves):
        moves[ply] = token
    play(board, token)
    return SOUND
