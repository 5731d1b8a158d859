"""Pixels as an `<img>` that holds them, and as characters. Arrays are drawn without Pillow."""

import base64
import struct
import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.markup import Html, tag
from tarlake.preview.scales import Floats, Scale, real
from tarlake.shards import pictures

Pixels: TypeAlias = NDArray[np.uint8]  # [H, W, 3]

# Colour maps, from low to high.
RISING = ("1b1f4b", "2a5a9e", "1fa198", "8fd05a", "fdf0a0")
SIGNED = ("17408b", "6ba3d6", "f6f4ef", "ec8f5e", "9c1c2b")
MARKED = (236, 112, 72)  # what a mask hides
_UNUSABLE = (255, 0, 255)
_SHADES = " .:-=+*#%@"
_LINE, _LINES = 96, 12  # the room for pictures in a terminal


def coloured(places: Floats, colours: Sequence[str] = RISING) -> Pixels:
    """Numbers from 0 to 1 in these colours, and NaN in magenta."""
    stops, known = np.array([list(bytes.fromhex(one)) for one in colours]), np.nan_to_num(places)
    pixels = np.stack([np.interp(known, np.linspace(0, 1, len(stops)), one) for one in stops.T], -1)
    return np.where(np.isnan(places)[..., None], _UNUSABLE, pixels.round()).astype(np.uint8)


def as_pixels(values: NDArray[Any]) -> Pixels:
    """`[H, W]` or `[H, W, C]`: uint8 as it is, over white where it is clear, and others by their range."""
    values = np.atleast_3d(values)
    if values.dtype != np.uint8:
        floats = real(values)
        places = Scale.of(floats)(floats)
        if values.shape[2] == 1:
            return coloured(places[..., 0])
        values = (np.nan_to_num(places) * 255).round()
    if values.shape[2] == 4:
        values = (255 - (255.0 - values[..., :3]) * (values[..., 3:] / 255)).round()
    return np.broadcast_to(values, (*values.shape[:2], 3)).astype(np.uint8)


def image(pixels: Pixels, alt: str, size: int | tuple[int, int], is_photo: bool = False) -> Html:
    """`size` is the longer side on the page, or the width and height. A photo is JPEG, which needs Pillow."""
    height, width = pixels.shape[:2]
    if isinstance(size, int):
        size = max(width * size // max(height, width), 8), max(height * size // max(height, width), 8)
    is_enlarged = width < size[0] or height < size[1]
    kind, file = ("jpeg", pictures.encode(pixels, "jpg")) if is_photo else ("png", _png(pixels))
    source = f"data:image/{kind};base64,{base64.b64encode(file).decode()}"
    look = "coarse" if is_enlarged else "fine"
    return tag("img", src=source, alt=alt, width=size[0], height=size[1], class_=look)


def characters(row: Sequence[Pixels]) -> list[str]:
    """Pictures of one size side by side, denser where they are brighter."""
    height, width = row[0].shape[:2]
    step = max(width / (_LINE // len(row) - 2), height / (2 * _LINES), 0.5)  # a character is two steps high
    tops = np.linspace(0, height, max(round(height / step / 2), 1), endpoint=False, dtype=int)
    lefts = np.linspace(0, width, max(round(width / step), 1), endpoint=False, dtype=int)

    def sums(values: Floats) -> Floats:
        return np.add.reduceat(np.add.reduceat(values, tops), lefts, axis=1)

    means = np.stack([sums(one @ [0.3, 0.59, 0.11]) for one in row]) / sums(np.ones((height, width)))
    means = means.round()
    shades = (Scale.of(means)(means) * (len(_SHADES) - 1)).round().astype(int)
    return [
        "|" + "|".join("".join(_SHADES[shade] for shade in part) for part in line) + "|"
        for line in shades.swapaxes(0, 1).tolist()
    ]


def _png(pixels: Pixels) -> bytes:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    height, width = pixels.shape[:2]
    steps = np.diff(pixels, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    lines = np.insert(steps, 0, 1, axis=1)  # filter 1: each pixel less the one to its left
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)  # 8 bits, RGB
    parts = header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))
