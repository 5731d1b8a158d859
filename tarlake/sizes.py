"""Byte counts as people type and read them."""

import re

from tarlake.errors import InputError, whole_number

_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([KMGTP])I?)?B?\s*", re.IGNORECASE)


def parse_size(name: str, value: int | float | str) -> int:
    """Bytes from a number, or from text such as `256MB`. A KB is 1,024 bytes, and so on."""
    if isinstance(value, str):
        match = _SIZE.fullmatch(value)
        if match is None:
            raise InputError(f"{name} {value!r} is not a size. Write a number of bytes, or one like 256MB.")
        power = _UNITS.index((match[2] or "").upper() + "B")
        value = int(float(match[1]) * 1024**power)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return whole_number(name, value, 1)


def format_size(size: float) -> str:
    """`1.5 MB` for 1,572,864."""
    power = 0
    while round(size, 1) >= 1024 and power < len(_UNITS) - 1:
        size, power = size / 1024, power + 1
    return f"{size:.1f} {_UNITS[power]}" if power else f"{size:.0f} B"
