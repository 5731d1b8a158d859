"""Putting a robot's state and action into one form: joined from their parts, and padded to one width."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.transforms.layout import Context, Key
from tarlake.transforms.reporting import Report, Reporting
from tarlake.transforms.transform import Arrays

ACTION, FAST_TOKENS, FAST_MASK = "action", "fast_action_tokens", "fast_action_mask"

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class ComposeFields(Reporting):
    """Gives each key of `fields` by joining its parts along the last axis, with their `_is_pad`.

    A part that is one number a frame becomes one column. Without `keep_parts` the parts are removed.
    """

    fields: Mapping[str, Sequence[str]]
    keep_parts: bool = True
    _scalars: frozenset[str] = field(default=frozenset(), init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping) or not self.fields:
            raise InputError("ComposeFields takes a dict of parts, such as {'action': ['arm', 'gripper']}.")
        parts = {name: names_of(f"The parts of {name!r}", given) for name, given in self.fields.items()}
        object.__setattr__(self, "fields", parts)

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part for parts in self.fields.values() for part in parts))

    @property
    def drops(self) -> tuple[str, ...]:
        return () if self.keep_parts else tuple(part for part in self.needs if part not in self.fields)

    def bind(self, context: Context) -> Self:
        # A window of numbers looks like one vector. The statistics tell them apart.
        scalars = {name for name, stats in context.stats.items() if not np.ndim(stats["mean"])}
        bound = replace(self)
        object.__setattr__(bound, "_scalars", frozenset(scalars))
        return bound

    def gives(self, keys: Mapping[str, Key]) -> dict[str, Key]:
        check_not_encoded("ComposeFields", keys, self.fields.keys() & {ACTION})
        given = {}
        for name, parts in self.fields.items():
            own = [keys[part] for part in parts]
            joined = Key(
                padded=any(key.padded for key in own),
                optional=any(key.optional for key in own),
                parts=tuple(origin for part in parts for origin in keys[part].parts or [part]),
                normalized=" ".join(sorted({key.normalized for key in own} - {""})),
                widened=any(key.widened for key in own),
            )
            if all(key.dtype is not None and key.shape is not None for key in own):
                shapes = self._shapes(name, keys)
                widths: list[Any] = [shape[-1] for shape in shapes]
                dtypes: list[Any] = [key.dtype for key in own]
                joined = joined._replace(dtype=_common(dtypes), shape=(*shapes[0][:-1], sum(widths)))
            given[name] = joined
            if masks := [keys[part + IS_PAD] for part in parts if part + IS_PAD in keys]:
                given[name + IS_PAD] = masks[0]
        return given

    def edit(self, arrays: Arrays, report: Report) -> Arrays:
        keys = {name: Key(array.dtype, array.shape[1:]) for name, array in arrays.items()}
        given = {}
        for name, parts in self.fields.items():
            shapes: list[Any] = self._shapes(name, keys)
            columns = [arrays[part].reshape(report.size, *shape) for part, shape in zip(parts, shapes)]
            given[name] = np.concatenate(columns, -1, dtype=_common([column.dtype for column in columns]))
            # A frame is real only where every part of it is.
            if masks := [arrays[part + IS_PAD] for part in parts if part + IS_PAD in arrays]:
                given[name + IS_PAD] = np.any(masks, 0)
            if lengths := [arrays[part + LENGTH] for part in parts if part + LENGTH in arrays]:
                given[name + LENGTH] = np.min(lengths, 0)
            if lacking := [report.lacking[part] for part in parts if part in report.lacking]:
                report.lacking[name] = np.any(lacking, 0)
        return given

    def _shapes(self, name: str, keys: Mapping[str, Key]) -> list[Shape]:
        """Those of the parts, each with a last axis to join along."""
        found = {part: keys[part].shape or () for part in self.fields[name]}
        shapes = dict(found)
        for part, shape in found.items():
            if not shape or part in self._scalars or shape == keys.get(part + IS_PAD, Key()).shape:
                shapes[part] = (*shape, 1)
        rank = max(map(len, shapes.values()))
        shapes = {part: shape if len(shape) == rank else (*found[part], 1) for part, shape in shapes.items()}
        if len({shape[:-1] for shape in shapes.values()}) > 1 or any(s[-1] is None for s in shapes.values()):
            described = ", ".join(f"{part!r} {format_shape(shape)}" for part, shape in found.items())
            raise InputError(
                f"Cannot join {name!r} from {described}: the parts may differ only in the size of their last "
                "axis. Give every part the same count of rows in `windows`."
            )
        return [shapes[part] for part in self.fields[name]]


@dataclass(frozen=True)
class PadStateAndAction(Reporting):
    """Adds zeros to the last axis of whichever of `fields` are there, up to `width`. It never cuts."""

    needs_all: ClassVar[bool] = False

    width: int = 32
    fields: Sequence[str] = ("observation.state", "state", ACTION)

    def __post_init__(self) -> None:
        whole_number("width", self.width, 1)
        object.__setattr__(self, "fields", names_of("fields", self.fields))

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(self.fields)

    def gives(self, keys: Mapping[str, Key]) -> dict[str, Key]:
        given = {name: keys[name]._replace(widened=True) for name in self.fields if name in keys}
        for name, key in given.items():
            if key.shape is not None:
                given[name] = key._replace(shape=self._padded(name, key.shape, keys.get(name + IS_PAD)))
        return given

    def edit(self, arrays: Arrays, report: Report) -> Arrays:
        given = {}
        for name in filter(arrays.__contains__, self.fields):
            array, is_pad = arrays[name], arrays.get(name + IS_PAD)
            mask = None if is_pad is None else Key(is_pad.dtype, is_pad.shape[1:])
            shape: Any = self._padded(name, array.shape[1:], mask)
            array = array if array.ndim > len(shape) else array[..., None]
            given[name] = np.zeros((len(array), *shape), array.dtype)
            given[name][..., : array.shape[-1]] = array
        return given

    def _padded(self, name: str, shape: Shape, is_pad: Key | None) -> Shape:
        if not shape or (is_pad is not None and is_pad.shape == shape):  # one number a frame
            return (*shape, self.width)
        if shape[-1] is None or shape[-1] > self.width:
            raise InputError(
                f"Cannot pad {name!r} of the shape {format_shape(shape)} to the width {self.width}. Give "
                "PadStateAndAction a width that the widest robot fits in."
            )
        return (*shape[:-1], self.width)


def check_not_encoded(transform: str, keys: Mapping[str, Key], changed: Iterable[str]) -> None:
    """Refuse to change the action, or a part of it, once it has been turned into tokens."""
    late = [name for name in changed if name in (ACTION, *keys.get(ACTION, Key()).parts)]
    if late and FAST_TOKENS in keys:
        raise InputError(
            f"{transform} comes after FastActionEncode, so the tokens would be those of {listing(late)} "
            "without it. The order is Normalize and ComposeFields, FastActionEncode, PadStateAndAction."
        )


def names_of(what: str, given: Any) -> tuple[str, ...]:
    """One field's name or several, as a tuple."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} must be the names of fields, such as ['action'], not {given!r:.80}.")
    return names


def _common(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """A gripper's whole numbers do not turn float32 joints into float64."""
    return np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))
