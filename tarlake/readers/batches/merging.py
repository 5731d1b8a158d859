"""Joining the batches of a mix's sources into one, whose fields are those of all sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.schema import IS_PAD, LENGTH, format_shape
from tarlake.readers.batches.batch import Batch
from tarlake.readers.batches.collate import forms_in
from tarlake.readers.batches.stages import check_whole
from tarlake.readers.batches.texts import Texts
from tarlake.runs import Ints
from tarlake.tensors import is_tensor, to_array
from tarlake.transforms.layout import Form, Layout

SOURCE = "__source__"
_MASKS = ("_loss_mask", "_attention_mask")


@dataclass(frozen=True)
class Merger:
    """Stacks the batches of a mix's sources. `forms` has every name, also of lengths and with '__'."""

    forms: dict[str, Form]

    @classmethod
    def of(cls, samples: dict[int, tuple[Layout, Batch]]) -> Self:
        """From a batch of each source, by its place. Raises `InputError` if they cannot be stacked."""
        forms: dict[str, Form] = {}
        origins: dict[str, int] = {}
        for at, (layout, batch) in samples.items():
            check_whole(batch)
            for name, column in batch.values.items():
                form = _describe(at, name, to_array(column), forms_in(batch, layout).get(name, Form()), batch)
                if not form.masks:
                    form = form._replace(masks=_masked_by(name, batch.values))
                forms[name] = _common(name, forms.get(name, form), form, (origins.setdefault(name, at), at))
        for name, form in forms.items():
            if name + IS_PAD in forms and _varies(form):
                forms[name + IS_PAD] = forms[name + IS_PAD]._replace(shape=(None,))
        return cls(forms | {SOURCE: Form(np.dtype(np.int64), ())})

    @property
    def layout(self) -> Layout:
        lengths = {name + LENGTH for name, form in self.forms.items() if form.padded}
        return Layout(
            {name: form for name, form in self.forms.items() if name[:2] != "__" and name not in lengths}
        )

    def merge(self, batches: Sequence[tuple[int, Ints, Batch]]) -> Batch:
        """Each comes with its source, and the places of its examples in the result."""
        count = sum(len(places) for _, places, _ in batches)
        merged = Batch({}, seeds=np.empty(count, np.uint64), max_skipped=np.empty(count, np.int64))
        given: dict[str, list[tuple[Ints, Any]]] = {name: [] for name in self.forms}
        for at, places, batch in batches:
            check_whole(batch)
            merged.seeds[places] = batch.seeds
            merged.max_skipped[places] = batch.max_skipped
            merged.memory = batch.memory
            merged.skips += batch.skips
            merged.counted += batch.counted
            self._add_masks(batch)
            lacking = batch.lacking | dict.fromkeys(self.forms.keys() - {*batch.values, SOURCE}, np.True_)
            for name, rows in lacking.items():
                merged.lacking.setdefault(name, np.zeros(count, bool))[places] = rows
            for name, absent in batch.absent.items():
                merged.absent.setdefault(name, np.zeros(count, bool))[places] = absent
            for name, column in {**batch.values, SOURCE: np.full(len(places), at)}.items():
                form = self.forms.get(name)
                column = to_array(column)
                if form is None or not _fits(column, form, len(places)):
                    raise InputError(
                        f"Source {at} of the mix gave {name!r} in a form that it did not have when the mix "
                        f"was built, near {batch.values['__key__'][0]!r}. Give every example the same names "
                        "and shapes."
                    )
                given[name].append((places, column))
                if form.padded and name + LENGTH not in batch.values:  # only another source pads it
                    given[name + LENGTH].append((places, np.full(len(places), np.shape(column[0])[:1] or 1)))
        merged.values = {name: _stack(form, given[name], count) for name, form in self.forms.items()}
        self._widen_pad_masks(merged.values)
        if "__keys__" in self.forms:
            _number_unpacked(merged)
        merged.values["__key__"] = Texts(merged.values["__key__"])
        if not merged.values["__valid__"].all():
            merged.valid = merged.values["__valid__"].copy()
        return merged

    def _widen_pad_masks(self, values: dict[str, Any]) -> None:
        """Make each `<field>_is_pad` as long as its field."""
        for name, form in self.forms.items():
            if name + IS_PAD in self.forms and _varies(form):
                is_pad = values[name + IS_PAD]
                lack = max(values[name].shape[1] - is_pad.shape[1], 0)
                values[name + IS_PAD] = np.pad(is_pad, [(0, 0), (0, lack)])

    def _add_masks(self, batch: Batch) -> None:
        """Give a source the masks that others have of its fields. They are true but for its padding."""
        for name, form in self.forms.items():
            if name in batch.values or form.masks not in batch.values or form.shape is None:
                continue
            shape = np.shape(batch.values[form.masks])[: len(form.shape) + 1]
            mask = np.ones(shape, form.dtype)
            if (is_pad := batch.values.get(form.masks + IS_PAD)) is not None:
                mask[to_array(is_pad)] = 0
            if (lengths := batch.values.get(form.masks + LENGTH)) is not None and mask.ndim > 1:
                mask[np.arange(shape[1]) >= to_array(lengths)[:, None]] = 0
                if form.padded:
                    batch.values[name + LENGTH] = lengths
            segments = to_array(batch.values.get("segment_ids"))
            if "__keys__" in batch.values and np.shape(segments) == shape:
                mask[segments == 0] = 0
            mask[batch.lacking.get(form.masks, False)] = 0
            batch.values[name] = mask


