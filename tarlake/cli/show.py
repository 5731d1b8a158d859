"""`tarlake show`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.output import say, say_json
from tarlake.errors import InputError, MissingKeyError, whole_number
from tarlake.sizes import format_size

if TYPE_CHECKING:
    from tarlake.preview.choice import Choice
    from tarlake.preview.examples import Example
    from tarlake.readers.views.snapshot import Snapshot

_IN_TERMINAL = 3
_ON_PAGE = 8
_SHOWN_CHARACTERS = 200


def show(
    dataset: options.Dataset,
    key: Annotated[
        str | None, typer.Argument(metavar="[KEY]", help="Show this record alone, and not its sequence.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Write one page with histograms and pictures instead."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            "--count",
            "-n",
            metavar="N",
            help=f"How many to show. Default: {_IN_TERMINAL}, on a page {_ON_PAGE}, and with a KEY 1.",
        ),
    ] = None,
    start: Annotated[
        int | None,
        typer.Option("--start", metavar="N", help="The number of the first to show. -1 is the last."),
    ] = None,
    version: options.Version = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
    where: Annotated[
        str | None, typer.Option("--where", metavar="SQL", help="Only the records whose metadata meet this.")
    ] = None,
) -> None:
    """Show decoded records, or whole sequences, in the terminal or on one self-contained page."""
    from tarlake.preview.document import MOST_EXAMPLES, save
    from tarlake.preview.examples import examples
    from tarlake.preview.overview import snapshot_of
    from tarlake.preview.page import page
    from tarlake.storage.store import Store

    if key is not None and start is not None:
        raise InputError("KEY and --start both say where to begin. Pass one of them.")
    if count is None:
        count = 1 if key is not None else _usual_count(html)
    count = whole_number("--count", count, 1, MOST_EXAMPLES)
    store = Store.at(dataset, options.storage_options(storage_option))
    snapshot = snapshot_of(store, version)
    counted = _choice(snapshot, where)
    listed = counted if key is None else replace(counted, by_sequence=False)
    total = len(listed)
    if key is None:
        first = whole_number("--start", start or 0, -total, max(total - 1, 0))
    else:
        first = _number_of(key, listed, where)
    numbers = range(total)[first:][:count]
    found = examples(listed, numbers)

    summary: dict[str, Any] = {"url": str(store), "version": snapshot.manifest.version}
    summary["records"] = len(counted.selection)
    if counted.by_sequence:
        summary["sequences"] = len(counted)
    if html is not None:
        size = save(html, page(counted, found, where))
        if as_json:
            say_json(summary | {"html": str(html), "bytes": size})
        else:
            say(f"Wrote {html} ({format_size(size)}).")
    elif as_json:
        say_json(_finite(summary | {"examples": list(map(_described, found))}))
    else:
        shown = f"{len(numbers):,} of {total:,} {listed.noun}s"
        if where is not None:
            shown += f" where {where}"
        say(f"{store}, version {snapshot.manifest.version}: {shown}")
        for example in found:
            _print(example)


def _usual_count(html: Path | None) -> int:
    return _IN_TERMINAL if html is None else _ON_PAGE


def _choice(snapshot: "Snapshot", where: str | None) -> "Choice":
    from tarlake.preview.choice import Choice
    from tarlake.readers.views.view import View

    view = View.whole(snapshot)
    if where is not None:
        view = view.where(where)
    return Choice.of(snapshot, view.selection)


def _number_of(key: str, records: "Choice", where: str | None) -> int:
    """That of the first record with this key."""
    from tarlake.readers.views import keys

    for record in keys.search(records.snapshot, key):
        if len(records.selection.within(record, record + 1)):
            return len(records.selection.within(0, record))
    among = "" if where is None else f" where {where}"
    hint = f" For the record with that number, pass --start {key}." if key.isdecimal() else ""
    raise MissingKeyError(
        f"No record of {records.snapshot}{among} has the key {key!r}. `tarlake query` lists the keys.{hint}"
    )


def _print(example: "Example") -> None:
    """Whatever a record holds is indented, so none of it can pass for a heading."""
    from tarlake.markup import shortened

    say()
    say(f"{example.title}  ({example.place})")
    for name, value in example.listing.metadata.items():
        if value is not None:
            say(f"  {name} = {shortened(str(value), _SHOWN_CHARACTERS)}")
    for panel in example.panels:
        say(f"  {panel.name}: {panel.form}")
        for line in panel.figure.lines:
            say(f"    {line}" if line else "")
        if panel.figure.notes:
            say(f"    ({' '.join(panel.figure.notes)})")
    for note in example.notes:
        say(f"  ({note})")


def _described(example: "Example") -> dict[str, Any]:
    listing = example.listing
    fields = {
        one.name: {
            "form": one.form,
            "kind": one.figure.kind,
            "value": one.figure.value,
            "notes": one.figure.notes,
        }
        for one in example.panels
    }
    return {
        "key": listing.key,
        "number": listing.number,
        "sequence": listing.sequence,
        "records": len(listing.records),
        "first_row": listing.rows.start,
        "rows": len(listing.rows),
        "metadata": listing.metadata,
        "fields": fields,
        "notes": example.notes,
    }


def _finite(value: Any) -> Any:
    """With null for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {name: _finite(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
