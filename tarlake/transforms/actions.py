"""Putting a robot's state and action into one form: joined from their parts, and padded to one width."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.tensors import like
from tarlake.transforms.context import Context
from tarlake.transforms.layout import Form, Forms, Origin, forms_of
from tarlake.transforms.transform import Transform, Values

ACTION, FAST_TOKENS, FAST_MASK = "action", "fast_action_tokens", "fast_action_mask"

DIM_MASK = "_dim_mask"

_FLOATS = ("float16", "float32", "float64")

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class ComposeFields(Transform):
    """Gives each name of `fields` by joining its parts along the last axis, with their `_is_pad`.

    A part that is one number a frame becomes one column. Without `keep_parts` the parts are removed.
    """

    fields: Mapping[str, Sequence[str]]
    keep_parts: bool = True
    _scalars: frozenset[str] = field(default=frozenset(), init=False, repr=False)
    _forms: Forms = field(default_factory=dict, init=False, repr=False, compare=False)  # of what it gets

    needs_arrays = True

    def __post_init__(self) -> None:
        if not isinstance(self.fields, Mapping) or not self.fields:
            raise InputError("ComposeFields takes a dict of parts, such as {'action': ['arm', 'gripper']}.")
        parts = {name: names_of(f"The parts of {name!r}", given) for name, given in self.fields.items()}
        object.__setattr__(self, "fields", parts)

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part for parts in self.fields.values() for part in parts))

    @property
    def _dropped(self) -> tuple[str, ...]:
        return () if self.keep_parts else tuple(part for part in self.needs if part not in self.fields)

    def bind(self, origin: Origin) -> Self:
        # A window of numbers looks like one vector. The statistics tell them apart.
        scalars = {name for name, stats in origin.stats.items() if not np.ndim(stats["mean"])}
        bound = replace(self)
        object.__setattr__(bound, "_scalars", frozenset(scalars))
        object.__setattr__(bound, "_forms", origin.forms if origin.certain else {})
        return bound

    def narrowed(self, given: Mapping[str, Any], among: Iterable[str] | None = None) -> Self | None:
        """For those of its fields, or of `among`, whose parts are all there."""
        names = self.fields if among is None else among
        fields = {name: self.fields[name] for name in names if given.keys() >= set(self.fields[name])}
        narrowed = copy.copy(self)
        object.__setattr__(narrowed, "fields", fields)
        return narrowed if fields else None

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch or an example with each joined field cut into its parts again."""
        result = {name: value for name, value in batch.items() if name not in self.fields}
        for name in filter(batch.__contains__, self.fields):
            parts = self.fields[name]
            _check_bound(self, self._forms, parts)
            shapes: list[Any] = self._shapes(name, self._forms)
            edges = np.cumsum([shape[-1] for shape in shapes])
            joined = self.numbers(name, batch[name])
            if joined.shape[-1:] != (edges[-1],):
                raise InputError(
                    f"{name!r} is {format_shape(joined.shape)}, but its parts are {edges[-1]} wide."
                )
            for part, shape, values in zip(parts, shapes, np.split(joined, edges[:-1], -1)):
                is_column = shape != self._forms[part].shape
                result[part] = like(values[..., 0] if is_column else values, batch[name])
        return result

    def describe(self, forms: Forms) -> Forms:
        check_not_encoded("ComposeFields", forms, self.fields.keys() & {ACTION})
        given = {}
        for name, parts in self.fields.items():
            own = [forms[part] for part in parts]
            joined = Form(
                padded=any(form.padded for form in own),
                optional=any(form.optional for form in own),
                joined=tuple(first for part in parts for first in forms[part].joined or [part]),
                normalized=" ".join(sorted({form.normalized for form in own} - {""})),
                widened=any(form.widened for form in own),
                offsets=own[0].offsets if all(form.offsets == own[0].offsets for form in own) else (),
                changed=any(form.changed for form in own),
            )
            if all(form.dtype is not None and form.shape is not None for form in own):
                shapes = self._shapes(name, forms)
                widths: list[Any] = [shape[-1] for shape in shapes]
                dtypes: list[Any] = [form.dtype for form in own]
                joined = joined._replace(dtype=_common(dtypes), shape=(*shapes[0][:-1], sum(widths)))
            given[name] = joined
            if masks := [forms[part + IS_PAD] for part in parts if part + IS_PAD in forms]:
                given[name + IS_PAD] = masks[0]
        return without({**forms, **given}, self._dropped)

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.needs)
        forms = forms_of(arrays)
        given = {}
        for name, parts in self.fields.items():
            shapes: list[Any] = self._shapes(name, forms)
            columns = [arrays[part].reshape(context.size, *shape) for part, shape in zip(parts, shapes)]
            given[name] = np.concatenate(columns, -1, dtype=_common([column.dtype for column in columns]))
            # A frame is real only where every part of it is.
            if masks := [arrays[part + IS_PAD] for part in parts if part + IS_PAD in arrays]:
                given[name + IS_PAD] = np.any(masks, 0)
            if lengths := [arrays[part + LENGTH] for part in parts if part + LENGTH in arrays]:
                given[name + LENGTH] = np.min(lengths, 0)
            if lacking := [context.lacking[part] for part in parts if part in context.lacking]:
                context.lacking[name] = np.any(lacking, 0)
        return without(batch | given, self._dropped)

    def _shapes(self, name: str, forms: Forms) -> list[Shape]:
        """Those of the parts, each with a last axis to join along."""
        found = {part: forms[part].shape or () for part in self.fields[name]}
        shapes = dict(found)
        for part, shape in found.items():
            if not shape or part in self._scalars or shape == forms.get(part + IS_PAD, Form()).shape:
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
class PadStateAndAction(Transform):
    """Adds zeros to the last axis of whichever of `fields` are there, up to `width`. It never cuts.

    Args:
        dtype: What to cast them to, such as `"float32"`, so that one float64 robot does not widen a mix.
        masks: Whether to add `<field>_dim_mask`, `[width]`, which is true for the robot's own dimensions.
    """

    width: int = 32
    fields: Sequence[str] = ("observation.state", "state", ACTION)
    dtype: str | None = None
    masks: bool = False
    _forms: Forms = field(default_factory=dict, init=False, repr=False, compare=False)  # of what it gets

    def __post_init__(self) -> None:
        whole_number("width", self.width, 1)
        object.__setattr__(self, "fields", names_of("fields", self.fields))
        if self.dtype is not None:
            given: Any = self.dtype
            names = [name for name in _FLOATS if given in (name, np.dtype(name).type)]
            if not names:
                raise InputError(f"dtype is {self.dtype!r}. Pass one of {listing(_FLOATS)}.")
            object.__setattr__(self, "dtype", names[0])

    def bind(self, origin: Origin) -> Self:
        bound = replace(self)
        object.__setattr__(bound, "_forms", origin.forms if origin.certain else {})
        return bound

    def describe(self, forms: Forms) -> Forms:
        given = {}
        for name in filter(forms.__contains__, self.fields):
            form = forms[name]._replace(widened=True)
            if form.shape is not None:
                form = form._replace(shape=self._padded(name, form.shape, forms.get(name + IS_PAD)))
            if form.dtype is not None and self.dtype is not None:
                form = form._replace(dtype=np.dtype(self.dtype))
            given[name] = form
            if self.masks:
                given[name + DIM_MASK] = Form(np.dtype(bool), (self.width,))
        return {**forms, **given}

    def apply(self, batch: Values, context: Context) -> Values:
        arrays = self.arrays(batch, self.fields)
        given = {}
        for name in filter(arrays.__contains__, self.fields):
            array = arrays[name]
            is_pad = arrays.get(name + IS_PAD)
            mask = None if is_pad is None else Form(is_pad.dtype, is_pad.shape[1:])
            shape: Any = self._padded(name, array.shape[1:], mask)
            if array.ndim == len(shape):
                array = array[..., None]
            given[name] = np.zeros((len(array), *shape), self.dtype or array.dtype)
            given[name][..., : array.shape[-1]] = array
            if self.masks:
                is_own = np.arange(self.width) < array.shape[-1]
                given[name + DIM_MASK] = is_own & context.present(name)[:, None]
        return batch | given

    def inverse(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """A batch or an example with these fields cut back to the robot's own widths."""
        result = {name: value for name, value in batch.items() if name not in self._dim_masks}
        for name in filter(batch.__contains__, self.fields):
            _check_bound(self, self._forms, [name])
            shape: Any = self._forms[name].shape
            values = self.numbers(name, batch[name])
            if len(self._padded(name, shape, self._forms.get(name + IS_PAD))) > len(shape):
                values = values[..., 0]
            else:
                values = values[..., : shape[-1]]
            result[name] = like(values.copy(), batch[name])
        return result

    @property
    def _dim_masks(self) -> list[str]:
        return [name + DIM_MASK for name in self.fields if self.masks]

    def _padded(self, name: str, shape: Shape, is_pad: Form | None) -> Shape:
        if not shape or (is_pad is not None and is_pad.shape == shape):  # one number a frame
            return (*shape, self.width)
        if shape[-1] is None or shape[-1] > self.width:
            raise InputError(
                f"Cannot pad {name!r} of the shape {format_shape(shape)} to the width {self.width}. Give "
                "PadStateAndAction a width that the widest robot fits in."
            )
        return (*shape[:-1], self.width)


def _check_bound(transform: Transform, forms: Forms, names: Iterable[str]) -> None:
    if unknown := [name for name in names if forms.get(name, Form()).shape is None]:
        raise InputError(
            f"{type(transform).__name__} does not know how wide {listing(unknown)} was, so it cannot be "
            "undone. Use the `inverse` of what `T.load` gives, on fields that its stream had."
        )


def check_not_encoded(transform: str, forms: Forms, changed: Iterable[str]) -> None:
    """Refuse to change the action, or a part of it, once it has been turned into tokens."""
    late = [name for name in changed if name in (ACTION, *forms.get(ACTION, Form()).joined)]
    if late and FAST_TOKENS in forms:
        raise InputError(
            f"{transform} comes after FastActionEncode, so the tokens would be those of {listing(late)} "
            "without it. The order is Normalize and ComposeFields, FastActionEncode, PadStateAndAction."
        )


def without(batch: Mapping[str, Any], fields: Iterable[str]) -> dict[str, Any]:
    """Less these fields, with their `_length` and `_is_pad`."""
    dropped = {name + end for name in fields for end in ("", LENGTH, IS_PAD)}
    return {name: value for name, value in batch.items() if name not in dropped}


def names_of(what: str, given: Any) -> tuple[str, ...]:
    """One field's name or several, as a tuple."""
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} must be the names of fields, such as ['action'], not {given!r:.80}.")
    return names


def _common(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """A gripper's whole numbers do not turn float32 joints into float64."""
    return np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))
