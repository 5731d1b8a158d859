from tests.chess import oracle
from tests.cli.commands import run
from tests.support.docs import run_page
from tests.support.examples import losses_of


def test_a_tiny_model_learns_which_legal_moves_people_play(shared, tmp_path):
    run("write", "chess", shared / "chess/lichess_2021-10.pgn", tmp_path, "--max-ply", 20)
    losses = losses_of("train_chess.py", tmp_path, "--steps", 30, "--min-elo", 1600)
    assert losses[0] > 3  # a guess among some 28 moves
    assert losses[-1] < losses[0] - 0.5


def test_the_manual_runs(tmp_path):
    games = (
        oracle.pgn(oracle.random_game(seed, 20), WhiteElo=1700 + 50 * seed, BlackElo=2000)
        for seed in range(5)
    )
    (tmp_path / "games.pgn").write_text("".join(games))
    variables = run_page("docs/chess.md", tmp_path)
    assert variables["legal"].shape == (3, 256, 4278)
    assert variables["loss"].isfinite()
