"""`write documents` against the tokenizer alone, in CPU time on one core. Real text, repeated."""

import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tiktoken

from benchmarks.measure import interleaved, shared_data, table
from tarlake.text import published
from tarlake.writers.documents import write_documents

_COPIES = 12
_ROUNDS = 5


def run(folder: Path, copies: int = _COPIES) -> None:
    if (shared := shared_data()) is None:
        print("\ndocuments: left out, since it needs real files. Set TARLAKE_SHARED.")
        return
    speeches = (shared / "text/tinyshakespeare_input.txt").read_text().split("\n\n")
    rows = []
    for joined in (16, 1):
        texts = ["\n\n".join(speeches[at : at + joined]) for at in range(0, len(speeches), joined)] * copies
        with (folder / "documents.jsonl").open("w") as file:
            for number, text in enumerate(texts):
                row = {"id": f"d{number}", "text": text, "quality": number % 100 / 100, "source": "plays"}
                print(json.dumps(row), file=file)
        contenders = {"alone": partial(_tokenize, texts), "write": partial(_write, folder)}
        taken = interleaved({name: partial(_cpu, work) for name, work in contenders.items()}, _ROUNDS, False)
        size = sum(map(len, texts))
        rates = [f"{size / 2**20 / seconds:.1f}" for seconds in taken.values()]
        rows.append([f"{size // len(texts):,} B", *rates, f"{taken['alone'] / taken['write']:.0%}"])
    header = ["Mean document", "tiktoken alone", "write documents", "Ratio"]
    table("documents: MB of text a second of CPU, with a key and two metadata columns", header, rows)


def _tokenize(texts: list[str]) -> None:
    """Its fastest call. The texts are in memory, and their ids go nowhere."""
    encoding: tiktoken.Encoding = published.find("gpt2")._encoding
    for text in texts:
        encoding.encode_to_numpy(text, disallowed_special=())


def _write(folder: Path) -> None:
    write_documents(
        folder / "documents.jsonl", folder / "data", key="id", meta=["quality", "source"], workers=1
    )
    shutil.rmtree(folder / "data")


def _cpu(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start
