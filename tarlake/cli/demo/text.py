"""Text: made-up sentences, as windows of characters with their next ones as targets."""

import random
from pathlib import Path

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo.tour import Tour
from tarlake.writers.text import write_text

_SENTENCES = 30_000
_WORDS = [
    ["The heron", "A ferry", "An otter", "The north wind", "Our old boat"],
    ["crosses", "circles", "watches", "leaves", "finds"],
    ["the lake", "the reeds", "a quiet bay", "the far shore"],
    ["at dawn.", "in the rain.", "before supper.", "once again."],
]


def sentences(generator: random.Random, count: int) -> str:
    return " ".join(generator.choice(words) for _ in range(count) for words in _WORDS)


def tour(scratch: Path, url: str) -> Tour:
    source = scratch / "lake.txt"
    source.write_text(sentences(random.Random(0), _SENTENCES))
    write_text([source], url, tokenizer="char", mode="overwrite")
    data = tarlake.open(url)
    return Tour(
        [url],
        lambda: data.windows(64 + 1).stream(32, rank=0, world_size=1).map(T.NextToken()),
        lambda batch: f"Its first example reads {data.tokenizer.decode(batch['input_ids'][0])!r}",
    )
