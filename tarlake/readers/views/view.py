"""What a `Dataset` stands for: examples of one kind, with some fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from tarlake.errors import InputError, listing
from tarlake.manifests.schema import IS_PAD, LENGTH, Column, Field, Schema
from tarlake.readers.views.kind import Kind
from tarlake.readers.views.records import Records
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.windows import Windows


@dataclass(frozen=True, eq=False)
class View:
    """`recipe` has the operations that made it from a whole snapshot, each with its arguments."""

    kind: Kind
    names: tuple[str, ...]
    recipe: tuple[tuple[Callable[..., "View"], tuple[Any, ...]], ...] = ()

    @classmethod
    def whole(cls, snapshot: Snapshot) -> "View":
        return cls(Records(Scope.whole(snapshot)), tuple(snapshot.manifest.fields))

    def then(self, operation: Callable[..., "View"], *arguments: Any) -> "View":
        """The result of one of the operations below, which joins the recipe."""
        view = replace(operation(self, *arguments), recipe=(*self.recipe, (operation, arguments)))
        added = [name + LENGTH for name, field in view.schema.items() if field.padded]
        added += [name + LENGTH for name, column in view.metadata.items() if column.nullable]
        added += [name + IS_PAD for name in view.fields if view.kind.padded_rows(name)]
        if taken := [name for name in added if name in view.names]:
            raise InputError(
                f"Batches would add {listing(taken)}, but {self.snapshot} has that name too. "
                "Leave one of the two out with `select`."
            )
        return view

    def on(self, snapshot: Snapshot) -> "View":
        """The same recipe, followed on another version."""
        view = View.whole(snapshot)
        for operation, arguments in self.recipe:
            view = view.then(operation, *arguments)
        return view

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def snapshot(self) -> Snapshot:
        return self.kind.scope.snapshot

    @property
    def selection(self) -> Selection:
        return self.kind.scope.selection

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The selected fields, as they are stored."""
        return {name: field for name in self.names if (field := self.snapshot.manifest.fields.get(name))}

    @cached_property
    def metadata(self) -> dict[str, Column]:
        return {name: self.snapshot.manifest.metadata[name] for name in self.names if name not in self.fields}

    @cached_property
    def schema(self) -> Schema:
        """The selected fields, with the shapes that they have in an example."""
        fields = dict(self.fields)
        for name, field in self.fields.items():
            if field.timed and field.shape is not None:
                shape = (*self.kind.time_axis(name, field.shape[0]), *field.shape[1:])
                fields[name] = msgspec.structs.replace(field, shape=shape)
        return Schema(fields, self.snapshot.manifest.metadata)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples and their numbers, whichever fields are selected."""
        return self.kind.scope.fingerprint(self.kind.identity)

    def select(self, names: tuple[str, ...]) -> "View":
        manifest = self.snapshot.manifest
        known = {**manifest.fields, **manifest.metadata}
        extensions = {field.extension: name for name, field in manifest.fields.items()}
        for name in names:
            if not isinstance(name, str) or name not in known:
                remedy = f"Select from {listing(known)}."
                if meant := extensions.get(str(name).lower()):
                    remedy = f"A field's name has no suffix: select {meant!r}."
                raise InputError(f"There is no field or metadata {name!r} in {self.snapshot}. {remedy}")
        return replace(self, names=tuple(dict.fromkeys(names)))

    def where(self, condition: Any) -> "View":
        from tarlake.readers.views import metadata

        selection = self.selection.where(metadata.matching(self.snapshot, self.selection, condition))
        return replace(self, kind=self.kind.within(self.kind.scope.keeping(selection)))

    def sliced(self, which: slice) -> "View":
        try:
            indices = range(len(self))[which]
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot take {which} of a dataset: {error}.") from None
        if indices.step < 0:
            raise InputError("A slice of a dataset cannot run backwards. Use a positive step.")
        return replace(self, kind=self.kind.sliced(indices))

    def partition(self, index: int, count: int) -> "View":
        return replace(self, kind=self.kind.partition(index, count))

    def windows(self, n: int | Mapping[str, int], stride: int, step: int, pad: bool) -> "View":
        if not self.kind.is_record:
            raise InputError(f"This dataset is cut into {self.kind.noun}s already. Call `windows` once.")
        return replace(self, kind=Windows.of(self.kind.scope, n, stride, step, pad))
