"""Pictures: JPEG files of discs and squares in a folder for each class, cropped and flipped at random."""

from pathlib import Path

import numpy as np

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo.tour import Tour
from tarlake.shards import pictures
from tarlake.writers.images import write_images

_EACH = 128
_SIDE = 96
_NORMS = {"disc": 2, "square": np.inf}  # a shape is all points within some distance, by this norm


def tour(scratch: Path, url: str) -> Tour:
    generator = np.random.default_rng(0)
    points = np.moveaxis(np.indices((_SIDE, _SIDE)), 0, -1)
    for name, norm in _NORMS.items():
        (scratch / name).mkdir()
        for number in range(_EACH):
            distances = np.linalg.norm(points - generator.uniform(0.3, 0.7, 2) * _SIDE, norm, axis=-1)
            inside, outside = generator.integers(0, 256, (2, 3), np.uint8)
            picture = np.where(distances[..., None] < _SIDE / 4, inside, outside)
            (scratch / name / f"{number}.jpg").write_bytes(pictures.encode(picture, "jpg"))
    write_images(scratch, url, label_from_folder=True, mode="overwrite")
    data = tarlake.open(url).select("image", "label", "class")

    def stream() -> "tarlake.Stream":
        files = data.stream(32, rank=0, world_size=1)
        return files.map(T.RandomResizedCrop(64)).map(T.RandomFlip()).map(T.ImageTensor())

    return Tour([url], stream, lambda batch: f"Its first example is a crop of a {batch['class'][0]}.")