def _varies(form: Form) -> bool:
    """Whether its first axis is padded to the batch's longest."""
    return form.shape is not None and form.shape[:1] == (None,)


def _number_unpacked(merged: Batch) -> None:
    """Beside packs, an example of another source is one piece. With zeros it would be all padding."""
    for name in merged.lacking.keys() & {"segment_ids", "position_ids"}:
        ids = merged.values[name]
        if getattr(ids, "ndim", 0) == 2:
            ids[merged.lacking[name]] = 1 if name == "segment_ids" else np.arange(ids.shape[1])


def _masked_by(name: str, values: Mapping[str, Any]) -> str:
    """The field that a stored or a user's mask belongs to, judged by its name and its shape."""
    if not f"_{name}".endswith(_MASKS):
        return ""
    shape = getattr(values[name], "shape", ())
    alike = [
        other
        for other, column in values.items()
        if len(shape) > 1 and getattr(column, "shape", ())[: len(shape)] == shape
        if not other.endswith(("mask", IS_PAD))
    ]
    likely = (name.removesuffix("_loss_mask"), "targets", "labels", "input_ids", "tokens", *alike)
    return next((other for other in likely if other in alike), "")


def _describe(source: int, name: str, column: Any, declared: Form, batch: Batch) -> Form:
    if is_tensor(column) or not isinstance(column, np.ndarray | Sequence) or _count(column) != 2:
        raise InputError(
            f"Cannot mix {name!r} of source {source}: it is not a list, or an array of a NumPy dtype, with "
            "an entry for each example. Map what gives it over the mix instead."
        )
    form = declared._replace(padded=declared.padded and name + LENGTH in batch.values)
    if not isinstance(column, np.ndarray):
        return form._replace(dtype=None, shape=None)
    shape = column.shape[1:]
    if form.padded and declared.shape is None and shape:
        return form._replace(dtype=column.dtype, shape=(None, *shape[1:]))
    free = declared.shape if declared.shape is not None and len(declared.shape) == len(shape) else shape
    return form._replace(
        dtype=column.dtype, shape=tuple(None if a is None else b for a, b in zip(free, shape))
    )


def _common(name: str, old: Form, new: Form, sources: tuple[int, int]) -> Form:
    either: list[Any] = [a or b for a, b in zip(old[2:], new[2:])]
    flags = Form(None, None, *either)
    if old.offsets != new.offsets:
        flags = flags._replace(offsets=())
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
        "a list" if form.shape is None else f"{form.dtype} {format_shape(form.shape)}" for form in (old, new)
    ]
    raise InputError(
        f"Cannot mix {name!r}: it is {forms[0]} in source {sources[0]}, but {forms[1]} in source "
        f"{sources[1]}, and these cannot be stacked. Map the sources to one shape and dtype, leave it out "
        "with `select`, or pass alternate=True to take each batch from one source."
    )


def _fits(column: Any, form: Form, count: int) -> bool:
    if form.dtype is None or form.shape is None:
        return len(column) == count
    return (
        isinstance(column, np.ndarray)
        and column.ndim == len(form.shape) + 1
        and all(size in (None, found) for size, found in zip((count, *form.shape), column.shape))
        and (column.dtype == form.dtype or np.can_cast(column.dtype, form.dtype))
    )


def _stack(form: Form, given: list[tuple[Ints, Any]], count: int) -> Any:
    if form.shape is None:
        values = [None] * count
        for places, column in given:
            for place, value in zip(places.tolist(), column):
                values[place] = value
        return values
    shape = [
        max((column.shape[axis] for _, column in given), default=0) if size is None else size
        for axis, size in enumerate(form.shape, 1)
    ]
    stacked = np.zeros((count, *shape), form.dtype)
    if form.fill:
        stacked[...] = form.fill
    for places, column in given:
        corner: Any = (places, *map(slice, column.shape[1:]))
        stacked[corner] = column
    return stacked


def _count(column: Any) -> int:
    return len(column) if getattr(column, "ndim", 1) else 0
