"""Random resized crops of JPEGs, beside webdataset with Pillow and libjpeg's entropy decoding alone."""

import io
import math
import random
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import webdataset
from PIL import Image

import tarlake
from benchmarks.measure import interleaved, into_page_cache, table
from tarlake import transforms as T
from tarlake.writers.images import write_images

_HEIGHT = 375
_WIDTH = 500
_SIDE = 224
_BATCH = 64
_PICTURES = 256  # so many that the processor cannot learn their branches
_COPIES = 2
_QUALITIES = (75, 95)
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)


def run(folder: Path) -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    photos = [_photo(seed) for seed in range(_PICTURES)]
    columns = {}
    for quality in _QUALITIES:
        files = [_jpeg(photo, quality) for photo in photos] * _COPIES
        data = _written(files, folder / str(quality))
        shards = sorted(map(str, folder.glob(f"{quality}/data/shards/*.tar")))
        crops = data.stream(_BATCH).map(T.RandomResizedCrop(_SIDE))
        tensors = crops.map(T.RandomFlip()).map(T.ImageTensor(_MEAN, _STD))
        contenders = {
            "webdataset and Pillow": partial(_webdataset, shards, _crop),
            "libjpeg, entropy decoding alone": partial(_entropy, files),
            "tarlake": partial(_count, crops),
            "webdataset and Pillow, flipped and normalised": partial(_webdataset, shards, _tensor),
            "tarlake, flipped and normalised": partial(_count, tensors),
        }
        into_page_cache(folder)
        rates = interleaved({name: partial(_rate, work) for name, work in contenders.items()}, rounds=3)
        name = f"{np.mean([len(file) for file in files]) / 1000:.0f} KB"
        columns[name] = {one: _cell(one, rates) for one in rates}
        columns[name]["Least PSNR to Pillow's crop"] = f"{_least_psnr(data, next(iter(crops))):.0f} dB"
    torch.set_num_threads(threads)
    rows = [[name, *(one[name] for one in columns.values())] for name in next(iter(columns.values()))]
    title = f"jpeg: random resized crops to {_SIDE} of {_WIDTH}×{_HEIGHT} JPEGs, a second of CPU time"
    table(title, ["Loader", *columns], rows)


def _photo(seed: int) -> Image.Image:
    """Like a photograph, it has detail at every scale, smooth and busy parts, and little detail in colour."""
    rng = np.random.default_rng(seed)

    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(rng.standard_normal((cells * 3 // 4, cells), np.float32))
        return np.asarray(coarse.resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))

    detail = 24 * noise(40) + 22 * noise(120) + 23 * noise(250) + 8 * noise(500)
    luma = 120 + 45 * noise(8) + detail * np.abs(noise(8) + 0.7)
    planes = [luma, *(128 + 18 * noise(8) + 6 * noise(80) for _ in range(2))]
    return Image.merge("YCbCr", [Image.fromarray(one.clip(0, 255).astype(np.uint8)) for one in planes])


def _jpeg(photo: Image.Image, quality: int) -> bytes:
    file = io.BytesIO()
    photo.save(file, "JPEG", quality=quality)
    return file.getvalue()


def _written(files: list[bytes], folder: Path) -> tarlake.Dataset:
    (folder / "files").mkdir(parents=True)
    for number, file in enumerate(files):
        (folder / f"files/{number:05d}.jpg").write_bytes(file)
    write_images(folder / "files", folder / "data", workers=1)
    return tarlake.open(folder / "data")


def _rate(work: Callable[[], int]) -> float:
    start = time.process_time()
    count = work()
    return count / (time.process_time() - start)


def _count(batches: Iterable[dict[str, Any]]) -> int:
    return sum(len(batch["image"]) for batch in batches)


def _webdataset(shards: list[str], prepare: Callable[[Image.Image], torch.Tensor]) -> int:
    samples = webdataset.WebDataset(shards, shardshuffle=False).shuffle(_BATCH)
    # Opened here, as its own `decode("pil")` copies each picture once more.
    tensors = samples.map(lambda sample: prepare(Image.open(io.BytesIO(sample["image.jpg"]))))
    return sum(len(batch) for batch in tensors.batched(_BATCH, collation_fn=torch.stack))


def _cropped(picture: Image.Image) -> Image.Image:
    """As torchvision's RandomResizedCrop does it."""
    while True:
        area = random.uniform(0.08, 1) * _HEIGHT * _WIDTH
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        height = round(math.sqrt(area / ratio))
        width = round(math.sqrt(area * ratio))
        if height <= _HEIGHT and width <= _WIDTH:
            top = random.randint(0, _HEIGHT - height)
            return _box_of(picture, top, random.randint(0, _WIDTH - width), height, width)


def _box_of(picture: Image.Image, top: int, left: int, height: int, width: int) -> Image.Image:
    return picture.crop((left, top, left + width, top + height)).resize(
        (_SIDE, _SIDE), Image.Resampling.BILINEAR
    )


def _crop(picture: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(_cropped(picture)))


def _tensor(picture: Image.Image) -> torch.Tensor:
    picture = _cropped(picture)
    if random.random() < 0.5:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    values = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous().float().div_(255)
    return values.sub_(torch.tensor(_MEAN)[:, None, None]).div_(torch.tensor(_STD)[:, None, None])


def _entropy(files: list[bytes]) -> int:
    """In grey at an eighth of its size, a picture needs nothing else."""
    for file in files:
        picture = Image.open(io.BytesIO(file))
        picture.draft("L", (1, 1))
        picture.load()
    return len(files)


def _least_psnr(data: tarlake.Dataset, batch: dict[str, Any]) -> float:
    errors = []
    for key, found, box in zip(batch["__key__"], batch["image"].numpy(), batch["image_box"].tolist()):
        expected = _box_of(Image.open(io.BytesIO(data[key]["image"])), *box)
        errors.append(np.mean((np.asarray(expected, float) - found) ** 2))
    return 10 * math.log10(255**2 / max(errors)) if max(errors) else math.inf


def _cell(name: str, rates: dict[str, float]) -> str:
    peer = "webdataset and Pillow" + ", flipped and normalised" * name.endswith("normalised")
    return f"{rates[name]:,.0f}" + f" ({rates[name] / rates[peer]:.1f}×)" * (name != peer)
