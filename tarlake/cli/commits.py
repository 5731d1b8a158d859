"""What a command says of its commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tarlake.cli.output import counted, progress_bar, reasons, say
from tarlake.errors import CommitUnknownError, TarlakeError, listing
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


def report(wording: str, store: object, manifest: Manifest, is_new: bool) -> None:
    added = counted(manifest.commit.records if is_new else 0, "record")
    say(f"{wording.format(added)} {store}.")
    say(totals(manifest))
    if is_new and manifest.commit.skipped:
        say(f"Skipped: {reasons(manifest.commit.skipped)}.")


def totals(manifest: Manifest) -> str:
    rows = f", {counted(manifest.rows, 'row')}" if manifest.rows else ""
    return (
        f"Version {manifest.version} has {counted(manifest.records, 'record')}{rows}: "
        f"{format_size(manifest.size)} in {counted(len(manifest.shards), 'shard')}."
    )


def deed(commit: dict[str, Any]) -> str:
    """What a commit did, in a few words."""
    records = counted(commit["records"], "record")
    match commit["mode"], commit["provenance"]:
        case "restore", _:
            return f"restored version {commit['restores']}"
        case "delete", {"where": condition}:
            return f"deleted {records} where {condition}"
        case "delete", _:
            return f"deleted {records} by key"
        case "annotate", {"columns": list(columns)}:
            return f"annotated {records} with {listing(columns)}"
        case "compact", {"shards_before": int(before), "shards_after": int(after), "dropped": int(dropped)}:
            shards = f"{counted(before, 'shard')} into {after:,}"
            return f"compacted {shards}, and dropped {counted(dropped, 'deleted record')}"
        case "tag", {"tag": name, "version": version}:
            return f"tagged version {version} as {name!r}"
        case "tag", {"removed": name, "version": version}:
            return f"removed the tag {name!r} from version {version}"
        case "create", {"converter": "copy", "source": source, "source_version": version}:
            return f"copied {records} from version {version} of {source}"
    return f"wrote {records}"
