"""What every `tarlake write` command does around its converter."""

from collections.abc import Callable
from typing import Any

from tarlake.cli import options
from tarlake.cli.output import counted, progress_bar, reasons, say
from tarlake.errors import CommitUnknownError, TarlakeError
from tarlake.sizes import format_size


def convert(
    converter: Callable[..., int],
    sources: list[str],
    dataset: str,
    mode: options.WriteMode,
    storage_option: list[str] | None,
    **settings: Any,
) -> None:
    """Run a converter under a progress bar, and say what it committed."""
    from tarlake.manifests import versions
    from tarlake.storage.store import Store

    store = Store.at(dataset, options.storage_options(storage_option))
    try:
        with progress_bar("Writing") as show:
            version = converter(
                sources, dataset, mode=mode.value, storage_options=store.options, progress=show, **settings
            )
    except TarlakeError as error:
        if not isinstance(error, CommitUnknownError) and "Nothing was committed" not in str(error):
            error.add_note("Nothing was committed.")
        raise
    manifest = versions.load(store, version)
    rows = f", {counted(manifest.rows, 'row')}" if manifest.rows else ""
    say(f"Wrote {counted(manifest.commit.records, 'record')} to {store}.")
    say(
        f"Version {version} has {counted(manifest.records, 'record')}{rows}: "
        f"{format_size(manifest.size)} in {counted(len(manifest.shards), 'shard')}."
    )
    if manifest.commit.skipped:
        say(f"Skipped: {reasons(manifest.commit.skipped)}.")
