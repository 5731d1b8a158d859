"""`tarlake gc`."""

from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.output import counted, say, say_json, say_table
from tarlake.errors import listing
from tarlake.sizes import format_size

_SHOWN_FILES = 20


def gc(
    dataset: options.Dataset,
    keep: Annotated[
        int | None, typer.Option(metavar="N", help="Expire all versions but the newest N. Default: keep all.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Really remove. Without it, only report.")] = False,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Remove the files that no version needs. A dry run without --yes."""
    from tarlake.manifests import garbage, remnants
    from tarlake.storage.store import Store

    store = Store.at(dataset, options.storage_options(storage_option))
    found = garbage.find(store, keep)
    if yes:
        found = garbage.remove(store, found)
    left = remnants.find(store, found.versions)
    total = sum(found.files.values())
    if as_json:
        files = [{"url": store.name_of(path), "bytes": size} for path, size in found.files.items()]
        report = {"url": str(store), "dry_run": not yes, "versions": found.versions, "bytes": total}
        say_json(report | {"files": files, "running": found.running, "deleted_held_by": left._asdict()})
        return
    if found.versions:
        which = f"{counted(len(found.versions), 'version')}: {listing(found.versions)}"
        say(f"{'Expired' if yes else 'Would expire'} {which}.")
    if found.files:
        what = f"{counted(len(found.files), 'file')} of {store}, {format_size(total)}"
        say(f"{'Removed' if yes else 'Would remove'} {what}:")
        say_table([(path, format_size(size)) for path, size in list(found.files.items())[:_SHOWN_FILES]])
        if len(found.files) > _SHOWN_FILES:
            say(f"  and {len(found.files) - _SHOWN_FILES:,} more, which --json lists")
    if found.running:
        say(f"Spared the files of {counted(len(found.running), 'write')} with a lease under an hour old.")
    if left.uncompacted:
        say(f"The shards still hold {counted(left.uncompacted, 'deleted record')}: run `tarlake compact`.")
    if left.versions:
        say(f"Earlier versions still hold deleted records: {listing(left.versions)}. --keep 1 expires them.")
    if left.tags:
        say(f"Tags still hold deleted records: {listing(left.tags)}. `tarlake tag --remove` lets them go.")
    if left.adopted:
        say(
            f"Adopted shards still hold deleted records: {listing(left.adopted)}. "
            "Remove them yourself, after `tarlake compact` has copied their other records."
        )
    if not (found.files or found.versions):
        say(f"{store} has nothing to remove.")
    elif not yes:
        say("This was a dry run. Add --yes to do it.")
