"""The frame of a page, and its cards. A page is self-contained: it has no script, and loads nothing."""

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from tarlake.errors import InputError
from tarlake.manifests.schema import MetaValue
from tarlake.markup import Html, joined, shortened, tag
from tarlake.preview.panels import Panel
from tarlake.sizes import format_size

MOST_EXAMPLES = 200

_MOST_BYTES = 32 << 20
_CHIPS = 36
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def document(title: str, subtitle: str, totals: Mapping[str, str], sections: Iterable[Html]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · tarlake"),
        tag("style", Html(files("tarlake.preview").joinpath("page.css").read_text())),
    )
    figures = (tag("div", tag("dt", name), tag("dd", value)) for name, value in totals.items())
    header = tag("header", tag("div", tag("h1", title), tag("code", subtitle)), tag("dl", *figures))
    return f"<!doctype html>\n{tag('html', head, tag('body', header, *sections), lang='en')}\n"


def save(path: str | os.PathLike[str], text: str) -> int:
    """Gives the file's size."""
    try:
        return Path(path).write_bytes(text.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write the page to {path}: {error.strerror}. Name a file in a local folder that exists."
        ) from None


def gallery(cards: Iterable[Html]) -> Html:
    """Takes no more cards once their markup has passed `_MOST_BYTES`, and says so."""
    taken: list[Html] = []
    for one in cards:
        if sum(map(len, taken)) > _MOST_BYTES:
            taken.append(tag("p", f"The page ends here, past {format_size(_MOST_BYTES)}."))
            break
        taken.append(one)
    return tag("div", *taken, class_="examples")


def card(
    title: str, place: str, metadata: Mapping[str, MetaValue], panels: Iterable[Panel], notes: Sequence[str]
) -> Html:
    parts = [tag("h3", title, tag("small", place))]
    known = [(name, value) for name, value in metadata.items() if value is not None]
    chips = [tag("li", tag("i", shortened(name, 80)), " ", _value(value)) for name, value in known[:_CHIPS]]
    if len(known) > _CHIPS:
        chips.append(tag("li", f"and {len(known) - _CHIPS:,} more"))
    if chips:
        parts.append(tag("ul", *chips, class_="chips"))
    parts.append(tag("div", *map(_panel, panels), class_="panels"))
    return tag("article", *parts, _notes(notes), class_="card")


def _panel(panel: Panel) -> Html:
    caption = tag("figcaption", tag("b", shortened(panel.name, 200)), tag("code", shortened(panel.form, 200)))
    return tag("figure", caption, panel.figure.markup, _notes(panel.figure.notes), class_=panel.figure.kind)


def _notes(notes: Iterable[str]) -> Html:
    text = " ".join(notes)
    return tag("small", text, class_="note") if text else joined(())


def _value(value: MetaValue) -> str:
    return f"{value:.6g}" if isinstance(value, float) else shortened(str(value), 200)
