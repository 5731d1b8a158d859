"""`Writer`: records in, one new version out."""

import logging
import os
import re
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any, Self, get_args

import msgspec

from tarlake.errors import CommitUnknownError, InputError, TarlakeError, listing, whole_number
from tarlake.manifests import commit
from tarlake.manifests.model import Mode, Sequence
from tarlake.manifests.schema import Schema
from tarlake.manifests.statistics import Moments
from tarlake.shards.checksums import file_hash
from tarlake.sizes import parse_size
from tarlake.storage.store import Store
from tarlake.writers.records import Intake, Record
from tarlake.writers.staging import Staging

log = logging.getLogger("tarlake")

DEFAULT_SHARD_SIZE = 256 << 20


class Writer:
    """Writes records into shards, and publishes them as one new version when the `with` block ends.

    Leaving the block by an exception commits nothing.

    Args:
        url: A folder, or any fsspec URL.
        mode: `create` a new dataset, `append` to one (creating it if need be), or `overwrite` it.
        shard_size: The most bytes in a shard, unless one record is larger. Text such as `256MB` works.
        timed: The fields whose first axis is time. An append inherits those of the dataset.
        stats: The fields to keep statistics of. An append inherits those of the dataset.
        continue_sequence: Whether an append's first sequence goes on from the dataset's last.
        provenance: JSON values that say where the records came from. `tarlake info` shows them.
        storage_options: Passed to fsspec, such as `endpoint_url`, `key` and `secret` for S3.

    Attributes:
        version: The version that was committed, or None before that.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        mode: Mode = "create",
        shard_size: int | str = DEFAULT_SHARD_SIZE,
        timed: Iterable[str] = (),
        *,
        stats: Iterable[str] = (),
        continue_sequence: bool = False,
        provenance: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if mode not in get_args(Mode):
            raise InputError(f"The mode {mode!r} is unknown. Use one of {listing(get_args(Mode))}.")
        size = parse_size("shard_size", shard_size)
        try:
            self._provenance = msgspec.json.decode(msgspec.json.encode(dict(provenance or {})))
        except (TypeError, ValueError) as error:
            raise InputError(f"provenance must be a dict of JSON values: {error}.") from None
        self.version: int | None = None
        self._store, self._mode = Store.at(url, storage_options), mode
        if self._store.protocol == "http":
            raise InputError(
                f"{self._store} can only be read. Write to a folder or to s3://, and serve that."
            )
        latest = commit.current(self._store, mode)
        self._base = latest if mode == "append" else None
        self._timed, self._measured = _names(timed), _names(stats)
        if self._base is not None:
            self._measured.update(self._base.stats)
            commit.check_statistics(self._base, self._base.schema, self._measured)
        self._intake = Intake(self._base.schema if self._base else Schema(), self._timed, self._measured)
        self._must_continue = continue_sequence and mode == "append"
        self._continued: Sequence | None = None
        self._moments: dict[str, Moments] = {}
        self._skipped: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._staging = Staging(self._store, size)
        self._open = True
        self._forgotten = weakref.finalize(self, _give_up, self._staging, self._store, os.getpid())

    def write(
        self,
        key: str,
        fields: Mapping[str, Any],
        meta: Mapping[str, Any] | None = None,
        sequence: str | int | None = None,
    ) -> None:
        """Add one record. Its values are copied, so their buffers may be reused at once.

        Args:
            key: Its name in the tar, with no dot in the last part.
            fields: Values by name and codec suffix, such as `{"frames.npy": array, "txt": "a caption"}`.
            meta: Bools, integers, floats, text or None, kept in the index.
            sequence: Consecutive records with the same one form a long sequence of their timed fields.

        Raises:
            InputError: The record is refused, and the write can go on without it.
            StorageError: The write has ended, and nothing was committed.
        """
        with self._lock:
            if not self._open:
                raise self._closed()
            if isinstance(key, str) and key in self._staging.open_shard.index.keys:
                raise InputError(f"The key {key!r} was written already. Give each record its own key.")
            record = self._intake.accept(key, fields, meta, sequence)
            try:
                if self._must_continue:
                    self._continue(record)
                self._staging.add_record(record, self._intake.schema)
                if self._measured:
                    self._measure(record)
            except BaseException:
                self.abort()  # the shard may hold half a record
                raise

    def add_asset(self, name: str, data: bytes) -> None:
        """Store a file with this version, such as a vocabulary. An append cannot change one."""
        if not self._open:
            raise self._closed()
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name an asset. Use up to 100 letters, digits, '_', '-' and '.'."
            )
        if not isinstance(data, bytes):
            raise InputError(f"The asset {name!r} is {type(data).__name__}. Pass bytes.")
        if name in self._staging.assets:
            raise InputError(f"The asset {name!r} was added already. Give each its own name.")
        if self._base is not None and name in self._base.assets:
            commit.check_asset(self._base, name, file_hash(data))
            self._staging.assets[name] = self._base.assets[name]
        else:
            self._staging.add_asset(name, data)

    def skip(self, reason: str, count: int = 1) -> None:
        """Count input that was left out. The version keeps the counts, and `tarlake info` shows them."""
        if whole_number("count", count, 0):
            self._skipped[str(reason)] += int(count)

    def close(self) -> None:
        """Commit, as the end of the `with` block does. A write that kept nothing is an error."""
        if self.version is not None:
            return
        if not self._open:
            raise self._closed()
        try:
            self._staging.finish(self._intake.schema)
            change = self._change()
        except BaseException:
            self.abort()
            raise
        end = self._staging.release  # after an interruption the manifest may exist, and need the files
        try:
            self.version = commit.commit(self._store, change).version
        except TarlakeError as error:
            if not isinstance(error, CommitUnknownError):
                end = self._staging.discard
            raise
        finally:
            self._open = False
            self._forgotten.detach()
            end()

    def abort(self) -> None:
        """Commit nothing, and remove what was written."""
        if self._open:
            self._open = False
            self._forgotten.detach()
            self._staging.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        else:
            self.abort()

    def _continue(self, first: Record) -> None:
        if first.sequence is None:
            raise InputError(
                f"continue_sequence is set, but {first.key!r} has no sequence. Pass `sequence=`."
            )
        if self._base is not None:
            commit.check_continuation(self._base, first.sequence)
        self._continued, self._must_continue = first.sequence, False

    def _measure(self, record: Record) -> None:
        for slot, payload in zip(record.slots, record.payloads):
            if slot.name in self._measured and payload.array is not None:
                new, old = Moments.of(payload.array, slot.timed), self._moments.get(slot.name)
                self._moments[slot.name] = new if old is None else old.merged(new)

    def _change(self) -> commit.Change:
        staging, schema = self._staging, self._intake.schema
        if not staging.shards and (self._base is None or staging.assets.keys() <= self._base.assets.keys()):
            counts = ", ".join(f"{count:,} {reason}" for reason, count in self._skipped.items())
            raise InputError(
                f"No record was written to {self._store}{f' (skipped: {counts})' if counts else ''}. "
                "Check the source. Nothing was committed."
            )
        known = {*schema, *(self._base.fields if self._base else ())}
        if unknown := sorted((self._timed | self._measured) - known):
            log.warning("`timed` or `stats` names %s, which no record has.", listing(unknown))
        return commit.Change(
            staging.id,
            self._mode,
            schema,
            tuple(staging.shards),
            staging.assets,
            self._moments,
            dict(self._skipped),
            self._provenance,
            self._continued,
            self._intake.sequence,
        )

    def _closed(self) -> InputError:
        state = "was abandoned, and committed nothing" if self.version is None else "is committed"
        return InputError(f"This write to {self._store} {state}. Open a new Writer.")


def _names(names: Iterable[str]) -> set[str]:
    """Field names, which may be given with their codec's suffix as in `write`."""
    given = [names] if isinstance(names, str) else names
    return {re.sub(r"(?i)\.(npy|jpe?g|png)$", "", str(name)) for name in given}


def _give_up(staging: Staging, store: Store, owner: int) -> None:
    if os.getpid() == owner:
        log.warning("A Writer of %s was never closed, so nothing was committed. Use it in `with`.", store)
        staging.discard()
