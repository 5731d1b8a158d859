"""`FileDecoder`: what `DecodeAudio` and `DecodeVideo` share. It finds their fields and pads their results."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError, MissingExtraError, listing, whole_number
from tarlake.manifests.schema import LENGTH
from tarlake.media.files import Held
from tarlake.shards.names import codec_suffix
from tarlake.shards.picture_files import Undecodable, Unfit
from tarlake.sizes import format_size, parse_size
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin
from tarlake.transforms.pictures.threads import for_each_row
from tarlake.transforms.transform import Transform, Values

Keep: TypeAlias = Callable[[int], None]  # is told of decoded bytes before they are kept


class _TooLarge(InputError):
    pass


class _Budget:
    """The decoded bytes of one batch."""

    def __init__(self, most: int, remedy: str) -> None:
        self._left = most
        self._message = f"would give more than {format_size(most)} for one batch. {remedy}"
        self._lock = threading.Lock()

    def keep(self, size: int) -> None:
        with self._lock:
            self._left -= size
        if self._left < 0:
            raise _TooLarge(self._message)


@dataclass(frozen=True)
class FileDecoder(Transform):
    """Replaces each file by an array with time first, padded to the batch's longest, and `<field>_length`."""

    field: str | Sequence[str] | None = None
    _: KW_ONLY
    threads: int | None = None
    max_bytes: int | str = "4GB"

    noun: ClassVar[str]
    suffixes: ClassVar[Collection[str]]
    smaller: ClassVar[str]  # how to decode less

    def __post_init__(self) -> None:
        if isinstance(self.field, list):
            object.__setattr__(self, "field", tuple(self.field))
        if self.threads is not None:
            whole_number("threads", self.threads, 1)
        parse_size("max_bytes", self.max_bytes)

    @abstractmethod
    def decode_field(self, batch: Values, name: str, context: Context, keep: Keep) -> None:
        """Put the arrays in the place of this field."""

    @abstractmethod
    def decoded_forms(self, name: str, stored: Form) -> Forms:
        """Of what `decode_field` gives."""

    def bind(self, origin: Origin) -> Self:
        fields = origin.schema.items()
        found = [name for name, one in fields if not one.timed and self._is_own(one.extension)]
        bound = self
        if found and not self._named:
            bound = replace(self, field=tuple(found))
        if origin.certain:
            bound._fields(origin.forms)
        return bound

    def narrowed(self, given: Mapping[str, Any]) -> Self | None:
        names = tuple(name for name in self._named or filter(self._is_own, given) if name in given)
        return replace(self, field=names) if names else None

    def describe(self, forms: Forms) -> Forms:
        result = dict(forms)
        for name in self._named or filter(self._is_own, forms):
            form = forms.get(name, Form())
            if form.dtype is not None:
                raise InputError(
                    f"{type(self).__name__} needs the bytes of a file, but {name!r} is an array already. "
                    "A timed field comes decoded."
                )
            result |= self.decoded_forms(name, form._replace(padded=True))
        return result

    def apply(self, batch: Values, context: Context) -> Values:
        remedy = f"{self.smaller}, take a smaller batch, or raise its `max_bytes`."
        budget = _Budget(parse_size("max_bytes", self.max_bytes), remedy)
        for name in self._fields(batch):
            try:
                self.decode_field(batch, name, context, budget.keep)
            except _TooLarge as error:
                raise InputError(f"{type(self).__name__} {error}") from None
        return batch

    @property
    def _named(self) -> tuple[str, ...]:
        if isinstance(self.field, str):
            return (self.field,)
        return tuple(self.field or ())

    def _is_own(self, extension: str) -> bool:
        return f".{codec_suffix(extension.lower())}" in self.suffixes

    def _fields(self, present: Mapping[str, Any]) -> list[str]:
        if self._named:
            return [self._spelling(name, present) for name in self._named]
        if names := list(filter(self._is_own, present)):
            return names
        others = listing(name for name in present if not name.startswith("__"))
        raise InputError(
            f"{type(self).__name__} finds no {self.noun} file among {others}. Name its field with `field=`."
        )

    def _spelling(self, name: str, present: Mapping[str, Any]) -> str:
        """The name, or the name with a suffix, which `webdataset` leaves on it."""
        if name in present:
            return name
        for other in present:
            if other.startswith(f"{name}.") and self._is_own(other):
                return other
        raise self.missing(name, present)

    def replace_files(
        self,
        batch: Values,
        name: str,
        context: Context,
        keep: Keep,
        decode: Callable[[int, Held], NDArray[Any]],
        blank: NDArray[Any],
    ) -> None:
        """A row without a file has no length. `blank` has the dtype and shape if no row tells them."""
        files = batch[name]
        for file in files:
            if not isinstance(file, bytes | bytearray | memoryview | None):
                raise InputError(
                    f"{type(self).__name__} needs the bytes of a file in {name!r}, not {type(file).__name__}."
                )
        arrays: dict[int, NDArray[Any]] = {}

        def decode_row(row: int) -> None:
            if files[row] is not None:
                with _as_damage():
                    arrays[row] = decode(row, Held(bytes(files[row]), f".{codec_suffix(name.lower())}"))

        for_each_row(decode_row, context, name, self.threads)
        batch[name + LENGTH] = np.array([len(arrays.get(row, ())) for row in range(context.size)], np.int64)
        batch[name] = _padded(arrays, context.size, blank, keep)


def _padded(arrays: dict[int, NDArray[Any]], count: int, blank: NDArray[Any], keep: Keep) -> Any:
    """`count` rows as one array that ends in zeros, or as a list if they differ in more than their length."""
    filled = {row: array for row, array in arrays.items() if len(array)}
    if len({(array.dtype, array.shape[1:]) for array in filled.values()}) > 1:
        return [arrays.get(row) for row in range(count)]
    like = next(iter(filled.values()), blank)
    lengths = [len(array) for array in filled.values()]
    longest = max(len(blank), *lengths, 0)
    padding_rows = count * longest - sum(lengths)
    keep(padding_rows * like.itemsize * math.prod(like.shape[1:]))
    result = np.zeros((count, longest, *like.shape[1:]), like.dtype)
    for row, array in filled.items():
        result[row, : len(array)] = array
    return result


@contextmanager
def _as_damage() -> Iterator[None]:
    """What a converter would refuse, less its remedy."""
    try:
        yield
    except (MissingExtraError, Unfit, _TooLarge):
        raise
    except InputError as error:
        raise Undecodable(str(error).rpartition(". ")[0] or str(error)) from None
