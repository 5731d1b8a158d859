"""A manifest as plain values. `tarlake info` adds to them what the index and the assets tell."""

from typing import Any

import msgspec

from tarlake.manifests.history import commit_of
from tarlake.manifests.model import Manifest
from tarlake.storage.store import Store


def summarize(store: Store, manifest: Manifest) -> dict[str, Any]:
    """Plain JSON values, as docs/cli.md lists them."""
    return {
        "url": str(store),
        "version": manifest.version,
        "format_version": manifest.format_version,
        "requires": list(manifest.requires),
        "records": manifest.records,
        "deleted": sum(deletion.records for deletion in manifest.pending),
        "rows": manifest.rows,
        "sequences": manifest.sequences,
        "bytes": manifest.size,
        "fields": msgspec.to_builtins(manifest.fields),
        "rates": manifest.rates,
        "metadata": msgspec.to_builtins(manifest.metadata),
        "stats": {name: entry.values for name, entry in manifest.stats.items()},
        "stats_include_deleted": bool(manifest.stats and manifest.pending),
        "tags": {name: tag.version for name, tag in manifest.tags.items()},
        "assets": {
            name: {"url": store.name_of(asset.path), "bytes": asset.size}
            for name, asset in manifest.assets.items()
        },
        "skipped": manifest.skipped,
        "commit": commit_of(manifest),
        "shards": [
            {
                "url": store.name_of(shard.path),
                "records": shard.records,
                "bytes": shard.size,
                "hash": shard.hash,
                "adopted": shard.adopted,
            }
            for shard in manifest.shards
        ],
    }
