"""Checks the arguments of `Writer.write_batch`, which are columns, as a whole."""

from collections.abc import Iterable, Mapping
from itertools import islice
from operator import lt
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarlake.errors import InputError
from tarlake.manifests.schema import MetaValue
from tarlake.shards import names, npy
from tarlake.shards.codecs import COPIED_BYTES
from tarlake.writers.packing.records import Intake, Record

_PLAIN_TYPES = {bool, int, float, str, NoneType}


class Batch(NamedTuple):
    """Records as columns. Each has an entry for each key: a field's is an array or a list."""

    keys: list[str]
    rises: bool  # each key is greater than the one before
    fields: dict[str, Any]
    metadata: dict[str, list[Any]]


class Block(NamedTuple):
    """An accepted batch whose fields are all small arrays of one shape each, like those of `first`."""

    keys: list[str]
    rises: bool
    first: Record
    arrays: list[NDArray[Any]]
    rows: list[NDArray[np.void]]  # of each array, with an item for each record
    metadata: dict[str, list[MetaValue]]

    @property
    def record_bytes(self) -> int:
        return sum(rows.itemsize for rows in self.rows)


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
    arrays = list(batch.fields.values())
    if not all(map(_is_regular, batch.fields, arrays)):
        return None
    places = {0}
    for column in batch.metadata.values():
        if (extremes := _extremes(column)) is None:
            return None
        places.update(extremes)
    if not names.are_plain_keys(batch.keys):
        longest = max((len(label.lower().encode()) for label in batch.fields), default=0)
        for key in batch.keys:
            names.check_key(key, longest)
    first = accept_each(intake, batch, sorted(places))[0]
    arrays = list(map(npy.as_array, arrays))
    flat = [array.reshape(len(array), -1) for array in arrays]
    rows = [array.view(f"V{array[0].nbytes}")[:, 0] for array in flat]
    metadata = {names.plain_text(name): column for name, column in batch.metadata.items()}
    return Block(batch.keys, batch.rises, first, arrays, rows, metadata)


def _is_regular(label: Any, column: Any) -> bool:
    if type(column) is not np.ndarray or column.dtype.kind not in "biufc":
        return False
    is_array = isinstance(label, str) and label.lower().rpartition(".")[2] == "npy"
    return is_array and 0 < column.nbytes <= COPIED_BYTES * len(column)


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
