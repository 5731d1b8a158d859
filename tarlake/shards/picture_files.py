"""Picture files of any usual format: their true suffixes, and opening them. Pillow is the `images` extra."""

import io
import re
from typing import Any

import numpy as np

from tarlake.errors import InputError
from tarlake.extras import require

ANY = ".anypic"  # it ends the extension of a field whose members each have the suffix of their own format
MAX_PIXELS = 178_956_970  # Pillow's own limit, which holds here even if a program has lifted that
SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "jp2", "avif"}
    | {"pbm", "pgm", "ppm", "pnm"}
)

# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_SIGNATURES = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<webp>RIFF....WEBP)|(?P<gif>GIF8)|(?P<bmp>BM)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<jp2>\0\0\0\x0cjP  )|(?P<j2k>\xff\x4f\xff\x51)"
    rb"|(?P<avif>....ftyp(?:avi[fs]|mif1.{4,24}avif))|(?P<pbm>P[14]\s)|(?P<pgm>P[25]\s)|(?P<ppm>P[36]\s)",
    re.DOTALL,
)
_ZIP = b"PK\x03\x04"
_TOO_MANY = f"it has more than {MAX_PIXELS:,} pixels"
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class Undecodable(InputError):
    """Its message is the reason alone."""


class Unfit(InputError):
    """The file may be sound, but its pixels are too many or of the wrong kind. Its message is the reason."""


def pillow() -> Any:
    return require("PIL.Image", "images", "Encoding and decoding pictures")


def true_name(name: str, content: bytes | memoryview) -> str:
    """A member's name or extension, with the suffix of its format in place of a final `ANY`."""
    if not name.endswith(ANY):
        return name
    found = _SIGNATURES.match(content)
    return f"{name.removesuffix(ANY)}.{found.lastgroup}" if found else name


def opened(file: bytes | bytearray | memoryview) -> Any:
    """A Pillow image of which only the header has been read. Raises `Undecodable` or `Unfit`."""
    image = pillow()
    image.init()
    if not file:
        raise Undecodable("it is empty")
    try:
        picture = image.open(io.BytesIO(file), formats=[one for one in _FORMATS if one in image.OPEN])
    except image.DecompressionBombError:
        raise Unfit(_TOO_MANY) from None
    except image.UnidentifiedImageError:
        if file[: len(_ZIP)] == _ZIP:
            raise Undecodable("it is a zip archive, whose pictures must first be unpacked") from None
        raise Undecodable("it is not a picture, or not of a format that tarlake reads") from None
    except Exception as error:  # each of Pillow's readers has its own
        raise Undecodable(str(error)) from None
    check_pixels(picture.width * picture.height)
    return picture


def check_pixels(count: int) -> None:
    if count > MAX_PIXELS:
        raise Unfit(_TOO_MANY)


def load(picture: Any) -> None:
    """Decode an opened picture, or the first frame of an animation. Raises `Undecodable`."""
    try:
        picture.load()
    except MemoryError:
        raise
    except Exception as error:
        raise Undecodable(str(error)) from None


def orientation(picture: Any) -> int:
    """The EXIF tag of a loaded picture, from 1 to 8. Without a readable one it is 1, as in a viewer."""
    try:
        tag = picture.getexif().get(_ORIENTATION)
    except Exception:
        return 1
    return int(tag) if tag in _TURNS else 1


def is_sideways(tag: int) -> bool:
    """Whether this orientation swaps the height and the width."""
    return tag > 4


def turned(picture: Any, tag: int) -> Any:
    """A picture of this orientation, upright."""
    if tag not in _TURNS:
        return picture
    return picture.transpose(pillow().Transpose[_TURNS[tag]])


def is_16_bit(picture: Any) -> bool:
    """Whether it is grey from 0 to 65,535. Pillow itself reads deep colour as 8 bits."""
    return bool(picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format == "PPM"))


def as_rgb(picture: Any) -> Any:
    """A loaded picture in 8-bit RGB, without its alpha. Raises `Unfit`."""
    if is_16_bit(picture):  # Pillow's `convert` would clip it to white
        picture = pillow().fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    elif picture.mode in ("I", "F"):
        raise Unfit("its values are 32-bit numbers, which have no white")
    elif picture.mode == "P":
        picture = picture.convert("RGBA")  # or Pillow warns
    return picture if picture.mode == "RGB" else picture.convert("RGB")
