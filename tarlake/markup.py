"""Building HTML so that text stays text: whatever is not `Html` already is escaped."""

import html
import re
from collections.abc import Iterable, Sequence

# Control codes but for the tab and the line feed, what reverses a line's direction, and lone surrogates.
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_VOID = {"img", "meta"}


class Html(str):
    """Markup that tarlake wrote. Any operation of `str` on it gives plain text again."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(map(_escaped, parts)))


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """An element. In an attribute's name `_` stands for `-`, and a last one is dropped, as in `class_`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(str(value))}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{pairs}>" + ("" if name in _VOID else f"{joined(children)}</{name}>"))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], **cell: object) -> Html:
    """`cell` are the attributes of every cell."""
    head = tag("tr", *(tag("th", text, **cell) for text in header))
    body = (tag("tr", *(tag("td", text, **cell) for text in row)) for row in rows)
    return tag("table", tag("thead", head), tag("tbody", *body))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def _escaped(text: str) -> str:
    if isinstance(text, Html):
        return text
    return html.escape(_UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text))
