"""`tarlake verify`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tarlake.cli import options
from tarlake.cli.output import DAMAGE, counted, progress_bar, say, say_json
from tarlake.errors import DamageError, listing
from tarlake.sizes import format_size

_SHOWN_KEYS = 10
_FAULTS = {
    "missing": "is missing",
    "cut": "is shorter than it was written",
    "grown": "is longer than it was written",
    "altered": "does not match its checksum",
    "repeated_key": "repeats keys of earlier records",
}


def verify(
    dataset: options.Dataset,
    version: options.Version = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Read no tar: check the sizes of shards, and the indexes.")
    ] = False,
    as_json: options.Json = False,
    workers: options.Workers = None,
    ray: options.Ray = None,
    storage_option: options.StorageOptions = None,
) -> None:
    """Check every byte of a version. The exit status is 1 if there is damage."""
    from tarlake.manifests import verify as checks
    from tarlake.manifests import versions
    from tarlake.storage.store import Store

    store = Store.at(dataset, options.storage_options(storage_option))
    try:
        manifest = versions.load(store, version)
    except DamageError:
        if as_json:
            number = version if isinstance(version, int) else versions.latest(store)
            faults = list(map(asdict, checks.unreadable(store, number)))
            say_json({"url": str(store), "version": number, "ok": False, "problems": faults})
        raise
    total, done = checks.total_bytes(manifest), 0
    with progress_bar("Verifying") as show:

        def advance(size: int) -> None:
            nonlocal done
            show(done := done + size, total)

        tags = manifest.tags.values() if version is None else ()
        problems = checks.verify(store, manifest, advance, quick, workers, ray, tags)

    if as_json:
        verdict = {"url": str(store), "version": manifest.version, "ok": not problems, "quick": quick}
        counts = {"records": manifest.records, "shards": len(manifest.shards), "bytes": total}
        say_json(verdict | counts | {"problems": [asdict(problem) for problem in problems]})
    elif not problems:
        counts_text = f"{counted(manifest.records, 'record')} in {counted(len(manifest.shards), 'shard')}"
        state = "passes the quick check, which reads no tar" if quick else "is intact"
        say(f"Version {manifest.version} of {store} {state}: {counts_text}, {format_size(total)}.")
    else:
        for problem in problems:
            keys = f": {counted(len(problem.keys), 'record')}, {listing(problem.keys, _SHOWN_KEYS)}"
            say(f"{problem.url} {_FAULTS.get(problem.kind, problem.kind)}{keys if problem.keys else ''}.")
        advice = "Restore damaged files from a copy, or `tarlake delete` the damaged records and compact."
        if all(problem.kind == "repeated_key" for problem in problems):
            advice = "No file is damaged: every record can be read, but a repeated key cannot be looked up."
        say(f"Version {manifest.version} of {store} has {counted(len(problems), 'problem')}. {advice}")
    if problems:
        raise typer.Exit(DAMAGE)
