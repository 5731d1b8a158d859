"""`tarlake ls`."""

from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.output import DAMAGE, complain, say, say_json, say_table
from tarlake.sizes import format_size


def ls(
    root: Annotated[
        str, typer.Argument(metavar="ROOT", help="A folder, or a URL such as s3://bucket.")
    ] = ".",
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """List every dataset below a folder or a prefix."""
    from tarlake.manifests.discovery import discover
    from tarlake.storage.store import Store

    store = Store.at(root, options.storage_options(storage_option))
    entries = discover(store)
    rows = [
        (
            entry["url"].removeprefix(f"{store}/"),
            str(entry["version"]),
            f"{entry['records']:,}",
            format_size(entry["bytes"]),
            entry["time"],
            ", ".join(entry["fields"]),
        )
        for entry in entries
        if "error" not in entry
    ]
    if as_json:
        say_json(entries)
    elif rows:
        say_table([("dataset", "version", "records", "size", "committed", "fields"), *rows])
    elif not entries:
        say(f"There is no dataset below {store}. `tarlake adopt` makes one of WebDataset shards.")
    for entry in entries:
        if "error" in entry:
            complain(entry["error"])
    if any(entry.get("damaged") for entry in entries):
        raise typer.Exit(DAMAGE)
