"""Generated pictures, and their files."""

import io
import struct
import zlib

import numpy as np
from PIL import Image


def photo(height, width, seed=0):
    """RGB with detail at every scale, as a photograph has."""
    rng = np.random.default_rng(seed)
    total = np.full((height, width, 3), 128.0)
    for side, strength in ((3, 60), (9, 35), (33, 20), (129, 12)):
        coarse = Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8))
        total += (np.asarray(coarse.resize((width, height), Image.BICUBIC)) - 127.5) * strength / 74
    return total.clip(0, 255).astype(np.uint8)


def file_of(pixels, format="PNG", mode=None, orientation=None, **options):
    picture = Image.fromarray(pixels)
    if mode is not None:
        picture = picture.convert(mode)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def huge_png(side):
    """A file that states `side` x `side` pixels, and has none."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def folder_of(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def psnr(one, other):
    error = np.mean((np.asarray(one, float) - np.asarray(other, float)) ** 2)
    return 10 * np.log10(255**2 / error) if error else np.inf
