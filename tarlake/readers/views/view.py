"""What a `Dataset` stands for: examples of one kind, with some fields."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec

from tarlake.errors import InputError, listing
from tarlake.labels import relabelled
from tarlake.manifests.schema import IS_PAD, LENGTH, Column, Field, Schema
from tarlake.readers.views.kind import PACK_IDS, Kind
from tarlake.readers.views.packs import Packs
from tarlake.readers.views.records import Records
from tarlake.readers.views.scope import Scope
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.sequences import Sequences
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.split import Split
from tarlake.readers.views.windows import Rows, Windows


@dataclass(frozen=True, eq=False)
class View:
    """`recipe` has the operations that made it from a whole snapshot, each with its arguments.

    All names here are the stored ones. `labels` has what users call those that they have renamed.
    """

    kind: Kind
    names: tuple[str, ...]
    recipe: tuple[tuple[Callable[..., "View"], tuple[Any, ...]], ...] = ()
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def whole(cls, snapshot: Snapshot) -> "View":
        return cls(Records(Scope.whole(snapshot)), tuple(snapshot.manifest.fields))

    def then(self, operation: Callable[..., "View"], *arguments: Any) -> "View":
        """The result of one of the operations below, which joins the recipe."""
        return self._followed_by(operation(self, *arguments), operation, arguments)

    def _followed_by(self, view: "View", operation: Callable[..., "View"], arguments: Any) -> "View":
        view = replace(view, recipe=(*self.recipe, (operation, arguments)))
        added = [view.label(name) + suffix for name, suffix in view._companions]
        if view.kind.packed_rows:
            added += PACK_IDS
        shown = set(map(view.label, view.names))
        if taken := [name for name in added if name in shown]:
            raise InputError(
                f"Batches would add {listing(taken)}, but {self.snapshot} has that name too. "
                "Leave one of the two out with `select`."
            )
        return view

    def on(self, snapshot: Snapshot) -> "View":
        """The same recipe, followed on another version. Names which that lacks are not selected."""
        view = View.whole(snapshot)
        for operation, arguments in self.recipe:
            if operation is View.select:
                known = set(map(view.label, (*snapshot.manifest.fields, *snapshot.manifest.metadata)))
                arguments = (tuple(name for name in arguments[0] if name in known),)
            elif operation is View.rename:
                known = set(map(view.label, view.names))
                arguments = ({old: new for old, new in arguments[0].items() if old in known},)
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
                optional = field.optional and not self.kind.packed_rows  # all that are packed have it
                fields[name] = msgspec.structs.replace(field, shape=shape, optional=optional)
        return Schema(fields, self.snapshot.manifest.metadata)

    def label(self, name: str) -> str:
        return self.labels.get(name, name)

    @property
    def labelled_schema(self) -> Schema:
        return Schema(relabelled(self.schema, self.labels), relabelled(self.schema.metadata, self.labels))

    @cached_property
    def renames(self) -> dict[str, str]:
        """The new name of each renamed entry of a batch, with `_length` and `_is_pad`."""
        entries = [*((name, "") for name in self.names), *self._companions]
        return {name + suffix: self.labels[name] + suffix for name, suffix in entries if name in self.labels}

    @property
    def _companions(self) -> list[tuple[str, str]]:
        """What a batch has beside its fields: each as a field's name and a suffix."""
        added = [(name, LENGTH) for name, entry in self.schema.items() if entry.padded]
        added += [(name, LENGTH) for name, column in self.metadata.items() if column.nullable]
        return added + [(name, IS_PAD) for name in self.fields if self.kind.padded_rows(name)]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples and their numbers, whichever fields are selected."""
        return self.kind.scope.fingerprint(self.kind.identity)

    def select(self, names: tuple[str, ...]) -> "View":
        manifest = self.snapshot.manifest
        known = relabelled({name: name for name in (*manifest.fields, *manifest.metadata)}, self.labels)
        extensions = {entry.extension: self.label(name) for name, entry in manifest.fields.items()}
        for name in names:
            if not isinstance(name, str) or name not in known:
                remedy = f"Select from {listing(known)}."
                if str(name) in self.labels:
                    remedy = f"It was renamed: select {self.labels[name]!r}."
                elif meant := extensions.get(str(name).lower()):
                    remedy = f"A field's name has no suffix: select {meant!r}."
                raise InputError(f"There is no field or metadata {name!r} in {self.snapshot}. {remedy}")
        stored = {known[name]: name for name in names}
        self.kind.check({name: label for name, label in stored.items() if name not in self.names})
        return replace(self, names=tuple(stored))

    def rename(self, new: Mapping[str, str]) -> "View":
        stored = {self.label(name): name for name in self.names}
        for old, name in new.items():
            if old not in stored:
                raise InputError(
                    f"Cannot rename {old!r}: this view of {self.snapshot} has {listing(stored)}."
                )
            if not isinstance(name, str) or not name or name.startswith("__"):
                raise InputError(
                    f"Cannot rename {old!r} to {name!r}. Pass text that does not start with '__'."
                )
        shown = [new.get(name, name) for name in stored]
        if twice := {name for name in new.values() if shown.count(name) > 1}:
            raise InputError(
                f"Two fields would be named {listing(sorted(twice))}. Rename the other too, or leave it out "
                "with `select`."
            )
        labels = {name: label for name, label in self.labels.items() if label not in new.values()}
        return replace(self, labels=labels | {stored[old]: name for old, name in new.items()})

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

    def parts(self, shares: Any, seed: int, by: str | None, rows: int | None) -> list["View"]:
        """All parts of a split, dealt at once. Each has `part` in its recipe."""
        depth = sum(operation is View.part for operation, _ in self.recipe)
        split = Split.of(shares, seed, by, rows, depth)
        return [
            self._followed_by(self._within(scope, split), View.part, (split, index))
            for index, scope in enumerate(self._dealt(split))
        ]

    def part(self, split: Split, index: int) -> "View":
        return self._within(self._dealt(split)[index], split)

    def sequences(self) -> "View":
        self._timed("sequences")
        return replace(self, kind=Sequences(self._uncut))

    def windows(self, n: Rows | Mapping[str, Rows], stride: int, step: int, pad: bool) -> "View":
        scope = self._uncut
        timed = self._timed("windows")
        if not isinstance(n, Mapping):
            n = dict.fromkeys(timed, n)
        if not n or not n.keys() <= timed.keys():
            raise InputError(f"Cannot take windows of {listing(n)}. The timed fields are {listing(timed)}.")
        rows = {timed[name]: given for name, given in n.items()}
        return replace(self, kind=Windows.of(scope, rows, stride, step, pad))

    def pack(self, n: int, strategy: str, field: str | None) -> "View":
        scope = self._uncut
        timed = {label: name for label, name in self._timed("packs").items() if name in self.names}
        if not timed:
            raise InputError(f"Cannot pack {listing(map(self.label, self.names))}. Select a timed field.")
        if field is not None and field not in timed:
            raise InputError(f"Cannot pack {field!r}. The selected timed fields are {listing(timed)}.")
        packs = Packs.of(scope, n, strategy, None if field is None else timed[field])
        names = tuple(name for name in self.names if name in timed.values() or name in self.metadata)
        packs.check({name: self.label(name) for name in names})
        return replace(self, kind=packs, names=names)

    def _dealt(self, split: Split) -> list[Scope]:
        if split.rows is not None:
            self._timed("stretches of rows")
        return split.scopes(self.kind.scope)

    def _within(self, scope: Scope, split: Split) -> "View":
        if split.rows is not None and self.kind.is_record:  # a stretch may begin and end inside a record
            return replace(self, kind=Sequences(scope))
        return replace(self, kind=self.kind.within(scope))

    @property
    def _uncut(self) -> Scope:
        """The scope, for making examples of another kind."""
        if not self.kind.is_record and not isinstance(self.kind, Sequences):
            raise InputError(
                f"This dataset is cut into {self.kind.noun}s already. Call `windows` or `pack` once."
            )
        return self.kind.scope

    def _timed(self, wanted: str) -> dict[str, str]:
        """The stored name of each timed field, by its label. Raises `InputError` if there is none."""
        fields = self.snapshot.manifest.fields
        timed = relabelled({name: name for name, entry in fields.items() if entry.timed}, self.labels)
        if not timed:
            raise InputError(
                f"Cannot take {wanted} of {self.snapshot}: it has no timed field. "
                "Write it with `timed=[...]`."
            )
        return timed
