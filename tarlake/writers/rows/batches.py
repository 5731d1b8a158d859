"""Some consecutive rows of one source, as the converters take them: a column at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import pyarrow as pa

from tarlake.writers.inputs.decoding import BadRow


@dataclass(frozen=True)
class Rows(ABC):
    """A batch of rows.

    Attributes:
        lines: Where each begins in its span of the file. Parquet counts the file's rows.
        volume: About how many bytes they take without compression.
    """

    lines: Sequence[int]
    volume: int

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def delimiter(self) -> str | None:
        """Set if the values are a spreadsheet's cells: text, whatever they stand for."""
        return None

    @abstractmethod
    def names(self) -> Collection[str]:
        """The columns that any of the rows has, in their order, whether or not they were read."""

    @abstractmethod
    def column(self, name: str) -> list[Any]:
        """With None for a row that lacks it."""

    @abstractmethod
    def names_of(self, row: int) -> Collection[str]: ...

    def part(self, start: int, stop: int) -> Self:
        lines = self.lines[start:stop]
        return replace(self, lines=lines, volume=self.volume * len(lines) // len(self))

    def values(self, path: str) -> list[Any]:
        """A column, or with a path such as `meta.source`, what lies at those keys in its objects."""
        name = column_of(path, self.names())
        values = self.column(name)
        if name == path:
            return values
        return [_inside(value, path[len(name) + 1 :]) for value in values]


@dataclass(frozen=True)
class ParsedRows(Rows):
    """Of JSON, CSV or TSV, or a text file as one row."""

    objects: list[dict[str, Any]]
    separated_by: str | None = None

    @property
    def delimiter(self) -> str | None:
        return self.separated_by

    def names(self) -> Collection[str]:
        return dict.fromkeys(chain.from_iterable(self.objects))

    def column(self, name: str) -> list[Any]:
        absent = None if self.separated_by is None else ""
        return [row.get(name, absent) for row in self.objects]

    def names_of(self, row: int) -> Collection[str]:
        return self.objects[row]

    def part(self, start: int, stop: int) -> Self:
        return replace(super().part(start, stop), objects=self.objects[start:stop])

    def values(self, path: str) -> list[Any]:
        return super().values(path) if "." in path else self.column(path)


@dataclass(frozen=True)
class ArrowRows(Rows):
    """Of Parquet. `batch` has those columns of `schema` that were read."""

    batch: pa.RecordBatch
    schema: pa.Schema

    def names(self) -> Collection[str]:
        return list(self.schema.names)

    def column(self, name: str) -> list[Any]:
        if name not in self.batch.schema.names:
            return [None] * len(self)
        array = self.batch.column(name)
        if pa.types.is_timestamp(array.type) and array.type.unit == "ns":
            return _with_nanoseconds(array)
        try:
            return list(array.to_pylist())
        except (ValueError, OverflowError) as error:
            raise BadRow(self.lines[0], f"or one soon after it, has a bad {name!r} ({error}).") from None

    def names_of(self, row: int) -> Collection[str]:
        return self.names()

    def part(self, start: int, stop: int) -> Self:
        if stop - start >= len(self):
            return self
        taken = self.batch.take(list(range(len(self))[start:stop]))  # a slice would pickle all its buffers
        return replace(super().part(start, stop), batch=taken)


def _with_nanoseconds(times: pa.Array) -> list[Any]:
    """Python's times have none, so a time that has some becomes ISO text."""
    counts = times.cast(pa.int64()).to_pylist()
    micro = [None if count is None else count // 1000 for count in counts]
    values: list[Any] = pa.array(micro, pa.timestamp("us", times.type.tz)).to_pylist()
    for row, count in enumerate(counts):
        if count is not None and count % 1000:
            text = values[row].isoformat(timespec="microseconds")
            end = text.index(".") + 7
            values[row] = f"{text[:end]}{count % 1000:03d}{text[end:]}"
    return values


def column_of(path: str, names: Collection[str]) -> str:
    """The column that a path starts in. A column's name may have dots of its own."""
    return max((name for name in names if f"{path}.".startswith(f"{name}.")), key=len, default=path)


def _inside(value: Any, path: str) -> Any:
    if not isinstance(value, dict):
        return None
    name = column_of(path, value)
    if name == path:
        return value.get(name)
    return _inside(value[name], path[len(name) + 1 :])
