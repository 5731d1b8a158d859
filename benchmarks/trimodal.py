"""Masked video, masked audio features and windows of text, beside loaders written by hand in plain torch.

Those hold their data in memory or map it, check nothing and cannot resume. Pixels and features are random,
since their values cost neither side anything.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import tarlake
from benchmarks.measure import interleaved, into_page_cache, rate, table
from tarlake import transforms as T
from tarlake.writers.audio import write_audio
from tarlake.writers.text import write_text
from tarlake.writers.video import write_video

BATCH = 32
CLIPS, FRAMES, TAKEN, SIDE, PATCH = 4096, 20, 5, 64, 16
SOUNDS, ROWS, WIDTH = 1024, 200, 768
TOKENS, CONTEXT, TEXT_STEPS = 2_000_000, 128, 4000


class Masked(Dataset):
    """`rows(i)` is one example's rows, half of which are drawn as targets."""

    def __init__(self, count: int, rows: Callable[[int], torch.Tensor]) -> None:
        self.count, self.rows = count, rows

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> tuple[torch.Tensor, ...]:
        rows = self.rows(number)
        chosen = torch.randperm(len(rows))[: len(rows) // 2].sort().values
        return rows, rows[chosen], chosen


class Shifted(Dataset):
    def __init__(self, ids: torch.Tensor) -> None:
        self.ids = ids

    def __len__(self) -> int:
        return len(self.ids) - CONTEXT

    def __getitem__(self, start: int) -> tuple[torch.Tensor, ...]:
        return self.ids[start : start + CONTEXT], self.ids[start + 1 : start + CONTEXT + 1]


class Case(NamedTuple):
    name: str
    ours: Iterable[Any]
    peer: Iterable[Any]
    steps: int
    target: int


def loader(dataset: Dataset) -> DataLoader:
    return DataLoader(dataset, BATCH, shuffle=True, drop_last=True)


def vision(folder: Path, rng: np.random.Generator) -> Iterator[Case]:
    clips = rng.integers(256, size=(FRAMES, CLIPS, SIDE, SIDE), dtype=np.uint8)
    np.save(folder / "clips.npy", clips)
    write_video(folder / "clips.npy", folder / "vision", sample_axis=1)
    scaled = torch.from_numpy(clips[:TAKEN]) / 255

    def patches(number: int) -> torch.Tensor:
        return scaled[:, number].unfold(1, PATCH, PATCH).unfold(2, PATCH, PATCH).reshape(-1, PATCH * PATCH)

    windows = tarlake.open(folder / "vision").windows(TAKEN, stride=FRAMES)
    ours = windows.stream(BATCH, drop_last=True).map(T.PatchMask(PATCH))
    yield Case("Vision: DataLoader", ours, loader(Masked(CLIPS, patches)), 2 * len(ours), 3)


def audio(folder: Path, rng: np.random.Generator) -> Iterator[Case]:
    np.save(folder / "features.npy", rng.random((SOUNDS, ROWS, WIDTH), np.float32))
    write_audio(folder / "features.npy", folder / "audio")
    mapped = np.load(folder / "features.npy", mmap_mode="r")
    peer = loader(Masked(SOUNDS, lambda number: torch.from_numpy(np.array(mapped[number]))))
    ours = tarlake.open(folder / "audio").stream(BATCH, drop_last=True).map(T.FeatureMask())
    yield Case("Audio: DataLoader", ours, peer, 2 * len(ours), 2)


def text(folder: Path, rng: np.random.Generator) -> Iterator[Case]:
    # So many characters that the ids take two bytes, as GPT-2's do.
    codes = rng.integers(0x4E00, 0x4E00 + 10_000, TOKENS, dtype="<u2")
    (folder / "text.txt").write_text(codes.tobytes().decode("utf-16-le"), "utf-8")
    write_text(folder / "text.txt", folder / "text", tokenizer="char")
    ids = torch.from_numpy(codes.astype(np.int64) - 0x4E00)

    def random_batches() -> Iterator[tuple[torch.Tensor, ...]]:
        while True:
            starts = torch.randint(len(ids) - CONTEXT, (BATCH,))
            inputs = torch.stack([ids[start : start + CONTEXT] for start in starts])
            yield inputs, torch.stack([ids[start + 1 : start + CONTEXT + 1] for start in starts])

    windows = tarlake.open(folder / "text").windows(CONTEXT + 1)
    for name, peer, target in (("DataLoader", loader(Shifted(ids)), 4), ("get_batch", random_batches(), 5)):
        ours = windows.stream(BATCH, drop_last=True).map(T.NextToken())
        yield Case(f"Text: {name}", ours, peer, TEXT_STEPS, target)


def endless(batches: Iterable[Any]) -> Generator[Any, None, None]:
    """Epoch after epoch, so that what an epoch costs to start counts as often as in training."""
    while True:
        yield from batches


def take(batches: Iterator[Any], steps: int) -> int:
    return BATCH * sum(1 for _ in islice(batches, steps))


def take_afresh(stream: Iterable[Any], steps: int) -> int:
    """In a loop of its own, so that the stream cannot read ahead during the peer's turn."""
    with closing(endless(stream)) as batches:
        return take(batches, steps)


def run(folder: Path) -> None:
    rows = []
    for modality in (vision, audio, text):
        for case in modality(folder, np.random.default_rng(0)):
            into_page_cache(folder)
            ours = rate(partial(take_afresh, case.ours, case.steps))
            rates = interleaved(
                {"tarlake": ours, "peer": rate(partial(take, endless(case.peer), case.steps))}
            )
            ratio = f"{rates['tarlake'] / rates['peer']:.1f}×"
            rows.append([case.name, *(f"{value:,.0f}" for value in rates.values()), ratio, f"{case.target}×"])
    title = f"trimodal: examples a second, in batches of {BATCH} in one process"
    table(title, ["Modality and peer", "tarlake", "By hand", "Ratio", "Target"], rows)
