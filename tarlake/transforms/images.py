"""Pictures that are stored as files, made into tensors. Needs the `images` extra."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.extras import require
from tarlake.manifests.schema import LENGTH
from tarlake.shards.names import codec_suffix
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.transform import Transform, Values

# Not all that Pillow knows: some of its readers run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "AVIF")
_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "jp2", "avif"}
_SUFFIXES |= {"pbm", "pgm", "ppm", "pnm", "anypic"}
_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4, "I;16": 1}


@dataclass(frozen=True)
class DecodeImage(Transform):
    """Replaces the bytes of a picture by its pixels, `[C, H, W]`.

    A batch is one tensor if its pictures have one size, as they do with `size`, and otherwise a list.

    Args:
        field: By default every field whose extension is that of a picture.
        size: A side, or `(height, width)`. A picture is scaled to cover it, and its centre is kept.
        mode: `RGB`, `RGBA`, `L` for grey, or `I;16` for 16-bit grey such as depth, which gives uint16.
        scale: Whether to give float32 from 0 to 1 in place of whole numbers.
        upright: Whether to turn a picture as its EXIF tag says. Without it, pixels come as they are stored.
    """

    field: str | Sequence[str] | None = None
    size: int | Sequence[int] | None = None
    mode: str = "RGB"
    scale: bool = False
    upright: bool = True

    def __post_init__(self) -> None:
        if self.mode not in _CHANNELS:
            raise InputError(f"DecodeImage has no mode {self.mode!r}. Use one of {listing(_CHANNELS)}.")
        if self.size is not None:
            sides = list(self.size) if isinstance(self.size, list | tuple) else [self.size] * 2
            if len(sides) != 2:
                raise InputError(f"DecodeImage's size is a side or (height, width), not {self.size!r}.")
            object.__setattr__(self, "size", tuple(whole_number("size", one, 1, 2**14) for one in sides))
        if isinstance(self.field, list):
            object.__setattr__(self, "field", tuple(self.field))

    @property
    def _named(self) -> tuple[str, ...]:
        return (self.field,) if isinstance(self.field, str) else tuple(self.field or ())

    def bind(self, origin: Origin) -> Self:
        fields = origin.schema.items()
        found = [name for name, one in fields if not one.timed and codec_suffix(one.extension) in _SUFFIXES]
        bound = replace(self, field=tuple(found)) if found and not self._named else self
        if origin.certain:
            bound._fields(origin.forms)
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        names = tuple(name for name in self._named or filter(_is_picture, given) if name in given)
        return replace(self, field=names) if names else None

    def describe(self, forms: Forms) -> Forms:
        shape = (_CHANNELS[self.mode], *self.size) if isinstance(self.size, tuple) else None
        given = {}
        for name in self._named or filter(_is_picture, forms):
            form = forms.get(name, Form())
            if form.dtype is not None:
                raise InputError(f"DecodeImage needs the bytes of a file, but {name!r} is an array already.")
            given[name] = form._replace(dtype=self._dtype if shape else None, shape=shape)
        return {**forms, **given}

    def apply(self, batch: Values, context: Context) -> Values:
        for name in self._fields(batch):
            pictures = [self._picture(batch, name, row, context) for row in range(context.size)]
            if name + LENGTH in batch:  # as for any array, the size of its first axis
                batch[name + LENGTH] = np.array([0 if one is None else len(one) for one in pictures])
            # A filler is a copy of a readable example.
            readable = next((one for one in pictures if one is not None), None)
            pictures = [
                readable if one is None and file is not None else one
                for one, file in zip(pictures, batch[name])
            ]
            batch[name] = self._stacked(pictures)
        return batch

    @property
    def _dtype(self) -> Any:
        return np.dtype(np.float32 if self.scale else np.uint16 if self.mode == "I;16" else np.uint8)

    def _fields(self, present: Mapping[str, Any]) -> list[str]:
        names = []
        for name in self._named:
            # `webdataset` leaves the suffix on a field's name.
            spellings = [name, *(one for one in present if one.startswith(f"{name}.") and _is_picture(one))]
            names.append(next((one for one in spellings if one in present), name))
            if names[-1] not in present:
                raise self.missing(name, present)
        if names := names or list(filter(_is_picture, present)):
            return names
        others = listing(name for name in present if not name.startswith("__"))
        raise InputError(f"DecodeImage finds no picture among {others}. Name its field with `field=`.")

    def _stacked(self, pictures: list[NDArray[Any] | None]) -> Any:
        shapes = {one.shape for one in pictures if one is not None}
        if isinstance(self.size, tuple):
            shapes.add((_CHANNELS[self.mode], *self.size))
        if len(shapes) != 1:
            return [one if one is None else one.copy() for one in pictures]
        stacked = np.zeros((len(pictures), *shapes.pop()), self._dtype)
        for place, picture in zip(stacked, pictures):
            if picture is not None:
                place[...] = picture
        return stacked

    def _picture(self, batch: Values, name: str, row: int, context: Context) -> NDArray[Any] | None:
        """None where the example has no file, or one that does not decode."""
        file = batch[name][row]
        if file is None:
            return None
        key = batch["__key__"][row] if "__key__" in batch else row
        subject = f"DecodeImage cannot decode the field {name!r} of {key!r}"
        if not isinstance(file, bytes | bytearray | memoryview):
            raise InputError(f"{subject}: it is {type(file).__name__}, and not the bytes of a file.")
        image = require("PIL.Image", "images", "Decoding pictures")
        operations = require("PIL.ImageOps", "images", "Decoding pictures")
        image.init()
        try:
            picture = image.open(io.BytesIO(file), formats=[one for one in _FORMATS if one in image.OPEN])
            picture.load()
            if self.upright:
                operations.exif_transpose(picture, in_place=True)
        except Exception as error:  # each of Pillow's readers has its own
            reason = "it is not a picture" if isinstance(error, image.UnidentifiedImageError) else error
            context.damaged(row, name, str(reason))
            return None
        # Pillow would clip deep values to 255.
        if picture.mode[0] in "IF" and (self.mode, picture.mode[:4]) != ("I;16", "I;16"):
            remedy = (
                "Pass mode='I;16'" if picture.mode[:4] == "I;16" else "Decode it with a function of your own"
            )
            raise InputError(f"{subject}: it has more than 8 bits a value. {remedy}.")
        if picture.mode[:4] != self.mode and self.mode == "I;16":
            raise InputError(f"{subject}: it is {picture.mode}, and not 16-bit grey. Pass another mode.")
        if picture.mode[:4] != self.mode:
            picture = picture.convert("RGBA") if picture.mode == "P" else picture  # or Pillow warns
            picture = picture.convert(self.mode)
        if isinstance(self.size, tuple) and picture.size != self.size[::-1]:
            picture = operations.fit(picture, self.size[::-1], image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        if self.scale:
            return pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)
        return pixels.astype(self._dtype, copy=False)


def _is_picture(name: str) -> bool:
    return codec_suffix(name.lower()) in _SUFFIXES
