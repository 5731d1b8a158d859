"""Joining the batches of a mix's sources into one, whose keys are those of all sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.schema import LENGTH, format_shape
from tarlake.readers.batches.stages import Batch, check_whole
from tarlake.runs import Ints
from tarlake.tensors import is_tensor, to_array
from tarlake.transforms.layout import Key, Layout

SOURCE = "__source__"


@dataclass(frozen=True)
class Merger:
    """`keys` has every column, those of lengths and those with '__' too."""

    keys: dict[str, Key]

    @classmethod
    def of(cls, samples: dict[int, tuple[Layout, Batch]]) -> Self:
        """From a batch of each source, by its place. Raises `InputError` if they cannot be stacked."""
        keys: dict[str, Key] = {}
        origins: dict[str, int] = {}
        for at, (layout, batch) in samples.items():
            check_whole(batch)
            for name, column in batch.columns.items():
                key = _describe(at, name, to_array(column), layout.keys.get(name, Key()), batch)
                keys[name] = _common(name, keys.get(name, key), key, (origins.setdefault(name, at), at))
        return cls(keys | {SOURCE: Key(np.dtype(np.int64), ())})

    @property
    def layout(self) -> Layout:
        lengths = {name + LENGTH for name, key in self.keys.items() if key.padded}
        return Layout(
            {name: key for name, key in self.keys.items() if name[:2] != "__" and name not in lengths}
        )

    def merge(self, parts: Sequence[tuple[int, Ints, Batch]]) -> Batch:
        """Each part is a source, the places of its examples in the result, and its batch."""
        count = sum(len(places) for _, places, _ in parts)
        merged = Batch({}, np.empty(count, np.uint64), {}, any(batch.has_filler for _, _, batch in parts))
        given: dict[str, list[tuple[Ints, Any]]] = {name: [] for name in self.keys}
        for at, places, batch in parts:
            check_whole(batch)
            merged.seeds[places] = batch.seeds
            merged.skips += batch.skips
            merged.reports += batch.reports
            lacking = batch.lacking | dict.fromkeys(self.keys.keys() - {*batch.columns, SOURCE}, np.True_)
            for name, rows in lacking.items():
                merged.lacking.setdefault(name, np.zeros(count, bool))[places] = rows
            for name, absent in batch.absent.items():
                merged.absent.setdefault(name, np.zeros(count, bool))[places] = absent
            for name, column in {**batch.columns, SOURCE: np.full(len(places), at)}.items():
                key, column = self.keys.get(name), to_array(column)
                if key is None or not _fits(column, key, len(places)):
                    raise InputError(
                        f"Source {at} of the mix gave {name!r} in a form that it did not have when the mix "
                        f"was built, near {batch.columns['__key__'][0]!r}. Give every example the same keys "
                        "and shapes."
                    )
                given[name].append((places, column))
                if (
                    key.padded and name + LENGTH not in batch.columns
                ):  # another source pads it, and this one is full
                    given[name + LENGTH].append((places, np.full(len(places), np.shape(column[0])[:1] or 1)))
        merged.columns = {name: _stack(key, given[name], count) for name, key in self.keys.items()}
        return merged


def _describe(source: int, name: str, column: Any, declared: Key, batch: Batch) -> Key:
    if is_tensor(column) or not isinstance(column, np.ndarray | Sequence) or _count(column) != 2:
        raise InputError(
            f"Cannot mix {name!r} of source {source}: it is not a list, or an array of a NumPy dtype, with "
            "an entry for each example. Map what gives it over the mix instead."
        )
    key = declared._replace(padded=declared.padded and name + LENGTH in batch.columns)
    if not isinstance(column, np.ndarray):
        return key._replace(dtype=None, shape=None)
    shape = column.shape[1:]
    free = declared.shape if declared.shape is not None and len(declared.shape) == len(shape) else shape
    return key._replace(
        dtype=column.dtype, shape=tuple(None if a is None else b for a, b in zip(free, shape))
    )


def _common(name: str, old: Key, new: Key, sources: tuple[int, int]) -> Key:
    either: list[Any] = [a or b for a, b in zip(old[2:], new[2:])]
    flags = Key(None, None, *either)
    if old.dtype is None and new.dtype is None:
        return flags
    if old.dtype is not None and new.dtype is not None and old.shape is not None and new.shape is not None:
        axes = list(zip(old.shape, new.shape))
        wider = new.dtype if np.can_cast(old.dtype, new.dtype) else old.dtype
        alike = (old.dtype.kind == new.dtype.kind) or {old.dtype.kind, new.dtype.kind} == {"i", "u"}
        stackable = len(old.shape) == len(new.shape) and all(a == b or None in (a, b) for a, b in axes)
        if stackable and alike and np.can_cast(new.dtype, wider):
            return flags._replace(dtype=wider, shape=tuple(a if a == b else None for a, b in axes))
    forms = [
        "a list" if key.shape is None else f"{key.dtype} {format_shape(key.shape)}" for key in (old, new)
    ]
    raise InputError(
        f"Cannot mix {name!r}: it is {forms[0]} in source {sources[0]}, but {forms[1]} in source "
        f"{sources[1]}, and these cannot be stacked. Map the sources to one shape and dtype, or leave it "
        "out with `select`."
    )


def _fits(column: Any, key: Key, count: int) -> bool:
    if key.dtype is None or key.shape is None:
        return len(column) == count
    return (
        isinstance(column, np.ndarray)
        and column.ndim == len(key.shape) + 1
        and all(size in (None, found) for size, found in zip((count, *key.shape), column.shape))
        and (column.dtype == key.dtype or np.can_cast(column.dtype, key.dtype))
    )


def _stack(key: Key, given: list[tuple[Ints, Any]], count: int) -> Any:
    if key.shape is None:
        values = [None] * count
        for places, column in given:
            for place, value in zip(places.tolist(), column):
                values[place] = value
        return values
    shape = [
        max((column.shape[axis] for _, column in given), default=0) if size is None else size
        for axis, size in enumerate(key.shape, 1)
    ]
    stacked = np.zeros((count, *shape), key.dtype)
    for places, column in given:
        corner: Any = (places, *map(slice, column.shape[1:]))
        stacked[corner] = column
    return stacked


def _count(column: Any) -> int:
    return len(column) if getattr(column, "ndim", 1) else 0
