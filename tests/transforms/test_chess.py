import pickle

import chess
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import tarlake
from tarlake import transforms as T
from tarlake.errors import InputError
from tarlake.writers.chess import write_chess
from tests.chess import oracle

GAMES = [oracle.random_game(seed, plies) for seed, plies in enumerate([0, 5, 30, 17, 1, 29, 30])]
RESULTS = ["1-0", "0-1", "1/2-1/2", "*", "1-0", "0-1", "1-0"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chess")
    (folder / "games.pgn").write_text("".join(map(oracle.pgn, GAMES, RESULTS)))
    write_chess(folder / "games.pgn", folder / "data", min_ply=0)
    return tarlake.open(folder / "data")


def check(batch, numbers, max_ply=30):
    games = [GAMES[number][:max_ply] for number in numbers]
    for at, (number, moves) in enumerate(zip(numbers, games)):
        tokens = oracle.tokens(RESULTS[number], moves) + [0] * (max_ply + 1 - len(moves))
        assert batch["input_ids"][at].tolist() == tokens[:-1]
        assert batch["targets"][at].tolist() == tokens[1:]
        assert batch["move_ids"][at].tolist() == tokens[1:-1]
        assert batch["loss_mask"][at].tolist() == [ply <= len(moves) for ply in range(max_ply + 1)]
        assert batch["game_length"][at] == len(moves)
    assert sorted(batch["legal_indices"].tolist()) == oracle.legal_indices(games, max_ply + 1)
    names = ["input_ids", "targets", "game_length", "legal_indices", "move_ids", "loss_mask"]
    assert [batch[name].dtype for name in names] == [torch.int64] * 4 + [torch.int16, torch.bool]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_gives_sequences_and_their_legal_moves(data, workers):
    stream = data.stream(3).map(T.ChessSequence(30)).map(T.from_config({"name": "LegalMask"}))
    batches = list(stream.loader(num_workers=workers))
    assert len(batches) == 3
    for batch in batches:
        check(batch, batch["__index__"].tolist())


def test_a_collate_function_does_the_same_for_a_data_loader(data):
    sequence, collate = pickle.loads(pickle.dumps((T.ChessSequence(40), T.LegalMaskCollate(41))))
    (batch,) = DataLoader([sequence(example) for example in data], batch_size=7, collate_fn=collate)
    check(batch, range(7), 40)


def test_one_example_and_a_plain_batch_work_too(data):
    example = T.LegalMask(vocab_size=4352)(T.ChessSequence()(data[3]))
    assert example["input_ids"].shape == (256,)
    assert sorted(example["legal_indices"].tolist()) == oracle.legal_indices([GAMES[3]], 256, 4352)
    tokens = next(iter(data.stream(7, shuffle=False)))["tokens"]
    check(T.LegalMask().batch(T.ChessSequence(30).batch({"tokens": tokens})), range(7))


@pytest.mark.parametrize("after_last", [False, True])
def test_the_transforms_follow_a_datasets_vocabulary(tmp_path, data, after_last):
    (tmp_path / "games.pgn").write_text("".join(map(oracle.pgn, GAMES)))
    write_chess(tmp_path / "games.pgn", tmp_path / "data", min_ply=0, vocabulary=1980)
    stream = tarlake.open(tmp_path / "data").stream(7, shuffle=False)
    (batch,) = stream.map(T.ChessSequence(30)).map(T.LegalMask(1980, after_last))
    builder = T.LegalMaskBuilder(7, 30, 1980)
    for moves, inputs, mask in zip(GAMES, batch["input_ids"], builder.scatter(batch["legal_indices"], 7)):
        assert inputs.tolist() == [1974, *map(oracle.compact_token, moves)] + [1968] * (30 - len(moves))
        board = chess.Board()
        for ply in range(31):
            legal = sorted(map(oracle.compact_token, board.legal_moves))
            if ply == len(moves) and not after_last:
                legal = [1968]
            assert mask[ply].nonzero().flatten().tolist() == legal * (ply <= len(moves))
            if ply < len(moves):
                board.push(moves[ply])
    assert torch.equal(builder(batch).gather(2, batch["targets"][..., None])[..., 0], batch["loss_mask"])
    with pytest.raises(InputError, match="all of one vocabulary"):
        list(tarlake.mix([stream, data.stream(7)], [1, 1], examples=14).map(T.ChessSequence()))
    with pytest.raises(InputError, match="vocab_size"):
        list(data.stream(7).map(T.ChessSequence()).map(T.LegalMask(1980)))


def test_longer_games_are_cut_counted_and_warned_about(data):
    stream = data.stream(7, shuffle=False).map(T.ChessSequence(17)).map(T.LegalMask())
    with pytest.warns(UserWarning, match="cut games to max_ply=17"):
        (batch,) = stream
    check(batch, range(7), 17)
    assert stream.metrics()["chess_truncated"] == 3


def test_a_filler_has_no_loss(data):
    (batch,) = data.stream(1, rank=7, world_size=8).map(T.ChessSequence(30)).map(T.LegalMask())
    assert not batch["loss_mask"].any()


def test_legal_moves_are_mapped_over_a_mix_and_not_inside_it(data):
    sequences = [data.stream(4).map(T.ChessSequence(30)) for _ in range(2)]
    batch = next(iter(tarlake.mix(sequences, weights=[1, 1], examples=8).map(T.LegalMask())))
    check(batch, batch["__index__"].tolist())
    masked = data.where("ply > 0").stream(4).map(T.ChessSequence(30)).map(T.LegalMask())
    assert masked.spec()["legal_indices"] == ((None,), torch.int64)
    with pytest.raises(InputError, match="over the mix instead"):
        tarlake.mix([masked, masked], weights=[1, 1], examples=8)


def test_the_builder_leaves_nothing_of_earlier_batches_in_its_buffer(data):
    builder, places = T.LegalMaskBuilder(3, 30), set()
    stream = data.stream(3).map(T.ChessSequence(30)).map(T.LegalMask())
    for step, batch in enumerate([*stream, *stream]):
        size = len(batch["targets"])
        mask = builder(batch) if step % 2 else builder.scatter(batch["legal_indices"], size)
        assert (mask.shape, mask.dtype) == ((size, 31, 4278), torch.bool)
        assert mask.flatten().nonzero().flatten().tolist() == sorted(batch["legal_indices"].tolist())
        assert torch.equal(mask.gather(2, batch["targets"][..., None])[..., 0], batch["loss_mask"])
        places.add(mask.data_ptr())
        batch["legal_indices"].zero_()
        if step == 3:
            mask.logical_not_()
    assert len(places) == 1


@pytest.mark.parametrize(
    ("indices", "size", "message"),
    [([0], 3, "batch_size=2"), ([-1], 2, "outside a mask"), ([31 * 4278], 1, "outside a mask")],
)
def test_the_builder_refuses_what_does_not_fit(indices, size, message):
    with pytest.raises(InputError, match=message):
        T.LegalMaskBuilder(2, 30).scatter(torch.tensor(indices), size)


def test_an_illegal_stored_move_names_the_game_and_the_ply(tmp_path):
    with tarlake.Writer(tmp_path) as writer:
        writer.write("sound", {"tokens.npy": np.array([4273, 797], np.uint16)})
        writer.write("twice-e4", {"tokens.npy": np.array([4273, 797, 797], np.uint16)})
    stream = tarlake.open(tmp_path).stream(2).map(T.ChessSequence()).map(T.LegalMask())
    with pytest.raises(InputError, match=r"\(e2e4\) is illegal at ply 1.*'twice-e4'"):
        list(stream)


@pytest.mark.parametrize(
    "tokens", [[797, 797], [4273, 0, 797], [4273, 797 + 2**16], [4273.0], [[4273]], [4278], [1974, 317, 0, 0]]
)
def test_what_is_not_a_game_is_refused(tokens):
    with pytest.raises(InputError, match="ChessSequence needs"):
        T.ChessSequence()({"tokens": np.array(tokens)})


def test_a_wrong_order_or_length_is_refused(data):
    with pytest.raises(InputError, match="Map `ChessSequence` before it"):
        data.stream(2).map(T.LegalMask())
    with pytest.raises(InputError, match=r"Make seq_len max_ply \+ 1"):
        T.LegalMaskCollate(30)([T.ChessSequence(30)(data[2])])
