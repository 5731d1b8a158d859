"""What each kind of picture is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tarlake.manifests.schema import MetaValue
from tarlake.markup import Html
from tarlake.preview.arrays import Array
from tarlake.preview.assets import Assets
from tarlake.shards.codecs import Codec


class Payload(Protocol):
    """The bytes of a value that is no array, such as a caption or a JPEG file."""

    @property
    def codec(self) -> Codec: ...

    def start(self, most: int) -> tuple[bytes, bool]:
        """Up to `most` bytes, and whether they are all."""

    def whole(self) -> bytes: ...


@dataclass(frozen=True)
class Subject:
    """One value of an example, from a shard or from a batch. It has an `array` or a `payload`.

    Attributes:
        rows: If the array's first axis is time, what to call each place on it.
        others: All the example's arrays by name, such as the `loss_mask` of these tokens.
        seed: For a sample of a mask on a stored value. None in a batch, which has its own masks.
    """

    name: str
    assets: Assets
    array: Array | None = None
    payload: Payload | None = None
    rows: Sequence[int] | None = None
    metadata: Mapping[str, MetaValue] = field(default_factory=dict)
    others: Mapping[str, Array] = field(default_factory=dict)
    seed: int | None = None

    @property
    def is_timed(self) -> bool:
        return self.rows is not None

    def row(self, place: int) -> int:
        """What to call a place on the array's first axis."""
        return place if self.rows is None else self.rows[place]

    def numbers(self, *ranks: int) -> Array | None:
        """The array, if it has one of these ranks and holds some numbers."""
        array = self.array
        fits = array is not None and len(array.shape) in ranks and array.dtype.kind in "biufc" and array.size
        return array if fits else None

    def beside(self, name: str) -> Array | None:
        """Another array of the example, if it has the shape of this one."""
        other = self.others.get(name)
        if other is None or self.array is None or other.shape != self.array.shape:
            return None
        return other


@dataclass(frozen=True)
class Figure:
    """One value for a terminal (`lines`), a page (`markup`) and programs (`value`, which is plain JSON).

    `notes` say what is drawn and what is left out. All but `markup` is raw text, for the printer to escape.
    """

    kind: str
    lines: Sequence[str]
    markup: Html
    notes: Sequence[str] = ()
    value: Any = None


def first_of(shown: int, total: int, noun: str) -> list[str]:
    """The note on a cut, if there is one."""
    return [f"The first {shown:,} of {total:,} {noun}."] if shown < total else []
