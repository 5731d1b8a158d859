"""Checks the arguments of `Writer.write_batch`, which are columns, as a whole."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import attrgetter, lt
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import MetaValue
from tarlake.runs import Ints, boundaries, ints
from tarlake.shards import names, npy
from tarlake.shards.codecs import COPIED_BYTES, Encoded
from tarlake.writers.packing.records import Intake, Record

_PLAIN_TYPES = {bool, int, float, str, NoneType}


class Batch(NamedTuple):
    """Records as columns. Each has an entry for each key: a field's is an array or a list."""

    keys: list[str]
    rises: bool  # each key is greater than the one before
    fields: dict[str, Any]
    metadata: dict[str, list[Any]]


class Column(NamedTuple):
    """Small arrays of numbers, end to end in `data`. Each is from one of the `starts` to the next."""

    dtype: np.dtype[Any]
    data: memoryview
    starts: Ints
    shapes: list[tuple[int, ...]]
    bodies: list[bytes] | None  # each one's bytes, unless all have one shape

    def payloads(self, start: int, stop: int) -> list[bytes]:
        if self.bodies is not None:
            return self.bodies[start:stop]
        payloads: list[bytes] = np.frombuffer(self.data, f"V{self.starts[1]}")[start:stop].tolist()
        return payloads


@dataclass(frozen=True, eq=False)
class Block:
    """Accepted records that have the fields of `first`, all small arrays.

    The fields are `given` as columns. Records that were stored have `stacks` instead: for each field, an item
    for each record, with the dtype and the shape that it has in `first`.
    """

    keys: list[str]
    rises: bool
    first: Record
    given: list[Column]
    stacks: list[NDArray[np.void]]
    metadata: dict[str, list[MetaValue]]

    @cached_property
    def columns(self) -> list[Column]:
        return self.given or list(map(_of_stack, self.stacks, self.first.payloads))

    @cached_property
    def starts(self) -> Ints:
        """The sums of the columns'."""
        return ints(np.sum([column.starts for column in self.columns], axis=0))

    @cached_property
    def rows(self) -> list[int]:
        for slot, column in zip(self.first.slots, self.columns):
            if slot.timed:
                return [shape[0] for shape in column.shapes]
        return [0] * len(self.keys)


def batch_of(keys: Any, fields: Any, meta: Any, tag: str = "") -> Batch:
    """Refuse arguments that are not columns of one length. `tag` ends every key."""
    listed = _listed("keys", keys)
    if set(map(type, listed)) - {str}:
        for key in listed:
            names.check_key(key, 0)
        listed = list(map(names.plain_text, listed))
    if tag:
        listed = [key + tag for key in listed]
    if not isinstance(fields, Mapping) or not isinstance(meta, Mapping | None):
        raise InputError("The fields and the metadata of a batch must be dicts, such as {'x.npy': array}.")
    columns = {label: _field_column(label, values) for label, values in fields.items()}
    metadata = {name: _listed(name, values) for name, values in (meta or {}).items()}
    for name, column in [*columns.items(), *metadata.items()]:
        if len(column) != len(listed):
            raise InputError(
                f"The batch has {len(listed):,} keys, but {len(column):,} entries in {name!r}. "
                "Give each field and each metadata column one entry for each key."
            )
    return Batch(listed, all(map(lt, listed, islice(listed, 1, None))), columns, metadata)


def accept_each(intake: Intake, batch: Batch, places: Iterable[int]) -> list[Record]:
    """The records at these places."""
    fields = batch.fields.items()
    metadata = batch.metadata.items()
    return [
        intake.accept(
            batch.keys[at],
            {label: column[at] for label, column in fields},
            {name: column[at] for name, column in metadata},
            None,
        )
        for at in places
    ]


