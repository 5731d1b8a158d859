"""The column of text in some rows."""

from typing import Any

from tarlake.text.tokenizers import without_half_pairs
from tarlake.writers.inputs import tables
from tarlake.writers.inputs.decoding import BadRow
from tarlake.writers.rows.batches import Rows


def texts_of(rows: Rows, column: str) -> list[str | None]:
    """With None for a null. Raises `BadRow` for a row that lacks the column, or has no text in it."""
    if column not in rows.names_of(0):
        raise BadRow(rows.lines[0], f"{tables.lacks(column, rows.names_of(0))}.")
    return [
        value if type(value) is str and value.isascii() else _text(rows, row, column, value)
        for row, value in enumerate(rows.column(column))
    ]


def _text(rows: Rows, row: int, column: str, value: Any) -> str | None:
    if isinstance(value, str):
        return without_half_pairs(value)
    line = rows.lines[row]
    if column not in rows.names_of(row):
        raise BadRow(line, f"{tables.lacks(column, rows.names_of(row))}.")
    if value is None or value != value:  # pandas and Python write a missing value as NaN
        return None
    if not isinstance(value, bytes):
        kind = tables.kind_of(value)
        raise BadRow(line, f"has {kind} in {column!r}, not text. Mend the line, or choose another --column.")
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise BadRow(line, f"has bytes that are not UTF-8 in {column!r}. Check --column.") from None
