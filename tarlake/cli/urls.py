"""`tarlake urls`."""

from tarlake.cli import options
from tarlake.cli.output import complain, counted, say, say_json


def urls(
    dataset: options.Dataset,
    version: options.Version = None,
    as_json: options.Json = False,
    storage_option: options.StorageOptions = None,
) -> None:
    """Print a version's shards in order, one a line, for any tool that reads tars."""
    from tarlake.manifests import versions
    from tarlake.storage.store import Store

    store = Store.at(dataset, options.storage_options(storage_option))
    manifest = versions.load(store, version)
    found = [store.name_of(shard.path) for shard in manifest.shards]
    if deleted := sum(deletion.records for deletion in manifest.pending):
        complain(
            f"These shards still hold {counted(deleted, 'deleted record')}, which a plain reader of tars "
            "will see. Run `tarlake compact` first, or read through `to_webdataset`."
        )
    if as_json:
        say_json(found)
    else:
        for url in found:
            say(url)
