"""One self-contained page: it has no script, and loads nothing."""

from collections.abc import Iterable
from importlib.resources import files

from tarlake.manifests.schema import MetaValue, Schema
from tarlake.markup import Html, joined, shortened, tag
from tarlake.preview import histograms
from tarlake.preview.examples import Example, Panel
from tarlake.readers.notebook import schema_table
from tarlake.readers.views.snapshot import Snapshot
from tarlake.sizes import format_size

_MOST_BYTES = 32 << 20
_CHIPS = 36
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(snapshot: Snapshot, examples: Iterable[Example]) -> str:
    """Takes no more examples once their markup has passed `_MOST_BYTES`, and says so."""
    cards: list[Html] = []
    for example in examples:
        if sum(map(len, cards)) > _MOST_BYTES:
            cards.append(tag("p", f"The page ends here, past {format_size(_MOST_BYTES)}. See --start."))
            break
        cards.append(_example(example))
    name = str(snapshot.store).rstrip("/").rpartition("/")[2]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{name} · tarlake"),
        tag("style", Html(files("tarlake.preview").joinpath("page.css").read_text())),
    )
    body = tag(
        "body",
        tag("header", tag("div", tag("h1", name), tag("code", str(snapshot.store))), _totals(snapshot)),
        tag("h2", "Schema"),
        tag("div", schema_table(Schema(snapshot.manifest.fields)), class_="card schema"),
        *histograms.section(snapshot),
        tag("h2", "Examples"),
        tag("div", *cards, class_="examples"),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _totals(snapshot: Snapshot) -> Html:
    manifest = snapshot.manifest
    totals = {"records": f"{manifest.records:,}"}
    if manifest.rows:
        totals |= {"sequences": f"{manifest.sequences:,}", "rows": f"{manifest.rows:,}"}
    totals |= {"shards": f"{len(manifest.shards):,}", "size": format_size(snapshot.size)}
    totals["version"] = str(manifest.version)
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in totals.items()))


def _example(example: Example) -> Html:
    record = example.record
    place = f"record {record.number:,}"
    place += "" if record.sequence is None else f", sequence {shortened(record.sequence, 200)}"
    known = [(name, value) for name, value in record.metadata.items() if value is not None]
    chips = [tag("li", tag("i", shortened(name, 80)), " ", _value(value)) for name, value in known[:_CHIPS]]
    chips += [tag("li", f"and {len(known) - _CHIPS:,} more")] * (len(known) > _CHIPS)
    return tag(
        "article",
        tag("h3", record.key, tag("small", place)),
        *[tag("ul", *chips, class_="chips")] * bool(chips),
        tag("div", *map(_panel, example.panels), class_="panels"),
        _notes(example.notes),
        class_="card",
    )


def _panel(panel: Panel) -> Html:
    caption = tag("figcaption", tag("b", shortened(panel.name, 200)), tag("code", shortened(panel.form, 200)))
    return tag("figure", caption, panel.figure.markup, _notes(panel.figure.notes), class_=panel.figure.kind)


def _notes(notes: Iterable[str]) -> Html:
    text = " ".join(notes)
    return tag("small", text, class_="note") if text else joined(())


def _value(value: MetaValue) -> str:
    return f"{value:.6g}" if isinstance(value, float) else shortened(str(value), 200)
