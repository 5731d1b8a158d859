"""`DecodeImage`: picture files as whole tensors, in any of several modes. Needs the `images` extra."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, listing, whole_number
from tarlake.extras import require
from tarlake.manifests.schema import LENGTH
from tarlake.shards import picture_files
from tarlake.sizes import parse_size
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.pictures import arguments, fields
from tarlake.transforms.pictures.threads import Budget, for_each_row, threads_for
from tarlake.transforms.transform import Transform, Values

_CHANNELS = {"L": 1, "RGB": 3, "RGBA": 4, "I;16": 1}


@dataclass(frozen=True)
class DecodeImage(Transform):
    """Replaces the bytes of a picture by its pixels, `[C, H, W]`.

    A batch is one tensor if its pictures have one size, as they do with `size`, and otherwise a list.

    Args:
        field: By default every field whose extension is that of a picture. Optional ones that differ only in
            their format, as `jpg` and `png` do, become one, as for the other transforms of pictures.
        size: A side, or `(height, width)`. A picture is scaled to cover it, and its centre is kept.
        mode: `RGB`, `RGBA`, `L` for grey, or `I;16` for 16-bit grey such as depth, which gives uint16.
        scale: Whether to give float32 from 0 to 1 in place of whole numbers.
        upright: Whether to turn a picture as its EXIF tag says. Without it, pixels come as they are stored.
        optional: Whether an example with none of the pictures stays valid. Otherwise it becomes a filler.
        threads: How many decode a batch. By default as many as torch uses, up to 8, or one for
            small pictures.
        max_bytes: The most memory for the pictures that are being decoded, and without `size` for a batch.
    """

    field: str | Sequence[str] | None = None
    size: int | Sequence[int] | None = None
    mode: str = "RGB"
    scale: bool = False
    upright: bool = True
    optional: bool = False
    threads: int | None = None
    max_bytes: int | str = "1GB"

    def __post_init__(self) -> None:
        if self.mode not in _CHANNELS:
            raise InputError(f"DecodeImage has no mode {self.mode!r}. Use one of {listing(_CHANNELS)}.")
        if self.size is not None:
            object.__setattr__(self, "size", arguments.sides(self.size))
        if isinstance(self.field, list):
            object.__setattr__(self, "field", tuple(self.field))
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        parse_size("max_bytes", self.max_bytes)

    @property
    def _named(self) -> tuple[str, ...]:
        return (self.field,) if isinstance(self.field, str) else tuple(self.field or ())

    def bind(self, origin: Origin) -> Self:
        stored = origin.schema.items()
        found = [name for name, one in stored if not one.timed and fields.is_picture(one.extension)]
        found = found or _by_name(origin.forms)
        bound = self
        if found and not self._named:
            bound = replace(self, field=_with_formats_joined(found, origin.forms))
        if origin.certain:
            bound._fields(origin.forms)
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        wanted = self._named or _by_name(given)
        names = tuple(name for name in wanted if fields.spellings(name, given))
        return replace(self, field=names) if names else None

    def describe(self, forms: Forms) -> Forms:
        shape = (_CHANNELS[self.mode], *self.size) if isinstance(self.size, tuple) else None
        after = dict(forms)
        for field in self._named or _by_name(forms):
            spellings = fields.spellings(field, forms) or [field]
            name = _result_name(field, spellings)
            form = forms.get(spellings[0], Form())
            if form.dtype is not None:
                raise InputError(f"DecodeImage needs the bytes of a file, but {name!r} is an array already.")
            after = {other: own for other, own in after.items() if other == name or other not in spellings}
            after[name] = form._replace(dtype=self._dtype if shape else None, shape=shape)
        return after

    def counted(self, counts: Mapping[str, int]) -> None:
        fields.warn_of_dropped("DecodeImage", counts)

    def apply(self, batch: Values, context: Context) -> Values:
        found = self._fields(batch)
        for name, spellings in found.items():
            fields.gather(batch, name, spellings, context)
        if not self.optional:
            is_empty = np.all([[file is None for file in batch[name]] for name in found], axis=0)
            fields.drop_empty(is_empty, [one for spellings in found.values() for one in spellings], context)
        budget = Budget(parse_size("max_bytes", self.max_bytes), "DecodeImage")
        for name in found:
            self._decode(batch, name, context, budget)
        return batch

    @property
    def _dtype(self) -> Any:
        return np.dtype(np.float32 if self.scale else np.uint16 if self.mode == "I;16" else np.uint8)

    def _fields(self, present: Mapping[str, Any]) -> dict[str, list[str]]:
        """The name of each field that it gives, and those that it is made of."""
        found = {}
        for name in self._named or _by_name(present):
            spellings = fields.spellings(name, present)
            if not spellings:
                raise self.missing(name, present)
            found[_result_name(name, spellings)] = spellings
        if found:
            return found
        others = listing(name for name in present if not name.startswith("__"))
        raise InputError(f"DecodeImage finds no picture among {others}. Name its field with `field=`.")

    def _decode(self, batch: Values, name: str, context: Context, budget: Budget) -> None:
        files = batch[name]
        pictures: list[NDArray[Any] | None] = [None] * context.size

        def decode_row(row: int) -> None:
            file = files[row]
            if file is None:
                return
            subject = f"DecodeImage cannot decode the field {name!r} of {context.name(row)}"
            if not isinstance(file, bytes | bytearray | memoryview):
                raise InputError(f"{subject}: it is {type(file).__name__}, and not the bytes of a file.")
            picture = picture_files.opened(file)
            if self.size is None:
                budget.keep(math.prod(picture.size) * _CHANNELS[self.mode] * self._dtype.itemsize)
            with budget.decoding(math.prod(picture.size)):
                pictures[row] = self._pixels(picture, subject)

        damaged = for_each_row(decode_row, context, name, self.threads or threads_for(files))
        if name + LENGTH in batch:  # as for any array, the size of its first axis
            batch[name + LENGTH] = np.array([0 if one is None else len(one) for one in pictures])
        readable = next((one for one in pictures if one is not None), None)
        for row in damaged:  # a filler is a copy of a readable example
            pictures[row] = readable
        batch[name] = self._stacked(pictures)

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

    def _pixels(self, picture: Any, subject: str) -> NDArray[Any]:
        picture_files.load(picture)
        if self.upright:
            picture = picture_files.turned(picture, picture_files.orientation(picture))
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
            operations = require("PIL.ImageOps", "images", "Decoding pictures")
            picture = operations.fit(picture, self.size[::-1], picture_files.pillow().Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        if self.scale:
            return pixels.astype(np.float32) / np.float32(np.iinfo(pixels.dtype).max)
        return pixels.astype(self._dtype, copy=False)


def _by_name(present: Mapping[str, Any]) -> list[str]:
    """The fields that are named for a picture's suffix, or else `image`."""
    return list(filter(fields.is_picture, present)) or fields.spellings(fields.IMAGE, present)


def _result_name(field: str, spellings: list[str]) -> str:
    """A field that `webdataset` names with its suffix keeps that name."""
    return spellings[0] if len(spellings) == 1 and "." in spellings[0] else field


def _with_formats_joined(names: list[str], forms: Forms) -> tuple[str, ...]:
    """With one name for the optional fields that differ only in their format."""
    formats = [name for name in names if fields.is_picture(name) and forms.get(name, Form()).optional]
    counts = Counter(map(fields.common_name, formats))
    joined: dict[str, str] = {}
    for common, count in counts.items():
        spellings = fields.spellings(common, forms)
        if count > 1 and len(spellings) == count:
            joined |= dict.fromkeys(spellings, common)
    return tuple(dict.fromkeys(joined.get(name, name) for name in names))
