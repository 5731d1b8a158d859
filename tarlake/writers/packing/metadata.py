"""A record's metadata: checked, and made of Python's own scalars."""

from collections.abc import Callable, Collection, Mapping
from enum import Enum
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from tarlake.errors import InputError
from tarlake.manifests.schema import Column, ColumnType, MetaValue, Schema
from tarlake.shards import names

_COLUMN_TYPES: dict[type, ColumnType] = {bool: "bool", int: "int64", float: "float64", str: "text"}
_EXACT_IN_FLOAT = 2**53
_REMEMBERED_FORMS = 10_000

_Pick = Callable[[dict[str, Any]], tuple[Any, ...]] | None


class Metadata:
    """The forms of metadata, as names and types, that the schema is known to cover."""

    def __init__(self) -> None:
        self.may_be_absent = False
        self.huge_columns: set[str] = set()
        self._forms: dict[
            tuple[Any, ...], tuple[_Pick, _Pick]
        ] = {}  # with ways to get its texts and integers

    def known(self, meta: Any) -> dict[str, MetaValue] | None:
        """`plain_metadata`, if that would teach the schema nothing."""
        if type(meta) is dict and (form := self._forms.get((*meta, *map(type, meta.values())))):
            texts, integers = form
            is_exact = not integers or sum(map(abs, integers(meta))) < _EXACT_IN_FLOAT
            if is_exact and (not texts or "".join(texts(meta)).isascii()):
                return meta.copy()
        plain = plain_metadata(meta)
        is_known = (*plain, *map(type, plain.values())) in self._forms
        return plain if is_known and self.huge_columns.issuperset(huge_in(plain)) else None

    def remember(self, meta: dict[str, MetaValue]) -> None:
        def pick(kind: type) -> _Pick:
            own = [name for name, value in meta.items() if type(value) is kind]
            return itemgetter(*own, *own[: len(own) == 1]) if own else None  # of one name it gives no tuple

        if len(self._forms) >= _REMEMBERED_FORMS:
            self._forms.clear()
        self._forms[(*meta, *map(type, meta.values()))] = pick(str), pick(int)
        self.huge_columns.update(huge_in(meta))
        self.may_be_absent |= not meta


def huge_in(meta: dict[str, MetaValue]) -> list[str]:
    """The columns whose integers a float could not hold."""
    return [name for name, value in meta.items() if _is_huge(value)]


def plain_metadata(meta: Any) -> dict[str, MetaValue]:
    """A copy with Python's own scalars."""
    if type(meta) is not dict and not isinstance(meta, Mapping):
        raise InputError("Its metadata must be a dict, such as {'label': 3}.")
    plain = {}
    for label, given in meta.items():
        name = _column_name(label)
        value = given if given is None or type(given) in _COLUMN_TYPES else _scalar(given)
        if isinstance(value, str):
            value = valid_text(value, f"The metadata {name!r}")
        elif value is not None and (type(value) not in _COLUMN_TYPES or _is_huge(value, 2**63)):
            raise InputError(
                f"The metadata {name!r} is {given!r:.80}, but metadata is a bool, a 64-bit integer, a float, "
                "text or None. Convert it, or store it as a field."
            )
        plain[name] = value
    return plain


def _scalar(given: Any) -> Any:
    """The value in an enum, or in a scalar of NumPy or torch. Anything else comes back as it is."""
    if isinstance(given, Enum):
        return given.value
    # `item` would turn a time into a count of unknown units, and a masked value into 0.
    if isinstance(given, np.ndarray | np.generic) and (given.dtype.kind in "mM" or np.ma.is_masked(given)):
        return given
    return given.item() if getattr(given, "ndim", None) == 0 else given


def _is_huge(value: MetaValue, limit: int = _EXACT_IN_FLOAT) -> bool:
    return type(value) is int and not -limit <= value < limit


def valid_text(value: str, what: str) -> str:
    try:
        value.isascii() or value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{what} is not valid Unicode ({error.reason}). Repair the text.") from None
    return names.plain_text(value)


@lru_cache(maxsize=1024)
def _column_name(name: object) -> str:
    if not isinstance(name, str) or not name or name in ("key", "sequence") or name.startswith("__"):
        raise InputError(
            f"{name!r} cannot name metadata: 'key', 'sequence' and names that start with '__' are reserved. "
            "Choose other text."
        )
    return valid_text(name, "The name of its metadata")


def columns_of(meta: dict[str, MetaValue]) -> dict[str, Column]:
    return {name: _column(value) for name, value in meta.items()}


def check_exact(schema: Schema, huge_columns: Collection[str]) -> None:
    for name in huge_columns:
        if schema.metadata[name].type == "float64":
            raise InputError(
                f"The metadata {name!r} mixes floats with integers too large for float64. Use one type."
            )


def _column(value: MetaValue) -> Column:
    return Column("null", True) if value is None else Column(_COLUMN_TYPES[type(value)])
