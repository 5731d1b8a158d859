"""Publishing a write as the next version, against other writers and a store that may fail."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from tarlake.errors import CommitUnknownError, InputError, MissingFileError, StorageError, TarlakeError
from tarlake.manifests import segments, versions
from tarlake.manifests.model import (
    CLOSED,
    Commit,
    File,
    Manifest,
    Mode,
    Operation,
    Receipt,
    Sequence,
    Shard,
    Statistics,
    as_written,
)
from tarlake.manifests.schema import COMPRESSED, Schema
from tarlake.manifests.statistics import Moments
from tarlake.release import RELEASE
from tarlake.sizes import format_size
from tarlake.storage import failures
from tarlake.storage.outputs import create_file, sync_folder, write_file
from tarlake.storage.store import Store


@dataclass
class Change:
    """All that a write adds, filled in as it goes. Its files are already stored."""

    id: str
    mode: Mode = "create"
    provenance: dict[str, Any] = field(default_factory=dict)
    continues: bool = False  # in an append, the first sequence goes on from the dataset's last
    schema: Schema = field(default_factory=Schema)
    shards: list[Shard] = field(default_factory=list)
    assets: dict[str, File] = field(default_factory=dict)
    moments: dict[str, Moments] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    first_sequence: Sequence | None = None
    last_sequence: Sequence | None = None
    receipts: tuple[Receipt, ...] = ()
    requires: set[str] = field(default_factory=set)  # the features that a reader of its shards must know
    rates: dict[str, float] = field(default_factory=dict)  # rows a second, by field


def current(store: Store, mode: Mode, taken: int = 0) -> Manifest | None:
    """The version that a write in this mode would follow. `taken` exists, even if a listing lags behind."""
    if mode != "create":
        return versions.read_latest(store, taken)
    if version := max(versions.latest(store), taken):
        raise InputError(
            f"A dataset already exists at {store} (version {version}). Use the mode 'append' to add to it "
            "or 'overwrite' to replace it (--mode on the command line), or choose another place."
        )
    return None


def commit(
    store: Store, read: Callable[[int], Manifest | None], follow: Callable[[Manifest | None], Manifest]
) -> Manifest:
    """Publish the next version. After any error but `CommitUnknownError`, nothing was committed.

    Args:
        store: The dataset.
        read: Gives the latest version, from a number that is known to be taken.
        follow: Gives the manifest that is to follow the latest, or the latest itself if that has the change.
    """
    taken = 0
    while True:  # each further turn means that another writer has committed
        latest = read(taken)
        manifest = follow(latest)
        if manifest is latest:
            return manifest
        if published := _settle_and_publish(store, manifest, latest):
            return published
        taken = manifest.version


def entry(write_id: str, mode: Mode | Operation, records: int, provenance: dict[str, Any]) -> Commit:
    return Commit(
        write_id, mode, datetime.now(UTC).isoformat(timespec="seconds"), RELEASE, records, {}, provenance
    )


def apply(change: Change, latest: Manifest | None) -> Manifest:
    """The manifest that follows `latest`. Raises `InputError` if an append does not fit it."""
    added = sum(shard.records for shard in change.shards)
    skipped = dict(+change.skipped)
    alone = Manifest(
        latest.version + 1 if latest else 1,
        replace(entry(change.id, change.mode, added, change.provenance), skipped=skipped),
        change.schema.fields,
        change.schema.metadata,
        {name: moments.stored() for name, moments in change.moments.items()},
        change.assets,
        skipped,
        change.last_sequence,
        tuple(change.shards),
        change.receipts,
        tuple(sorted(change.requires)),
        tags=latest.tags if latest else {},
        rates={name: float(rate) for name, rate in change.rates.items() if name in change.schema},
    )
    if latest is None or change.mode != "append":
        return alone
    return _appended(change, alone, latest)


def _appended(change: Change, alone: Manifest, latest: Manifest) -> Manifest:
    shards = alone.shards
    schema = latest.schema.followed_by(change.schema) if shards else latest.schema
    if change.continues and change.first_sequence is not None:
        check_continuation(latest, change.first_sequence)
        shards = (replace(shards[0], continues=True), *shards[1:])
    for name, asset in change.assets.items():
        check_asset(latest, name, asset.hash)
    check_statistics(latest, change.schema, set(change.moments))
    stats = latest.stats | alone.stats
    for name in alone.stats.keys() & latest.stats.keys():
        stats[name] = _merged_statistics(latest, name, change.moments[name])
    return replace(
        latest,
        version=alone.version,
        commit=alone.commit,
        fields=schema.fields,
        metadata=schema.metadata,
        stats=stats,
        assets=change.assets | latest.assets,
        skipped=dict(Counter(latest.skipped) + change.skipped),
        last_sequence=change.last_sequence if shards else latest.last_sequence,
        shards=latest.shards + shards,
        receipts=None if latest.receipts is None else latest.receipts + change.receipts,
        requires=latest.requires + alone.requires,
        lineage=latest.lineage + as_written(shards) if latest.lineage else (),
        rates=_shared_rates(latest, alone),
    )


def _shared_rates(*parts: Manifest) -> dict[str, float]:
    """Those that each part states, if it has the field."""
    stated = {name: rate for part in parts for name, rate in part.rates.items()}
    return {
        name: rate
        for name, rate in stated.items()
        if all(part.rates.get(name) == rate for part in parts if name in part.fields)
    }


def check_continuation(latest: Manifest, sequence: Sequence) -> None:
    # Compared as stored, where NaN is null.
    stored = msgspec.json.decode(msgspec.json.encode(sequence), type=Sequence)
    if latest.last_sequence != stored:
        raise InputError(
            f"Cannot continue {_describe(sequence)}: version {latest.version} ends with "
            f"{_describe(latest.last_sequence)}. Append it as a new sequence, or to another dataset."
        )


def check_asset(latest: Manifest, name: str, content_hash: str) -> None:
    if name in latest.assets and latest.assets[name].hash != content_hash:
        raise InputError(
            f"The asset {name!r} differs from that of version {latest.version}, whose records depend on it. "
            "Append with the same one, or overwrite the dataset."
        )


def check_statistics(latest: Manifest, added: Schema, measured: set[str]) -> None:
    """Statistics describe all of a field or none of it."""
    for name in added.keys() & latest.fields.keys():
        if (name in measured) != (name in latest.stats):
            state = "no statistics" if name in measured else "statistics"
            raise InputError(
                f"Version {latest.version} has {state} for the field {name!r}, so with this append they "
                "would describe only part of it. Append without `stats`, or overwrite the dataset."
            )


def _merged_statistics(latest: Manifest, name: str, added: Moments) -> Statistics:
    before = latest.stats[name]
    if before.shape != added.count.shape:
        raise InputError(
            f"The field {name!r} has statistics of the shape {list(before.shape)} in version "
            f"{latest.version}, but {list(added.count.shape)} in this append. Keep its last axis the same, "
            "or use a new name."
        )
    return Moments.from_stored(before).merged(added).stored()


def _describe(sequence: Sequence | None) -> str:
    if sequence == CLOSED:
        return "a sequence that a delete or a copy has ended"
    if sequence is None:
        return "a record in no sequence"
    return f"the sequence {sequence.name!r} (fields {list(sequence.fields)}, metadata {sequence.metadata})"


def _with_requirements(manifest: Manifest) -> Manifest:
    uses = {
        "annotations": any(shard.annotations for shard in manifest.shards),
        "deletions": manifest.deletions,
        "lineage": manifest.lineage,
        "segments": manifest.segments,
        "tags": manifest.tags,
    }
    requires = {*manifest.requires, *(feature for feature, is_used in uses.items() if is_used)}
    requires |= COMPRESSED & {entry.codec for entry in manifest.fields.values()}
    return replace(manifest, requires=tuple(sorted(requires)))


def _settle_and_publish(store: Store, manifest: Manifest, latest: Manifest | None) -> Manifest | None:
    """The version as it was stored, or None if another writer has its number."""
    saved = []

    def save(data: bytes) -> str:
        path = f"{segments.FOLDER}/{manifest.commit.id}-{manifest.version:08d}.json.gz"
        saved.append(path)
        write_file(store, path, data)
        sync_folder(store, segments.FOLDER)
        return path

    def forget() -> None:
        for path in saved:
            with suppress(StorageError):  # `gc` finds it
                store.remove(path)

    manifest = _with_requirements(replace(manifest, segments=()))
    try:
        if manifest.requires:
            manifest = _with_requirements(segments.settled(manifest, latest, save))
        if _publish(store, manifest):
            return manifest
    except TarlakeError as error:
        if not isinstance(error, CommitUnknownError):
            forget()
        raise
    forget()
    return None


def _publish(store: Store, manifest: Manifest) -> bool:
    """Whether the version became ours. False means that another writer has it."""
    data = versions.encode(manifest)
    if len(data) + sum(segment.text_size for segment in manifest.segments) > versions.MAX_MANIFEST_BYTES:
        limit = format_size(versions.MAX_MANIFEST_BYTES)
        raise InputError(
            f"The manifest would be larger than {limit}. Use larger shards, or several datasets."
        )
    path = versions.path_of(manifest.version)
    retries = store.retries(path)
    in_doubt = False
    while True:
        failure: StorageError | None = None
        try:
            if create_file(store, path, data):
                return True
        except StorageError as error:
            failure = error
        # Even "it exists" can be our own file, when the client resent a request whose answer was lost.
        try:
            return versions.read_head(store, manifest.version).commit.id == manifest.commit.id
        except MissingFileError:
            pass
        except TarlakeError as error:
            raise _unknown(store, manifest, error) from error
        cause: BaseException = OSError("The store neither took the manifest nor shows another.")
        if failure is not None:
            cause = failure.__cause__ or failure
            if not in_doubt and (store.is_local or not failures.is_transient(cause)):
                raise failure
        in_doubt = True  # a request that got no answer may yet take effect
        if not retries.wait(cause):
            raise _unknown(store, manifest, failure or cause)


def _unknown(store: Store, manifest: Manifest, cause: object) -> CommitUnknownError:
    return CommitUnknownError(
        f"It is not known whether version {manifest.version} of {store} was committed. {cause} Before "
        f"writing again, run `tarlake info {store} --version {manifest.version}`: the write is there if its "
        f"commit is {manifest.commit.id}."
    )
