"""`delete`: records leave every reader's view at once, and their bytes at the next compaction."""

import os
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from tarlake.errors import InputError, MissingKeyError, listing
from tarlake.lake import key_lists
from tarlake.lake.operation import Attempt, Options, Outcome, Url, require, run, writable
from tarlake.manifests import deletions
from tarlake.manifests.model import CLOSED, Deletion, Manifest
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.spans import find_spans
from tarlake.runs import ints

if TYPE_CHECKING:
    import polars as pl

_NOTED_CHARACTERS = 1000  # of a condition, in the commit


def delete(
    url: Url,
    where: "str | pl.Expr | None" = None,
    keys: Iterable[str] | os.PathLike[str] | None = None,
    *,
    storage_options: Options = None,
) -> int:
    """Delete records, and give the new version. No shard is rewritten: `compact` drops their bytes.

    Args:
        url: A folder, or any fsspec URL.
        where: A condition, as `Dataset.where` takes it. If no record meets it, nothing is committed.
        keys: Or the keys themselves, or the `Path` of a file that lists them. Each must be there.
        storage_options: Passed to fsspec.
    """
    return perform(url, where, keys, storage_options).version()


def perform(url: Url, where: Any, keys: Any, options: Options) -> Outcome:
    if (where is None) == (keys is None):
        raise InputError("Say which records to delete, either by a condition (`where`) or by their keys.")
    store = writable(url, options)
    if where is not None:
        return run(store, partial(_by_condition, where))
    return run(store, partial(_by_keys, key_lists.keys_of(keys, store)))


def _by_condition(where: Any, attempt: Attempt) -> Outcome:
    from tarlake.readers.views import metadata

    snapshot = attempt.snapshot
    doomed = snapshot.live.where(metadata.matching(snapshot, snapshot.live, where))
    if not len(doomed):
        return attempt.unchanged(f"No record of {snapshot} meets {str(where)!r}, so nothing was deleted.")
    return Outcome(_commit(attempt, doomed, {"where": str(where)[:_NOTED_CHARACTERS]}), True)


def _by_keys(keys: list[str], attempt: Attempt) -> Outcome:
    snapshot = attempt.snapshot
    if not keys:
        return attempt.unchanged("No key was given, so nothing was deleted.")
    wanted = set(keys)

    def find(shard: int, columns: dict[str, Any]) -> list[tuple[int, str]]:
        first, stop = snapshot.first_records[shard : shard + 2].tolist()
        own = columns["key"].to_pylist()
        if wanted.isdisjoint(own):
            return []
        records = snapshot.live.within(first, stop).records().tolist()
        return [(record, own[record - first]) for record in records if own[record - first] in wanted]

    shards = snapshot.live.touched(snapshot.first_records)
    found = [pair for pairs in snapshot.scan(shards, ["key"], find) for pair in pairs]
    counts = Counter(key for _, key in found)
    if missing := [key for key in keys if key not in counts]:
        raise MissingKeyError(
            f"No record of {snapshot} has the key {listing(missing)}. {key_lists.advice(missing)} "
            "Nothing was committed."
        )
    records = ints([record for record, _ in found])
    manifest = _commit(attempt, Selection.of_runs(records, records + 1), {"keys": len(keys)})
    return Outcome(manifest, True, key_lists.repeats(counts, "deleted"))


def _commit(attempt: Attempt, doomed: Selection, facts: dict[str, Any]) -> Manifest:
    base = attempt.base
    ids = attempt.snapshot.ids_of(doomed)
    runs = deletions.encode(deletions.Runs(ids.starts, ids.stops))
    deletion = Deletion(runs, len(doomed), *_losses(attempt.snapshot, doomed))
    has_last = ids.stops[-1] == base.written

    def follow(latest: Manifest) -> Manifest:
        require(latest.deletions == base.deletions)
        manifest = attempt.following(latest, "delete", deletion.records, facts)
        if has_last and base.last_sequence is not None:
            require(latest.written == base.written)  # or an append may have gone on with its sequence
            manifest = replace(manifest, last_sequence=CLOSED)
        return replace(manifest, deletions=(*latest.deletions, deletion))

    return attempt.commit(follow)


def _losses(snapshot: Snapshot, doomed: Selection) -> tuple[int, int]:
    """How many fewer rows and sequences there are without these records."""
    if not snapshot.rows and snapshot.sequences == snapshot.records:
        return 0, len(doomed)
    widened = Selection.of_runs(
        np.maximum(doomed.starts - 1, 0), np.minimum(doomed.stops + 1, snapshot.records)
    )
    nearby = widened.without(widened.without(snapshot.live))
    before = find_spans(snapshot, nearby)
    after = find_spans(snapshot, nearby.without(doomed))
    rows = (before.stop_row - before.first_row).sum() - (after.stop_row - after.first_row).sum()
    return int(rows), len(before.first_row) - len(after.first_row)
