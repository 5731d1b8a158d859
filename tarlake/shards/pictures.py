"""JPEG and PNG, for single pictures and for the frames of a timed field. Needs the `images` extra."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.shards import npy

FORMATS = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG"}

_JPEG_QUALITY = 95
_PNG_LEVEL = 3  # on camera frames, as small as the default in half the time
# Decoding is slow, so only a frame that does not end as its format should is tried.
_ENDINGS, _TRAILER_BYTES = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}, 8
_PIXELS = {  # Pillow's mode: the dtype, and the axes after height and width
    "L": ("uint8", ()),
    "I;16": ("uint16", ()),
    "RGB": ("uint8", (3,)),
    "RGBA": ("uint8", (4,)),
}


def _pillow() -> Any:
    return require("PIL.Image", "images", "Encoding and decoding pictures")


def encode(picture: Any, suffix: str) -> bytes:
    """The file of an array (`[H, W]` or `[H, W, C]`) or a Pillow image. Bytes are taken to be one."""
    if isinstance(picture, bytes | bytearray | memoryview):
        return bytes(picture)
    image, file = _pillow(), io.BytesIO()
    if not isinstance(picture, image.Image):
        array = npy.as_array(picture)
        if array.ndim < 2 or not array.size or (array.dtype.name, array.shape[2:]) not in _PIXELS.values():
            raise InputError(
                f"is {array.dtype} of shape {array.shape}, which is no picture. "
                "Pass uint8 [H, W], [H, W, 3] or [H, W, 4], or the bytes of a file"
            )
        picture = image.fromarray(array)
    try:
        picture.save(file, FORMATS[suffix], quality=_JPEG_QUALITY, compress_level=_PNG_LEVEL)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot be stored as {FORMATS[suffix]} ({error}). Use '.png' or '.npy'") from None
    return file.getvalue()


def describe(file: bytes, suffix: str) -> tuple[str, tuple[int, ...]]:
    """The dtype and shape that `decode` will give, from the file's header."""
    image = _pillow()
    try:
        picture = image.open(io.BytesIO(file), formats=[FORMATS[suffix]])
    except image.DecompressionBombError as error:
        raise InputError(f"has a frame too large to decode ({error}). Use '.npy'") from None
    except (OSError, ValueError):
        raise InputError(
            f"has a frame that is not {FORMATS[suffix]}. Pass one file or array a frame"
        ) from None
    if _ENDINGS[FORMATS[suffix]] not in file[-_TRAILER_BYTES:] and not _decodes(picture):
        raise InputError("has a frame that is cut short. Read its file again")
    if picture.mode not in _PIXELS:
        raise InputError(f"has a frame in the mode {picture.mode}. Convert it to grey, RGB or RGBA")
    dtype, channels = _PIXELS[picture.mode]
    return dtype, (picture.height, picture.width, *channels)


def _decodes(picture: Any) -> bool:
    try:
        picture.load()
    except (OSError, SyntaxError, ValueError):
        return False
    return True


def decode(file: bytes | memoryview) -> NDArray[Any]:
    return np.asarray(_pillow().open(io.BytesIO(file), formats=["JPEG", "PNG"]))
