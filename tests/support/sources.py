"""A generated source for every converter. Each function fills a folder, and gives the command's arguments."""

import json
import random

import chess
import numpy as np

from tests.support import lerobot, media, pictures, well


def _text(folder, scale):
    choose = random.Random(0).choice
    words = (choose(["heron", "lake", "café", "dawn.\n"]) for _ in range(40 * scale**3))
    (folder / "a.txt").write_text(" ".join(words))
    return [folder / "a.txt", "--tokenizer", "char"]


def _documents(folder, scale):
    rows = [
        {"id": at, "text": "heron " * (scale + at % 3), "year": 1990 + at % 9} for at in range(6 * scale**2)
    ]
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [folder / "a.jsonl", "--tokenizer", "char", "--key", "id", "--meta", "year"]


def _table(folder, scale):
    rows = [{"label": at % 3, "x": [at / 2] * (1 + at % 2) * scale} for at in range(6 * scale**2)]
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [folder / "a.jsonl"]


def _array(folder, scale):
    np.savez(folder / "a.npz", image=media.noise(4 * scale, 4, 4), label=np.arange(4 * scale))
    return [folder / "a.npz"]


def _images(folder, scale):
    for number in range(4 * scale):
        format = "PNG" if number % 3 else "JPEG"
        file = pictures.file_of(pictures.photo(3 * scale, 4 * scale, number), format)
        pictures.folder_of(folder, {f"{'ab'[number % 2]}/{number}.{format.lower()}": file})
    return [folder, "--label-from-folder"]


def _video(folder, scale):
    for number in range(3):
        media.save_video(folder / f"{number}.mov", media.noise(4 + number, 4 * scale, 4 * scale, 3))
    return [folder]


def _audio(folder, scale):
    for number in range(4):
        media.save_wave(folder / f"{number}.wav", media.tone(30 * scale**2 + number), 8000)
    return [folder]


def _chess(folder, scale):
    choose, games = random.Random(0).choice, []
    for number in range(5 * scale):
        board, moves = chess.Board(), []
        while len(moves) < 10 + number % 5 and not board.is_game_over():
            moves.append(board.san_and_push(choose(sorted(board.legal_moves, key=str))))
        comment = "{" + "a long think " * 20 * scale + "}"
        games.append(f'[Result "1-0"]\n[WhiteElo "{1500 + number}"]\n\n{" ".join(moves)} {comment} 1-0\n\n')
    (folder / "a.pgn").write_text("".join(games))
    return [folder / "a.pgn"]


def _robot(folder, scale):
    episodes = [lerobot.episode(number, 3 * scale + number) for number in range(2 + scale // 3)]
    return [lerobot.v2(folder, episodes, [lerobot.CAMERA]), "--size", "8x8", "--frames", "png"]


def _well(folder, scale):
    for seed, split in enumerate(["train", "valid"]):
        well.write_file(folder / f"data/{split}/a.hdf5", (3 * scale, 2 * scale), steps=4, seed=seed)
    return [folder]


def _files(folder, scale):
    for number in range(4 * scale):
        (folder / f"{number}.txt").write_text(f"sample {number}")
        (folder / f"{number}.cls").write_text(str(number % 3))
    return [folder]


_MAKERS = (_text, _documents, _table, _array, _images, _video, _audio, _chess, _robot, _well, _files)
CONVERTERS = {make.__name__.removeprefix("_"): make for make in _MAKERS}


def arguments(converter, folder, scale):
    """Those of `tarlake write`, less the dataset. At the scale 1 the source is tiny."""
    folder.mkdir()
    return ["write", converter, *CONVERTERS[converter](folder, scale)]
