"""A single picture, from a file or an array. The page gets its pixels, and never the file itself."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.markup import shortened, tag
from tarlake.preview import raster
from tarlake.preview.arrays import Array
from tarlake.preview.figure import Figure, Payload, Subject
from tarlake.preview.raster import Pixels
from tarlake.shards import codecs, picture_files

_SIDE, _ON_PAGE, _SMALL_ON_PAGE = 384, 224, 112
_LEAST_SIDE = 8
_LABELS = ("class", "label")  # the first of these columns that has a value is written on a picture
_MOST_PIXELS = 50_000_000
_SIGNATURE_BYTES = 64


class Decoded(NamedTuple):
    """`height` and `width` are those of the upright picture before it was made small."""

    pixels: Pixels
    height: int
    width: int
    form: str


def draw(subject: Subject) -> Figure | None:
    payload = subject.payload
    if payload is not None and _is_file(payload):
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
    picture_files.pillow()  # a missing extra is no fault of the file's
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decoded(picture_files.opened(file), side)
    except InputError as error:
        raise InputError(f"It starts as a picture, but cannot be drawn: {error}.") from None


def _decoded(picture: Any, side: int) -> Decoded:
    form = f"{picture.format}, {picture.mode}"
    width, height = picture.size
    picture.draft(None, (side, side))  # a JPEG is then decoded small
    if picture.width * picture.height > _MOST_PIXELS:
        raise InputError(f"it has over {_MOST_PIXELS:,} pixels")
    picture_files.load(picture)
    orientation = picture_files.orientation(picture)
    if picture_files.is_sideways(orientation):
        width, height = height, width
    if picture.mode[0] in "IF":
        picture = picture.convert("F")
    elif picture.mode not in ("L", "RGB", "RGBA") or picture.has_transparency_data:
        picture = picture.convert("RGBA")
    picture.thumbnail((side, side))
    pixels = np.asarray(picture_files.turned(picture, orientation))
    return Decoded(raster.as_pixels(pixels), height, width, form)


def _is_file(payload: Payload) -> bool:
    """Whether it starts as a picture's file does."""
    if payload.codec is not codecs.BYTES:
        return False
    return picture_files.true_name(picture_files.ANY, payload.start(_SIGNATURE_BYTES)[0]) != picture_files.ANY
