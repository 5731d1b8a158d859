"""Turns a unit of rows into records, wherever there is a free core."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import compress
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tarlake.errors import InputError
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.labels import Labels
from tarlake.writers.rows.reader import OnRead, Reader, Span
from tarlake.writers.rows.stretches import Stretch
from tarlake.writers.units import Output, in_order

_MARGIN = 1.05  # a part that turns out too large ends in a sliver of a shard
_RECORD_BYTES = 24  # about what a record takes in a group's table


class Records(NamedTuple):
    """The fields of some rows, as columns. A None is a field that the record lacks.

    Attributes:
        kept: Whether each row has a record, and so an entry in the columns.
        skipped: How many are not kept, for each reason.
        counts: What to tell the user of, by how many rows it is true of.
    """

    fields: dict[str, Any]
    kept: list[bool]
    skipped: Mapping[str, int] = {}
    counts: Mapping[str, int] = {}


# It is picklable, may run on several threads, and may raise `BadRow`.
Encode: TypeAlias = Callable[[Span, Rows], Records]


@dataclass(frozen=True)
class RowUnit:
    """The rows of some spans, from number `first` on. `data` has them if the parent had to read them."""

    spans: tuple[Span, ...]
    first: int
    size: int
    work: int
    data: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Converter:
    """Reads the `paths` of a unit's rows, and writes their records. It gives the counts of `Records`."""

    reader: Reader
    paths: list[str] | None
    labels: Labels
    encode: Encode
    most_rows: int | None

    def __call__(self, unit: RowUnit, output: Output) -> dict[str, int]:
        counts: dict[str, int] = {}
        number = unit.first
        with closing(in_order(self._encoded, self.batches(unit, output.advance), output.threads)) as encoded:
            for span, rows, records in encoded:
                with self.reader.naming_rows(span):
                    self._write(rows, number, records, output)
                number += len(rows)
                for message, count in records.counts.items():
                    counts[message] = counts.get(message, 0) + count
        return {message: count for message, count in counts.items() if count}

    def batches(self, unit: RowUnit | Stretch, on_read: OnRead) -> Iterator[tuple[Span, Rows]]:
        if isinstance(unit, RowUnit) and unit.data:
            yield from pickle.loads(unit.data)  # the parent of this write made it
        for span in unit.spans:
            with self.reader.naming_rows(span):
                for rows in self.reader.batches(span, self.paths, on_read):
                    size = self.most_rows or len(rows)
                    for start in range(0, len(rows), size):
                        yield span, rows.part(start, start + size)

    def density(self, stretch: Stretch) -> float:
        """About the bytes of shards that a byte of rows gives, to judge by the first of them."""
        _, rows, records = self._encoded(next(self.batches(stretch, lambda size: None)))
        values = [value for column in records.fields.values() for value in column]
        size = sum(map(_size, values)) + _RECORD_BYTES * len(rows)
        return _MARGIN * size / max(rows.volume, 1)

    def _encoded(self, batch: tuple[Span, Rows]) -> tuple[Span, Rows, Records]:
        span, rows = batch
        with self.reader.naming_rows(span):
            return span, rows, self.encode(span, rows)

    def _write(self, rows: Rows, number: int, records: Records, output: Output) -> None:
        for reason, count in records.skipped.items():
            output.skip(reason, count)
        keys = self.labels.keys(rows, number)
        metadata = self.labels.metadata(rows)
        lines = rows.lines
        if not all(records.kept):
            keys = list(compress(keys, records.kept))
            lines = list(compress(lines, records.kept))
            metadata = {name: list(compress(values, records.kept)) for name, values in metadata.items()}
        if not any(map(has_gaps, records.fields.values())):
            with suppress(InputError):  # then it wrote nothing, and the loop below finds the row
                output.write_batch(keys, records.fields, metadata)
                return
        for row, key in enumerate(keys):
            fields = {
                label: column[row] for label, column in records.fields.items() if column[row] is not None
            }
            try:
                output.write(key, fields, {name: column[row] for name, column in metadata.items()})
            except InputError as error:
                raise BadRow(lines[row], f"cannot be stored. {error}") from None


def has_gaps(column: Any) -> bool:
    """Whether some record lacks this field."""
    return isinstance(column, list) and NoneType in map(type, column)


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray | np.generic):
        return value.nbytes
    return len(value if isinstance(value, bytes | str) else str(value))
