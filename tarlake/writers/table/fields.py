"""How one column becomes a field."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np

from tarlake.manifests.schema import ColumnType
from tarlake.shards import codecs
from tarlake.writers.inputs import cells, decoding
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.inputs.sources import Source
from tarlake.writers.rows import labels
from tarlake.writers.rows.batches import Rows
from tarlake.writers.rows.reader import Span
from tarlake.writers.table import lists
from tarlake.writers.table.files import Files


@dataclass(frozen=True)
class Stored:
    """`label` is the field's name and suffix. An array has a `dtype`, and `inner` axes after its first."""

    column: str
    label: str
    kind: ColumnType | Literal["array", "json", "msgpack", "file"]
    dtype: str = ""
    inner: tuple[int, ...] = ()

    @property
    def empty(self) -> Any:
        """What can stand for no value, in a record that would otherwise have no field. None if nothing."""
        if self.kind == "array":
            return np.zeros((0, *self.inner), self.dtype)
        return {"text": "", "json": b"null", "msgpack": msgspec.msgpack.encode(None)}.get(self.kind)

    def values(self, span: Span, rows: Rows, files: Files) -> Any:
        """A list or an array of what the writer takes for each row, or None where the record lacks it."""
        match self.kind:
            case "file":
                return self._files(span, rows, files)
            case "array":
                arrays = lists.with_arrays(rows, self.column)
                return [
                    None if one is None else self._array(line, one) for line, one in zip(rows.lines, arrays)
                ]
            case "json" | "msgpack":
                dump = _json if self.kind == "json" else _msgpack
                return [None if one is None else dump(one) for one in lists.plain_values(rows, self.column)]
            case "text" | "null":
                return labels.typed(rows, self.column, "text")
            case "float64":
                return np.array(labels.typed(rows, self.column, "float64"), np.float64)  # None becomes NaN
            case kind:
                numbers = labels.typed(rows, self.column, kind)
                if None not in numbers:
                    return np.array(numbers, kind)
                return [None if one is None else np.array(one, kind) for one in numbers]

    def _array(self, line: int, array: Any) -> Any:
        stored = array.astype(self.dtype, copy=False)
        if array.dtype.kind in "iu" and lists.is_rounded(stored):
            raise BadRow(
                line,
                f"has whole numbers in {self.column!r} that would lose digits, since other rows make that "
                f"column {self.dtype}. Save them as text, or in a column of their own.",
            )
        return stored.reshape(len(array), *self.inner)

    def _files(self, span: Span, rows: Rows, files: Files) -> list[Any]:
        given = files.given(rows, self.column)
        read = files.each(span.source, rows, self.column, given, Source.read)
        contents = [file and read.get(row, file.data) for row, file in enumerate(given)]
        codec = codecs.codec_of(self.label.lower(), False)
        if codec.is_text or codec is codecs.JSON:
            return [data and self._as_utf8(line, data) for line, data in zip(rows.lines, contents)]
        return contents

    def _as_utf8(self, line: int, data: bytes) -> bytes:
        try:
            return decoding.as_utf8(data)
        except UnicodeDecodeError:
            raise BadRow(line, f"has a text file in {self.column!r} that is not UTF-8. Save it so.") from None


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=cells.as_text).encode()


def _msgpack(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=cells.as_text)
