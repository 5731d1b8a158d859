"""The tags that matter, and what their values mean."""

import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

NAMES = (
    "Result",
    "WhiteElo",
    "BlackElo",
    "TimeControl",
    "Date",
    "UTCDate",
    "Termination",
    "ECO",
    "Variant",
    "FEN",
    "Event",
    "Site",
    "White",
    "Black",
)

_REMEMBERED_BYTES = 100
_remembering = functools.cache(functools.lru_cache(maxsize=10_000))
_STANDARD = {"", "standard", "chess", "classical", "normal", "from position", "fromposition"}
_START = re.compile(r"rnbqkbnr/p{8}/8/8/8/8/P{8}/RNBQKBNR\s+w\s+(KQkq|HAha|AHah)(\s+-(\s.*)?)?")
_HALF = re.compile(r"1/2|0?[.,]5")
_DASH = re.compile(r"[‐‑‒–—−:]")
_RESULTS = {
    "1-0": re.compile(r"1([.,]0)?-0(?!\d)"),
    "0-1": re.compile(r"0([.,]0)?-1(?!\d)"),
    "1/2-1/2": re.compile(r"½-½|=-=|(½|=|draw)\Z"),
}
_RATING = re.compile(r"[0-9]{1,9}(?=(\.0*)?\Z)")  # a table with gaps may hold ratings as floats
_DATE = re.compile(r"([0-9]{4})[./-] ?([0-9]{1,2})[./-] ?([0-9]{1,2})(?![0-9])")
_YEAR = re.compile(r"(?<![0-9])[1-9][0-9]{3}(?![0-9])")
_SECONDS = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
# Further periods follow only one that has a number of moves, so `1:30:00` is not taken for one second.
_CLOCK = re.compile(
    rf"(?P<moves>[0-9]+/)?(?P<base>{_SECONDS})(?: ?\+ ?(?P<increment>{_SECONDS}))?(?(moves)(?::.*)?)"
)


def text(value: bytes) -> str | None:
    """From UTF-8 or else Windows-1252. None for what is empty or unknown, such as `?` and `????.??.??`."""
    try:
        decoded = value.decode()
    except UnicodeDecodeError:
        decoded = value.decode("cp1252", "replace")
    if "\\" in decoded:
        decoded = re.sub(r'\\(["\\])', r"\1", decoded)
    decoded = decoded.strip().strip("“”„")  # a word processor's quotes are part of what the scanner finds
    return decoded if decoded.strip("?. ") else None


def result(value: bytes) -> str:
    """`1-0`, `0-1`, `1/2-1/2` or `*`, however it is spelled."""
    spelled = re.sub(r"\s", "", text(value) or "").lower()
    spelled = _DASH.sub("-", _HALF.sub("½", spelled))
    return next((name for name, pattern in _RESULTS.items() if pattern.match(spelled)), "*")


def rating(value: bytes) -> int | None:
    found = _RATING.match(text(value) or "")
    return int(found[0]) if found else None


def date(value: bytes) -> str | None:
    """As ISO 8601 writes it, such as `2021-10-01`. None unless it is a whole date, with the year first."""
    found = _DATE.match(text(value) or "")
    try:
        return datetime.date(*map(int, found.groups())).isoformat() if found else None
    except ValueError:
        return None


def year(value: bytes) -> int | None:
    """Also of a date such as `1972.??.??`."""
    found = _YEAR.search(text(value) or "")
    return int(found[0]) if found else None


def base(value: bytes) -> float | None:
    """The seconds of a time control's first period."""
    found = _CLOCK.fullmatch(text(value) or "")
    return float(found["base"]) if found else None


def increment(value: bytes) -> float | None:
    """The seconds that each move adds in that period."""
    found = _CLOCK.fullmatch(text(value) or "")
    return float(found["increment"] or 0) if found else None


def is_variant(value: bytes) -> bool:
    return (text(value) or "").lower() not in _STANDARD


def is_setup(value: bytes) -> bool:
    """Whether a FEN differs from the start in more than its counts of moves."""
    fen = text(value)
    return fen is not None and not _START.fullmatch(fen)


def each(meaning: Callable[[bytes], Any], values: list[bytes]) -> list[Any]:
    """The meaning of every value. Few are distinct, so most are just looked up."""
    if max(map(len, values), default=0) <= _REMEMBERED_BYTES:
        meaning = _remembering(meaning)
    return list(map(meaning, values))
