"""Short ways to write small datasets."""

from tarlake import Writer
from tarlake.manifests import verify, versions
from tarlake.storage.store import Store

TWO_RECORDS = 3 * 1024  # a shard of this size holds two small records of one field


def write_keys(url, keys, mode="create", **options):
    """Write a record for each key, with the key as its text. Returns the version."""
    with Writer(url, mode, **options) as writer:
        for key in keys:
            writer.write(key, {"txt": key})
    return writer.version


def problems(url, version=None):
    store = Store.at(url)
    return verify.verify(store, versions.load(store, version))
