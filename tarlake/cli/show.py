"""`tarlake show`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.output import say, say_json
from tarlake.errors import InputError, MissingKeyError, whole_number
from tarlake.sizes import format_size

if TYPE_CHECKING:
    from tarlake.preview.examples import Example

_IN_TERMINAL, _ON_PAGE, _MOST = 3, 8, 200
_SHOWN_CHARACTERS = 200


def show(
    dataset: options.Dataset,
    key: Annotated[
        str | None, typer.Argument(metavar="[KEY]", help="Show this record. Default: the first ones.")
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
            help=f"Records to show. Default: {_IN_TERMINAL}, on a page {_ON_PAGE}, and with a KEY 1.",
        ),
    ] = None,
    start: Annotated[
        int | None, typer.Option("--start", metavar="N", help="The first record's number. -1 is the last.")
    ] = None,
    version: options.Version = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Show decoded examples in the terminal, or on one self-contained page."""
    from tarlake.manifests import versions
    from tarlake.preview.examples import examples
    from tarlake.preview.page import page
    from tarlake.readers.views import keys
    from tarlake.readers.views.snapshot import Snapshot
    from tarlake.storage.cache import Cache
    from tarlake.storage.store import Store

    if key is not None and start is not None:
        raise InputError("KEY and --start both say where to begin. Pass one of them.")
    usual = 1 if key is not None else _IN_TERMINAL if html is None else _ON_PAGE
    count = whole_number("--count", usual if count is None else count, 1, _MOST)
    store = Store.at(dataset, options.storage_options(storage_option))
    snapshot = Snapshot(store, versions.load(store, version), Cache.at(None, None))
    total = len(snapshot.live)
    first = whole_number("--start", start or 0, -total, max(total - 1, 0))
    if key is not None:
        record = next(keys.search(snapshot, key), None)
        if record is None:
            hint = f" For the record with that number, pass --start {key}." if key.isdecimal() else ""
            raise MissingKeyError(
                f"No record of {snapshot} has the key {key!r}. `tarlake query` lists the keys.{hint}"
            )
        first = len(snapshot.live.within(0, record))
    numbers = range(total)[first:][:count]

    summary: dict[str, Any] = {"url": str(store), "version": snapshot.manifest.version, "records": total}
    if html is not None:
        size = _save(html, page(snapshot, examples(snapshot, numbers)))
        if as_json:
            say_json(summary | {"html": str(html), "bytes": size})
        else:
            say(f"Wrote {html} ({format_size(size)}).")
    elif as_json:
        summary["examples"] = list(map(_described, examples(snapshot, numbers)))
        say_json(_finite(summary))
    else:
        say(f"{store}, version {snapshot.manifest.version}: {len(numbers):,} of {total:,} records")
        for example in examples(snapshot, numbers):
            _print(example)


def _save(path: Path, text: str) -> int:
    try:
        return path.write_bytes(text.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write the page to {path}: {error.strerror}. Give --html a file in a local folder."
        ) from None


def _print(example: "Example") -> None:
    """Whatever a record holds is indented, so none of it can pass for a heading."""
    from tarlake.markup import shortened

    record = example.record
    sequence = (
        "" if record.sequence is None else f", sequence {shortened(record.sequence, _SHOWN_CHARACTERS)}"
    )
    say()
    say(f"{record.key}  (record {record.number:,}{sequence})")
    for name, value in record.metadata.items():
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
    record = example.record
    fields = {
        one.name: {
            "form": one.form,
            "kind": one.figure.kind,
            "value": one.figure.value,
            "notes": one.figure.notes,
        }
        for one in example.panels
    }
    place = {"key": record.key, "number": record.number, "sequence": record.sequence}
    return place | {"metadata": record.metadata, "fields": fields, "notes": example.notes}


def _finite(value: Any) -> Any:
    """With null for NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {name: _finite(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
