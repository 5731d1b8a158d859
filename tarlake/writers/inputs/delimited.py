"""The rows of CSV and TSV text, as programs and spreadsheets in any language save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

from tarlake.writers.inputs import decoding
from tarlake.writers.inputs.decoding import BadRow

_DELIMITERS = ",\t;|"
_ONE_COLUMN = "\x1f"  # a delimiter that no text has
_DECLARATION = re.compile(r'"?sep=(.)"?\n')  # a first line that Excel understands
_WORD = re.compile(r"[^\W\d]\w*")
_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")
_SAMPLED_ROWS = 1000
_YEARS = range(1700, 2200)
_BLANKS = " \t\n\ufeff\x1a"
_REMEDY = (
    "Quote each value that has a delimiter, a quote or a line end, or copy the file again if it was cut."
)


class Layout(NamedTuple):
    """What a table's first lines tell. `lines` is how many precede its rows."""

    names: list[str]
    delimiter: str
    is_spaced: bool  # as a person types it, with a space after each delimiter
    lines: int


def layout(lines: Iterator[str], column: str, usual: str) -> Layout:
    """Takes the header from `lines`. Its delimiter is one that sets `column` apart, and by choice `usual`."""
    choices = usual + _DELIMITERS
    for number, line in enumerate(lines, 1):
        if declared := _DECLARATION.fullmatch(line):
            choices = declared[1]
        elif line.strip(_BLANKS + _DELIMITERS):
            headers = {one: _names(line, one) for one in choices}
            delimiter = max(headers, key=lambda one: (column in headers[one], len(headers[one]) > 1))
            names = headers[delimiter]
            if delimiter not in line and usual != "\t":
                delimiter = _ONE_COLUMN
            return Layout(names, delimiter, line.count(f"{delimiter} ") == len(names) - 1 > 0, number)
    return Layout([], usual, False, 0)


def rows(read: Callable[[], Iterable[str]], column: str, usual: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's first line number, and its values by name. `read` gives the text, each time from its start.

    Rows of nothing but empty cells are not rows, and nor is the header where joined files repeat it.
    """
    lines = decoding.lines(read())
    table = layout(lines, column, usual)
    if not table.names:
        return
    if table.names.count(column) > 1:
        raise BadRow(table.lines, f"has the column {column!r} more than once. Rename the others.")
    is_quoted = table.delimiter != "\t" or _has_quoting(decoding.lines(read()), table)
    width = len(table.names)
    for number, cells, taken in _cells(lines, table, is_quoted):
        if not taken[0].strip(_BLANKS + table.delimiter):
            continue
        if width > 1 and table.names[0] in cells[0] and _names(taken[0], table.delimiter) == table.names:
            continue
        if len(cells) < width or any(cells[width:]):
            raise BadRow(number, f"has {len(cells):,} cells, but the header has {width:,}. {_REMEDY}")
        yield number, dict(zip(table.names, cells))


def is_table(head: str, column: str | None) -> bool:
    """Whether a text that begins so has a header of several names, and rows that fit it.

    One of the names must be `column`. Without that, they must be single words, over at least two rows.
    """
    lines = decoding.lines([head])
    table = layout(lines, column or "", ",")
    if len(table.names) < 2 or column not in (None, *table.names):
        return False
    are_words = not table.is_spaced and all(map(_WORD.fullmatch, filter(None, table.names)))
    if column is not None and are_words:
        return True
    counts = []
    with suppress(BadRow):  # the head may end inside a quoted value
        for _, cells, _ in _cells(lines, table, True):
            counts.append(len(cells))
    fitting = [count == len(table.names) for count in counts if count]
    is_even = len(fitting) > 1 and all(fitting[:-1])  # the last may be cut by the head's end
    if column is None:
        return are_words and is_even
    return is_even or fitting == [True]


def seems_a_row(names: list[str]) -> bool:
    """Whether a first line is half numbers or more, and they are not ones that people name columns by.

    Those are pandas' 0, 1, 2, years, and a rising scale after a name, as of wavelengths.
    """
    numbers = [float(name.replace(",", ".")) for name in names if _NUMBER.fullmatch(name)]
    words = sum(map(bool, names)) - len(numbers)
    if not numbers or len(numbers) < words:
        return False
    is_rising = all(low < high for low, high in pairwise(numbers))
    are_counted = numbers == list(range(len(numbers))) and (len(numbers) > 1 or not words)
    are_years = all(number in _YEARS for number in numbers)
    is_scale = len(numbers) > 1 and not _NUMBER.fullmatch(names[0])
    return not (is_rising and (are_counted or are_years or is_scale))


def name_that_is_a_value(table: Iterator[tuple[int, dict[str, str]]]) -> str | None:
    """A word of the header that the first rows have in its own column, as they would a label.

    Once is not enough, as a list of words has "word".
    """
    uses: Counter[str] = Counter()
    for _, row in islice(table, _SAMPLED_ROWS):
        uses.update(name for name, value in row.items() if name == value.strip())
    words = (name for name, count in uses.items() if count > 1 and name and not _NUMBER.fullmatch(name))
    return next(words, None)


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line.removeprefix("\ufeff")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell too long to be a name
        return []
    names = [cell.strip() for cell in cells]
    while len(names) > 1 and not names[-1]:  # a spreadsheet saves columns that were once used
        names.pop()
    return names


def _cells(
    lines: Iterator[str], table: Layout, is_quoted: bool
) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each row's first line number, its cells, and the lines that it was read from."""
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), decoding.MAX_ROW))
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(
        noted(), delimiter=table.delimiter, quoting=quoting, skipinitialspace=table.is_spaced, strict=True
    )
    number = table.lines + 1
    try:
        for cells in reader:
            yield number, cells, taken
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise BadRow(
            number, f"has a quoted value that does not end as it should ({error}). {_REMEDY}"
        ) from None


def _has_quoting(lines: Iterator[str], table: Layout) -> bool:
    """Spreadsheets quote the values of a TSV, while many programs write quotes as they are.

    The first row that only one of the two would write decides.
    """
    *_, header = (next(lines) for _ in range(table.lines))
    if header.startswith('"'):
        return True
    try:
        for _, cells, taken in _cells(lines, table, True):
            tabs = {line.count("\t") for line in taken}
            if len(taken) > 1:
                return len(table.names) == 1 or tabs != {len(table.names) - 1}
            for cell in cells:
                if '"' in cell:
                    return '"' + cell.replace('"', '""') + '"' in taken[0]
                if "\t" in cell:
                    return len(cells) >= len(table.names)
    except BadRow:
        return False
    return True