def accept_block(intake: Intake, batch: Batch) -> Block | None:
    """Accept the batch through the few records that stand for all, if its columns are that regular."""
    columns = [column for column in map(_column, batch.fields, batch.fields.values()) if column is not None]
    if len(columns) < len(batch.fields):
        return None
    places = {0}
    if varying := [column.shapes for column in columns if column.bodies is not None]:
        places.update({shapes: at for at, shapes in enumerate(zip(*varying))}.values())
    for values in batch.metadata.values():
        if (extremes := _extremes(values)) is None:
            return None
        places.update(extremes)
    if not names.are_plain_keys(batch.keys):
        longest = max((len(label.lower().encode()) for label in batch.fields), default=0)
        for key in batch.keys:
            names.check_key(key, longest)
    first = accept_each(intake, batch, sorted(places))[0]
    metadata = {names.plain_text(name): values for name, values in batch.metadata.items()}
    return Block(batch.keys, batch.rises, first, columns, [], metadata)


def _of_stack(stack: NDArray[np.void], like: Encoded) -> Column:
    assert like.dtype is not None
    assert like.shape is not None
    starts = np.arange(len(stack) + 1) * stack.itemsize
    return Column(like.dtype, stack.view(np.uint8).data, starts, [like.shape] * len(stack), None)


def _column(label: Any, values: Any) -> Column | None:
    """None unless these are the arrays of an `npy`: of one dtype of numbers, and neither empty nor large."""
    if not isinstance(label, str) or label.lower().rpartition(".")[2] != "npy":
        return None
    count = len(values)
    if type(values) is np.ndarray:
        if values.dtype.kind not in "biufc" or not 0 < values.nbytes <= COPIED_BYTES * count:
            return None
        array = npy.as_array(values)
        starts = np.arange(count + 1) * (array.nbytes // count)
        return Column(array.dtype, array.ravel().view(np.uint8).data, starts, [array.shape[1:]] * count, None)
    if set(map(type, values)) != {np.ndarray}:
        return None
    dtype, *others = set(map(attrgetter("dtype"), values))
    sizes = np.fromiter(map(attrgetter("nbytes"), values), np.int64, count)
    if others or dtype not in npy.NUMBERS or not 0 < sizes.min() <= sizes.max() <= COPIED_BYTES:
        return None
    bodies = list(map(np.ndarray.tobytes, values))
    shapes = list(map(attrgetter("shape"), values))
    return Column(dtype, memoryview(b"".join(bodies)), boundaries(sizes), shapes, bodies)


def _extremes(column: list[Any]) -> list[int] | None:
    """The places of values that tell all that the schema needs of this metadata, if it is of plain values."""
    kinds = set(map(type, column))
    if not kinds <= _PLAIN_TYPES:
        return None
    places = []
    types = list(map(type, column)) if len(kinds) > 1 else [*kinds]
    for kind in kinds:
        own: list[Any] = [value for value in column if type(value) is kind] if len(kinds) > 1 else column
        places.append(types.index(kind))
        if kind is int:
            places += [column.index(min(own)), column.index(max(own))]
        if kind is str and not _is_unicode("".join(own)):
            return None
    return places


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _field_column(label: Any, values: Any) -> Any:
    if hasattr(values, "detach") and values.ndim:
        try:
            return npy.as_array(values)
        except InputError as error:
            raise InputError(f"The field {label!r} {error}.") from None
    if type(values) is np.ndarray and values.ndim:
        return values
    _check_column(label, values)
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def _listed(name: Any, values: Any) -> list[Any]:
    """Python's own values, where that loses nothing."""
    _check_column(name, values)
    if type(values) is np.ndarray and values.dtype.kind in "biufUT":
        return list(values.tolist())
    return list(values.to_pylist() if hasattr(values, "to_pylist") else values)


def _check_column(name: Any, values: Any) -> None:
    is_one_value = isinstance(values, str | bytes | bytearray | memoryview) or getattr(values, "ndim", 1) == 0
    if is_one_value or isinstance(values, Mapping | set) or not isinstance(values, Iterable):
        raise InputError(
            f"{name!r} is {values!r:.80} in a batch. Pass a list or an array, with one entry for each record."
        )
