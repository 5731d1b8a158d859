"""`PictureTransform`: all that the transforms of pictures share, which is all but what they draw."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, whole_number
from tarlake.hashing import hash_words
from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.shards import picture_files
from tarlake.sizes import parse_size
from tarlake.tensors import copy_to_array
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.pictures import fields
from tarlake.transforms.pictures.picture import ANY_FILE, Decoded, File, Picture, Shape
from tarlake.transforms.pictures.results import Results
from tarlake.transforms.pictures.threads import Budget, for_each_row, threads_for
from tarlake.transforms.transform import Transform, Values

# Given a row and its picture, it fills that row's result, which has all four axes of frames.
Draw: TypeAlias = Callable[[int, Picture, NDArray[Any]], None]

_FILES = (bytes, bytearray, memoryview)


@dataclass(frozen=True, kw_only=True)
class PictureTransform(Transform):
    """Replaces a field of picture files, or of uint8 pictures or clips with their channels last.

    Args:
        field: Its name. Where a batch has no `image`, that stands for whichever of `jpg`, `png` and so on
            each example has.
        optional: Whether an example with no file stays valid, as zeros. Otherwise it becomes a filler.
        threads: How many decode a batch. By default as many as torch uses, up to 8, or one for
            small pictures.
        max_bytes: The most memory for the pictures that are being decoded, and for a batch of results whose
            sizes follow those of their files.
    """

    field: str = fields.IMAGE
    optional: bool = False
    threads: int | None = None
    max_bytes: int | str = "1GB"
    _is_of_files: bool = dataclasses.field(default=False, init=False, repr=False, compare=False)

    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.uint8)

    def __post_init__(self) -> None:
        if not isinstance(self.field, str):
            raise InputError(f"{self._name} takes one `field`, not {self.field!r}. Map one for each field.")
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        parse_size("max_bytes", self.max_bytes)

    def result_sizes(self, given: Shape) -> tuple[Any, ...]:
        """The shape of an example's result. It may refuse the example with `InputError`."""
        return given.sizes

    def notes(self) -> Forms:
        """What it adds to a batch."""
        return {}

    def bind(self, origin: Origin) -> Self:
        if not origin.certain:
            return self
        stored = [origin.schema.get(name) for name in self._spellings(origin.forms)]
        bound = copy.copy(self)
        is_of_files = all(one and not one.timed and fields.is_picture(one.extension) for one in stored)
        object.__setattr__(bound, "_is_of_files", is_of_files)
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        return self if fields.spellings(self.field, given) else None

    def describe(self, forms: Forms) -> Forms | None:
        names = fields.spellings(self.field, forms)
        form = forms[names[0]] if names else Form()
        if form.dtype is not None and form.shape is not None:
            given = self._checked(form.dtype, form.shape)
        elif self._is_of_files:
            given = ANY_FILE
        else:
            return None
        sizes = self.result_sizes(given)
        if None in sizes[len(given.time) :]:
            form = form._replace(dtype=None, shape=None, changed=True)
        else:
            form = form._replace(dtype=self.dtype, shape=sizes, ragged=False, changed=True)
        others = {name: own for name, own in forms.items() if name not in names}
        return {**others, self.field: form, **self.notes()}

    def counted(self, counts: Mapping[str, int]) -> None:
        fields.warn_of_dropped(self._name, counts)

    def redrawn(self, batch: Values, context: Context, draw: Draw) -> Values:
        """The batch with each picture replaced by what `draw` makes of it."""
        names = self._spellings(batch)
        fields.gather(batch, self.field, names, context)
        column = copy_to_array(batch[self.field])
        if not self.optional and isinstance(column, list):
            fields.drop_empty(np.array([one is None for one in column], bool), names, context)
        lengths = copy_to_array(batch.get(self.field + LENGTH))
        given, common = self._examples(column, lengths)
        budget = Budget(parse_size("max_bytes", self.max_bytes), self._name)
        results = Results(context, self.dtype, self.result_sizes, common)

        def draw_row(row: int) -> None:
            value = given[row]
            if isinstance(value, _FILES):
                file = File(bytes(value))
                with budget.decoding(file.pixels):
                    file.load()
                    if not results.is_reserved:
                        budget.keep(math.prod(self.result_sizes(file.shape)) * self.dtype.itemsize)
                    draw(row, file, results.place(row, file.shape))
            elif value is not None:
                picture = Decoded(value, self._checked(value.dtype, value.shape))
                draw(row, picture, results.place(row, picture.shape))

        damaged = for_each_row(draw_row, context, self.field, self.threads or threads_for(given))
        batch[self.field] = results.finished(damaged)
        if lengths is not None:
            batch[self.field + LENGTH] = results.lengths(lengths)
        return batch

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _spellings(self, present: Mapping[str, Any]) -> list[str]:
        names = fields.spellings(self.field, present)
        if not names:
            raise self.missing(self.field, present)
        return names

    def _examples(self, column: Any, lengths: Any) -> tuple[list[Any], Shape | None]:
        """Each one's file, its array without padding rows, or None. And what is known of all their shapes."""
        common = None
        if isinstance(column, np.ndarray):
            common = self._checked(column.dtype, column.shape[1:])
            given = list(column)
            if lengths is not None and not common.time:
                given = [one[:length] for one, length in zip(column, lengths)]
                if not np.isin(lengths, (0, common.height)).all():
                    common = common._replace(height=None)
        else:
            given = [self._usable(one) for one in column]
            if all(one is None or isinstance(one, _FILES) for one in given):
                common = ANY_FILE
        return [None if isinstance(one, np.ndarray) and not one.size else one for one in given], common

    def _usable(self, value: Any) -> Any:
        value = copy_to_array(value)
        if value is None or isinstance(value, (np.ndarray, *_FILES)):
            return value
        if isinstance(value, picture_files.pillow().Image):
            return np.asarray(picture_files.as_rgb(value))
        raise InputError(
            f"{self._name} needs {self.field!r} as picture files or arrays, but it "
            f"holds {type(value).__name__}. Name the field of the pictures with `field=`."
        )

    def _checked(self, dtype: np.dtype[Any], sizes: tuple[int | None, ...]) -> Shape:
        shape = Shape.of(sizes)
        if dtype != np.uint8 or shape is None:
            raise InputError(
                f"{self._name} needs {self.field!r} as picture files, or as uint8 [H, W] or [H, W, C] with "
                f"perhaps [T] before, but it is {dtype} {format_shape(sizes)}. Move its channels last, and "
                "map `ImageTensor` after the others."
            )
        if self._is_of_files and shape.time:
            raise InputError(
                f"{self._name} needs {self.field!r} with its channels last, and decodes files itself. "
                "Take `DecodeImage` out, and end with `ImageTensor`."
            )
        return shape


def uniforms(context: Context, count: int) -> NDArray[np.float64]:
    """`count` numbers from 0 up to 1 for each row."""
    return (hash_words(context.seeds[:, None], np.arange(count)) >> np.uint64(11)) / 2.0**53
