"""What a command says of its commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tarlake.cli.output import counted, progress_bar, reasons, say
from tarlake.errors import CommitUnknownError, TarlakeError
from tarlake.manifests.model import Manifest
from tarlake.sizes import format_size


@contextmanager
def committing(title: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar. An error under it says that nothing was committed, if that is certain."""
    try:
        with progress_bar(title) as show:
            yield show
    except TarlakeError as error:
        if not isinstance(error, CommitUnknownError) and "Nothing was committed" not in str(error):
            error.add_note("Nothing was committed.")
        raise


def report(deed: str, store: object, manifest: Manifest, is_new: bool) -> None:
    added = counted(manifest.commit.records if is_new else 0, "record")
    rows = f", {counted(manifest.rows, 'row')}" if manifest.rows else ""
    say(f"{deed.format(added)} {store}.")
    say(
        f"Version {manifest.version} has {counted(manifest.records, 'record')}{rows}: "
        f"{format_size(manifest.size)} in {counted(len(manifest.shards), 'shard')}."
    )
    if is_new and manifest.commit.skipped:
        say(f"Skipped: {reasons(manifest.commit.skipped)}.")
