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
    rf"(?P<bool>true|false)|(?P<int>{WHOLE})"
    r"|[+-]?[1-9][0-9]{0,2}(?P<sign>[.,])[0-9]{3}"  # it may be a decimal one, or part thousands
    rf"|(?P<float>{FLOAT})|(?P<comma>{FLOAT.replace('.', ',')})"
)
_PLAIN = str.maketrans("\u2212\uff0d\uff0e" + "".join(map(chr, range(0xFF10, 0xFF1A))), "--.0123456789")
_INT64_CHARACTERS = 20
_EXACT_IN_FLOAT = 2**53


def sorts_of_cells(cells: list[str], delimiter: str) -> set[str]:
    """Of a spreadsheet's cells, which are text whatever they stand for."""
    sorts = set(map(_sort_of_cell, set(cells)))
    # Spreadsheets part cells by semicolons where the comma is the decimal sign.
    certain = {"comma or thousands": "comma"} if delimiter == ";" else {"point or thousands": "float"}
    return {certain.get(sort, sort) for sort in sorts}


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
    for decimal, doubtful, example in [("float", "point", "1.234"), ("comma", "comma", "1,234")]:
        if present <= {"int", decimal, f"{doubtful} or thousands"} and decimal in present:
            return "float64"
        if present <= {"int", f"{doubtful} or thousands"}:
            raise InputError(
                f"The column {column!r} has numbers such as {example}, whose {doubtful} may be a decimal one "
                "or part thousands. Save them with just a decimal point, and with commas between the cells."
            )
    return "text"


def is_mixed(sorts: set[str]) -> bool:
    """Whether a column of text has values that would be numbers or booleans by themselves."""
    return bool(sorts - {"null", "absent", "text"})


def typed_cells(cells: list[str], kind: Type) -> list[Any]:
    if kind == "text":
        return [cell or None for cell in cells]
    values = {cell: _cell_as(_word(cell), kind) for cell in set(cells)}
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


def _word(cell: str) -> str:
    """With a typeset minus and full-width digits as plain ones."""
    word = cell.strip().lower()
    return word if word.isascii() else word.translate(_PLAIN)


def _sort_of_cell(cell: str) -> str:
    word = _word(cell)
    if word in _ABSENT:
        return "absent" if word else "null"
    match = _CELL.fullmatch(word)
    if match is None or (match["int"] and len(word) > _INT64_CHARACTERS):
        return "text"
    if match["int"]:
        return _sort_of_integer(int(word))
    if match["sign"]:
        return "point or thousands" if match["sign"] == "." else "comma or thousands"
    return str(match.lastgroup)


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
