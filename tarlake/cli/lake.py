"""`tarlake delete`, `annotate`, `compact`, `tag`, `restore` and `copy`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from tarlake.cli import options
from tarlake.cli.commits import committing, deed, totals
from tarlake.cli.output import say, say_json, say_table
from tarlake.errors import InputError

if TYPE_CHECKING:
    from tarlake.lake.operation import Outcome

Where = Annotated[
    str | None, typer.Option("--where", metavar="SQL", help="A condition on the keys and metadata.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Of a file that is not UTF-8 and has no BOM.")
]


def delete(
    dataset: options.Dataset,
    keys: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help="The records' keys.")] = None,
    where: Where = None,
    key_file: Annotated[
        str | None,
        typer.Option("--keys", metavar="FILE", help="One key a line, or a table with the column `key`."),
    ] = None,
    encoding: Encoding = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Delete records. `compact` and `gc` then remove their bytes."""
    from tarlake.lake.delete import perform
    from tarlake.lake.key_lists import KeyFile

    wanted: Any = keys or None
    if key_file is not None:
        wanted = KeyFile(key_file, encoding, keys or ())
    if (where is None) == (wanted is None):
        raise InputError("Say which records to delete, either with --where, or by keys or --keys FILE.")
    with committing("Deleting"):
        outcome = perform(dataset, where, wanted, options.storage_options(storage_option))
    advice = "Their bytes stay until `tarlake compact` and `tarlake gc --keep 1 --yes`."
    _report(dataset, outcome, as_json, advice)


def annotate(
    dataset: options.Dataset,
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="A file of CSV, TSV, JSON Lines, Parquet or Arrow.")
    ],
    on: Annotated[str, typer.Option("--on", metavar="COLUMN", help="What matches rows to records.")] = "key",
    encoding: Encoding = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Add or replace metadata columns, from a table."""
    from tarlake.lake.annotate import perform

    with committing("Annotating"):
        outcome = perform(dataset, table, on, encoding, options.storage_options(storage_option))
    _report(dataset, outcome, as_json)


def compact(
    dataset: options.Dataset,
    shard_size: options.ShardSize = options.DEFAULT_SHARD_SIZE,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Join small shards, and drop the bytes of deleted records."""
    from tarlake.lake.compact import perform

    with committing("Compacting") as show:
        outcome = perform(dataset, shard_size, options.storage_options(storage_option), show)
    _report(dataset, outcome, as_json, "The old shards stay until `tarlake gc --keep 1 --yes`.")


def tag(
    dataset: options.Dataset,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: list the tags.")] = None,
    version: options.Version = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the tag instead.")] = False,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Name a version, so that gc keeps it."""
    settings = options.storage_options(storage_option)
    if remove and version is not None:
        raise InputError("--remove takes no --version. Name the tag alone.")
    if name is None:
        if remove or version is not None:
            raise InputError("Give the tag's NAME after the dataset.")
        _list_tags(dataset, settings, as_json)
        return
    from tarlake.lake import tags

    with committing("Tagging"):
        outcome = (
            tags.remove(dataset, name, settings) if remove else tags.add(dataset, name, version, settings)
        )
    if not outcome.is_new:
        outcome = outcome._replace(
            notes=(f"Version {outcome.manifest.tags[name].version} has that tag already.",)
        )
    _report(dataset, outcome, as_json)


def restore(
    dataset: options.Dataset,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A number or a tag.")],
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Make an earlier version the latest again."""
    from tarlake.lake.restore import perform

    with committing("Restoring"):
        outcome = perform(dataset, options.version_of(version), options.storage_options(storage_option))
    _report(dataset, outcome, as_json)


def copy(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="The dataset to copy.")],
    dataset: options.Dataset,
    where: Where = None,
    select: Annotated[
        list[str] | None, typer.Option("--select", metavar="FIELD", help="Only this field. Repeatable.")
    ] = None,
    version: options.Version = None,
    shard_size: options.ShardSize = options.DEFAULT_SHARD_SIZE,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
    source_option: Annotated[
        list[str] | None,
        typer.Option("--source-option", metavar="KEY=VALUE", help="The source's own storage options."),
    ] = None,
) -> None:
    """Make a new dataset of another's records, or of some of them."""
    from tarlake.lake.copy import perform
    from tarlake.readers.dataset import open as open_dataset
    from tarlake.storage.store import Store

    settings = options.storage_options(storage_option)
    target = Store.at(dataset)
    if source_option is None and (target.is_local or target.protocol == Store.at(source).protocol):
        source_option = storage_option
    data = open_dataset(source, version, options.storage_options(source_option))
    if where is not None:
        data = data.where(where)
    if select:
        data = data.select(select)
    with committing("Copying") as show:
        outcome = perform(data, dataset, shard_size, settings, show)
    _report(dataset, outcome, as_json)


def _list_tags(dataset: str, settings: dict[str, Any], as_json: bool) -> None:
    from tarlake.manifests import versions
    from tarlake.storage.store import Store

    store = Store.at(dataset, settings)
    tags = {name: one.version for name, one in versions.load(store).tags.items()}
    if as_json:
        say_json(tags)
    elif tags:
        say_table([("tag", "version"), *((name, str(number)) for name, number in tags.items())])
    else:
        say(f"{store} has no tags.")


def _report(dataset: str, outcome: "Outcome", as_json: bool, advice: str = "") -> None:
    from tarlake.manifests import history
    from tarlake.storage.store import Store

    manifest = outcome.manifest
    store = Store.at(dataset)
    commit = history.commit_of(manifest)
    if as_json:
        result = {"commit": commit if outcome.is_new else None, "notes": outcome.notes}
        say_json({"url": str(store), **history.totals(manifest), **result})
        return
    if outcome.is_new:
        say(f"{store}: {deed(commit)}.")
    for note in outcome.notes:
        say(note)
    say(totals(manifest))
    if outcome.is_new and advice:
        say(advice)
