import bz2
import datetime
import gzip
import re
import shutil
import zipfile

import chess
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import tarlake
from tarlake.chess import vocabulary
from tarlake.writers.chess import pgn, stretches, write_chess
from tarlake.writers.inputs import compression
from tests.chess import fuzzing, oracle
from tests.cli.commands import info, modules_after, run
from tests.support import format_reader
from tests.support.kept import FOLDER

METADATA = ["result", "ply", "white_elo", "black_elo", "time_control", "date", "termination", "eco"]
START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"
MOVES = oracle.random_game(0, 12)
GAME = oracle.pgn(MOVES)


def records(url):
    return {record["key"]: record["fields"]["tokens"] for record in format_reader.read_records(url)}


def stored(url, columns=METADATA):
    """Each record's key, tokens and metadata."""
    rows = tarlake.open(url).index().select(columns).collect().rows()
    return [
        (key, tokens.tolist(), row) for (key, tokens), row in zip(records(url).items(), rows, strict=True)
    ]


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or a table as a source, then a dataset of it. Gives that, or else the error."""

    def write(content, *options, status=0):
        source = tmp_path / "games"
        if isinstance(content, dict):
            pq.write_table(pa.table(content), source, row_group_size=100)
        else:
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        url = tmp_path / f"data-{len(list(tmp_path.iterdir()))}"
        result = run("write", "chess", source, url, "--workers", 1, *options, status=status)
        assert bool(list(url.glob("_manifests/*"))) == (status == 0)
        return " ".join(result.stderr.split()) if status else url

    return write


@pytest.mark.parametrize(
    ("name", "kept", "skipped", "plies"),
    [
        ("lichess_2021-10", 965, {"short": 34}, 66_177),
        ("pychess_dortmund", 346, {"short": 1}, 27_742),
        ("lichess_study_wcc2023", 3, {}, 216),
        ("chesslib_variations", 1, {}, 108),
        ("pythonchess_chessbase-empty-line", 1, {}, 134),
        ("pythonchess_uci-moves", 1, {}, 113),
    ],
)
def test_a_real_file_gives_the_games_of_python_chess(shared, write, name, kept, skipped, plies):
    content = (shared / f"chess/{name}.pgn").read_bytes()
    url = write(content, "--max-ply", 255)
    found = stored(url)
    assert (len(found), info(url)["skipped"], sum(row[1] for _, _, row in found)) == (kept, skipped, plies)
    expected = []
    for game in oracle.games(content.decode("latin-1").replace("\r\n", "\n")):
        moves, tags = list(game.mainline_moves())[:255], game.headers
        ratings = [int(tags[side]) if side in tags else None for side in ("WhiteElo", "BlackElo")]
        texts = [tags.get(tag) for tag in ("TimeControl", "Date", "Termination", "ECO")]
        texts[1] = texts[1].replace(".", "-") if "?" not in texts[1] else None
        row = (tags["Result"], len(moves), *ratings, *(None if text == "?" else text for text in texts))
        expected += [(oracle.tokens(tags["Result"], moves), row)] * (len(moves) >= 10)
    assert [(tokens, row) for _, tokens, row in found] == expected


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("pychess_chess960rwch", "20 variant"),
        ("pythonchess_saturs-jannlee-zh-lichess", "1 variant"),
        ("chesslib_castling", "1 setup"),
        ("pythonchess_anastasian-lewis", "1 null_move"),
        ("pythonchess_utf8-bom", "2 short"),
    ],
)
def test_a_write_that_keeps_nothing_prints_the_counts(shared, write, name, counts):
    assert f"(skipped: {counts})" in write((shared / f"chess/{name}.pgn").read_bytes(), status=2)


def test_compressed_pgn_and_parquet_give_the_same_records(shared, write):
    content = (shared / "chess/lichess_2021-10.pgn").read_bytes()
    expected = stored(write(content))
    games = [game.split("\n\n", 1) for game in re.split(r"\n(?=\[Event )", content.decode())]
    tags = [dict(re.findall(r'\[(\w+) "(.*)"\]', header)) for header, _ in games]
    lichess = {
        name: [one.get(name) for one in tags] for name in ("Result", "TimeControl", "Termination", "ECO")
    }
    lichess |= {
        name: pa.array([int(one[name]) for one in tags], pa.int16()) for name in ("WhiteElo", "BlackElo")
    }
    lichess["UTCDate"] = [datetime.date(*map(int, one["UTCDate"].split("."))) for one in tags]
    for source in (
        zstandard.compress(content[:1_000_000]) + zstandard.compress(content[1_000_000:]),
        gzip.compress(content, 1),
        bz2.compress(content, 1),
        content.decode().encode("utf-16"),
        lichess | {"movetext": [moves for _, moves in games]},
        {"pgn": list(map("\n\n".join, games)), "result": pa.array(lichess["Result"]).dictionary_encode()},
    ):
        url = write(source)
        assert stored(url) == expected
        assert info(url)["skipped"] == {"short": 34}


def test_the_records_do_not_depend_on_where_the_source_is_cut(write, monkeypatch):
    content = GAME.encode() + b"\n".join(fuzzing.damaged_texts(400, seed=1))
    whole = write(content, "--min-ply", 0)
    assert len(info(whole)["skipped"]) >= 2
    monkeypatch.setattr(compression, "BLOCK", 4999)
    monkeypatch.setattr(stretches, "_GLANCE_BYTES", 4200)
    monkeypatch.setattr(stretches, "_READ_BYTES", 5000)
    for size, source in ((499, content), (20_011, content), (20_011, gzip.compress(content))):
        monkeypatch.setattr(stretches, "STRETCH_BYTES", size)
        url = write(source, "--min-ply", 0, "--shard-size", "40KB")
        assert stored(url) == stored(whole)
        assert info(url)["skipped"] == info(whole)["skipped"]


def test_workers_write_the_same_records_from_a_folder_on_s3(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_BYTES", 1000)
    files = {
        "a.pgn": GAME.encode() * 50,
        "b.pgn.zst": zstandard.compress(oracle.pgn(MOVES, "0-1").encode() * 50),
        "notes.md": b"No games.",
    }
    table = pa.table({"pgn": [oracle.movetext(MOVES)] * 50, "result": ["1/2-1/2"] * 50})
    pq.write_table(table, sink := pa.BufferOutputStream(), row_group_size=3)
    for name, content in (files | {"c.parquet": sink.getvalue().to_pybytes()}).items():
        with fsspec.open(f"{bucket}/games/{name}", "wb") as file:
            file.write(content)
    write_chess(f"{bucket}/games", tmp_path, workers=2, shard_size="32KB")
    results = ["1-0"] * 50 + ["0-1"] * 50 + ["1/2-1/2"] * 50
    expected = [(f"{number:09d}", oracle.tokens(result, MOVES)) for number, result in enumerate(results)]
    assert [record[:2] for record in stored(tmp_path)] == expected
    assert info(tmp_path)["skipped"] == {"other_file": 1}


def test_a_game_is_counted_under_the_first_reason_and_its_neighbours_keep_their_results(write):
    faulty = [
        oracle.pgn("1. e5", Variant="Atomic", FEN="8/8 w"),
        oracle.pgn("1. e5", Variant="From Position", FEN=START.replace("KQkq", "KQ")),
        oracle.pgn("1. e4 -- 2. Ke3"),
        oracle.pgn("1. e4 --"),
        oracle.pgn(MOVES[:9]),
    ]
    results = ["0-1", "1/2-1/2", "*", "1-0", "0-1"]
    kept = [oracle.pgn(MOVES[:10], result, Variant="Standard", FEN=START) for result in results]
    url = write("".join(bad + good for bad, good in zip(faulty, kept)))
    assert info(url)["skipped"] == dict.fromkeys(["variant", "setup", "illegal", "null_move", "short"], 1)
    assert [(tokens, row[0]) for _, tokens, row in stored(url)] == [
        (oracle.tokens(result, MOVES[:10]), result) for result in results
    ]


def test_the_result_is_the_tag_or_else_what_ends_the_moves(write):
    moves = oracle.movetext(MOVES)
    url = write(
        f'[Result "0-1"]\n{moves} 1-0\n[Result "*"]\n{moves} 1-0\n{moves} 1/2-1/2\n[Result "+/-"]\n{moves}'
    )
    assert [tokens[0] for _, tokens, _ in stored(url)] == [4274, 4273, 4276, 4277]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
def test_a_result_is_read_however_it_is_spelled(write, encoding):
    spellings = {
        "1/2-1/2": ["½-½", "0.5-0.5", "0,5:0,5", "½–½", "½ - ½", "1/2 – 1/2", "1/2", "½"],
        "1-0": ["1–0", "1:0", "1 - 0"],
        "0-1": ["0—1", "0:1"],
    }
    moves = oracle.movetext(MOVES)
    text, expected = "", []
    for result, spelled in spellings.items():
        for one in spelled:
            text += f'[Result "{one}"]\n\n{moves}\n\n[Result “{one}”]\n\n{moves} *\n\n{moves} {one}\n\n'
            expected += [(oracle.tokens(result, MOVES), result)] * 3
    url = write(text.replace("\n", "\r\n").encode(encoding))
    assert [(tokens, row[0]) for _, tokens, row in stored(url)] == expected
    assert not info(url)["skipped"]


def test_numbers_and_letters_that_resemble_a_result_end_no_game(write):
    moves = "1. e4 0.5 e5 1:05 2. Nf3 0:10 Nc6 н 3. Bc4 Bc5 4. 0–0 Nf6 5. d3 O—O"
    (game,) = oracle.games("1. e4 e5 2. Nf3 Nc6 3. Bc4 Bc5 4. O-O Nf6 5. d3 O-O")
    assert [tokens for _, tokens, _ in stored(write(f"{moves} 0-1"))] == [
        oracle.tokens("0-1", game.mainline_moves())
    ]


def test_a_game_is_stored_whole(write):
    text = " ".join(f"{2 * turn + 1}. Nf3 Nf6 {2 * turn + 2}. Ng1 Ng8" for turn in range(9000))
    (game,) = oracle.games("1. Nf3 Nf6 2. Ng1 Ng8")
    found = stored(write(GAME + oracle.pgn(text) + GAME))
    assert found[1][1] == oracle.tokens("1-0", list(game.mainline_moves()) * 9000)
    assert [row[1] for _, _, row in found] == [12, 36_000, 12]


def test_what_is_unknown_is_null_and_ratings_can_still_be_filtered(write):
    url = write(
        oracle.pgn(MOVES, WhiteElo="?", BlackElo="9" * 30, Date="????.??.??", ECO="", TimeControl="-")
    )
    assert stored(url)[0][2] == ("1-0", 12, None, None, "-", None, None, None)
    assert len(tarlake.open(url).where("white_elo >= 1500")) == 0


def test_long_games_are_cut_and_reported_but_checked_to_their_end(write, caplog):
    url = write(
        GAME * 2 + oracle.pgn(oracle.movetext(MOVES) + " Ka5") + oracle.pgn(MOVES[:4]),
        "--max-ply",
        4,
        "--min-ply",
        4,
    )
    assert [(tokens, row[1]) for _, tokens, row in stored(url)] == [(oracle.tokens("1-0", MOVES[:4]), 4)] * 3
    assert info(url)["skipped"] == {"illegal": 1}
    assert "2 games were cut to 4 plies" in caplog.text


@pytest.mark.parametrize("as_table", [False, True])
def test_max_games_counts_those_kept_and_reads_no_further(write, as_table):
    if as_table:
        source = {"pgn": [None, oracle.movetext(MOVES)] * 3000, "result": ["1-0"] * 6000}
    else:
        source = gzip.compress((oracle.pgn("1. e4") + GAME).encode() * 20_000)[:-100]
    url = write(source, "--max-games", 1100)
    assert list(records(url)) == [f"{number:09d}" for number in range(1, 2200, 2)]
    assert info(url)["skipped"] == {"short": 1100}


def test_a_table_may_have_gaps_floats_and_open_comments(write):
    moves = oracle.movetext(MOVES)
    rows = [moves, "", "1. e4 {", moves + " 0-1", None]
    url = write({"pgn": rows, "result": ["1-0", "1-0", "1-0", None, "*"], "white_elo": [1500.0, *[None] * 4]})
    assert [row[:3] for _, _, row in stored(url)] == [("1-0", 12, 1500), ("0-1", 12, None)]
    assert info(url)["skipped"] == {"illegal": 1, "short": 2}


def test_a_source_that_changes_between_its_scan_and_its_conversion_is_refused(tmp_path, monkeypatch):
    def scan_and_change(*arguments):
        found = list(units(*arguments))
        source.write_text(source.read_text().replace("1500", "1600"))
        return found

    (source := tmp_path / "games.pgn").write_text('[WhiteElo "1500"]\n' + GAME)
    units = pgn.plain_units
    monkeypatch.setattr(pgn, "plain_units", scan_and_change)
    with pytest.raises(tarlake.InputError, match="changed while it was read"):
        write_chess(source, tmp_path / "data", workers=1)


def test_an_append_gives_new_keys(write, tmp_path):
    url = write(GAME * 3)
    run("write", "chess", tmp_path / "games", url, "--mode", "append", "--repeat")
    assert len(records(url)) == 6


def test_real_games_are_filtered_by_date_and_clock_and_take_under_250_bytes(shared, write):
    content = (shared / "chess/lichess_2021-10.pgn").read_text()
    url = write(content)
    texts = re.split(r"\n(?=\[Event )", content)
    games = [dict(re.findall(r'\[(\w+) "(.*)"\]', texts[int(key)])) for key in records(url)]
    names = [(tags["Event"], tags["Site"], tags["White"], tags["Black"]) for tags in games]
    assert [row for _, _, row in stored(url, ["event", "site", "white", "black"])] == names
    data = tarlake.open(url)
    assert [len(data.where(f"date >= '2021-10-0{day}'")) for day in (1, 2)] == [965, 0]
    bases = [int(tags["TimeControl"].split("+")[0]) for tags in games if tags["TimeControl"] != "-"]
    assert 0 < len(data.where("base >= 180")) == sum(base >= 180 for base in bases) < len(bases)
    assert sum(path.stat().st_size for path in url.rglob("*.*")) < 250 * 965


def test_dates_and_time_controls_as_people_write_them(write):
    dates = [
        ({"Date": "2021.10.01", "UTCDate": "2021.10.02"}, "2021-10-01", 2021),
        ({"Date": "2021-1-5"}, "2021-01-05", 2021),
        ({"Date": "2021/12/31"}, "2021-12-31", 2021),
        ({"Date": "1972.??.??"}, None, 1972),
        ({"Date": "2021.02.30"}, None, 2021),
        ({"Date": "03/04/2020"}, None, 2020),
        ({"Date": "????.??.??", "UTCDate": "2020.02.29"}, "2020-02-29", 2020),
    ]
    url = write("".join(oracle.pgn(MOVES, **tags) for tags, _, _ in dates))
    assert [row for _, _, row in stored(url, ["date", "year"])] == [tuple(rest) for _, *rest in dates]
    clocks = {"180+2": (180, 2), "600": (600, 0), "10+0.1": (10, 0.1), "40/5400+30:1800+30": (5400, 30)}
    clocks |= dict.fromkeys(["-", "?", "1:30:00", "90 min"], (None, None))
    url = write("".join(oracle.pgn(MOVES, TimeControl=text) for text in clocks))
    assert [row for _, _, row in stored(url, ["base", "increment"])] == list(clocks.values())


@pytest.mark.parametrize("column", ["uci", "san"])
@pytest.mark.parametrize("as_lists", [False, True])
def test_a_table_may_have_its_moves_in_uci_or_san(write, column, as_lists):
    games = [oracle.random_game(seed) for seed in range(4)]
    rows = []
    for moves in games:
        board = chess.Board()
        words = [board.san_and_push(move) if column == "san" else move.uci() for move in moves]
        rows.append(words if as_lists else " ".join(words))
    table = {
        column: [*rows, None],
        "result": ["0-1"] * 5,
        "white_player": pa.array([2**63 + 1] * 5, pa.uint64()),
        "date": [datetime.datetime(2025, 1, 10, 23, 59)] * 5,
        "site": [{"name": "nested"}] * 5,
    }
    url = write(table)
    assert [record[1:] for record in stored(url, ["white", "date", "site"])] == [
        (oracle.tokens("0-1", moves), (str(2**63 + 1), "2025-01-10", None)) for moves in games
    ]
    assert info(url)["skipped"] == {"short": 1}


MATE = "1. f3 e5 2. g4 Qh4#"
STALEMATE = (
    "1. e3 a5 2. Qh5 Ra6 3. Qxa5 h5 4. h4 Rah6 5. Qxc7 f6 6. Qxd7+ Kf7 "
    "7. Qxb7 Qd3 8. Qxb8 Qh7 9. Qxc8 Kg6 10. Qe6"
)


def test_the_1980_tokens_tell_how_a_game_ended(write):
    games = [
        ("1. e4 f6 2. d4 g5 3. Qh5#", "1-0", "Normal", 1969),
        (MATE, "0-1", "?", 1970),
        (STALEMATE, "1/2-1/2", "Normal", 1971),
        (MOVES, "1/2-1/2", "Insufficient material", 1972),
        (oracle.random_game(1, 31), "1-0", "Normal", 1973),
        (MOVES, "1-0", "Normal", 1974),
        (MOVES, "0-1", "ontime won by resignation", 1975),
        (MOVES, "1/2-1/2", "Normal", 1976),
        (MOVES, "1-0", "Time forfeit", 1977),
        (MOVES, "0-1", "magnus won on time", 1978),
        (MOVES, "1/2-1/2", "Time forfeit", 1979),
        (MOVES, "1-0", "Abandoned", None),
        (MOVES, "1-0", "Rules infraction", None),
        (MOVES, "*", "Unterminated", None),
    ]
    text = "".join(oracle.pgn(moves, result, Termination=ending) for moves, result, ending, _ in games)
    url = write(text + oracle.pgn("1. e5"), "--vocabulary", 1980, "--min-ply", 0, "--max-ply", 30)
    expected = [
        [outcome, *map(oracle.compact_token, list(game.mainline_moves())[:30])]
        for game, (*_, outcome) in zip(oracle.games(text), games)
        if outcome
    ]
    assert [tokens for _, tokens, _ in stored(url)] == expected
    assert info(url)["skipped"] == {"no_outcome": 3, "illegal": 1}


def test_an_append_takes_the_datasets_vocabulary_and_refuses_another(write, tmp_path):
    url = write(GAME, "--vocabulary", 1980)
    append = ["write", "chess", tmp_path / "games", url, "--mode", "append", "--repeat"]
    run(*append)
    assert [tokens[0] for _, tokens, _ in stored(url)] == [1974, 1974]
    assert vocabulary.of(tarlake.open(url)).size == 1980
    assert "1980 tokens, not 4278" in run(*append, "--vocabulary", 4278, status=2).stderr
    assert "4278 or 1980" in write(GAME, "--vocabulary", 1968, status=2)


def test_an_append_to_a_dataset_of_release_1_is_refused_with_the_remedy(tmp_path):
    url = shutil.copytree(FOLDER / "chess", tmp_path / "data")
    (tmp_path / "games.pgn").write_text(GAME)
    with pytest.raises(tarlake.InputError, match=r"dates as release 1 wrote them.*--mode overwrite"):
        write_chess(tmp_path / "games.pgn", url, mode="append")
    assert vocabulary.of(tarlake.open(url)).size == 4278
    assert write_chess(tmp_path / "games.pgn", url, mode="overwrite") == 2


def test_workers_scan_a_plain_file_so_the_parent_loads_no_kernel(tmp_path):
    (tmp_path / "games.pgn").write_text((GAME + "%" + " " * (1 << 20) + "\n") * 40)
    assert "numba" not in modules_after(
        "write", "chess", tmp_path / "games.pgn", tmp_path / "data", "--workers", 2
    )
    assert list(records(tmp_path / "data")) == [f"{number:09d}" for number in range(40)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "Dear reader,\n\n1. Buy milk. 2. Print on A4.\n", "is not PGN"),
        (lambda: bytes(range(256)) * 100, "is not PGN"),
        (lambda: "", "is empty"),
        (lambda: 'id,Result,pgn\r\n1,1-0,"1. e4 e5"\r\n', "is JSON or CSV, not PGN"),
        (lambda: '{"pgn": "1. e4 e5", "result": "1-0"}\n', "is JSON or CSV, not PGN"),
        (lambda: b"a" * (100 << 20), "is not PGN"),
        (
            lambda: GAME.encode() * 3 + b"1. e4 {" + b"a" * (100 << 20),
            "in which no game starts, after game 3",
        ),
        (lambda: zstandard.compress(GAME.encode() * 20_000)[:-9], "ends in the middle of its zstd data"),
        (lambda: b"PAR1" + bytes(100), "cut, damaged or not Parquet"),
        (lambda: {"moves": ["e4"], "result": ["1-0"]}, "one of 'pgn', 'movetext', 'uci' and 'san'"),
        (lambda: {"pgn": ["e4"]}, "but has 'pgn'"),
        (lambda: {"pgn": [["e4"]], "result": ["1-0"]}, "in 'pgn'. Make it text"),
        (lambda: {"uci": [[317]], "result": ["1-0"]}, "in 'uci'. Make it text"),
        (lambda: {"pgn": ["e4"], "result": [1]}, "has int64 in 'result'"),
    ],
)
def test_bad_input_gets_a_clear_error(write, content, message):
    error = write(content(), status=2)
    assert message in error
    assert "Nothing was committed" in error


def test_an_archive_a_missing_path_and_a_wrong_number_are_refused(write, tmp_path):
    with zipfile.ZipFile(tmp_path / "games.zip", "w") as archive:
        archive.writestr("games.pgn", GAME)
    assert "a zip archive, not PGN. Unpack it" in write((tmp_path / "games.zip").read_bytes(), status=2)
    assert "does not exist" in run("write", "chess", "Lichess/games", tmp_path / "data", status=2).stderr
    for option in ("--max-games", "--max-ply"):
        assert "must be a whole number" in write(GAME, option, 0, status=2)


def test_writing_imports_neither_torch_nor_python_chess(tmp_path):
    (tmp_path / "games.pgn").write_text(GAME)
    assert not {"torch", "chess"} & modules_after("write", "chess", tmp_path / "games.pgn", tmp_path / "data")
