import re

import chess
import pytest

from tarlake.chess import pgn, sections, tags
from tarlake.chess.scanning import RESULTS
from tarlake.chess.vocabulary import uci
from tests.chess import oracle

FAULTS = {pgn.HAS_ILLEGAL: "illegal", pgn.HAS_NULL_MOVE: "null_move", pgn.OTHER_TEXT: "other_text"}
GOOD = '[Event "?"]\n[Result "0-1"]\n\n1. d4 {good} d5 0-1\n\n'
PROMOTING = "1. a4 h5 2. a5 h4 3. a6 h3 4. axb7 hxg2 5. "
CASTLING = "1. e4 d5 2. Nf3 Qd6 3. Bc4 Bd7 4. a3 Nc6 5. "


def batches(text):
    data = text.encode() if isinstance(text, str) else text
    return pgn.read_games(data, sections.boundaries(data), 255)


def read(text):
    """Each game's moves and what ends them, or its fault."""
    return [
        FAULTS.get(row[pgn.STATUS])
        or " ".join(
            [*map(uci, games.tokens[row[pgn.FIRST_TOKEN] + 1 :][: row[pgn.PLIES]]), RESULTS[row[pgn.RESULT]]]
        )
        for games in batches(text)
        for row in games.table
    ]


def values(text, tag):
    return [tags.text(value) for games in batches(text) for value in games.values(tag)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "moves",
    [
        "1.e4 e5 2.Nf3",
        "1. e4 1... e5 2. Nf3",
        "1. e4\n1. ... e5\n2. Nf3",
        "1 e4 e5 2 Nf3",
        "1.e4?! $14 e5!! $1 2.Nf3+- +/- =/+ -+ --> ∞ N",
        "1. e4= e5 2. Nf3N =",
        "e2e4 e7e5 g1f3",
        "1. e2-e4 Pe7-e5 2. Ng1-f3",
        "1. e4 1…e5 2.\u00a0♘f3",
        "{First} 1. e4{a (b}e5 {1-0 ; [%clk 0:01:00]} 2. Nf3 {}",
        "1. e4 {two\n\nparagraphs\n[%clk 0:01:00]\n% and more} e5 2. Nf3",
        '1. e4 {as in\n[Event "Another"]\n[Result "0-1"]\n\n1. d4 0-1\n1. c4 } e5 2. Nf3',
        "1. e4 {a { in it} e5 2. Nf3 }",
        "1. e4 (1. d4 {)} d5 (1... -- 2. Ke9) 0-1) e5 (\n1. c4 ; )\n) 2. Nf3 )",
        "1. e4 ; d5 { 0-1\n%escaped d5 (\ne5\n; more\n2. Nf3",
        "1. e4\n\n\ne5\n\n2. Nf3 Black resigns",
        "1. e4 " + "(1. d4 " * 10_000 + ")" * 10_000 + " e5 2. Nf3",
    ],
    ids=lambda text: ascii(text[:40]),
)
def test_the_main_line_is_read_through_everything_else(moves, newline):
    text = (GOOD + oracle.pgn(moves) + GOOD).replace("\n", newline)
    assert read(text) == ["d2d4 d7d5 0-1", "e2e4 e7e5 g1f3 1-0", "d2d4 d7d5 0-1"]


@pytest.mark.parametrize(
    ("moves", "ending"),
    [(PROMOTING + move, "b7a8q") for move in ("bxa8=Q", "bxa8Q+", "bxa8(Q)", "ba8/Q", "b7a8q", "b:a8=q")]
    + [(PROMOTING + "bxa8=N gxh1b", "b7a8n g2h1b")]
    + [
        (CASTLING + moves, "e1g1 e8c8")
        for moves in ("O-O O-O-O", "0-0 0-0-0", "o-o! OOO", "e1g1 e8c8", "e1h1 e8a8")
    ]
    + [(f"1. e4 a6 2. e5 d5 3. {move}", "e5d6") for move in ("exd6", "exd6 e.p.", "exd6e.p.", "exd6ep")]
    + [("1. Nf3 a6 2. d3 a5 3. Nbd2", "b1d2"), ("1. Nf3 a6 2. d3 a5 3. N3d2", "f3d2")]
    + [("1. d4 e6 2. Nc3 Bb4 3. e3 a6 4. Ne2", "g1e2")],  # the other knight is pinned
)
def test_a_move_may_be_written_in_many_ways(moves, ending):
    assert read(oracle.pgn(moves))[0].endswith(f" {ending} 1-0")


@pytest.mark.parametrize(
    "moves",
    [
        *("1. e5", "1. e4 e5 2. Ke3", "1. e4 e9", "1. e4 d5 2. d5", "1. O-O", "1. e4=Q", "1. e4 e5 2. N@f3"),
        *("1. Sf3", "1. Кf3", "1. nf3", "1. e4 e5 2. Nf", "1. e4e5x2", "1. e4 -- 2. Ke3"),
        "1. Nf3 a6 2. d3 a5 3. Nd2",
        "1. e4 f6 2. Qh5+ -- 3. Qxe8 a6",
        PROMOTING + "bxa8",
        PROMOTING + "bxa8=K",
        CASTLING + "Kg1",
        CASTLING + "O~O",
        CASTLING + "Kf1 a6 6. Ke1 a5 7. O-O",
        CASTLING + "Kf1 a6 6. e1g1",
        "1. e4 {never closed e5",
        "1. e4 (1. d4 e5",
        "1. e4 " + "(" * 10_000,
        "1. e4 " + "0-" * 500_000 + " (",
    ],
    ids=lambda text: ascii(text[-30:]),
)
@pytest.mark.parametrize("following", [GOOD, GOOD.replace("{good}", ""), "1. d4 d5 0-1\n"])
def test_a_game_that_cannot_be_read_spoils_no_other(moves, following):
    assert read(GOOD + oracle.pgn(moves) + following * 2) == [
        "d2d4 d7d5 0-1",
        "illegal",
        *["d2d4 d7d5 0-1"] * 2,
    ]


