"""What `tarlake info` says of a version: its manifest, and what its assets and a sample of its index add."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tarlake.chess import vocabulary
from tarlake.errors import DamageError
from tarlake.manifests import index, versions
from tarlake.manifests.summary import summarize
from tarlake.preview.assets import Assets
from tarlake.preview.choice import Choice
from tarlake.preview.sample import sample
from tarlake.readers.views.selection import Selection
from tarlake.readers.views.snapshot import Snapshot
from tarlake.readers.views.table import Table
from tarlake.storage.cache import Cache
from tarlake.storage.store import Store

_HOUR = 3600
_CHESS_COLUMNS = {"result", "ply", "white_elo", "black_elo"}  # unlike the provenance, they outlast a delete


def snapshot_of(store: Store, version: int | str | None = None) -> Snapshot:
    return Snapshot(store, versions.load(store, version), Cache.at(None, None))


def overview(snapshot: Snapshot, table: Table | None = None) -> dict[str, Any]:
    """Plain JSON values, as docs/cli.md lists them. What cannot be read is left out, and told in `notes`.

    A caller that reads the index too passes its `table`, which must have all fields.
    """
    summary = summarize(snapshot.store, snapshot.manifest)
    summary |= {"content": {}, "estimated": [], "notes": []}
    for field in summary["fields"].values():
        field |= {"bytes": None, "share": None}
    if table is None:
        table = Table(snapshot, snapshot.manifest.fields)
    assets = Assets.of(snapshot)
    with _noting(summary["notes"]):
        _add_bytes(summary, snapshot, table)
    with _noting(summary["notes"]):
        _add_vocabulary(summary, snapshot, assets)
    with _noting(summary["notes"]):
        if channels := {name: names for name, names in assets.channels.items() if name in summary["fields"]}:
            summary["content"]["channels"] = channels
    with _noting(summary["notes"]):
        _add_time(summary, snapshot, assets)
    with _noting(summary["notes"]):
        if assets.classes:
            summary["content"]["classes"] = assets.classes
    return summary


@contextmanager
def _noting(notes: list[str]) -> Iterator[None]:
    """A damaged index or another tool's asset costs one figure, and not the whole description."""
    try:
        yield
    except (DamageError, ValueError) as error:
        if str(error) not in notes:
            notes.append(str(error))


def _add_bytes(summary: dict[str, Any], snapshot: Snapshot, table: Table) -> None:
    """Of all records that the shards hold, as their size is."""
    held = Choice(snapshot, Selection.of_runs([0], [snapshot.records]), by_sequence=False)
    slots = sample(held, table).slots
    shards, own, seen = np.unique(table.shards(slots), return_inverse=True, return_counts=True)
    # A record stands for the unread ones of its shard, and a shard for unread shards, by their bytes.
    weights = np.diff(snapshot.first_records)[shards] / seen
    scale = snapshot.size / max(int(np.diff(snapshot.first_bytes)[shards].sum()), 1)
    for name, field in summary["fields"].items():
        field["bytes"] = round(scale * float(table.column(index.SIZE + name)[slots] @ weights[own]))
        field["share"] = field["bytes"] / max(snapshot.size, 1)
    if len(slots) < len(held):
        summary["estimated"].append("bytes")


def _add_vocabulary(summary: dict[str, Any], snapshot: Snapshot, assets: Assets) -> None:
    size = assets.vocab_size
    manifest = snapshot.manifest
    if size is None and "tokens" in manifest.fields and manifest.metadata.keys() >= _CHESS_COLUMNS:
        size = vocabulary.FULL.size  # release 1 had no other, and stored no asset
    if size is not None:
        summary["content"]["vocab_size"] = size


def _add_time(summary: dict[str, Any], snapshot: Snapshot, assets: Assets) -> None:
    """Where no rate is stated for the whole dataset, each clip of video or sound has one in its metadata."""
    manifest = snapshot.manifest
    content = summary["content"]
    if not manifest.rows:
        return
    name = "sample_rate" if "waveform" in manifest.rates else "fps"
    if rate := manifest.rates.get("waveform") or manifest.rates.get("frames") or assets.fps:
        content |= {name: rate, "hours": manifest.rows / rate / _HOUR}
        return
    numbers = {name: one for name, one in manifest.metadata.items() if one.type in ("int64", "float64")}
    if "fps" in numbers:
        name = "fps"
    elif "sample_rate" in numbers and "waveform" in manifest.fields:
        name = "sample_rate"
    elif "seconds" in numbers and "features" in manifest.fields:
        name = "seconds"
    else:
        return
    table = Table(snapshot, {}, {name: numbers[name]})
    slots, rows = sample(Choice.of(snapshot, snapshot.live), table)
    values = table.column(name)[slots]
    is_known = np.isfinite(values) & (values > 0) & (rows > 0)
    values = values[is_known]
    rows = rows[is_known]
    if not len(values):
        return
    seconds = values if name == "seconds" else rows / values
    if name != "seconds":
        rates = sorted({values.min().item(), values.max().item()})
        content[name] = rates[0] if len(rates) == 1 else rates
    content["hours"] = float(seconds.sum() * manifest.rows / rows.sum() / _HOUR)
    if rows.sum() < manifest.rows:
        summary["estimated"].append("hours")
