"""Which examples a dataset has: some records of a version, perhaps cut into windows, with some fields."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from tarlake.errors import InputError, listing, whole_number
from tarlake.manifests.schema import IS_PAD, LENGTH, Column, Field, Schema
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.spans import Spans, find_spans
from tarlake.readers.views.table import Table
from tarlake.readers.views.windows import Shape, Windows
from tarlake.runs import ints
from tarlake.shards.checksums import FileHasher

log = logging.getLogger("tarlake")

GAP_BYTES = 1 << 20  # fewer unselected bytes than this cost less to fetch than to skip
_BLOCK_REACHES = 4  # windows overlap the next block, so a block is at least this many windows long


@dataclass(frozen=True, eq=False)
class View:
    """`rows` is set where a partition cuts through the records of a single sequence."""

    snapshot: Snapshot
    selection: Selection
    names: tuple[str, ...]
    rows: range | None = None
    windows: Windows | None = None

    @classmethod
    def whole(cls, snapshot: Snapshot) -> "View":
        return cls(snapshot, Selection.of_runs([0], [snapshot.records]), tuple(snapshot.manifest.fields))

    def __len__(self) -> int:
        return len(self.selection) if self.windows is None else len(self.windows.numbers)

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
                time = field.shape[:1] if self.rows is None else (None,)
                if self.windows is not None:
                    time = (self.windows.shape.rows[name],) if name in self.windows.shape.rows else ()
                fields[name] = msgspec.structs.replace(field, shape=(*time, *field.shape[1:]))
        return Schema(fields, self.snapshot.manifest.metadata)

    @cached_property
    def size(self) -> int:
        """About how many bytes of shards the examples lie in, with the gaps that are not worth skipping."""
        snapshot, selection = self.snapshot, self.selection
        gaps = selection.starts[1:] - selection.stops[:-1]
        small = gaps[gaps <= GAP_BYTES * snapshot.records // snapshot.size]
        size = (len(selection) + int(small.sum())) * snapshot.size // snapshot.records
        if self.windows is not None and self.windows.total:
            return size * len(self) * self.windows.numbers.step // self.windows.total
        return size

    @property
    def least_block(self) -> int:
        """The fewest examples that a block should hold."""
        return (
            1
            if self.windows is None
            else _BLOCK_REACHES * (self.windows.shape.extent - 1) // self.windows.spacing
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples and their numbers, whichever fields are selected."""
        hasher = FileHasher(self.snapshot.digest.encode())
        bounds = [] if self.rows is None else [self.rows.start, self.rows.stop]
        if self.windows is not None:
            shape, numbers = self.windows.shape, self.windows.numbers
            bounds += [
                shape.extent,
                shape.stride,
                shape.step,
                shape.pad,
                numbers.start,
                numbers.step,
                len(numbers),
            ]
        for part in ([len(bounds), *bounds], self.selection.starts, self.selection.stops):
            hasher.update(ints(part).astype("<i8").tobytes())
        return hasher.hexdigest()

    def selecting(self, names: tuple[str, ...]) -> "View":
        manifest = self.snapshot.manifest
        extensions = {field.extension: name for name, field in manifest.fields.items()}
        for name in names:
            if not isinstance(name, str) or (name not in manifest.fields and name not in manifest.metadata):
                meant = extensions.get(str(name).lower())
                raise InputError(
                    f"There is no field or metadata {name!r} in {self.snapshot}. "
                    + (f"A field's name has no suffix: select {meant!r}." if meant else "")
                    + ("" if meant else f"Select from {listing({**manifest.fields, **manifest.metadata})}.")
                )
        return replace(self, names=tuple(dict.fromkeys(names)))._checked()

    def keeping(self, selection: Selection, rows: range | None = None) -> "View":
        """Fewer records. Windows are taken anew, so it does not matter whether they were taken first."""
        view = replace(self, selection=selection, rows=rows or self.rows, windows=None)._checked()
        return view if self.windows is None else view._windowed(self.windows.shape)

    def sliced(self, places: range) -> "View":
        if self.windows is None:
            return self.keeping(self.selection.sliced(places))
        kept = self.windows.numbers[places.start : places.stop : places.step]
        return replace(self, windows=replace(self.windows, kept=kept))

    def partition(self, part: int, parts: int) -> "View":
        def share(total: int, unit: str) -> range:
            if total < parts:
                raise InputError(f"Cannot cut {total:,} {unit} into {parts:,} parts. Ask for fewer parts.")
            each = total // parts
            return range(part * each, total if part == parts - 1 else (part + 1) * each)

        if self.windows is not None and self.windows.kept is not None:
            return self.sliced(share(len(self), "windows"))
        if self.snapshot.sequences == self.snapshot.records and len(self.selection) != 1:
            return self.keeping(self.selection.sliced(share(len(self.selection), "records")))
        spans = self._spans
        if len(spans.first_row) == 1 and spans.stop_row[0] > spans.first_row[0]:
            first, stop = int(spans.first_row[0]), int(spans.stop_row[0])
            own = share(stop - first, "rows")
            rows, table = range(first + own.start, first + own.stop), Table(self.snapshot)
            low, high = table.records(table.of_rows(self.snapshot.store, ints([rows[0], rows[-1]]))).tolist()
            return self.keeping(self.selection.within(low, high + 1), rows)
        own = share(len(spans.first_row), "sequences")
        return self.keeping(self.selection.within(spans.first_record[own[0]], spans.stop_record[own[-1]]))

    def windowed(self, rows: int | Mapping[str, int], stride: int, step: int, pad: bool) -> "View":
        if self.windows is not None:
            raise InputError("This dataset is cut into windows already. Call `windows` once.")
        timed = [name for name, field in self.snapshot.manifest.fields.items() if field.timed]
        if not timed:
            raise InputError(
                f"Cannot take windows of {self.snapshot}: it has no timed field. Write it with `timed=[...]`."
            )
        lengths = dict(rows) if isinstance(rows, Mapping) else dict.fromkeys(timed, rows)
        if not lengths or not lengths.keys() <= set(timed):
            raise InputError(
                f"Cannot take windows of {listing(lengths)}. The timed fields are {listing(timed)}."
            )
        lengths = {
            name: whole_number("A window's length", count, 1, 2**31) for name, count in lengths.items()
        }
        stride, step = whole_number("stride", stride, 1, 2**62), whole_number("step", step, 1, 2**31)
        return self._windowed(Shape(lengths, stride, step, bool(pad)))

    @cached_property
    def _spans(self) -> Spans:
        spans = find_spans(self.snapshot, self.selection)
        if self.rows is None:
            return spans
        first, stop = (np.clip(rows, self.rows.start, self.rows.stop) for rows in spans[2:])
        return spans._replace(first_row=first, stop_row=stop)

    def _windowed(self, shape: Shape) -> "View":
        windows = Windows(shape, self._spans.first_row, self._spans.stop_row)
        lengths = windows.stop_rows - windows.first_rows
        if len(lengths) and not windows.total:
            what, remedy = (
                ("the longest sequence", "") if self.rows is None else ("this part", ", fewer parts")
            )
            raise InputError(
                f"A window covers {shape.extent:,} rows, but {what} has only {lengths.max():,} in "
                f"{self.snapshot}. Ask for shorter windows{remedy}, or pass pad=True."
            )
        if short := np.count_nonzero(windows.counts == 0):
            log.warning(
                "%d of %d sequences in %s are shorter than a window of %d rows, and give no examples. "
                "With pad=True they would.",
                *(short, len(lengths), self.snapshot, shape.extent),
            )
        return replace(self, windows=windows)._checked()

    def _checked(self) -> "View":
        """Refuse a selection in which a name that batches add is taken."""
        added = [name + LENGTH for name, field in self.schema.items() if field.padded]
        added += [name + LENGTH for name, column in self.metadata.items() if column.nullable]
        if self.windows is not None and self.windows.shape.pad:
            added += [name + IS_PAD for name in self.windows.shape.rows if name in self.fields]
        if taken := [name for name in added if name in self.names]:
            raise InputError(
                f"Batches would add {listing(taken)}, but {self.snapshot} has that name too. "
                "Leave one of the two out with `select`."
            )
        return self
