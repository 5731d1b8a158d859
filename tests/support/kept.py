"""The datasets in tests/data/modalities, each with a saved state and the batches that followed it.

Every release must resume them to those batches, so they are never written again. To keep one of a new
modality, add it to `STREAMS` and run `python -m tests.support.kept NAME`.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import tarlake
from tarlake import transforms as T
from tests.cli.commands import run
from tests.support import sources, stored
from tests.support.reading import take

FOLDER = Path(__file__).parents[1] / "data" / "modalities"

STREAMS = {
    "text": lambda data: data.windows(5, stride=20).stream(2, seed=1).map(T.NextToken()),
    "documents": lambda data: data.where("year > 1990").pack(20).stream(1, seed=5).map(T.CausalLM()),
    "table": lambda data: data.select("x", "label").stream(2, seed=6),
    "array": lambda data: tarlake.mix([data.stream(2), data[:1].stream(2)], [2, 1], examples=7, seed=2),
    "images": lambda data: data.stream(1, seed=4).map(T.RandomResizedCrop(2)).map(T.RandomFlip()),
    "video": lambda data: data.windows(2, stride=2).stream(2).map(T.PatchMask(2, strategy="tube")),
    "audio": lambda data: data.stream(1, seed=3),
    "chess": lambda data: (
        data.where("white_elo > 1500").stream(1).map(T.ChessSequence(16)).map(T.LegalMask())
    ),
    "robot": lambda data: data.windows({"action": 3}, pad=True).stream(2).map(T.Normalize(["action"])),
    "well": lambda data: data.where("split = 'train'").windows(3).stream(1).map(T.WellSteps(2, 1, "zscore")),
    "files": lambda data: data.stream(1, shuffle=False),
}


def rest_of(stream):
    """The values of the batches that are left in the epoch, as JSON has them."""
    batches = [
        {
            name: [str(column.dtype), column.tolist()] if torch.is_tensor(column) else list(column)
            for name, column in batch.items()
        }
        for batch in stream
    ]
    return json.loads(json.dumps(batches))


def same(found, expected):
    """Exactly, but for the last digits of a float, which another processor may round otherwise."""
    if isinstance(expected, dict):  # a later release may add keys
        return all(same(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(same, found, expected))
    return np.isclose(found, expected, 1e-5, 1e-6) if isinstance(expected, float) else found == expected


def _keep(name):
    with tempfile.TemporaryDirectory() as folder:
        run(*sources.arguments(name, Path(folder, "source"), 1), FOLDER / name)
    path = "_manifests/00000001.json"
    manifest = json.loads(
        stored.read(FOLDER / name, path).replace(f"{folder}/".encode(), b"")
    )  # its provenance
    stored.replace(FOLDER / name, path, stored.sealed(manifest))
    stream = STREAMS[name](tarlake.open(FOLDER / name))
    stream.set_epoch(2)
    take(stream, 1)
    saved = {"state": stream.state_dict(), "batches": rest_of(stream)}
    (FOLDER / f"{name}.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _keep(name)
