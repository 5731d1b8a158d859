"""The page of one step of a stream."""

import os
from dataclasses import dataclass
from typing import Any

from tarlake.errors import InputError, whole_number
from tarlake.markup import shortened, table, tag
from tarlake.preview.batches.entries import Entries
from tarlake.preview.batches.example import Example
from tarlake.preview.batches.source import Source
from tarlake.preview.document import MOST_EXAMPLES, document, gallery, save
from tarlake.preview.figure import first_of
from tarlake.readers.streams.epochs import Epochs

_FRAME = "width:100%;height:640px;border:0;resize:vertical"


@dataclass(frozen=True, repr=False)
class Page:
    """A notebook draws it. `html` is the whole page."""

    html: str

    def __repr__(self) -> str:
        return "<The page of a batch. A notebook draws it, and `show(file)` writes it>"

    def _repr_html_(self) -> str:
        """In a frame, so that neither the page's style nor the notebook's reaches the other."""
        return str(tag("iframe", srcdoc=self.html, sandbox="", style=_FRAME, title="A batch"))


def show(epochs: Epochs, batch: Any, title: str, file: str | os.PathLike[str] | None, count: int) -> Page:
    """`batch` is one that a loop over `epochs` gets."""
    if not isinstance(file, str | os.PathLike | None):
        raise InputError(f"`show` takes the name of a file first, not {file!r:.50}. Pass a step as `step=`.")
    entries = Entries.of(batch)
    rows = range(min(whole_number("count", count, 1, MOST_EXAMPLES), entries.size))
    streams = entries.values.get("__source__", [0] * entries.size)
    sources = {at: Source.of(epochs, at) for at in {int(streams[row]) for row in rows}}
    cards = (Example(entries, row, sources[int(streams[row])]).card() for row in rows)
    forms = [(shortened(name, 200), form) for name, form in entries.forms.items()]
    sections = [
        tag("h2", "Examples", tag("small", *first_of(len(rows), entries.size, "examples"))),
        gallery(cards),
        tag("h2", "Entries"),
        tag("div", table(("Name", "Values"), forms), class_="card schema"),
    ]
    transforms = [one for source in sources.values() for one in source.transforms]
    names = dict.fromkeys("a function" if one is None else type(one).__name__ for one in transforms)
    subtitle = f"after {', '.join(names)}" if names else "with no transform"
    totals = {"examples": f"{entries.size:,}", "rank": f"{epochs.pace.rank} of {epochs.pace.world_size}"}
    page = Page(document(title, subtitle, totals, sections))
    if file is not None:
        save(file, page.html)
    return page
