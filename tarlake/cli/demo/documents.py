"""Documents: made-up ones of any length, filtered by their metadata and packed."""

import json
import random
from pathlib import Path

import tarlake
from tarlake import transforms as T
from tarlake.cli.demo.text import sentences
from tarlake.cli.demo.tour import Tour
from tarlake.writers.documents import write_documents

_DOCUMENTS = 2000
_CONTEXT = 512


def tour(scratch: Path, url: str) -> Tour:
    generator = random.Random(0)
    source = scratch / "web.jsonl"
    with source.open("w") as file:
        for _ in range(_DOCUMENTS):
            row = {"text": sentences(generator, generator.randint(1, 8)), "quality": generator.random()}
            print(json.dumps(row), file=file)
    write_documents([source], url, tokenizer="char", meta=["quality"], mode="overwrite")
    packs = tarlake.open(url).where("quality > 0.3").pack(_CONTEXT)
    return Tour(
        [url],
        lambda: packs.stream(16, rank=0, world_size=1).map(T.CausalLM()),
        lambda batch: (
            f"Its first example packs {len(batch['__keys__'][0])} documents into {_CONTEXT} tokens."
        ),
    )
