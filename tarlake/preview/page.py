"""The page of a dataset: its totals, its fields, histograms of its metadata, and examples."""

from collections.abc import Iterable
from typing import Any

from tarlake.markup import Html, shortened, table, tag
from tarlake.preview import histograms
from tarlake.preview.choice import Choice
from tarlake.preview.document import card, document, gallery
from tarlake.preview.examples import Example
from tarlake.preview.overview import overview
from tarlake.preview.wording import content_rows, field_row, totals
from tarlake.readers.views.table import Table

_FIELDS = 100


def page(choice: Choice, examples: Iterable[Example], where: str | None) -> str:
    """The totals are of the whole version. The rest is of `choice`, which is what `where` has left."""
    snapshot = choice.snapshot
    index = Table(snapshot, snapshot.manifest.fields, histograms.columns_of(snapshot.manifest))
    summary = overview(snapshot, index)
    heading = [tag("h2", "Examples")]
    if where is not None:
        heading = [tag("h2", "Examples", tag("small", f"{len(choice):,} where {shortened(where, 400)}"))]
    cards = (card(one.title, one.place, one.listing.metadata, one.panels, one.notes) for one in examples)
    sections = [
        tag("h2", "Fields"),
        _fields(summary),
        *histograms.section(choice, index),
        *heading,
        gallery(cards),
    ]
    name = summary["url"].rstrip("/").rpartition("/")[2]
    figures = totals(summary) | dict(content_rows(summary)) | {"version": str(summary["version"])}
    return document(name, summary["url"], figures, sections)


def _fields(summary: dict[str, Any]) -> Html:
    names = list(summary["fields"])
    rows = [[shortened(text, 200) for text in field_row(summary, name)] for name in names[:_FIELDS]]
    if len(names) > _FIELDS:
        rows.append([f"and {len(names) - _FIELDS:,} more"])
    header = "Name", "Stored as", "Values", "", "Size", "Share"
    return tag("div", table(header, rows), class_="card schema")
