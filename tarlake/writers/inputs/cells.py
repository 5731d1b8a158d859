"""The type of a column of a table, from the sorts of its values, and those values in that type.

A sort is a word for what one value could be. Sorts are gathered piece by piece, and decide together.
"""

import datetime
import json
import re
from decimal import Decimal
from types import NoneType
from typing import Any, Literal, TypeAlias

from tarlake.errors import InputError

Type: TypeAlias = Literal["null", "bool", "int64", "float64", "text"]

NO_VALUE = ["", "na", "n/a", "#n/a", "null", "none", "<na>"]  # among numbers
WHOLE = r"[+-]?(0|[1-9][0-9]*)"  # with leading zeros it is a name
FLOAT = rf"({WHOLE}(\.[0-9]*)?|[+-]?\.[0-9]+)(e[+-]?[0-9]+)?|[+-]?(nan|inf|infinity)"
THOUSANDS = r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})*"

_ABSENT = frozenset([*NO_VALUE, "nan"])
_CELL = re.compile(
    rf"(?P<bool>true|false)|(?P<int>{WHOLE})|(?P<float>{FLOAT})"
    r"|(?P<either>[+-]?[1-9][0-9]{0,2},[0-9]{3})"  # its comma may be a decimal one, or part thousands
    rf"|(?P<comma>{FLOAT.replace('.', ',')})"
)
_INT64_CHARACTERS = 20
_EXACT_IN_FLOAT = 2**53


def sorts_of_cells(cells: list[str], delimiter: str) -> set[str]:
    """Of a spreadsheet's cells, which are text whatever they stand for."""
    sorts = set()
    for cell in set(cells):
        word = cell.strip().lower()
        if word in _ABSENT:
            sorts.add("absent" if word else "null")
            continue
        match = _CELL.fullmatch(word)
        if match is None or (match["int"] and len(word) > _INT64_CHARACTERS):
            return {"text"}
        sorts.add(_sort_of_integer(int(word)) if match["int"] else str(match.lastgroup))
    if delimiter == ";" and "either" in sorts:
        sorts = sorts - {"either"} | {"comma"}
    return sorts


def sorts_of_values(values: list[Any]) -> set[str]:
    """Of the values of JSON or Parquet. NaN is how pandas and Python write a missing one."""
    sorts = set()
    for kind in set(map(type, values)) - {NoneType}:
        if kind is bool:
            sorts.add("bool")
        elif kind is int:
            numbers = [value for value in values if type(value) is int]
            sorts |= {_sort_of_integer(min(numbers)), _sort_of_integer(max(numbers))}
        elif kind not in (float, Decimal):
            sorts.add("text")
        elif any(type(value) is kind and value == value for value in values):
            sorts.add("float")
    return sorts


def type_of(column: str, sorts: set[str]) -> Type:
    """The narrowest type that loses none of the values."""
    present = sorts - {"null", "absent"}
    if not present:
        return "text" if "absent" in sorts else "null"
    if present == {"bool"}:
        return "bool"
    if present <= {"int", "large"}:
        return "int64"
    if present <= {"int", "float"} or ("comma" in present and present <= {"int", "comma", "either"}):
        return "float64"
    if present <= {"int", "either"}:
        raise InputError(
            f"The column {column!r} has numbers such as 1,234, whose comma may be a decimal one or part "
            "thousands. Save them with a decimal point, and without separators."
        )
    return "text"


def typed_cells(cells: list[str], kind: Type) -> list[Any]:
    if kind == "text":
        return [cell or None for cell in cells]
    values = {cell: _cell_as(cell.strip().lower(), kind) for cell in set(cells)}
    return [values[cell] for cell in cells]


def typed_values(values: list[Any], kind: Type) -> list[Any]:
    if kind == "text":
        return [value if type(value) is str and value.isascii() else as_text(value) for value in values]
    if kind == "float64":
        return [None if value is None or value != value else float(value) for value in values]
    return [None if value != value else value for value in values]


def as_text(value: Any) -> str | None:
    """Times as in ISO 8601, and other values as JSON. Half of a surrogate pair becomes U+FFFD."""
    if value is None or value != value:
        return None
    if not isinstance(value, str | bytes | Decimal | datetime.date | datetime.time | datetime.timedelta):
        value = json.dumps(value, ensure_ascii=False, default=_spelled)
    return _spelled(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)


def _sort_of_integer(number: int) -> str:
    if abs(number) < _EXACT_IN_FLOAT:
        return "int"
    return "large" if -(2**63) <= number < 2**63 else "text"


def _cell_as(word: str, kind: Type) -> bool | int | float | None:
    if word in _ABSENT:
        return None
    if kind == "bool":
        return word == "true"
    if kind == "int64":
        return int(word)
    return float(word.replace(",", "."))