@pytest.mark.parametrize("cut", ["1. e4 { [%clk 0:0", "1. e4 (1. d4", "1. e4 e5 2. Nf"])
def test_a_file_that_was_cut_and_joined_to_another_loses_one_game(cut):
    assert read(f'[Event "?"]\n\n{cut}' + GOOD * 2) == ["illegal", *["d2d4 d7d5 0-1"] * 2]


@pytest.mark.parametrize("opened", ["{", "("])
def test_what_is_never_closed_spoils_one_game_even_without_tags_and_results(opened):
    assert read(f"1. e4 e5 {opened}oops\n\n1. d4 {{good}} d5\n\n1. d4 d5") == [
        "illegal",
        *["d2d4 d7d5 *"] * 2,
    ]


@pytest.mark.parametrize("null", ["--", "Z0", "0000", "@@@@"])
def test_a_null_move_is_known(null):
    assert read(oracle.pgn(f"1. e4 {null} 2. d4")) == ["null_move"]


@pytest.mark.parametrize(
    "text",
    [
        '[Result "*"]\n1. e4 e5 *\n[Result "*"]\n1. d4 d5 *',
        '[White "A"]\n\n1. e4 e5\n[White "B"]\n\n1. d4 d5',
        '[Event "A"] [Site "?"] 1. e4 e5 * [Event "B"] 1. d4 d5 *',
        '\ufeff[Event "A"]\n\n1. e4 e5 *\n\ufeff[Event "B"]\n\n1. d4 d5 *\n\x1a',
        '% a\n; b\n[Event "A"]\n%\n\n[Round 1]\n\n1. e4 e5 * {end} *\n\n;\n[Event "B"]\nd4 d5',
        "1. e4 e5 *\n1. d4 d5 *",
        "1. e4 e5\n1. d4 d5",
        "e2e4 e7e5\n\nd2d4\nd7d5",
    ],
)
def test_games_are_told_apart_without_blank_lines_tags_or_results(text):
    assert read(text) == ["e2e4 e7e5 *", "d2d4 d7d5 *"]


def test_text_between_games_is_counted():
    assert read(f"From: the editor\n{GOOD}-----\nNext round\n{GOOD}") == ["other_text", "d2d4 d7d5 0-1"] * 2


@pytest.mark.parametrize("second", ['[Event "B"]\n[ECO "B"]', '\n[White "B"]\n[ECO "B"]'])
def test_a_game_without_moves_keeps_its_tags_to_itself(second):
    text = f'[Event "A"]\n[White "A"]\n[ECO "A"]\n[FEN "8"]\n{second}\n\n1. e4 *'
    assert read(text) == ["*", "e2e4 *"]
    assert (values(text, "ECO"), values(text, "FEN")) == (["A", "B"], ["8", None])


@pytest.mark.parametrize(
    ("line", "value"),
    [
        (b'[Termination "by \\"time\\" \\\\"]', 'by "time" \\'),
        (b'[Termination "the "big" one [e4] {"]', 'the "big" one [e4] {'),
        (b'[ termination  "M\xfcller won" ]', "Müller won"),
        ('[Termination "Müller won"]'.encode(), "Müller won"),
        (b"[Termination normal]", "normal"),
        (b'[Termination "open', "open"),
        (b'[Termination "?"]', None),
        (b'[TerminationDetails "other"]', None),
    ],
)
def test_a_tag_is_read_as_programs_write_it(line, value):
    text = b'[Event "?"]\n' + line + b'\n[ECO "A00"]\n\n1. a3 *\n\n' + GOOD.encode()
    assert read(text) == ["a2a3 *", "d2d4 d7d5 0-1"]
    assert (values(text, "Termination")[0], values(text, "ECO")[0]) == (value, "A00")


def test_random_games_are_read_in_each_notation():
    games = [oracle.random_game(seed, 150) for seed in range(100, 130)]
    expected = [" ".join([*(move.uci() for move in game), "1-0"]) for game in games]
    for notation in (chess.Board.san, chess.Board.lan, chess.Board.uci):
        text = ""
        for game in games:
            board, words = chess.Board(), []
            for move in game:
                words.append(notation(board, move))
                board.push(move)
            text += oracle.pgn(" ".join(words))
        assert read(text * 40) == expected * 40  # more games, and more tokens, than are read at once


def test_a_changed_move_is_illegal_just_when_python_chess_says_so():
    moves = oracle.movetext(oracle.random_game(7, 100))
    found, expected = [], []
    for word in list(re.finditer(r"[a-h][1-8]", moves))[::3]:
        for square in chess.SQUARE_NAMES[word.start() % 4 :: 4]:
            changed = moves[: word.start()] + square + re.match(r"\S*", moves[word.end() :])[0]
            found += read(oracle.pgn(changed))
            game = oracle.games(changed)[0]
            expected.append("illegal" if game.errors else " ".join([*map(str, game.mainline_moves()), "1-0"]))
    assert 20 < expected.count("illegal") < len(expected) - 20
    assert found == expected
