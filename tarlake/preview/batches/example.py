"""One example of a batch as a card. Entries that belong together, as patches and a mask do, share a panel."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tarlake.manifests.schema import LENGTH, MetaValue
from tarlake.markup import Html, shortened
from tarlake.preview.arrays import Array
from tarlake.preview.batches import crops, masks, moves
from tarlake.preview.batches.entries import Entries, Held
from tarlake.preview.batches.source import Source
from tarlake.preview.document import card
from tarlake.preview.figure import Figure, Subject, first_of
from tarlake.preview.panels import MOST_FIELDS, UNDRAWABLE, Panel, figure_of
from tarlake.transforms.chess import LegalMask
from tarlake.transforms.layout import Form
from tarlake.transforms.patches import PatchMask
from tarlake.well import stored

_BOX = "_box"
_STEPS = (stored.INPUT_FIELDS, stored.OUTPUT_FIELDS)
# Where an example has one of these entries, its panel stands for those others.
_COVERS = {
    "tokens": ("segment_ids", "position_ids"),
    "input_ids": ("segment_ids", "position_ids", "labels", "tokens"),
    "targets": ("loss_mask", "move_ids"),
    "all_patches": ("target_patches", "mask_idx", "target_valid"),
    "all_features": ("target_features", "mask_idx", "target_valid", "features"),
    "fast_action_tokens": ("fast_action_mask",),
}


@dataclass(frozen=True)
class Example:
    entries: Entries
    row: int
    source: Source

    def card(self) -> Html:
        values = self._values
        place = f"example {self.row}"
        if "__source__" in values:
            place += f", from stream {values['__source__']}"
        notes = []
        if not values.get("__valid__", True):
            notes.append("A filler: its __valid__ is false, and it must add nothing to a loss.")
        if len(keys := values.get("__keys__", ())) > 1:
            notes.append(shortened(f"It packs the records {', '.join(keys)}.", 400))
        names = self._drawn
        panels = [panel for name in names[:MOST_FIELDS] for panel in self._panels(name)]
        notes += first_of(MOST_FIELDS, len(names), "entries")
        title = str(values.get("__key__", ""))
        return card(title, place, self._scalars, [*panels, *self._legal_moves()], notes)

    @cached_property
    def _values(self) -> dict[str, Any]:
        return self.entries.example(self.row)

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        arrays = {name: one for name, one in self._values.items() if isinstance(one, np.ndarray)}
        return {name: Array.of(one) for name, one in arrays.items() if not one.dtype.hasobject}

    @cached_property
    def _scalars(self) -> dict[str, MetaValue]:
        """Single numbers, and text that is metadata."""
        columns = {} if self.source.data is None else self.source.data.schema.metadata
        scalars: dict[str, MetaValue] = {}
        for name, value in self._values.items():
            if name.startswith("__") or name.removesuffix(LENGTH) in self._values.keys() - {name}:
                continue
            if isinstance(value, np.number | np.bool_):
                scalars[name] = value.item()
            elif isinstance(value, str) and name in columns:
                scalars[name] = value
        return scalars

    @cached_property
    def _drawn(self) -> list[str]:
        values = self._values
        covered = {"legal_indices", *self._scalars, *(name + LENGTH for name in values)}
        for name, others in _COVERS.items():
            if name in values:
                covered.update(others)
        if "all_patches" in values and (mask := self.source.transform(PatchMask)):
            covered.add(mask.field)
        return [
            name
            for name, value in values.items()
            if name not in covered and not name.startswith("__") and value is not None
        ]

    def _panels(self, name: str) -> Iterator[Panel]:
        value = self._values[name]
        subject = Subject(name, self.source.assets, metadata=self._scalars, others=self._arrays)
        if name not in self._arrays:
            yield Panel(name, type(value).__name__, figure_of(replace(subject, payload=Held.of(value))))
            return
        array = self._arrays[name]
        if name in _STEPS:
            array = Array.of(self._channels_last(value))
        subject = replace(subject, array=array, rows=self._rows(name, array))
        figure = None
        with suppress(*UNDRAWABLE):  # a function of the user's may have changed what these names hold
            figure = self._together(subject)
        yield Panel(name, str(self._arrays[name]), figure or figure_of(subject))

    def _together(self, subject: Subject) -> Figure | None:
        """An entry that is drawn with others."""
        values = self._values
        name = subject.name
        mask = self.source.transform(PatchMask)
        if name == "all_patches" and "mask_idx" in values and mask is not None:
            rows = self._rows(mask.field, self._arrays.get(mask.field))
            return masks.patches(replace(subject, rows=rows), values, mask.field, mask.patch_size)
        if name == "all_features" and "mask_idx" in values:
            return masks.rows(subject, values)
        field = name.removesuffix(_BOX)
        if field != name and crops.is_of_stored(field, self.source.transforms):
            return crops.crop(self.source.stored(field, values), values[name].tolist(), name)
        return None

    def _legal_moves(self) -> list[Panel]:
        mask = self.source.transform(LegalMask)
        indices = self.entries.values.get("legal_indices")
        if mask is None or indices is None or not self._values.keys() >= {"move_ids", "game_length"}:
            return []
        figure = moves.legal_moves(self._values, self.row, indices, mask.vocab_size)
        return [Panel("legal_indices", "of this game", figure)]

    def _rows(self, name: str, array: Array | None) -> Sequence[int] | None:
        """For an entry whose first axis is time, each row's offset from the example's own."""
        if array is None or not array.shape:
            return None
        offsets = self.source.forms.get(name, Form()).offsets
        if len(offsets) >= max(array.shape[0], 1):
            return offsets[: array.shape[0]]
        return range(array.shape[0]) if name in (*_STEPS, "all_features") else None

    def _channels_last(self, values: Any) -> Any:
        """The Well's steps as `[T, *space, C]`, if `ChannelsFirst` has made them `[T × C, *space]`."""
        well = self.source.assets.well
        if well is None or values.ndim != len(well.spatial_dims) + 1 or len(values) % len(well.fields.names):
            return values
        return np.moveaxis(values.reshape(-1, len(well.fields.names), *values.shape[1:]), 1, -1)
