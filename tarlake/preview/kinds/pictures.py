"""A single picture, from a file or an array. The page gets its pixels, and never the file itself."""

import io
import re
import warnings
from collections.abc import Sequence

import numpy as np

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.preview import raster
from tarlake.preview.figure import Figure, Subject
from tarlake.preview.raster import Pixels
from tarlake.shards import codecs

_SIDE, _ON_PAGE, _SMALL_ON_PAGE = 384, 224, 112
_LEAST_SIDE = 8
_MOST_PIXELS = 50_000_000
# Pillow tries only the reader that the first bytes name, as some of its others run programs.
_MAGIC = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<GIF>GIF8)|(?P<WEBP>RIFF....WEBP)|(?P<BMP>BM....\0{4})"
    rb"|(?P<TIFF>II\*\0|MM\0\*)|(?P<PPM>P[1-6]\s)|(?P<JPEG2000>\0\0\0\x0cjP  )|(?P<AVIF>....ftypavif)",
    re.DOTALL,
)


def draw(subject: Subject) -> Figure | None:
    member, array = subject.member, subject.numbers(2, 3)
    notes, is_photo = [], False
    if member.codec is codecs.BYTES and _MAGIC.match(member.start(12)[0]):
        pixels, form = decode(member.whole(), _SIDE)
        notes, is_photo = [form], max(pixels.shape) > _ON_PAGE
    elif array is None or member.field.timed:
        return None
    elif is_picture(array.shape) and (array.dtype == np.uint8 or array.shape[2:] == (3,)):
        pixels = raster.as_pixels(array.thinned(_ON_PAGE))
    elif has_channels_first(array.shape):
        pixels = raster.as_pixels(np.dstack([array[at].thinned(_ON_PAGE) for at in range(array.shape[0])]))
    else:
        return None
    if array is not None and array.dtype != np.uint8:
        notes = ["Scaled to its own range."]
    size = _SMALL_ON_PAGE if max(pixels.shape) < _SMALL_ON_PAGE else _ON_PAGE
    return Figure(
        "picture", raster.characters([pixels]), raster.image(pixels, member.name, size, is_photo), notes
    )


def is_picture(shape: Sequence[int]) -> bool:
    """Whether it is `[H, W]` or `[H, W, C]`."""
    has_channels = len(shape) == 3 and shape[2] in (1, 3, 4)
    return (len(shape) == 2 or has_channels) and min(shape[:2]) >= _LEAST_SIDE


def has_channels_first(shape: Sequence[int]) -> bool:
    """Whether it is `[C, H, W]`, in grey or RGB."""
    return len(shape) == 3 and shape[0] in (1, 3) and is_picture(shape[1:])


def decode(file: bytes, side: int) -> tuple[Pixels, str]:
    """A picture of at most `side` pixels each way, and a sentence with its format and own size."""
    image, magic = require("PIL.Image", "images", "Drawing a picture"), _MAGIC.match(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = image.open(io.BytesIO(file), formats=[magic.lastgroup] if magic else [])
            form = f"{picture.format}, {picture.width:,} × {picture.height:,}, {picture.mode}."
            picture.draft(None, (side, side))  # a JPEG is then decoded small
            if picture.width * picture.height > _MOST_PIXELS:
                raise ValueError(f"it has over {_MOST_PIXELS:,} pixels")
            if picture.mode[0] in "IF":
                picture = picture.convert("F")
            elif picture.mode not in ("L", "RGB", "RGBA") or picture.has_transparency_data:
                picture = picture.convert("RGBA")
            picture.thumbnail((side, side))
            pixels = np.asarray(picture)
    except Exception as error:  # each of Pillow's readers has its own
        reason = "its header is bad" if isinstance(error, image.UnidentifiedImageError) else error
        raise InputError(f"It starts as a picture, but cannot be drawn: {reason}.") from None
    return raster.as_pixels(pixels), form
