"""Dates are stored as text, so comparing them with one in another spelling would keep the wrong records."""

import re

import polars as pl

from tarlake.errors import InputError

_STORED = re.compile(r"[\d?]{4}([-./])[\d?]{2}\1[\d?]{2}")  # PGN has question marks for what is unknown
_TYPED = re.compile(r"\d{4}[-./]\d{1,2}([-./]\d{1,2})?|\d{1,2}[-./]\d{1,2}[-./]\d{2,4}|\d{8}")
_LOOKED_AT = 100


def check_spelling(expression: pl.Expr, table: pl.DataFrame, shown: str) -> None:
    """Refuse a date that is compared with a column of dates in another spelling."""
    for column in table.select(pl.selectors.string()):
        typed = [text for text in _compared(str(expression), column.name) if _TYPED.fullmatch(text)]
        stored = column.drop_nulls().head(_LOOKED_AT).to_list() if typed else []
        if not stored or not all(map(_STORED.fullmatch, stored)):
            continue
        for text in typed:
            if not any(_shape(date).startswith(_shape(text)) and len(text) in (7, 10) for date in stored):
                raise InputError(
                    f"{shown}: {column.name!r} holds dates as text such as {stored[0]!r}, so {text!r} would "
                    "compare wrongly. Spell it in the same way."
                )


def _compared(expression: str, name: str) -> list[str]:
    """The texts that a column itself is compared with, from an expression as polars prints it."""
    column = re.escape(f'col("{name}")')
    forms = (
        rf'\({column}\) [<>=!v]+ \(("[^"]*")\)',
        rf'\(("[^"]*")\) [<>=!v]+ \({column}\)',
        rf"{column}\.(?:is_between|is_in|sql_is_in|str\.starts_with)\(([^)]*)\)",
    )
    found = " ".join(match for form in forms for match in re.findall(form, expression))
    return re.findall(r'"([^"]*)"', found)


def _shape(date: str) -> str:
    return re.sub(r"[\d?]", "0", date)
