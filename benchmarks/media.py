"""Frames and clips of h264 beside PyAV seeking in the source, and flac beside the `flac` program's files."""

import io
import logging
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
import soundfile

import tarlake
from benchmarks.measure import interleaved, into_page_cache, shared_data, table
from tarlake.writers.audio import write_audio
from tarlake.writers.video import write_video

SIDE = 224
_BATCH = 16
_SECOND = 16_000


def run(folder: Path) -> None:
    shared = shared_data()
    if shared is None:
        print("\nmedia: left out, as the real files are absent (set TARLAKE_SHARED)")
        return
    logging.getLogger("tarlake").setLevel(logging.ERROR)  # raw frames bring a notice
    rows = []
    for name in ("v20_gr1_sim", "v21_unitree_g1"):
        rows += _video(name, sorted((shared / "robot" / name).rglob("*.mp4")), folder / name)
    header = ["Videos", "Read", "tarlake", "PyAV", "Ratio", "Bytes of the source's", "dB", "Worst frame"]
    table(f"media: h264 at {SIDE}×{SIDE}, examples a second of CPU time", header, rows)
    _sound(sorted((shared / "audio/librispeech").glob("*.flac")), folder)
    logging.getLogger("tarlake").setLevel(logging.NOTSET)


def _per_cpu_second(work: Callable[[], int]) -> float:
    start = time.process_time()
    return work() / (time.process_time() - start)


def _video(name: str, files: list[Path], folder: Path) -> list[list[str]]:
    for codec in ("raw", "h264"):
        write_video(files, folder / codec, size=SIDE, codec=codec, workers=1)
    raw = tarlake.open(folder / "raw")
    data = tarlake.open(folder / "h264")
    errors = [
        np.mean((found.astype(np.float32) - wanted) ** 2)
        for record, other in zip(data, raw)
        for found, wanted in zip(record["frames"], other["frames"])
    ]
    decibels = 10 * np.log10(255**2 / np.array([np.mean(errors), np.max(errors)]))
    share = _stored_bytes(folder / "h264") / sum(file.stat().st_size for file in files)
    into_page_cache(folder / "h264")
    rows = []
    for read, length, steps in (("A frame", 1, 60), ("A clip of 16", 16, 12)):
        contenders = {
            "tarlake": partial(_stream, data.windows(length), steps),
            "PyAV": partial(_seek, files, length),
        }
        rates = interleaved({who: partial(_per_cpu_second, work) for who, work in contenders.items()}, 3)
        figures = [
            f"{rates['tarlake']:,.0f}",
            f"{rates['PyAV']:,.1f}",
            f"{rates['tarlake'] / rates['PyAV']:.0f}×",
        ]
        rows.append([name, read, *figures, f"{share:.2f}", *(f"{one:.1f}" for one in decibels)])
    return rows


def _stream(windows: tarlake.Dataset, steps: int) -> int:
    """Of few examples a batch takes one, or they would share groups, as those of a large set do not."""
    size = _BATCH if len(windows) > 64 * _BATCH else 1
    batches = islice(windows.stream(size), steps * _BATCH // size)
    return sum(len(batch["__key__"]) for batch in batches)


def _seek(files: list[Path], length: int, count: int = 20) -> int:
    """It opens a file, seeks to the key frame before the start, and scales only the wanted frames."""
    rng = np.random.default_rng(0)
    for file in rng.choice(files, count):
        with av.open(str(file)) as container:
            stream = container.streams.video[0]
            stream.thread_count = 1
            start = int(rng.integers(stream.frames - length + 1) / stream.average_rate / stream.time_base)
            container.seek(start, stream=stream)
            wanted = islice((frame for frame in container.decode(stream) if frame.pts >= start), length)
            np.stack([one.to_ndarray(width=SIDE, height=SIDE, format="rgb24", threads=1) for one in wanted])
    return count


def _sound(files: list[Path], folder: Path) -> None:
    """LibriSpeech's files are those that the `flac` program wrote."""
    source = sum(file.stat().st_size for file in files)
    contenders = {}
    shares = {}
    for codec in ("flac", "raw"):
        write_audio(files, folder / codec, codec=codec, workers=1)
        into_page_cache(folder / codec)
        contenders[f"tarlake, {codec}"] = partial(_stream, tarlake.open(folder / codec).windows(_SECOND), 30)
        shares[f"tarlake, {codec}"] = _stored_bytes(folder / codec) / source
    contenders["soundfile, seeking"] = partial(_seek_sound, [file.read_bytes() for file in files])
    rates = interleaved({who: partial(_per_cpu_second, work) for who, work in contenders.items()}, 3)
    rows = [[who, f"{rate:,.0f}", f"{shares.get(who, 1):.2f}"] for who, rate in rates.items()]
    header = ["Reader", "Windows a second of CPU time", "Bytes of flac's files"]
    table("media: windows of one second of LibriSpeech", header, rows)


def _seek_sound(files: list[bytes], count: int = 300) -> int:
    rng = np.random.default_rng(0)
    for number in rng.integers(len(files), size=count):
        with soundfile.SoundFile(io.BytesIO(files[number])) as file:
            file.seek(rng.integers(file.frames - _SECOND + 1))
            file.read(_SECOND, "float32")
    return count


def _stored_bytes(url: Path) -> int:
    """Of the shards and their indexes."""
    return sum(path.stat().st_size for pattern in ("shards/*", "_index/*") for path in url.glob(pattern))
