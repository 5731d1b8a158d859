"""A picture file before it is stored: decoded once as a check, measured, and perhaps scaled down."""

import io
from typing import Any, NamedTuple

from tarlake.shards import picture_files

_QUALITY = 95
_PNG_LEVEL = 3
_JPEG = ("JPEG", "MPO")  # the second is a camera's JPEG with further pictures after it
_SPARE = 2  # a JPEG is decoded at this many times the final size or more, which hides how it was reduced


class Prepared(NamedTuple):
    """The sides are those of the picture once it is upright."""

    file: bytes
    width: int
    height: int


def prepared(file: bytes, max_side: int | None) -> Prepared:
    """The file as it is, unless a side is above `max_side`. Raises `Undecodable` or `Unfit`."""
    picture = picture_files.opened(file)
    width, height = picture.size
    is_scaled = max_side is not None and max(width, height) > max_side
    box = None
    if max_side is not None and is_scaled:
        scale = max_side / max(width, height)
        width = max(round(width * scale), 1)
        height = max(round(height * scale), 1)
        if drafted := picture.draft(None, (width * _SPARE, height * _SPARE)):
            box = drafted[1]
    else:
        picture.draft(None, (1, 1))  # a JPEG is read to its end, but at an eighth of its size
    picture_files.load(picture)
    tag = picture_files.orientation(picture)
    if is_scaled:
        scaled = _blendable(picture).resize((width, height), picture_files.pillow().Resampling.LANCZOS, box)
        file = _encoded(picture_files.turned(scaled, tag), picture)
    if picture_files.is_sideways(tag):
        return Prepared(file, height, width)
    return Prepared(file, width, height)


def _blendable(picture: Any) -> Any:
    """In a mode whose values can be averaged, and which keeps its depth and its transparency."""
    if picture_files.is_16_bit(picture):
        return picture.convert("I").convert("I;16")
    if picture.mode in ("I", "F"):
        return picture
    if picture.has_transparency_data:
        return picture.convert("RGBA")
    mode = "L" if picture.mode in ("1", "L") else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _encoded(scaled: Any, source: Any) -> bytes:
    """Photographs stay lossy, and all else is lossless. Only the colour profile is kept."""
    profile = source.info.get("icc_profile") if scaled.mode == source.mode else None
    scaled.info = {}
    file = io.BytesIO()
    if source.format in (*_JPEG, "WEBP", "AVIF") and scaled.mode in ("L", "RGB"):
        scaled.save(file, "JPEG", quality=_QUALITY, icc_profile=profile)
    elif scaled.mode in ("I", "F"):
        scaled.save(file, "TIFF")
    else:
        scaled.save(file, "PNG", compress_level=_PNG_LEVEL, icc_profile=profile)
    return file.getvalue()
