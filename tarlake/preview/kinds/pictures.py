"""A single picture, from a file or an array. The page gets its pixels, and never the file itself."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.extras import require
from tarlake.markup import shortened, tag
from tarlake.preview import raster
from tarlake.preview.arrays import Array
from tarlake.preview.figure import Figure, Subject
from tarlake.preview.raster import Pixels
from tarlake.shards import codecs

_SIDE, _ON_PAGE, _SMALL_ON_PAGE = 384, 224, 112
_LEAST_SIDE = 8
_LABELS = ("class", "label")  # the first of these columns that has a value is written on a picture
_MOST_PIXELS = 50_000_000
# Pillow tries only the reader that the first bytes name, as some of its others run programs.
_MAGIC = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<GIF>GIF8)|(?P<WEBP>RIFF....WEBP)|(?P<BMP>BM....\0{4})"
    rb"|(?P<TIFF>II\*\0|MM\0\*)|(?P<PPM>P[1-6]\s)|(?P<JPEG2000>\0\0\0\x0cjP  )|(?P<AVIF>....ftypavif)",
    re.DOTALL,
)


class Decoded(NamedTuple):
    """`height` and `width` are those of the upright picture before it was made small."""

    pixels: Pixels
    height: int
    width: int
    form: str


def draw(subject: Subject) -> Figure | None:
    payload = subject.payload
    if payload is not None and payload.codec is codecs.BYTES and _MAGIC.match(payload.start(12)[0]):
        pixels, height, width, form = decode(payload.whole(), _SIDE)
        return _labelled(
            subject, pixels, [f"{form}, {width:,} × {height:,}."], is_photo=max(pixels.shape) > _ON_PAGE
        )
    array = subject.numbers(2, 3)
    if array is None or subject.is_timed:
        return None
    if is_picture(array.shape) and (array.dtype == np.uint8 or array.shape[2:] == (3,)):
        values = array.thinned(_ON_PAGE)
    elif has_channels_first(array.shape):
        values = channels_last(array, _ON_PAGE)
    else:
        return None
    notes = [] if array.dtype == np.uint8 else ["Scaled to its own range."]
    return _labelled(subject, raster.as_pixels(values), notes)


def _labelled(subject: Subject, pixels: Pixels, notes: list[str], is_photo: bool = False) -> Figure:
    size = _SMALL_ON_PAGE if max(pixels.shape) < _SMALL_ON_PAGE else _ON_PAGE
    lines = raster.characters([pixels])
    markup = raster.image(pixels, subject.name, size, is_photo)
    labels = [str(subject.metadata[name]) for name in _LABELS if subject.metadata.get(name) is not None]
    if labels:
        markup = tag("div", markup, tag("b", shortened(labels[0], 80)), class_="labelled")
    return Figure("picture", lines, markup, notes)


def channels_last(array: Array, side: int) -> NDArray[Any]:
    """`[H, W, C]` of `[C, H, W]`, thinned to at most `side` each way."""
    return np.dstack([array[at].thinned(side) for at in range(array.shape[0])])


def is_picture(shape: Sequence[int]) -> bool:
    """Whether it is `[H, W]` or `[H, W, C]`."""
    has_channels = len(shape) == 3 and shape[2] in (1, 3, 4)
    return (len(shape) == 2 or has_channels) and min(shape[:2]) >= _LEAST_SIDE


def has_channels_first(shape: Sequence[int]) -> bool:
    """Whether it is `[C, H, W]`, in grey or RGB."""
    return len(shape) == 3 and shape[0] in (1, 3) and is_picture(shape[1:])


def decode(file: bytes, side: int) -> Decoded:
    """An upright picture of at most `side` pixels each way."""
    image = require("PIL.Image", "images", "Drawing a picture")
    upright = require("PIL.ImageOps", "images", "Drawing a picture").exif_transpose
    magic = _MAGIC.match(file)
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = image.open(io.BytesIO(file), formats=[magic.lastgroup] if magic else [])
            form = f"{picture.format}, {picture.mode}"
            width, height = picture.size
            picture.draft(None, (side, side))  # a JPEG is then decoded small
            if picture.width * picture.height > _MOST_PIXELS:
                raise ValueError(f"it has over {_MOST_PIXELS:,} pixels")
            stored_size = picture.size
            picture = upright(picture)
            if picture.size != stored_size:
                width, height = height, width
            if picture.mode[0] in "IF":
                picture = picture.convert("F")
            elif picture.mode not in ("L", "RGB", "RGBA") or picture.has_transparency_data:
                picture = picture.convert("RGBA")
            picture.thumbnail((side, side))
            pixels = np.asarray(picture)
    except Exception as error:  # each of Pillow's readers has its own
        reason = "its header is bad" if isinstance(error, image.UnidentifiedImageError) else error
        raise InputError(f"It starts as a picture, but cannot be drawn: {reason}.") from None
    return Decoded(raster.as_pixels(pixels), height, width, form)
