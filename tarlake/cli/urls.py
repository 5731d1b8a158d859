"""`tarlake urls`."""

from tarlake.cli import options
from tarlake.cli.output import say, say_json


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
    found = [store.name_of(shard.path) for shard in versions.load(store, version).shards]
    if as_json:
        say_json(found)
    else:
        for url in found:
            say(url)
